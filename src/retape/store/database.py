"""The SQLite file under a store: its schema, its transactions, and the errors that it can give."""

import fcntl
import os
import sqlite3
import weakref
from _thread import RLock
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic, sleep
from typing import Any

from retape.model.errors import Damaged, InvalidInput, RetapeError, StoreError
from retape.model.manifest import FORMAT_VERSION

MEMORY = ":memory:"
_APPLICATION_ID = int.from_bytes(b"rtap")
_PATIENCE = 30.0
_FAULTS = (sqlite3.Error, OSError, UnicodeDecodeError)

# A log is a run of events. A fork's log continues its parent's after `prefix` events, so a log can outlive
# its session.
_SCHEMA = f"""
CREATE TABLE logs (key INTEGER PRIMARY KEY AUTOINCREMENT, parent INTEGER, prefix INTEGER NOT NULL);
CREATE TABLE sessions (
    id TEXT PRIMARY KEY, log INTEGER NOT NULL UNIQUE, name TEXT, state TEXT NOT NULL, started REAL NOT NULL,
    event_count INTEGER NOT NULL, replay_count INTEGER NOT NULL, chain BLOB NOT NULL, manifest TEXT NOT NULL);
CREATE INDEX sessions_by_name ON sessions (name, log);
CREATE INDEX sessions_recording ON sessions (log) WHERE state = 'recording';
CREATE TABLE events (
    log INTEGER NOT NULL, seq INTEGER NOT NULL, timestamp REAL NOT NULL, type TEXT NOT NULL, category TEXT NOT NULL,
    lane TEXT NOT NULL, caused_by INTEGER, correlation_id TEXT, duration REAL,
    frame INTEGER, pieces INTEGER, blob BLOB, data BLOB NOT NULL, PRIMARY KEY (log, seq));
CREATE INDEX events_by_piece ON events (log, pieces) WHERE pieces IS NOT NULL;
CREATE INDEX events_by_blob ON events (blob) WHERE blob IS NOT NULL;
CREATE TABLE blobs (hash BLOB PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE lifecycle (session TEXT NOT NULL, timestamp REAL NOT NULL, action TEXT NOT NULL, detail TEXT NOT NULL);
CREATE INDEX lifecycle_by_session ON lifecycle (session);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION}
"""

_open: "weakref.WeakSet[Database]" = weakref.WeakSet()


