"""asyncio: each task is a lane, and timers and callbacks from other threads pass the gate.

Only a loop's public methods are patched, so uvloop works as the standard loop does.
"""

import asyncio
import sys
from _thread import _local, get_ident
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakSet
from zlib import crc32

from retape.base import frames
from retape.engine.core.turns import Turn, is_unwinding
from retape.engine.run import Run
from retape.engine.runtime import awaiting, lanes
from retape.engine.runtime.lanes import Lane, Unrecorded
from retape.seams.callers import name_of
from retape.seams.concurrency.threads import Spawn
from retape.seams.patching import patch
from retape.seams.process import async_processes
from retape.seams.readings import clock

Loop = asyncio.AbstractEventLoop
Real = Callable[..., Any]


# `wait`, `as_completed` and anyio's cancellation all go through sets of tasks. Hashing by name rather than by
# address gives those sets the same order in every run.


class Task(asyncio.Task[Any]):
    def __init__(self, stamp: int, coro: Any, **options: Any) -> None:
        self._stamp = stamp
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self._stamp


class Future(asyncio.Future[Any]):
    _stamp = 0

    def __hash__(self) -> int:
        return self._stamp


def _stamp(name: str) -> int:
    return crc32(name.encode())


def _create_task(real: Real, loop: Loop, coro: Coroutine[Any, Any, Any], **options: Any) -> Any:
    parent, context = lanes.here(), options.get("context")
    if parent is None or loop.is_closed():
        if context is not None and type(inside := lanes.place()) is Unrecorded and context.get(lanes.current) is None:
            options["context"] = context.copy()
            options["context"].run(lanes.current.set, inside)
        return real(loop, coro, **options)
    lane = parent.spawn(name_of(coro), frames.location())
    lane.loop, lane.thread = loop, get_ident() if asyncio._get_running_loop() is loop else None
    options["context"] = context = copy_context() if context is None else context
    # A context that is running cannot be entered; the task then shares its lane, as it shares all else in it.
    with suppress(RuntimeError):
        context.run(lanes.current.set, lane)
    if loop.get_task_factory() is None:
        task = Task(_stamp(lane.name), coro, loop=loop, **options)
    else:
        task = real(loop, coro, **options)
    watch(parent.run, task)
    return task


def watch(run: Run, task: asyncio.Task[Any]) -> None:
    """Have this task cancelled if the run stops, since it may be waiting on nothing that the gate can wake."""
    if Task not in run.state:
        run.state[Task] = WeakSet()
        run.on_stop.append(partial(_cancel_all, run))
    run.state[Task].add(task)


def _cancel_all(run: Run) -> None:
    def cancel(task: asyncio.Task[Any]) -> None:
        if not run.closed or isinstance(task, Task):
            run.state[asyncio.CancelledError, task] = task.cancel()

    for task in list(run.state[Task]):
        if not task.done():
            run.gate.loop(task.get_loop()).call(partial(cancel, task))


def _create_future(real: Real, loop: Loop) -> Any:
    lane = lanes.here()
    if lane is None:
        return real(loop)
    future = Future(loop=loop)
    future._stamp = _stamp(lane.count(sys._getframe(2).f_code.co_name))
    return future


def _make_gathering(real: Real, future: Any, *args: Any, **kwargs: Any) -> None:
    real(future, *args, **kwargs)
    if (lane := lanes.here()) is not None:
        future._stamp = _stamp(lane.count("gather"))


class _Tasks(set[asyncio.Task[Any]]):
    def __iter__(self) -> Iterator[asyncio.Task[Any]]:
        return iter(sorted(super().__iter__(), key=hash))


def _all_tasks(real: Real, loop: Loop | None = None) -> set[asyncio.Task[Any]]:
    return _Tasks(task for task in real(loop) if not isinstance(task, awaiting.HiddenTask))


def _as_completed(real: Real, fs: Any, **options: Any) -> Any:
    """It would make tasks of coroutines in the order of their addresses."""
    if lanes.here() is not None and not asyncio.isfuture(fs) and not asyncio.iscoroutine(fs):
        fs = [asyncio.ensure_future(awaitable) for awaitable in dict.fromkeys(fs)]
    return real(fs, **options)


# Callbacks


def _call_soon(real: Real, loop: Loop, callback: Real, *args: Any, context: Context | None = None) -> Any:
    handle = real(loop, callback, *args, context=context)
    lane = (lanes.current.get() if context is None else context.get(lanes.current)) or lanes.this_thread.lane
    if type(lane) is Lane and not lane.run.closed:
        lane.run.gate.loop(loop).tick()
    return handle


class _Finishing(_local):
    spawn: Spawn | None = None


_finishing = _Finishing()


def end_after_handoff(spawn: Spawn) -> None:
    """Keep a job's lane until its worker, outside the job's context, next calls into a loop."""
    _finishing.spawn = spawn


def _call_soon_threadsafe(real: Real, loop: Loop, callback: Real, *args: Any, context: Context | None = None) -> Any:
    lane, spawn = lanes.here(), _finishing.spawn
    if lane is None and spawn is not None and getattr(callback, "__name__", "") == "_report_result":
        _finishing.spawn = None
        try:
            with lanes.within(spawn.lane):
                return loop.call_soon_threadsafe(callback, *args, context=context)
        finally:
            spawn.end()
    # The garbage collector closes async generators from whichever thread it happens to run on.
    if lane is None or loop.is_closed() or callback == loop.create_task:
        return real(loop, callback, *args, context=context)
    state = lane.run.gate.loop(loop)
    if asyncio._get_running_loop() is loop:
        state.mark_busy()
        return real(loop, callback, *args, context=context)
    handle = asyncio.Handle(callback, args, loop, context)
    turn = Turn(lane, "handoff", ready=True)
    turn.loop, turn.fire = state, partial(_run_soon, lane, loop, handle)
    state.expect_turn()
    lane.run.gate.submit(turn)
    return handle


