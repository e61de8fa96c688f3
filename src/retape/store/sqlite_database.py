"""A store's database as a SQLite file, or in memory. Whatever it creates is for its owner alone.

A claim is a lock on a side file, which the system lets go of when the process dies.
"""

import os
import sqlite3
from _thread import RLock
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic, sleep
from typing import Any

from retape.base import system
from retape.model.errors import Damaged, InvalidInput, RetapeError, StoreError
from retape.model.manifest import FORMAT_VERSION
from retape.store.database import SCHEMA, Database, Step, newer_format
from retape.store.location import MEMORY, NoStore, absolute

_APPLICATION_ID = int.from_bytes(b"rtap")
_PATIENCE = 30.0
_PAGES_FREED_AT_ONCE = 8192
_FAULTS = (sqlite3.Error, OSError, UnicodeDecodeError)
_TYPES = {
    "key": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "integer": "INTEGER",
    "real": "REAL",
    "text": "TEXT",
    "bytes": "BLOB",
}
# `log` has an index of its own, so that a search can list the logs without reading their texts.
_TEXT_INDEX = (
    "CREATE TABLE texts (log INTEGER NOT NULL UNIQUE, words TEXT NOT NULL, text TEXT NOT NULL)",
    "CREATE VIRTUAL TABLE words USING fts5(word, content='', detail=none, columnsize=0, tokenize=ascii)",
    "CREATE TRIGGER index_text AFTER INSERT ON texts"
    " BEGIN INSERT INTO words (rowid, word) VALUES (new.log, new.words); END",
    "CREATE TRIGGER delete_text AFTER DELETE ON sessions"
    " BEGIN INSERT INTO words (words, rowid, word) SELECT 'delete', log, words FROM texts WHERE log = old.log;"
    " DELETE FROM texts WHERE log = old.log; END",
)
_HAS_TEXT_INDEX = "SELECT 1 FROM sqlite_master WHERE name = 'texts'"


