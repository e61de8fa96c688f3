"""Thread pools. Each job is a lane of its own, and the worker threads belong to no lane."""

from collections.abc import Callable
from concurrent.futures import Future, thread
from contextlib import nullcontext, suppress
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary
from zlib import crc32

from retape.engine import port
from retape.engine.port import Local, Port, Unrecorded, Unwind
from retape.seams import greenlets
from retape.seams.callers import name_of
from retape.seams.concurrency.threads import on_this_thread
from retape.seams.concurrency.workers import Workers
from retape.seams.patching import patch

_HASH = "_retape_hash"


class _Pool:
    """One run's unfinished jobs in one executor."""

    def __init__(self, main: Port, workers: int) -> None:
        self.jobs: dict[_Job, None] = {}
        self.queued: set[_Job] = set()
        self._waits = main.waits
        self._workers = workers

    def add(self, job: "_Job") -> None:
        with self._waits.paused():
            self.jobs[job] = None
            self.queued.add(job)
            # While a worker is free, a queued job will soon ask for its turn, so a replay is not stuck.
            self._waits.expect(self, lambda: len(self.jobs) - len(self.queued) < self._workers)

    def dequeue(self, job: "_Job") -> None:
        self.queued.discard(job)
        if not self.queued:
            self._waits.expect(self, None)


class _Pools(Local):
    def __init__(self, main: Port) -> None:
        super().__init__(main)
        self._pools: WeakKeyDictionary[Any, _Pool] = WeakKeyDictionary()

    def of(self, executor: Any) -> _Pool:
        return self._pools.get(executor) or self._pools.setdefault(executor, _Pool(self.main, executor._max_workers))


class _Job(port.Child[Port]):
    def __init__(self, parent: Port, name: str, pool: _Pool) -> None:
        super().__init__(parent, name)
        self.future: Future[Any] | None = None
        self.cancelled = False
        self._pool = pool
        pool.add(self)

    def run(self, work: Callable[[], None]) -> None:
        # The job gets its turn before its future is marked as running, so `cancel` has the same result on replay.
        with self.lane.waits.paused():
            self._pool.dequeue(self)
            if not self.cancelled:
                self.submit()
        try:
            with suppress(Unwind):
                self.begin()
            with on_this_thread(port.UNRECORDED if self.cancelled else self.lane):
                work()
        finally:
            self._pool.jobs.pop(self, None)
            self.end()

    def drop(self) -> None:
        with self.lane.waits.paused():
            self.cancelled = True
            self._pool.dequeue(self)
            self._pool.jobs.pop(self, None)
            self.cancel()


class _Submitting(Unrecorded):
    """Set during `submit`, to tell the new work item which job or effect it belongs to."""

    def __init__(self, where: _Job | Unrecorded | None) -> None:
        super().__init__()
        self.where = where


def _submit(real: Callable[..., Future[Any]], executor: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
    where, lane = port.place(), port.here()
    if where is None or greenlets.in_use():
        return real(executor, fn, *args, **kwargs)
    if lane is None:
        with port.within(_Submitting(where if isinstance(where, Unrecorded) else None)):
            return real(executor, fn, *args, **kwargs)
    pool = lane.local(_Pools).of(executor)
    job = _Job(lane, name_of(fn, args), pool)
    _keep_initializer_in_run(executor, lane)
    # A subclass that starts its workers in its own way keeps the shared queue.
    if not executor._threads and type(executor)._adjust_thread_count is thread.ThreadPoolExecutor._adjust_thread_count:
        Workers.add_to(executor, lambda item: isinstance(getattr(item, "where", None), _Job))
    try:
        with lane.waits.short_wait(), port.within(_Submitting(job)):
            future = job.future = real(executor, fn, *args, **kwargs)
    except BaseException:
        job.drop()
        raise
    vars(future)[_HASH] = crc32(job.lane.name.encode())
    # A job ends without running if it is cancelled, or if the pool's initializer fails.
    future.add_done_callback(lambda done: job.drop() if done.cancelled() or job in pool.queued else None)
    return future


def _keep_initializer_in_run(executor: Any, lane: Port) -> None:
    initializer = getattr(executor, "_initializer", None)
    if initializer is not None and getattr(initializer, "__module__", None) != __name__:

        def initialize(*args: Any) -> None:
            with port.within(None if lane.status.closed else lane.on_other_thread()):
                initializer(*args)

        executor._initializer = initialize


def _make_item(real: Callable[..., None], item: Any, *args: Any) -> None:
    real(item, *args)
    submitting = port.current.get()
    item.where = submitting.where if isinstance(submitting, _Submitting) else None


def _start_workers(real: Callable[[Any], None], executor: Any) -> None:
    workers = executor._work_queue
    return workers.start_threads(executor, real) if isinstance(workers, Workers) else real(executor)


def _run_item(real: Callable[..., None], item: Any, *args: Any) -> None:
    """Run a work item, and then any that are waiting for a free worker."""
    if greenlets.in_use() and not hasattr(item, "worker"):
        return real(item, *args)

    def work() -> None:
        nonlocal item
        workers, number = getattr(item, "worker", (None, 0))
        try:
            real(item, *args)
        finally:
            # Still within the job's turn, so that workers become free in the same order on replay.
            item = workers and workers.next_for(number)

    while item is not None:
        where = getattr(item, "where", None)
        if isinstance(where, _Job):
            where.run(work)
        else:
            with on_this_thread(where):
                work()
    return None


def _shutdown(real: Callable[..., None], executor: Any, wait: bool = True, *, cancel_futures: bool = False) -> None:
    lane = greenlets.lane_that_may_block()
    if lane is not None:
        pool = lane.local(_Pools).of(executor)
        jobs = [job for job in list(pool.jobs) if not (executor._broken and job in pool.queued)]
        for job in jobs if cancel_futures else ():
            if job.future is not None:
                job.future.cancel()
        with port.unrecorded():
            real(executor, False, cancel_futures=cancel_futures)
        for job in reversed(jobs) if wait else ():
            job.join(lane.waits.waiter())
    with lane.waits.short_wait() if lane else nullcontext():
        real(executor, wait, cancel_futures=cancel_futures)


def _make_future(real: Callable[[Any], None], future: Any) -> None:
    real(future)
    if (lane := port.here()) is not None:
        vars(future)[_HASH] = crc32(lane.count("Future").encode())


def _hash(real: Callable[[Any], int], future: Any) -> int:
    """Hash a future by its name instead of its address, since `wait` and `as_completed` iterate over sets of them."""
    return vars(future).get(_HASH) or real(future)


def install(module: ModuleType) -> None:
    patch(module.ThreadPoolExecutor, "submit")(_submit)
    patch(module.ThreadPoolExecutor, "shutdown")(_shutdown)
    patch(module.ThreadPoolExecutor, "_adjust_thread_count")(_start_workers)
    patch(module._WorkItem, "__init__")(_make_item)
    patch(module._WorkItem, "run")(_run_item)
    patch(Future, "__init__")(_make_future)
    patch(Future, "__hash__")(_hash)
