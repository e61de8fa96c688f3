"""anyio's worker threads, which are a pool of its own: each job is a lane, whichever worker takes it."""

from _thread import allocate_lock
from collections.abc import Callable
from contextlib import AbstractContextManager
from queue import Queue
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.engine.port import Port
from retape.seams.callers import name_of
from retape.seams.concurrency import tasks
from retape.seams.patching import patch


class _Job(port.Child[Port]):
    def __init__(self, parent: Port, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        super().__init__(parent, name_of(function, args))
        self._function = function
        self.taken = allocate_lock()
        self.taken.acquire()

    def __call__(self, *args: Any) -> Any:
        self.submit()
        self.taken.release()
        # The worker reports the result to the loop after this returns, and the lane lasts until it has.
        tasks.end_after_handoff(self)
        port.current.set(self.lane)
        self.begin()
        return self._function(*args)


class _Handover(Queue[Any]):
    """A worker drops a job that was cancelled before it took it. So wait until it has taken it, to avoid that race."""

    def put_nowait(self, item: Any) -> None:
        with _short_wait():
            super().put_nowait(item)
            if item is not None and isinstance(item[1], _Job):
                item[1].taken.acquire(timeout=10)


def _short_wait() -> AbstractContextManager[None]:
    lane = port.here()
    return port.unrecorded() if lane is None else lane.waits.short_wait()


def _start_worker(real: Callable[..., None], *args: Any) -> None:
    with _short_wait():
        real(*args)


def install(module: ModuleType) -> None:
    real = module.AsyncIOBackend.run_sync_in_worker_thread

    def run_sync(cls: type, func: Callable[..., Any], args: tuple[Any, ...], *more: Any, **options: Any) -> Any:
        parent = port.here()
        return real(func if parent is None else _Job(parent, func, args), args, *more, **options)

    module.AsyncIOBackend.run_sync_in_worker_thread = classmethod(run_sync)
    vars(module)["Queue"] = _Handover
    patch(module.WorkerThread, "start")(_start_worker)
