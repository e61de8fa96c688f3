"""Holds sessions in memory, and stores the finished ones from a thread of its own, so that no call waits for a store.

Open and finished sessions together stay within one bound. A session that would pass it is dropped whole. While the
store fails, the finished ones wait, and it is tried again.
"""

from _thread import RLock, start_new_thread
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from retape.base import machine
from retape.engine import port
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.frozen import encode
from retape.model.manifest import Manifest, Session, State
from retape.store.store import Store

# Sessions that end within this many seconds share a transaction, up to this many of them.
_GATHERING = 0.1
_BATCH = 50
_RETRY_SECONDS = 1.0
# At exit, the store has this long for each batch.
_SECONDS_AT_EXIT = 5.0
# About what Python needs for an event, besides its content.
_EVENT_BYTES = 600


class HeldSession:
    """What a run's journal writes to, in place of a store."""

    in_memory = False

    def __init__(self, buffer: "Buffer", manifest: Manifest) -> None:
        self.manifest = manifest
        self.events: list[Event] = []
        self.count = self.size = 0
        self.dropped = False
        # Where code outside the call first cancelled one of its effects.
        self.cancelled_at: int | None = None
        self.run: object = None
        self._buffer = buffer

    def append(self, events: Sequence[Event]) -> None:
        self.count += len(events)
        if self.dropped:
            return
        size = len(encode([event.payload for event in events])) + _EVENT_BYTES * len(events)
        if not self._buffer.take(size):
            self.drop()
            return
        self.size += size
        self.events += events
        if events[-1].type.endswith(":cancel") and self.cancelled_at is None:
            lane = port.owner()
            self.cancelled_at = None if lane and lane.status is self.run else events[-1].seq

    def drop(self) -> None:
        self._buffer.take(-self.size)
        self.dropped, self.events, self.size = True, [], 0

    def written(self, limit: int) -> Iterator[Event]:
        return islice(self.events, limit)

    def describe(self, **changes: Any) -> None:
        self.manifest = self.manifest.with_(**changes)

    def abandon(self, state: State) -> None:
        self.close(state)

    def close(self, state: State = "complete", **changes: Any) -> Manifest:
        self.manifest = self.manifest.with_(**changes, state=state)
        return self.manifest


class Buffer:
    """`report` is told how many more sessions were stored and dropped. `warn` says each thing once."""

    def __init__(
        self, open: Callable[[], Store], bound: int, warn: Callable[[str], None], report: Callable[[int, int], None]
    ) -> None:
        self._open, self._bound, self._warn, self._report = open, bound, warn, report
        self._store: Store | None = None
        self._queue: deque[HeldSession] = deque()
        # Only callers take the lock. A signal handler may flush while one of them holds it.
        self._lock = RLock()
        self._taken = self._written = 0
        self._dropped = self._reported = 0
        self._started = False
        self._retry_at = 0.0
        self._tries = self._failed_try = 0

    def take(self, size: int) -> bool:
        with self._lock:
            fits = size <= 0 or self._taken - self._written + size <= self._bound
            self._taken += size * fits
            return fits

    def add(self, session: HeldSession) -> None:
        with self._lock:
            if session.dropped:
                self._dropped += 1
                self._warn("The buffer is full, so sessions are being dropped. They are counted at exit.")
            else:
                self._queue.append(session)
            if not self._started:
                start_new_thread(self._work, ())
                self._started = True

    def flush(self) -> None:
        """At exit: wait for as long as the store makes progress, and count what is left as dropped."""
        left, deadline, tries, self._retry_at = -1, 0.0, self._tries, 0.0
        while self._queue and self._failed_try <= tries:
            if left != len(self._queue):
                left, deadline = len(self._queue), machine.monotonic() + _SECONDS_AT_EXIT
            if machine.monotonic() > deadline:
                break
            self._retry_at = 0.0
            machine.sleep(0.01)
        self._dropped += len(self._queue)
        self._queue = deque()
        if dropped := self._dropped - self._reported:
            self._reported = self._dropped
            self._warn(f"Sessions that were dropped because the store could not take them: {dropped:,}.")
            self._report(0, dropped)

    def _work(self) -> None:
        port.this_thread.lane = port.UNRECORDED
        while True:
            queue = self._queue
            if len(queue) < _BATCH or self._retry_at:
                machine.sleep(_GATHERING)
            if not queue or machine.monotonic() < self._retry_at:
                continue
            # By index, since a deque cannot be iterated while it is added to.
            batch = [queue[index] for index in range(min(len(queue), _BATCH))]
            self._tries += 1
            try:
                self._report(self._write(batch), 0)
            except Exception as error:
                self._fail(error)
                continue
            self._retry_at = 0.0
            for session in batch:
                queue.popleft()
                # Its run still refers to it, until the garbage collector comes by.
                session.events = []
                self._written += session.size

    def _write(self, batch: list[HeldSession]) -> int:
        store = self._store = self._store or self._open()
        with suppress(InvalidInput, TypeError, ValueError):
            store.add_all([Session(one.manifest, one.events) for one in batch])
            return len(batch)
        if len(batch) > 1:
            return sum(self._write([one]) for one in batch)
        # Either an earlier commit went through and only its answer was lost, or no store would take this session.
        stored = batch[0].manifest.id in store
        self._dropped += not stored
        return stored

    def _fail(self, error: Exception) -> None:
        store, self._store = self._store, None
        if not self._failed_try:
            self._warn(f"Sessions wait in memory until the store works: {error}")
        self._failed_try, self._retry_at = self._tries, machine.monotonic() + _RETRY_SECONDS
        if store is not None:
            with suppress(Exception):
                store.close()
