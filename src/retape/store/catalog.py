"""The table of sessions and the lifecycle log: manifests as rows, and back.

A session whose recorder has died is sealed by whoever reads its manifest next, so nobody sees it as recording. A
reader who cannot write sees it as it would be sealed.
"""

from contextlib import suppress
from time import time
from typing import Any, NamedTuple

import msgspec

from retape.model.errors import Damaged, InvalidInput, RetapeError, StoreError
from retape.model.frozen import encode, printable
from retape.model.hashes import Totals
from retape.model.manifest import FORMAT_VERSION, Action, Manifest, as_written
from retape.store.database import Database, Step, newer_format
from retape.store.logs import Filter, LogReader

_SELECT = (
    "SELECT log, id, name, state, manifest, replay_count, CASE WHEN state = 'recording' THEN"
    " coalesce((SELECT max(seq) + 1 FROM events WHERE log = sessions.log), event_count) END FROM sessions"
)


class _Versioned(msgspec.Struct):
    format_version: int


_decode_version = msgspec.json.Decoder(_Versioned).decode
_decode = msgspec.json.Decoder(Manifest).decode


class Entry(NamedTuple):
    log: int
    id: str
    # The manifest, or why it cannot be read. One damaged session is no reason to refuse the rest.
    found: Manifest | RetapeError

    @property
    def manifest(self) -> Manifest:
        if isinstance(self.found, RetapeError):
            raise self.found
        return self.found

    @property
    def is_recording(self) -> bool:
        return isinstance(self.found, Manifest) and self.found.state == "recording"


def entries(database: Database, clause: str, *parameters: Any) -> list[Entry]:
    found = _as_stored(database, clause, *parameters)
    abandoned = set(database.unclaimed([entry.log for entry in found if entry.is_recording]))
    return [now for entry in found for now in (_settled(database, entry.log) if entry.log in abandoned else [entry])]


def held(database: Database, log: int) -> list[Entry]:
    """A log's entry, unless it has been deleted. Nobody else changes it until the transaction ends."""
    return _as_stored(database, f"WHERE log = ? {database.FOR_UPDATE}", log)


def _as_stored(database: Database, clause: str, *parameters: Any) -> list[Entry]:
    rows = database.rows(f"{_SELECT} {clause}", *parameters)
    return [Entry(row[0], row[1], _decoded(database.label, *row[1:])) for row in rows]


def _decoded(
    label: str, id: str, name: str | None, state: str, text: str, replays: int, so_far: int | None
) -> Manifest | RetapeError:
    try:
        version = _decode_version(text).format_version
        if version > FORMAT_VERSION:
            return newer_format(f"session {id} in {label}", version)
        manifest = _decode(text)
        if (id, name, state) != (manifest.id, manifest.name, manifest.state) or type(replays) is not int:
            raise msgspec.ValidationError("it does not agree with its row")
    except (msgspec.MsgspecError, TypeError, UnicodeError) as error:
        return Damaged(f"the manifest of session {id} in {label} is damaged: {error}. Remove it with: retape rm {id}")
    if so_far is None and replays == manifest.replay_count:
        return manifest
    return manifest.with_(event_count=manifest.event_count if so_far is None else so_far, replay_count=replays)


def _settled(database: Database, log: int) -> list[Entry]:
    """Its recorder has gone, and may have sealed it first."""
    found = _as_stored(database, "WHERE log = ?", log)
    if not (found and found[0].is_recording):
        return found
    # Before the transaction, since reading a long session would hold up the recorders.
    manifest, totals = _sealed(database, found[0])
    with suppress(StoreError):
        with database.transaction():
            if (now := held(database, log)) != found or not database.unclaimed([log]):
                return now
            database.write(*stopping(manifest, log, totals))
        database.release(log)
    return [Entry(log, manifest.id, manifest)]


def _sealed(database: Database, entry: Entry) -> tuple[Manifest, Totals]:
    totals, ended = Totals(), entry.manifest.started
    rows = database.rows("SELECT event_count, chain FROM sessions WHERE log = ?", entry.log)
    count, chain = rows[0] if rows else (0, b"")
    intact = not count
    with suppress(Damaged):
        for event in LogReader(database, entry.log).events(Filter()):
            totals.add(event)
            ended, intact = event.timestamp, intact or (totals.count, totals.chain) == (count, chain)
    if not intact:
        # Sealed with what the recorder wrote down, so that damage done since still fails to verify.
        totals.chain = chain if isinstance(chain, bytes) else b""
    state = "failed" if database.has_failed(entry.log) else "interrupted"
    return totals.seal(entry.manifest.with_(state=state, ended=ended)), totals


def register(database: Database, manifest: Manifest, log: int, totals: Totals) -> None:
    """Give a log its session. Only in a transaction."""
    database.rows(
        "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING",
        *(manifest.id, log, manifest.name, manifest.state, manifest.started),
        *(totals.count, manifest.replay_count, totals.chain, encode(as_written(manifest)).decode()),
    )
    if log_of(database, manifest.id) != log:
        raise taken(database, manifest.id)


def log_of(database: Database, session_id: str) -> int | None:
    log: int | None = database.value("SELECT log FROM sessions WHERE id = ?", printable(session_id))
    return log


def taken(database: Database, session_id: str) -> InvalidInput:
    return InvalidInput(f"{database.label} already holds a session with the id {session_id!r}")


def describing(manifest: Manifest, log: int) -> Step:
    row = (manifest.name, manifest.state, encode(as_written(manifest)).decode(), log)
    return "UPDATE sessions SET name = ?, state = ?, manifest = ? WHERE log = ?", [row]


def progress(log: int, totals: Totals) -> Step:
    return "UPDATE sessions SET event_count = ?, chain = ? WHERE log = ?", [(totals.count, totals.chain, log)]


def logging(session_id: str, action: Action, detail: str = "", timestamp: float | None = None) -> Step:
    sql = "INSERT INTO lifecycle (session, timestamp, action, detail) SELECT id, ?, ?, ? FROM sessions WHERE id = ?"
    return sql, [(time() if timestamp is None else timestamp, action, printable(detail), session_id)]


def stopping(manifest: Manifest, log: int, totals: Totals) -> tuple[Step, ...]:
    return progress(log, totals), describing(manifest, log), logging(manifest.id, "stopped", manifest.state)