def _run_soon(lane: Lane, loop: Loop, handle: asyncio.Handle) -> None:
    loop.call_soon(lambda: None if handle.cancelled() else handle._run(), context=lanes.context_for(lane))


class _Timer(asyncio.TimerHandle):
    """Live, a real timer brings it to the gate. On replay there is none, and it fires when its turn comes."""

    def __init__(
        self, lane: Lane, loop: Loop, delay: float, when: float, callback: Real, args: Any, context: Any
    ) -> None:
        super().__init__(when, callback, args, loop, context)
        is_sleep = callback is vars(asyncio.futures)["_set_result_unless_cancelled"]
        self.turn = turn = Turn(lane, "sleep" if is_sleep else "timer", delay=max(delay, 0))
        turn.name = "" if is_sleep else name_of(callback)
        turn.loop, turn.fire, turn.arm = lane.run.gate.loop(loop), partial(_run_soon, lane, loop, self), self._arm
        self._real: asyncio.TimerHandle | None = None

    def start(self, value: float) -> "_Timer":
        gate, self.turn.value = self.turn.lane.run.gate, value if abs(value) < 1e15 else 0.0
        with gate.lock:
            if gate.order.live and not gate.open:
                self._arm()
            gate.submit(self.turn)
        return self

    def _arm(self) -> None:
        turn = self.turn
        if self._real is None and not self.cancelled() and turn.loop is not None:
            with lanes.unrecorded():
                self._real = turn.loop.loop.call_later(
                    turn.delay, partial(turn.lane.run.gate.make_ready, turn, timed_out=True)
                )

    def cancel(self) -> None:
        self.turn.lane.run.gate.withdraw(self.turn)
        if self._real is not None:
            self._real.cancel()
        asyncio.Handle.cancel(self)


def _now(lane: Lane) -> float:
    return lane.run.readings.peek(clock.MONOTONIC, clock.real_monotonic_ns) / 1e9


def _call_later(real: Real, loop: Loop, delay: float, callback: Real, *args: Any, context: Any = None) -> Any:
    lane = lanes.here()
    if lane is None or loop.is_closed() or not isinstance(delay, int | float):
        return real(loop, delay, callback, *args, context=context)
    return _Timer(lane, loop, delay, _now(lane) + delay, callback, args, context).start(float(delay))


def _call_at(real: Real, loop: Loop, when: float, callback: Real, *args: Any, context: Any = None) -> Any:
    lane = lanes.here()
    if lane is None or loop.is_closed() or not isinstance(when, int | float):
        return real(loop, when, callback, *args, context=context)
    return _Timer(lane, loop, when - _now(lane), when, callback, args, context).start(float(when))


def _time(real: Real, loop: Loop) -> Any:
    """The program's readings of the loop's clock are recorded. The loop's own are not."""
    now = clock.read(clock.MONOTONIC, clock.real_monotonic_ns)
    return real(loop) if now is None else now / 1e9


# The loop's life


def _run_forever(real: Real, loop: Loop) -> None:
    lane = lanes.here()
    if lane is None or loop.is_closed() or loop.is_running():
        real(loop)
        return
    state = lane.run.gate.loop(loop)
    state.mark_busy()
    try:
        real(loop)
    finally:
        state.stopped()


def _stop(real: Real, loop: Loop) -> None:
    if (lane := lanes.here()) is not None and not loop.is_closed():
        lane.run.gate.loop(loop).mark_busy()
    real(loop)


async def _shutdown_default_executor(real: Real, loop: Loop, *args: Any, **kwargs: Any) -> None:
    """Live name look-ups use the executor too, so whether there is one to shut down differs between modes."""

    async def shut_down() -> None:
        await awaiting.wait_for_closing()
        await real(loop, *args, **kwargs)

    lane = lanes.here()
    await (shut_down() if lane is None else awaiting.outside(lane, shut_down, busy=False))


def _report(real: Real, loop: Loop, context: dict[str, Any]) -> None:
    if not is_unwinding(context.get("exception")):
        real(loop, context)


def install(module: ModuleType) -> None:
    loop = asyncio.BaseEventLoop if module is asyncio else module.Loop
    patch(loop, "create_task")(_create_task)
    patch(loop, "create_future", in_lanes=True)(_create_future)
    patch(loop, "call_soon")(_call_soon)
    patch(loop, "call_soon_threadsafe")(_call_soon_threadsafe)
    patch(loop, "call_later", in_lanes=True)(_call_later)
    patch(loop, "call_at", in_lanes=True)(_call_at)
    patch(loop, "time", in_lanes=True)(_time)
    patch(loop, "run_forever")(_run_forever)
    patch(loop, "stop")(_stop)
    patch(loop, "shutdown_default_executor")(_shutdown_default_executor)
    patch(loop, "call_exception_handler")(_report)
    async_processes.install(loop)
    if module is asyncio:
        gathering = vars(asyncio.tasks)["_GatheringFuture"]
        patch(gathering, "__init__")(_make_gathering)
        gathering.__hash__ = lambda future: getattr(future, "_stamp", None) or object.__hash__(future)
        patch(asyncio.tasks, "all_tasks")(_all_tasks)
        patch(asyncio.tasks, "as_completed")(_as_completed)