class SqliteDatabase(Database):
    # A transaction has the whole file to itself.
    FOR_UPDATE = ""
    POSITION = "instr"
    AS_WORDS = "{}"

    def __init__(self, path: str, *, durable: bool, create: bool) -> None:
        self.label = self.location = absolute(path)
        self._is_file = path != MEMORY
        # Side files go beside the file itself, where those who came through a link find them too.
        self._real = os.path.realpath(path) if self._is_file else path
        self._lock = RLock()
        self._claims: dict[int, int | None] = {}
        self._failed: set[int] = set()
        if self._is_file and not create and not os.path.exists(path):
            raise NoStore(path)
        with self._errors():
            self._connection = self._connect()
            try:
                self._prepare(durable)
            except BaseException:
                self._connection.close()
                raise
        super().__init__()

    def _connect(self) -> sqlite3.Connection:
        path, frozen = self._real, False
        if self._is_file:
            _create_private(path)
            # Even to read, SQLite would make side files. Where there are none, the file holds it all.
            writable = os.access(path, os.W_OK) and os.access(os.path.dirname(path), os.W_OK)
            frozen = not writable and not os.path.exists(f"{path}-wal")
        if frozen:
            from urllib.parse import quote

            path = f"file:{quote(os.fsencode(path))}?mode=ro&immutable=1"
        return sqlite3.connect(path, timeout=_PATIENCE, isolation_level=None, check_same_thread=False, uri=frozen)

    def _prepare(self, durable: bool) -> None:
        if self._is_empty():
            self._connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            self._enter_wal_mode()
            with self.transaction():
                if self._is_empty():
                    for statement in SCHEMA.format_map(_TYPES).split(";"):
                        self._connection.execute(statement)
                    self._connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                    self._connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        if self.value("PRAGMA application_id") != _APPLICATION_ID:
            raise InvalidInput(f"{self.label} is another program's database. Name a different file with --store.")
        if (version := self.value("PRAGMA user_version")) > FORMAT_VERSION:
            raise newer_format(self.label, version)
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
                f"{self.label} is damaged, or is not a retape store ({error}). "
                "Restore it from a copy, or move it away and record again."
            )
        return StoreError(
            f"cannot use the store {self.label}: {getattr(error, 'strerror', None) or error}. "
            "Check its folder's free space and permissions, or name another with --store."
        )

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        # Not through `_errors`, which costs as much as a small statement does.
        try:
            with self._lock:
                return self._connection.execute(sql, parameters).fetchall()
        except _FAULTS as error:
            raise self._explain(error) from None

    def insert(self, sql: str, *parameters: Any) -> int:
        self.rows(sql, *parameters)
        return int(self.value("SELECT last_insert_rowid()"))

    def write(self, *steps: Step, claimed: int | None = None, shared: bool = False) -> None:
        # Nor through `transaction`: every effect waits for this.
        try:
            with self._lock:
                connection = self._connection
                if connection.in_transaction or (len(steps) == 1 and len(steps[0][1]) == 1):
                    for step in steps:
                        connection.executemany(*step)
                    return
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    for step in steps:
                        connection.executemany(*step)
        except _FAULTS as error:
            raise self._explain(error) from None

    @contextmanager
    def transaction(self, *, deleting: bool = False) -> Iterator[None]:
        with self._lock, self._errors():
            if self._connection.in_transaction:
                yield
                return
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield

    def type_test(self, patterns: Sequence[str], logs: Sequence[int]) -> tuple[str, Sequence[Any]]:
        return " OR ".join(["type GLOB ?"] * len(patterns)), [pattern.replace("[!", "[^") for pattern in patterns]

    def make_text_index(self) -> None:
        if not self.value(_HAS_TEXT_INDEX):
            with self.transaction():
                for statement in () if self.value(_HAS_TEXT_INDEX) else _TEXT_INDEX:
                    self.rows(statement)

    def with_words(self, whole: Sequence[str], start: str) -> list[int]:
        query = " ".join(f'"{word}"' for word in (*whole, start)) + "*"
        return [log for (log,) in self.rows("SELECT rowid FROM words WHERE words MATCH ?", query)]

    def size(self) -> int:
        pages = self.value("PRAGMA page_count") - self.value("PRAGMA freelist_count")
        return int(pages * self.value("PRAGMA page_size"))

    def check(self) -> None:
        if (finding := self.value("PRAGMA integrity_check(1)")) != "ok":
            raise self._explain(sqlite3.DatabaseError(finding.splitlines()[-1]))

    def shrink(self) -> bool:
        with self._lock, self._errors():
            before = self.value("PRAGMA freelist_count")
            vacuum = f"PRAGMA incremental_vacuum({_PAGES_FREED_AT_ONCE}); PRAGMA wal_checkpoint(PASSIVE)"
            self._connection.executescript(vacuum)
            return bool(0 < self.value("PRAGMA freelist_count") < before)

    def _side_file(self, log: int, kind: str) -> str:
        return f"{self._real}-{log}.{kind}"

    def claim(self, log: int) -> None:
        descriptor = None
        if self._is_file:
            with self._errors():
                # A store that had this path before may have left its mark.
                with suppress(FileNotFoundError):
                    os.unlink(self._side_file(log, "failed"))
                descriptor = os.open(self._side_file(log, "recording"), os.O_CREAT | os.O_RDWR, 0o600)
                system.lock(descriptor)
        self._claims[log] = descriptor
        self._failed.discard(log)

    def release(self, log: int, *, failed: bool = False) -> None:
        if self._is_file:
            with suppress(OSError):
                if failed:
                    # A mark that needs no free space, for when the store has none.
                    os.rename(self._side_file(log, "recording"), self._side_file(log, "failed"))
                else:
                    os.unlink(self._side_file(log, "failed" if self.has_failed(log) else "recording"))
        elif failed:
            self._failed.add(log)
        if (descriptor := self._claims.pop(log, None)) is not None:
            os.close(descriptor)

    def has_failed(self, log: int) -> bool:
        return os.path.exists(self._side_file(log, "failed")) if self._is_file else log in self._failed

    def unclaimed(self, logs: Sequence[int]) -> list[int]:
        return [log for log in logs if log not in self._claims and not self._is_locked(log)]

    def _is_locked(self, log: int) -> bool:
        try:
            with open(self._side_file(log, "recording"), "rb") as file:
                system.lock(file.fileno(), shared=True, wait=False)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return False

    def close(self) -> None:
        with self._lock:
            self._connection.close()
            self._drop_claims()
        super().close()

    def disown(self) -> None:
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


def _create_private(path: str) -> None:
    """SQLite gives its own side files the permissions of this one."""
    folder = os.path.dirname(path)
    os.makedirs(folder, 0o700, exist_ok=True)
    new = os.O_CREAT | os.O_EXCL | os.O_WRONLY
    if os.path.basename(folder) == ".retape":
        with suppress(OSError), open(os.open(os.path.join(folder, ".gitignore"), new, 0o600), "wb") as file:
            file.write(b"*\n")
    # Never opened if it exists: closing a file drops every lock that this process holds on it.
    with suppress(FileExistsError):
        os.close(os.open(path, new, 0o600))