class Database:
    """One connection, which any thread may use."""

    def __init__(self, path: str, *, durable: bool = False) -> None:
        self.path = path if path == MEMORY else os.path.abspath(path)
        self._lock = RLock()
        self._claims: dict[int, int | None] = {}
        self._failed: set[int] = set()
        with self._errors():
            if path != MEMORY:
                _create_private(self.path)
            self._connection = sqlite3.connect(
                self.path, timeout=_PATIENCE, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare(durable)
            except BaseException:
                self._connection.close()
                raise
        _open.add(self)

    def _prepare(self, durable: bool) -> None:
        if self._is_empty():
            self._connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            self._enter_wal_mode()
            with self.transaction():
                if self._is_empty():
                    for statement in _SCHEMA.split(";"):
                        self._connection.execute(statement)
        if self.value("PRAGMA application_id") != _APPLICATION_ID:
            raise InvalidInput(f"{self.path} is another program's database. Name a different file with --store.")
        if (version := self.value("PRAGMA user_version")) > FORMAT_VERSION:
            raise newer_format(self.path, version)
        self._connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")

    def _is_empty(self) -> bool:
        return not self.value("SELECT count(*) FROM sqlite_master")

    def _enter_wal_mode(self) -> None:
        # SQLite does not wait for a lock here, and several recorders may be making the same new store.
        deadline = monotonic() + _PATIENCE
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or monotonic() > deadline:
                    raise
                sleep(0.01)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except _FAULTS as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> RetapeError:
        signs = ("decode to UTF-8", "no such table", "no such column", "unsupported file format")
        if type(error) in (sqlite3.DatabaseError, UnicodeDecodeError) or any(sign in str(error) for sign in signs):
            return Damaged(
                f"{self.path} is damaged, or is not a retape store ({error}). "
                "Restore it from a copy, or move it away and record again."
            )
        return StoreError(
            f"cannot use the store {self.path}: {getattr(error, 'strerror', None) or error}. "
            "Check its folder's free space and permissions, or name another with --store."
        )

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        # Not through `_errors`, which costs as much as a small statement does.
        try:
            with self._lock:
                return self._connection.execute(sql, parameters).fetchall()
        except _FAULTS as error:
            raise self._explain(error) from None

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def write_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        """Only inside a transaction, which holds the lock and explains errors."""
        self._connection.executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._errors():
            if self._connection.in_transaction:
                yield
                return
            try:
                self._connection.execute("BEGIN IMMEDIATE")
                yield
                self._connection.execute("COMMIT")
            except BaseException:
                if self._connection.in_transaction:
                    self._connection.execute("ROLLBACK")
                raise

    def shrink(self) -> None:
        """Give the space of deleted rows back to the file system."""
        with self._lock, self._errors():
            self._connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")

    # A recorder holds a lock on a side file for as long as it lives. The system lets go of it when the process
    # dies, however it dies, which is how a killed recording is told from a running one.

    def _side_file(self, log: int, kind: str) -> str:
        return f"{self.path}-{log}.{kind}"

    def claim(self, log: int) -> None:
        descriptor = None
        if self.path != MEMORY:
            with self._errors():
                # A store that had this path before may have left its mark.
                with suppress(FileNotFoundError):
                    os.unlink(self._side_file(log, "failed"))
                descriptor = os.open(self._side_file(log, "recording"), os.O_CREAT | os.O_RDWR, 0o600)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        self._claims[log] = descriptor
        self._failed.discard(log)

    def release(self, log: int, *, failed: bool = False) -> None:
        """Give up a claim. `failed` leaves a mark that needs no free space, for when the store has none."""
        if self.path != MEMORY:
            with suppress(OSError):
                if failed:
                    os.rename(self._side_file(log, "recording"), self._side_file(log, "failed"))
                else:
                    os.unlink(self._side_file(log, "failed" if self.has_failed(log) else "recording"))
        elif failed:
            self._failed.add(log)
        if (descriptor := self._claims.pop(log, None)) is not None:
            os.close(descriptor)

    def has_failed(self, log: int) -> bool:
        return log in self._failed or os.path.exists(self._side_file(log, "failed"))

    def is_claimed(self, log: int) -> bool:
        if log in self._claims:
            return True
        try:
            with open(self._side_file(log, "recording"), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return False

    def close(self) -> None:
        with self._lock:
            self._connection.close()
            self._drop_claims()
        _open.discard(self)

    def _disown(self) -> None:
        import ctypes

        # SQLite forbids any use of a connection across a fork, and closing it is a use.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._connection))
        self._connection = sqlite3.connect(MEMORY)
        self._connection.close()
        self._lock = RLock()
        self._drop_claims()

    def _drop_claims(self) -> None:
        for descriptor in filter(None, self._claims.values()):
            os.close(descriptor)
        self._claims.clear()


def newer_format(path: str, version: int) -> InvalidInput:
    return InvalidInput(f"{path} has format {version}, and this retape reads up to {FORMAT_VERSION}. Upgrade retape.")


def _create_private(path: str) -> None:
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    ignore = os.path.join(folder, ".gitignore")
    if os.path.basename(folder) == ".retape" and not os.path.exists(ignore):
        with open(ignore, "w") as file:
            file.write("*\n")
    # Never opened if it exists: closing a file drops every lock that this process holds on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _after_fork() -> None:
    for database in list(_open):
        database._disown()
    _open.clear()


os.register_at_fork(after_in_child=_after_fork)
