"""The store: sessions in a SQLite file or in memory.

A session whose recorder has died is sealed as interrupted by whoever looks next, so nobody sees it as recording.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, Self

import msgspec

from retape.model import hashes
from retape.model.effects import is_start
from retape.model.errors import Damaged, InvalidInput, StoreError
from retape.model.event import Event
from retape.model.frozen import encode, printable
from retape.model.manifest import FORMAT_VERSION, Action, LogEntry, Manifest, Session, State
from retape.store import queries
from retape.store.database import Database, newer_format
from retape.store.logs import Filter, LogReader, Span, collect, collect_abandoned, new_log
from retape.store.writer import SessionWriter, log_action, save_manifest, save_progress

_MANIFEST = (
    "SELECT manifest, max(event_count, ifnull((SELECT max(seq) + 1 FROM events WHERE log = sessions.log), 0)),"
    " replay_count, id, name, state FROM sessions"
)
_BATCH = 400
_BATCH_BYTES = 2**19


def new_id() -> str:
    return os.urandom(6).hex()


class Store:
    """Wherever a method takes `session`, it is an id, an unambiguous prefix or a name. None is the latest."""

    def __init__(self, path: str, *, durable: bool = False) -> None:
        self._database = Database(path, durable=durable)
        self.path = self._database.path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    # Reading

    def sessions(self, *, limit: int | None = None, offset: int = 0) -> list[Manifest]:
        """Manifests, newest first."""
        self._seal_abandoned()
        return self._manifests("ORDER BY log DESC LIMIT ? OFFSET ?", -1 if limit is None else min(limit, 2**62), offset)

    def count(self) -> int:
        return int(self._database.value("SELECT count(*) FROM sessions"))

    def __contains__(self, session_id: object) -> bool:
        return bool(self._database.value("SELECT 1 FROM sessions WHERE id = ?", printable(str(session_id))))

    def manifest(self, session: str | None = None) -> Manifest:
        self._seal_abandoned()
        if session is None:
            found = self.sessions(limit=1)
        else:
            session = printable(session)
            found = (
                self._manifests("WHERE id = ?", session)
                or self._manifests("WHERE name = ? ORDER BY log DESC LIMIT 1", session)
                or (
                    self._manifests("WHERE id >= ? AND id < ? LIMIT 9", session, session + "\U0010ffff") * bool(session)
                )
            )
        if len(found) == 1:
            return found[0]
        if found:
            raise InvalidInput(f"{session!r} is the start of several ids: {', '.join(m.id for m in found)}")
        latest = [f"{m.id} ({m.name})" if m.name else m.id for m in self.sessions(limit=8)]
        if not latest:
            raise InvalidInput(f"{self.path} holds no sessions. Make one with: retape record -- python agent.py")
        raise InvalidInput(f"no session {session!r} in {self.path}. The latest are: {', '.join(latest)}")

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
        if offset < 0 or (limit or 0) < 0:
            raise InvalidInput("limit and offset must not be negative")
        return self._stream(self.manifest(session), Filter(types, categories, since, until), offset=offset, limit=limit)

    def summary(
        self,
        session: str | None = None,
        types: Sequence[str] = (),
        categories: Sequence[str] = (),
        since: float | None = None,
        until: float | None = None,
    ) -> list[Span]:
        """The count and the first and last time of each type of event. A fork may give a type more than once."""
        manifest = self.manifest(session)
        with self._naming(manifest):
            return LogReader(self._database, self._log(manifest.id)).summary(Filter(types, categories, since, until))

    query = queries.query
    statistics = queries.statistics

    def load(self, session: str | None = None) -> Session:
        """A whole session. Raises Damaged unless it is exactly what was written."""
        manifest = self.manifest(session)
        return Session(manifest, list(self._verified(manifest)))

    def verify(self, session: str | None = None) -> Manifest:
        manifest = self.manifest(session)
        for _ in self._verified(manifest):
            pass
        return manifest

    def lifecycle(self, session: str | None = None) -> list[LogEntry]:
        sql = "SELECT timestamp, action, detail FROM lifecycle WHERE session = ? ORDER BY rowid"
        rows = self._database.rows(sql, self.manifest(session).id)
        return [LogEntry(timestamp=timestamp, action=action, detail=detail) for timestamp, action, detail in rows]

    # Writing

    def create(self, manifest: Manifest, *, parent: str | None = None, prefix: int = 0) -> SessionWriter:
        """Start a session. With `parent`, it begins with that session's first `prefix` events, which are shared."""
        manifest, totals, pieces, parent_log = self._checked(manifest), hashes.Totals(), [], None
        if parent is not None and prefix:
            parent_log = self._log(parent)
            reader = LogReader(self._database, parent_log)
            for event in reader.events(Filter(), limit=prefix):
                totals.add(event)
            pieces = [piece for _, piece in sorted(reader.rows.pieces.items())]
        with self._database.transaction():
            if parent is not None and prefix and parent not in self:
                raise InvalidInput(f"session {parent} has been deleted")
            log = new_log(self._database, parent_log, totals.count)
            self._register(manifest, log, totals)
            self._database.claim(log)
        return SessionWriter(self._database, log, manifest, totals, pieces)

    def add(self, manifest: Manifest, events: Iterable[Event]) -> Manifest:
        """Store a finished session, all of it or none. Its totals and hashes are worked out anew."""
        state: State = "complete" if manifest.state == "recording" else manifest.state
        manifest, totals = self._checked(msgspec.structs.replace(manifest, state="recording")), hashes.Totals()
        with self._database.transaction():
            log = new_log(self._database, None, 0)
            self._database.claim(log)
        # The log gets its session last. Until then nobody sees it, and other writers go in between its batches.
        writer, stream = SessionWriter(self._database, log, manifest, totals, ()), iter(events)
        try:
            while batch := _batch(stream):
                writer.append(batch)
            with self._database.transaction():
                self._register(manifest, log, totals)
                return writer.close(state, ended=manifest.ended)
        except BaseException:
            with suppress(StoreError), self._database.transaction():
                collect(self._database, log)
            self._database.release(log)
            raise

    def amend(self, session: str, **changes: Any) -> Manifest:
        """Change a sealed manifest, as when the exit code becomes known after the recorder has gone."""
        with self._database.transaction():
            manifest = self.manifest(session)
            chain = self._database.value("SELECT chain FROM sessions WHERE id = ?", manifest.id)
            with self._naming(manifest):
                hashes.check(manifest, chain, manifest.event_count)
            manifest = manifest.with_(**changes)
            manifest = manifest.with_(integrity=hashes.integrity(manifest, chain))
            save_manifest(self._database, manifest)
        return manifest

    def log(self, session_id: str, action: Action, detail: str = "") -> None:
        """Add to the lifecycle log. A replay counts whether or not it diverged."""
        with self._database.transaction():
            log_action(self._database, session_id, action, detail)
            if action in ("replayed", "diverged"):
                self._database.rows("UPDATE sessions SET replay_count = replay_count + 1 WHERE id = ?", session_id)

    def delete(self, *sessions: str) -> list[str]:
        """Delete sessions and free their space. Their forks stay whole. Returns their ids."""
        self._seal_abandoned()
        with self._database.transaction():
            # By id first, so that a session whose manifest is damaged can still be deleted.
            ids = list(dict.fromkeys(name if name in self else self.manifest(name).id for name in sessions))
            for session_id in ids:
                log = self._log(session_id)
                if self._database.is_claimed(log):
                    raise InvalidInput(f"session {session_id} is still being recorded. Stop its program first.")
                self._database.rows("DELETE FROM sessions WHERE id = ?", session_id)
                self._database.rows("DELETE FROM lifecycle WHERE session = ?", session_id)
                collect(self._database, log)
                self._database.release(log)
            collect_abandoned(self._database)
        self._database.shrink()
        return ids

    # Internals

    def _checked(self, manifest: Manifest) -> Manifest:
        """A new session's manifest, as it will be read back."""
        try:
            manifest = msgspec.json.decode(encode(manifest), type=Manifest)
        except (msgspec.ValidationError, TypeError, UnicodeError) as error:
            raise InvalidInput(f"the manifest cannot be stored: {str(error).replace('`$.', '`')}") from None
        if manifest.state != "recording":
            raise InvalidInput(f"session {manifest.id} is {manifest.state}, so it cannot be recorded into")
        if manifest.id in self:
            raise InvalidInput(f"{self.path} already holds a session with the id {manifest.id!r}")
        return manifest

    def _register(self, manifest: Manifest, log: int, totals: hashes.Totals) -> None:
        self._database.rows(
            "INSERT INTO sessions VALUES (?, ?, ?, 'recording', ?, ?, ?, ?, ?)",
            *(manifest.id, log, manifest.name, manifest.started, totals.count, manifest.replay_count),
            # Checked again, now that no other writer can take its id.
            *(totals.chain, encode(self._checked(manifest)).decode()),
        )
        log_action(self._database, manifest.id, "started")

    def _log(self, session_id: str) -> int:
        log: int | None = self._database.value("SELECT log FROM sessions WHERE id = ?", session_id)
        if log is None:
            raise InvalidInput(f"session {session_id} has been deleted")
        return log

    def _manifests(self, clause: str, *parameters: Any) -> list[Manifest]:
        return [self._manifest(*row) for row in self._database.rows(f"{_MANIFEST} {clause}", *parameters)]

    def _manifest(self, text: str, event_count: int, replay_count: int, *keys: str) -> Manifest:
        try:
            version = msgspec.json.decode(text, type=_Versioned).format_version
            if version > FORMAT_VERSION:
                raise newer_format(f"session {keys[0]} in {self.path}", version)
            manifest = msgspec.json.decode(text, type=Manifest)
            if keys != (manifest.id, manifest.name, manifest.state):
                raise msgspec.ValidationError("its id, name or state is not that of its row")
        except (msgspec.MsgspecError, TypeError, UnicodeError) as error:
            remedy = f"Remove it with: retape rm {keys[0]}"
            raise Damaged(f"the manifest of session {keys[0]} in {self.path} is damaged: {error}. {remedy}") from None
        count = event_count if manifest.state == "recording" else manifest.event_count
        return manifest.with_(event_count=count, replay_count=replay_count)

    @contextmanager
    def _naming(self, manifest: Manifest) -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            raise Damaged(
                f"session {manifest.id} in {self.path} is damaged: {error}. Import it or record it again."
            ) from None

    def _stream(self, manifest: Manifest, wanted: Filter, **paging: Any) -> Iterator[Event]:
        with self._naming(manifest):
            yield from LogReader(self._database, self._log(manifest.id)).events(wanted, **paging)

    def _verified(self, manifest: Manifest) -> Iterator[Event]:
        if manifest.state == "recording":
            raise InvalidInput(f"session {manifest.id} is still being recorded. Wait for its program to end.")
        chain, count = b"", 0
        for event in self._stream(manifest, Filter()):
            chain, count = hashes.extend(chain, event), count + 1
            yield event
        with self._naming(manifest):
            hashes.check(manifest, chain, count)

    def _seal_abandoned(self) -> None:
        for session_id, log in self._database.rows("SELECT id, log FROM sessions WHERE state = 'recording'"):
            if not self._database.is_claimed(log):
                # A read-only or full store can still be read, and a damaged session is no reason to refuse the rest.
                with suppress(StoreError, Damaged), self._database.transaction():
                    for manifest in self._manifests("WHERE id = ? AND state = 'recording'", session_id):
                        self._seal(manifest, log)

    def _seal(self, manifest: Manifest, log: int) -> None:
        totals, ended = hashes.Totals(), manifest.started
        [(count, chain)] = self._database.rows("SELECT event_count, chain FROM sessions WHERE log = ?", log)
        intact = not count
        with suppress(Damaged):
            for event in self._stream(manifest, Filter()):
                totals.add(event)
                ended, intact = event.timestamp, intact or (totals.count, totals.chain) == (count, chain)
        if not intact:
            # Sealed with what the recorder wrote down, so that damage done since still fails to verify.
            totals.chain = chain
        save_progress(self._database, log, totals)
        state = "failed" if self._database.has_failed(log) else "interrupted"
        save_manifest(self._database, totals.seal(manifest.with_(state=state, ended=ended)))
        log_action(self._database, manifest.id, "stopped", state)
        self._database.release(log)


def _batch(stream: Iterator[Event]) -> list[Event]:
    """Few enough to hold in memory, even if each is a picture. A request is mostly shared with the one before it."""
    batch, size = [], 0
    for event in islice(stream, _BATCH):
        batch.append(event)
        size += 0 if is_start(event) else len(encode(event.payload))
        if size > _BATCH_BYTES:
            break
    return batch


class _Versioned(msgspec.Struct):
    format_version: int
