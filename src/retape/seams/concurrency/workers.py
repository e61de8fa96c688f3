"""Makes a thread pool give each job to the same worker in every run, so that `threading.local` replays.

A pool's workers normally race for the jobs in one shared queue. Here each worker has a queue of its own, and a job goes
to the free worker with the lowest number. The gate orders each job's submission and end, so that choice repeats.
"""

from _queue import Empty, SimpleQueue
from _thread import RLock
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any


class Workers:
    """Replaces an executor's `_work_queue`. `is_job` says whether a work item belongs to a lane."""

    def __init__(self, size: int, is_job: Callable[[Any], bool]) -> None:
        self._size, self._is_job = size, is_job
        self._lock = RLock()
        self._queues: dict[int, SimpleQueue[Any]] = {}
        self._busy: set[int] = set()
        self._without_thread: list[int] = []
        # Items for which no worker was free.
        self._waiting: deque[Any] = deque()

    @classmethod
    def add_to(cls, executor: Any, is_job: Callable[[Any], bool]) -> None:
        """Does nothing to an executor that has workers already, or a queue of the program's own."""
        with executor._shutdown_lock:
            if not executor._threads and isinstance(executor._work_queue, SimpleQueue):
                executor._work_queue = cls(executor._max_workers, is_job)
                # The executor asks this whether it needs another thread, which is decided here now.
                executor._idle_semaphore = SimpleNamespace(acquire=lambda **_: False, release=lambda: None)

    def put(self, item: Any) -> None:
        """None tells the workers to exit."""
        with self._lock:
            if item is None:
                for queue in self._queues.values():
                    queue.put(None)
                return
            # Work that a replay does not repeat, such as a name look-up, keeps out of the way at the other end.
            numbers = range(self._size) if self._is_job(item) else reversed(range(self._size))
            number = next((number for number in numbers if number not in self._busy), None)
            if number is None:
                self._waiting.append(item)
                return
            if number not in self._queues:
                self._queues[number] = SimpleQueue()
                self._without_thread.append(number)
            self._busy.add(number)
            item.worker = (self, number)
            self._queues[number].put(item)

    def start_threads(self, executor: Any, start_one: Callable[[Any], None]) -> None:
        while self._without_thread:
            # The executor hands this attribute to the thread that it starts.
            executor._work_queue = self._queues[self._without_thread[-1]]
            try:
                start_one(executor)
            finally:
                executor._work_queue = self
            self._without_thread.pop()

    def next_for(self, number: int) -> Any:
        """This worker has finished an item. Returns the next one for it to run, or None if it is now free."""
        with self._lock:
            if not self._waiting:
                self._busy.discard(number)
                return None
            item = self._waiting.popleft()
            item.worker = (self, number)
            return item

    def get_nowait(self) -> Any:
        """Take out an item that has not begun. The executor does that to cancel or fail them all."""
        with self._lock:
            if self._waiting:
                return self._waiting.popleft()
            for queue in self._queues.values():
                with suppress(Empty):
                    if (item := queue.get_nowait()) is not None:
                        return item
                    queue.put(None)
            raise Empty

    def qsize(self) -> int:
        return len(self._waiting)

    def empty(self) -> bool:
        return not self._waiting
