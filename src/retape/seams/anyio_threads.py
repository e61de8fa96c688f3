"""anyio's worker threads, which are a pool of its own: each job is a lane, whichever worker takes it."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from retape.engine import lanes
from retape.seams import tasks
from retape.seams.callers import name_of
from retape.seams.patching import patch
from retape.seams.threads import Spawn


def _start_worker(real: Callable[[Any], None], worker: Any) -> None:
    with lanes.within():
        real(worker)


def install(module: ModuleType) -> None:
    real = module.AsyncIOBackend.run_sync_in_worker_thread

    async def run_sync(cls: type, func: Callable[..., Any], args: tuple[Any, ...], *more: Any, **options: Any) -> Any:
        parent = lanes.here()
        if parent is None:
            return await real(func, args, *more, **options)
        spawn, gate = Spawn(parent, name_of(func, args)), parent.run.gate
        limiter = options.get("limiter") or module.AsyncIOBackend.current_default_thread_limiter()
        task = module.current_task()

        def job(*args: Any) -> Any:
            with gate.lock:
                gate.expected.pop(spawn, None)
                gate.submit(spawn.turn)
            # The worker reports the result to the loop after this returns, and the lane lasts until it has.
            tasks.end_after_handoff(spawn)
            lanes.current.set(spawn.lane)
            spawn.begin()
            return func(*args)

        gate.expected[spawn] = lambda: task in limiter.statistics().borrowers
        try:
            return await real(job, args, *more, **options)
        finally:
            gate.expected.pop(spawn, None)

    module.AsyncIOBackend.run_sync_in_worker_thread = classmethod(run_sync)
    patch(module.WorkerThread, "start")(_start_worker)
