"""Deletes sessions, and whatever only they needed. Each goes whole, and recorders get their turn in between."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from time import monotonic, sleep

from retape.model.errors import InvalidInput
from retape.model.manifest import Manifest
from retape.store.catalog import Entry
from retape.store.database import Database, among

_SECONDS_A_TURN = 0.4
# As long as SQLite lets a waiting writer sleep.
_SECONDS_BETWEEN = 0.1
_MOST_SESSIONS = 200
_MOST_EVENTS = 10_000
_ORPHANS = "SELECT key FROM logs EXCEPT SELECT log FROM sessions EXCEPT SELECT parent FROM logs"


def delete(database: Database, entries: Iterable[Entry]) -> list[str]:
    """Delete these sessions, and what a killed import has left. Returns the ids of those that went."""
    waiting = deque((logs, False) for logs in _batches(entries))
    waiting += (([log], True) for (log,) in database.rows(_ORPHANS))
    deleted: list[str] = []
    while waiting:
        with database.transaction(deleting=True):
            end = monotonic() + _SECONDS_A_TURN
            while waiting and monotonic() < end:
                logs, is_orphan = waiting.popleft()
                logs = database.unclaimed(logs)
                # An orphan's import may have finished since it was listed.
                deleted += [] if is_orphan else _unregister(database, logs)
                collect(database, logs)
                for log in logs:
                    database.release(log)
        if waiting:
            sleep(_SECONDS_BETWEEN)
    while database.shrink():
        sleep(_SECONDS_BETWEEN)
    return deleted


def _batches(entries: Iterable[Entry]) -> Iterator[list[int]]:
    """Logs enough to be worth a round trip, and few enough to go within a turn."""
    logs, events = [], 0
    for entry in entries:
        if entry.is_recording:
            raise InvalidInput(f"session {entry.id} is still being recorded. Stop its program first.")
        logs.append(entry.log)
        events += entry.found.event_count if isinstance(entry.found, Manifest) else 0
        if len(logs) == _MOST_SESSIONS or events > _MOST_EVENTS:
            yield logs
            logs, events = [], 0
    if logs:
        yield logs


def _unregister(database: Database, logs: Sequence[int]) -> list[str]:
    sessions = f"FROM sessions WHERE log {among(logs)}"
    ids = dict(database.rows(f"SELECT log, id {sessions}", *logs))
    lifecycle = f"DELETE FROM lifecycle WHERE session IN (SELECT id {sessions})"
    database.write((lifecycle, [logs]), (f"DELETE {sessions}", [logs]))
    return [ids.pop(log) for log in logs if log in ids]


def collect(database: Database, logs: Sequence[int]) -> None:
    """Delete the events of those logs that have no session, except the events that a fork still begins with."""
    while logs:
        unowned = database.rows(
            "SELECT key, parent, (SELECT max(prefix) FROM logs AS forks WHERE forks.parent = logs.key) FROM logs"
            f" WHERE key {among(logs)} AND NOT EXISTS (SELECT 1 FROM sessions WHERE log = key)",
            *logs,
        )
        keys = [log for log, _, _ in unowned]
        blobs = database.rows(f"SELECT blob, blob FROM events WHERE log {among(keys)} AND blob IS NOT NULL", *keys)
        parents = {log: parent for log, parent, needed in unowned if needed is None}
        database.write(
            ("DELETE FROM events WHERE log = ? AND seq >= ?", [(log, needed or 0) for log, _, needed in unowned]),
            ("DELETE FROM blobs WHERE hash = ? AND NOT EXISTS (SELECT 1 FROM events WHERE blob = ?)", [*{*blobs}]),
            (f"DELETE FROM logs WHERE key {among(parents)}", [[*parents]]),
        )
        logs = [*{*parents.values()} - {None}]
