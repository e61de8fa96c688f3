"""Decides when a run's events are committed.

The end of an effect is committed before the program sees it. Other events go in with it, or when the program has to
wait anyway. So a burst of calls costs one commit, and a fast stream a few.
"""

from collections.abc import Callable, Iterable

from retape.base import machine
from retape.engine import timing
from retape.engine.record.journal import Entry, Journal
from retape.engine.runtime.gate import Gate
from retape.engine.runtime.lanes import Status
from retape.engine.runtime.watchdog import Watchdog


class Commits:
    """While the run is replaying it has no `journal`, and all that it is given is ignored."""

    journal: Journal
    # A session that is held in memory has no reader until it ends, so nothing is gained by committing sooner.
    sets_alarms = True

    def __init__(self, status: Status, gate: Gate, watchdog: Watchdog) -> None:
        # Each gives the entries that it has gathered since it was last asked.
        self.buffers: list[Callable[[], Iterable[Entry]]] = []
        self._status = status
        self._lock = gate.lock
        self._watchdog = watchdog
        self._due = 0.0

    @property
    def writing(self) -> bool:
        return not (self._status.replaying or self._status.closed)

    def add(self, entry: Entry) -> None:
        with self._lock:
            if self.writing:
                self.journal.add(entry)

    def drain(self) -> None:
        for buffer in self.buffers:
            for entry in buffer():
                self.add(entry)

    def commit(self) -> None:
        with self._lock:
            if self.writing:
                self._due = machine.monotonic() + timing.UNCOMMITTED
                self.drain()
                self.journal.commit()

    def commit_if_due(self) -> None:
        if self.writing and machine.monotonic() > self._due:
            self.commit()

    def make_due(self) -> None:
        """Commit as soon as the program waits."""
        self._due = 0.0

    def commit_soon(self) -> None:
        """Commit even if nothing more happens, so that a stream that has stalled can be read up to that point."""
        if self.writing and self.sets_alarms:
            self._watchdog.set_alarm(2 * timing.UNCOMMITTED, self.commit)
