"""anyio has its own pool of worker threads. As with other pools, each job is a lane of its own."""

from _thread import allocate_lock
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from importlib import import_module
from queue import Queue
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.engine.port import Port, Unwind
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
        # After this returns, the worker sends the result to the loop. The lane has to stay open until then.
        tasks.end_after_handoff(self)
        port.current.set(self.lane)
        self.begin()
        return self._function(*args)


class _Handover(Queue[Any]):
    """A worker's queue, whose `put_nowait` waits until the worker has the job.

    A worker skips a job that is cancelled while it is in the queue, so whether the job ran would otherwise be a race.
    """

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


async def _call_in_portal(real: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """A portal, such as a TestClient's, may outlive the run. The caller gets the Unwind, and the portal goes on."""
    with suppress(Unwind):
        await real(*args, **kwargs)


def install(module: ModuleType) -> None:
    patch(import_module("anyio.from_thread").BlockingPortal, "_call_func")(_call_in_portal)
    real = module.AsyncIOBackend.run_sync_in_worker_thread

    def run_sync(cls: type, func: Callable[..., Any], args: tuple[Any, ...], *more: Any, **options: Any) -> Any:
        parent = port.here()
        return real(func if parent is None else _Job(parent, func, args), args, *more, **options)

    module.AsyncIOBackend.run_sync_in_worker_thread = classmethod(run_sync)
    vars(module)["Queue"] = _Handover
    patch(module.WorkerThread, "start")(_start_worker)
