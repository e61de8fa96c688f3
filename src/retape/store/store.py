"""The store: sessions in a SQLite file, in memory or on a PostgreSQL server."""

import os
from collections.abc import Iterable, Iterator, Sequence
from time import sleep
from typing import Any, Self

from retape.base import system
from retape.model import hashes
from retape.model.errors import InvalidInput, RetapeError, StoreError
from retape.model.event import Event
from retape.model.manifest import Action, LogEntry, Manifest, Session
from retape.store import adding, catalog, deleting, filters, queries, reading, sizes
from retape.store.catalog import Entry
from retape.store.database import Database
from retape.store.location import is_url
from retape.store.logs import Filter, Span
from retape.store.sqlite_database import SqliteDatabase
from retape.store.writer import SessionWriter


def new_id() -> str:
    return os.urandom(6).hex()


class Store:
    """Wherever a method takes `session`, it is an id, an unambiguous prefix or a name. None is the latest.

    `path` names the store in messages. `location` opens it again, and may hold a password.
    """

    def __init__(
        self, database: Database | str | os.PathLike[str], *, durable: bool = False, create: bool = True
    ) -> None:
        """Text is a SQLite file's path, or `:memory:`. `retape.open_store` also takes a URL."""
        if system.UNSUPPORTED:
            raise RetapeError(system.UNSUPPORTED)
        if not isinstance(database, Database):
            if is_url(os.fspath(database)):
                raise InvalidInput("Store takes a SQLite file's path. Open a URL with retape.open_store.")
            database = SqliteDatabase(os.fspath(database), durable=durable, create=create)
        self._database = database
        self.path, self.location = database.label, database.location

    def __repr__(self) -> str:
        return f"<Store {self.path}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    # Reading

    def sessions(self, *, limit: int | None = None, offset: int = 0) -> list[Manifest]:
        """Manifests, newest first."""
        queries.check_paging(limit, offset)
        return [entry.manifest for entry in reading.newest(self._database, limit, offset)]

    def newest(self, limit: int | None) -> list[Manifest | RetapeError]:
        """As `sessions`, with the reason in place of a manifest that cannot be read."""
        return [entry.found for entry in reading.newest(self._database, limit)]

    def scan(self) -> Iterator[tuple[str, Manifest | RetapeError]]:
        """Every session's id with its manifest, or with why that cannot be read. Oldest first, a page at a time."""
        return ((entry.id, entry.found) for entry in reading.oldest_first(self._database))

    def matching(
        self, wanted: filters.Filters, text_of: filters.TextOf, progress: filters.Progress
    ) -> Iterator[tuple[str, Manifest | RetapeError]]:
        """For `retape.analysis.search.find`, which knows how to read a session's text."""
        return ((entry.id, entry.found) for entry in filters.matching(self._database, wanted, text_of, progress))

    def sizes(self) -> dict[str, int]:
        """An estimate of the bytes that each session takes, by its id."""
        return sizes.by_session(self._database)

    def count(self) -> int:
        return int(self._database.value("SELECT count(*) FROM sessions"))

    def __contains__(self, session_id: object) -> bool:
        return catalog.log_of(self._database, str(session_id)) is not None

    def manifest(self, session: str | None = None) -> Manifest:
        return self._find(session).manifest

    def events(
        self,
        session: str | None = None,
        *,
        types: Sequence[str] = (),
        categories: Sequence[str] = (),
        since: float | None = None,
        until: float | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> Iterator[Event]:
        """Stream a session's events in order, filtered and paged in SQL. `load` also verifies them."""
        queries.check_paging(limit, offset)
        wanted = Filter(types, categories, since, until)
        return reading.stream(self._database, self._find(session), wanted, offset=offset, limit=limit)

    def skim(self, session: str, limit: int) -> Iterator[Event]:
        """Its first events, quickly. Chunks have no payload, and headers, bodies and arguments are not unpacked."""
        return reading.stream(self._database, self._find(session), Filter(), limit=limit, skim=True)

    def summary(
        self,
        session: str | None = None,
        types: Sequence[str] = (),
        categories: Sequence[str] = (),
        since: float | None = None,
        until: float | None = None,
    ) -> list[Span]:
        """The count and the first and last time of each type of event. A fork may give a type more than once."""
        with reading.log_reader(self._database, self._find(session)) as reader:
            return reader.summary(Filter(types, categories, since, until))

    query = queries.query
    statistics = queries.statistics

    def load(self, session: str | None = None) -> Session:
        """A whole session. Raises Damaged unless it is exactly what was written."""
        entry = self._find(session)
        return Session(entry.manifest, list(reading.verified(self._database, entry)))

    def verified(self, session: str | None = None) -> Iterator[Event]:
        """Stream a whole session. Raises Damaged, by its end at the latest, unless it is exactly what was written."""
        return reading.verified(self._database, self._find(session))

    def verify(self, session: str | None = None) -> Manifest:
        entry = self._find(session)
        for _ in reading.verified(self._database, entry):
            pass
        return entry.manifest

    def verify_all(self) -> int:
        """Verify the database and each finished session. Returns their count, or raises Damaged with all that is."""
        return reading.verify_all(self._database)

    def lifecycle(self, session: str | None = None) -> list[LogEntry]:
        sql = "SELECT timestamp, action, detail FROM lifecycle WHERE session = ? ORDER BY rowid"
        rows = self._database.rows(sql, self._find(session).id)
        return [LogEntry(timestamp=timestamp, action=action, detail=detail) for timestamp, action, detail in rows]

    # Writing

    def create(self, manifest: Manifest, *, parent: str | None = None, prefix: int = 0) -> SessionWriter:
        """Start a session. With `parent`, it begins with that session's first `prefix` events, which are shared."""
        shared = reading.find(self._database, parent) if parent is not None and prefix else None
        return adding.start(self._database, manifest, shared, prefix)

    def add(self, manifest: Manifest, events: Iterable[Event]) -> Manifest:
        """Store a finished session, all of it or none. Its totals and hashes are worked out anew."""
        return adding.add(self._database, manifest, events)

    def add_all(self, sessions: Sequence[Session]) -> None:
        """Store sessions that this process has just recorded, all of them or none."""
        adding.add_all(self._database, sessions)

    def copy(self, session: str | None = None, *, to: "Store") -> bool:
        """Put a session in another store unchanged, verifying it on the way. Returns False if it was there already."""
        entry = self._find(session)
        manifest, events = entry.manifest, reading.verified(self._database, entry)
        if entry.id not in to:
            history = [catalog.logging(entry.id, e.action, e.detail, e.timestamp) for e in self.lifecycle(entry.id)]
            adding.fill(to._database, entry.id, events, lambda totals: manifest, history)
            return True
        if to.manifest(entry.id).integrity != manifest.integrity or entry.is_recording:
            raise InvalidInput(f"{to.path} holds another session with the id {entry.id}. Remove that one first.")
        to.verify(entry.id)
        return False

    def recorder_has_gone(self, session: str) -> None:
        """Say so, where a pooler keeps the server from seeing it. Or its session is sealed half a minute later."""
        if (entry := self._find(session)).is_recording:
            self._database.forget_claim(entry.log)

    def amend(self, session: str, **changes: Any) -> Manifest:
        """Change a sealed manifest, as when the exit code becomes known after the recorder has gone."""
        for _ in range(40):
            if not (entry := self._find(session)).is_recording:
                break
            # A server learns of a recorder's death a moment after its parent does.
            sleep(0.05)
        with self._database.transaction():
            reading.check_present(self._database, entry)
            [entry] = catalog.held(self._database, entry.log)
            if entry.is_recording:
                raise StoreError(f"session {entry.id} in {self.path} has not been sealed, so it cannot be changed")
            chain = self._database.value("SELECT chain FROM sessions WHERE log = ?", entry.log)
            with reading.log_reader(self._database, entry):
                hashes.check(entry.manifest, chain, entry.manifest.event_count)
            manifest = entry.manifest.with_(**changes)
            manifest = manifest.with_(integrity=hashes.integrity(manifest, chain))
            self._database.write(catalog.describing(manifest, entry.log))
        return manifest

    def log(self, session_id: str, action: Action, detail: str = "") -> None:
        """Add to the lifecycle log. A replay counts whether or not it diverged."""
        replays = [(session_id,)] if action in ("replayed", "diverged") else []
        counting = ("UPDATE sessions SET replay_count = replay_count + 1 WHERE id = ?", replays)
        with self._database.transaction():
            self._database.write(catalog.logging(session_id, action, detail), counting)

    def delete(self, *sessions: str, missing_ok: bool = False) -> list[str]:
        """Delete sessions and free their space. Their forks stay whole. Returns the ids of those that went.

        With `missing_ok` they are whole ids, and those that somebody else has deleted are passed over.
        """
        chosen = reading.by_ids(self._database, sessions) if missing_ok else map(self._find, sessions)
        return deleting.delete(self._database, chosen)

    def _find(self, session: str | None) -> Entry:
        return reading.find(self._database, session)
