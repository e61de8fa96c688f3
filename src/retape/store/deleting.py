"""Deletes sessions, and whatever only they needed. Each goes whole, and recorders get their turn in between."""

from collections import deque
from collections.abc import Iterable
from time import monotonic, sleep

from retape.store.database import Database

_SECONDS_A_TURN = 0.4
# As long as SQLite lets a waiting writer sleep.
_SECONDS_BETWEEN = 0.1
_ORPHANS = "SELECT key FROM logs EXCEPT SELECT log FROM sessions EXCEPT SELECT parent FROM logs"


def delete(database: Database, logs: Iterable[int]) -> list[str]:
    """Delete the sessions of these logs, and what a killed import has left. Returns the ids of those that went."""
    waiting = deque((log, False) for log in logs)
    waiting += ((log, True) for (log,) in database.rows(_ORPHANS))
    deleted: list[str] = []
    while waiting:
        with database.transaction(deleting=True):
            end = monotonic() + _SECONDS_A_TURN
            while waiting and monotonic() < end:
                log, is_orphan = waiting.popleft()
                if database.unclaimed([log]):
                    # An orphan's import may have finished since it was listed.
                    deleted += [] if is_orphan else _unregister(database, log)
                    collect(database, log)
                    database.release(log)
        if waiting:
            sleep(_SECONDS_BETWEEN)
    while database.shrink():
        sleep(_SECONDS_BETWEEN)
    return deleted


def _unregister(database: Database, log: int) -> list[str]:
    ids = database.rows("SELECT id FROM sessions WHERE log = ?", log)
    database.write(("DELETE FROM sessions WHERE log = ?", [[log]]), ("DELETE FROM lifecycle WHERE session = ?", ids))
    return [id for (id,) in ids]


def collect(database: Database, log: int | None) -> None:
    """Delete the events of a log that has no session, except those that a fork still begins with."""
    while log is not None and not database.value("SELECT 1 FROM sessions WHERE log = ?", log):
        needed = database.value("SELECT max(prefix) FROM logs WHERE parent = ?", log)
        unneeded = "FROM events WHERE log = ? AND seq >= ?"
        blobs = database.rows(f"SELECT DISTINCT blob, blob {unneeded} AND blob IS NOT NULL", log, needed or 0)
        database.write(
            (f"DELETE {unneeded}", [(log, needed or 0)]),
            ("DELETE FROM blobs WHERE hash = ? AND NOT EXISTS (SELECT 1 FROM events WHERE blob = ?)", blobs),
        )
        if needed is not None:
            return
        parent = database.value("SELECT parent FROM logs WHERE key = ?", log)
        database.rows("DELETE FROM logs WHERE key = ?", log)
        log = parent
