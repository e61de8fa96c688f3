"""anyio's worker threads, which are a pool of its own: each job is a lane, whichever worker takes it."""

from _thread import allocate_lock
from collections.abc import Callable
from contextlib import AbstractContextManager
from queue import Queue
from types import ModuleType
from typing import Any

from retape.engine.runtime import lanes
from retape.engine.runtime.lanes import Lane
from retape.seams.callers import name_of
from retape.seams.concurrency import tasks
from retape.seams.concurrency.threads import Spawn
from retape.seams.patching import patch


class _Job(Spawn):
    def __init__(self, parent: Lane, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        super().__init__(parent, name_of(function, args))
        self._function = function
        self.taken = allocate_lock()
        self.taken.acquire()

    def __call__(self, *args: Any) -> Any:
        self.lane.run.gate.submit(self.turn)
        self.taken.release()
        # The worker reports the result to the loop after this returns, and the lane lasts until it has.
        tasks.end_after_handoff(self)
        lanes.current.set(self.lane)
        self.begin()
        return self._function(*args)


class _Handover(Queue[Any]):
    """A worker drops a job that was cancelled before it looked. Waiting for it to look takes the race out of that."""

    def put_nowait(self, item: Any) -> None:
        with _unseen():
            super().put_nowait(item)
            if item is not None and isinstance(item[1], _Job):
                item[1].taken.acquire(timeout=10)


def _unseen() -> AbstractContextManager[None]:
    lane = lanes.here()
    return lanes.unrecorded() if lane is None else lane.run.gate.short_wait()


def _silently(real: Callable[..., None], *args: Any) -> None:
    with _unseen():
        real(*args)


def install(module: ModuleType) -> None:
    real = module.AsyncIOBackend.run_sync_in_worker_thread

    def run_sync(cls: type, func: Callable[..., Any], args: tuple[Any, ...], *more: Any, **options: Any) -> Any:
        parent = lanes.here()
        return real(func if parent is None else _Job(parent, func, args), args, *more, **options)

    module.AsyncIOBackend.run_sync_in_worker_thread = classmethod(run_sync)
    vars(module)["Queue"] = _Handover
    patch(module.WorkerThread, "start")(_silently)
