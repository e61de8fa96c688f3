"""asyncio: each task is a lane, and each timer and each callback from another thread is a turn.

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
from retape.engine import port
from retape.engine.port import Local, Port, Unrecorded, aio, is_unwinding
from retape.seams import descriptors
from retape.seams.callers import name_of
from retape.seams.patching import patch
from retape.seams.process import async_processes
from retape.seams.readings import clock

Loop = asyncio.AbstractEventLoop
Real = Callable[..., Any]

# The `time` methods of asyncio's and uvloop's loops.
_standard_clocks: set[object] = set()
_LOOP_GLOBALS = vars(asyncio.base_events)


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
    parent, context = port.here(), options.get("context")
    if parent is None or loop.is_closed():
        if context is not None and type(inside := port.place()) is Unrecorded and context.get(port.current) is None:
            options["context"] = context.copy()
            options["context"].run(port.current.set, inside)
        return real(loop, coro, **options)
    lane = parent.spawn(name_of(coro), frames.location())
    lane.loop, lane.thread = loop, get_ident() if asyncio._get_running_loop() is loop else None
    options["context"] = context = copy_context() if context is None else context
    # If the given context is the one now running, it cannot be entered, and the task stays in its parent's lane.
    with suppress(RuntimeError):
        context.run(port.current.set, lane)
    if loop.get_task_factory() is None:
        task = Task(_stamp(lane.name), coro, loop=loop, **options)
    else:
        task = real(loop, coro, **options)
    parent.local(Tasks).watched.add(task)
    return task


class Tasks(Local):
    """The tasks to cancel if the run stops, since they may be waiting for something that the gate cannot wake."""

    def __init__(self, main: Port) -> None:
        super().__init__(main)
        self.watched: WeakSet[asyncio.Task[Any]] = WeakSet()
        self.cancelled: WeakSet[asyncio.Task[Any]] = WeakSet()

    def stop(self) -> None:
        for task in list(self.watched):
            if not task.done():
                self.main.waits.loop(task.get_loop()).call(partial(self._cancel, task))

    def _cancel(self, task: asyncio.Task[Any]) -> None:
        if (not self.main.status.closed or isinstance(task, Task)) and task.cancel():
            self.cancelled.add(task)


def _create_future(real: Real, loop: Loop) -> Any:
    lane = port.here()
    if lane is None:
        return real(loop)
    future = Future(loop=loop)
    future._stamp = _stamp(lane.count(sys._getframe(2).f_code.co_name))
    return future


def _make_gathering(real: Real, future: Any, *args: Any, **kwargs: Any) -> None:
    real(future, *args, **kwargs)
    if (lane := port.here()) is not None:
        future._stamp = _stamp(lane.count("gather"))


class _Tasks(set[asyncio.Task[Any]]):
    def __iter__(self) -> Iterator[asyncio.Task[Any]]:
        return iter(sorted(super().__iter__(), key=hash))


def _all_tasks(real: Real, loop: Loop | None = None) -> set[asyncio.Task[Any]]:
    return _Tasks(task for task in real(loop) if not isinstance(task, aio.HiddenTask))


def _as_completed(real: Real, fs: Any, **options: Any) -> Any:
    """Start the tasks in the order given. asyncio would first put the coroutines in a set, ordered by address."""
    if port.here() is not None and not asyncio.isfuture(fs) and not asyncio.iscoroutine(fs):
        fs = [asyncio.ensure_future(awaitable) for awaitable in dict.fromkeys(fs)]
    return real(fs, **options)


# Callbacks


def _call_soon(real: Real, loop: Loop, callback: Real, *args: Any, context: Context | None = None) -> Any:
    handle = real(loop, callback, *args, context=context)
    lane = (port.current.get() if context is None else context.get(port.current)) or port.this_thread.lane
    if type(lane) is Port and not lane.status.closed:
        lane.waits.loop(loop).tick()
    return handle


class _Finishing(_local):
    spawn: port.Child[Port] | None = None


_finishing = _Finishing()


def end_after_handoff(spawn: port.Child[Port]) -> None:
    """Keep an anyio job's lane open until the calling worker has sent the job's result to the loop."""
    _finishing.spawn = spawn


def _call_soon_threadsafe(real: Real, loop: Loop, callback: Real, *args: Any, context: Context | None = None) -> Any:
    lane, spawn = port.here(), _finishing.spawn
    if lane is None and spawn is not None and getattr(callback, "__name__", "") == "_report_result":
        _finishing.spawn = None
        try:
            with port.within(spawn.lane):
                return loop.call_soon_threadsafe(callback, *args, context=context)
        finally:
            spawn.end()
    # `create_task` comes here when the garbage collector closes an async generator, at a time that cannot be replayed.
    if lane is None or loop.is_closed() or callback == loop.create_task:
        return real(loop, callback, *args, context=context)
    if asyncio._get_running_loop() is loop:
        lane.waits.loop(loop).mark_busy()
        return real(loop, callback, *args, context=context)
    context = copy_context() if context is None else context
    # Under pytest the lane is set on the thread and not in the context, so the loop's thread would not get it.
    if context.get(port.current) is None and lane.manifest.format_version > 1:
        context = context.copy()
        context.run(port.current.set, lane)
    handle = asyncio.Handle(callback, args, loop, context)
    lane.waits.hand_off(loop, partial(_run_soon, lane, loop, handle))
    return handle


def _run_soon(lane: Port, loop: Loop, handle: asyncio.Handle) -> None:
    loop.call_soon(lambda: None if handle.cancelled() else handle._run(), context=port.context_for(lane))


class _Timer(asyncio.TimerHandle):
    """A timer's handle for the program. It is never scheduled on the loop: the gate runs its callback as a turn."""

    def start(self, lane: Port, loop: Loop, callback: Real, delay: float, value: float) -> "_Timer":
        name = "" if callback is vars(asyncio.futures)["_set_result_unless_cancelled"] else name_of(callback)
        run = partial(_run_soon, lane, loop, self)
        self._timer = lane.waits.timer(loop, delay, run, name=name, value=float(value) if abs(value) < 1e15 else 0.0)
        return self

    def cancel(self) -> None:
        self._timer.cancel()
        asyncio.Handle.cancel(self)


def _now(lane: Port) -> float:
    return lane.peek_clock(clock.MONOTONIC, clock.real_monotonic_ns) / 1e9


def _keeps_its_timers(lane: Port, loop: Loop) -> bool:
    """Whether the loop has a clock of its own, such as a test's virtual one. The gate knows only the real clock."""
    if getattr(loop.time, "__func__", None) in _standard_clocks or lane.manifest.format_version == 1:
        return False
    remedy = "The order of its timers and the calls is not recorded, so a replay may differ. Use a standard loop."
    lane.hazard("process", "ran an event loop that has a clock of its own", remedy)
    lane.waits.expect(loop, lambda: loop.is_running() and bool(getattr(loop, "_scheduled", None)))
    return True


def _call_later(real: Real, loop: Loop, delay: float, callback: Real, *args: Any, context: Any = None) -> Any:
    lane = port.here()
    if lane is None or loop.is_closed() or not isinstance(delay, int | float) or _keeps_its_timers(lane, loop):
        return real(loop, delay, callback, *args, context=context)
    return _Timer(_now(lane) + delay, callback, args, loop, context).start(lane, loop, callback, delay, delay)


def _call_at(real: Real, loop: Loop, when: float, callback: Real, *args: Any, context: Any = None) -> Any:
    lane = port.here()
    if lane is None or loop.is_closed() or not isinstance(when, int | float) or _keeps_its_timers(lane, loop):
        return real(loop, when, callback, *args, context=context)
    return _Timer(when, callback, args, loop, context).start(lane, loop, callback, when - _now(lane), when)


def _time(real: Real, loop: Loop) -> Any:
    """The program's readings of the loop's clock are recorded. The loop's own are not."""
    if sys._getframe(2).f_globals is _LOOP_GLOBALS:
        return clock.real_monotonic_ns() / 1e9
    now = clock.read(clock.MONOTONIC, clock.real_monotonic_ns)
    return real(loop) if now is None else now / 1e9


# Starting and stopping the loop


def _run_forever(real: Real, loop: Loop) -> None:
    lane = port.here()
    if lane is None or loop.is_closed() or loop.is_running():
        real(loop)
        return
    state = lane.waits.loop(loop)
    state.mark_busy()
    try:
        real(loop)
    finally:
        state.stopped()


def _stop(real: Real, loop: Loop) -> None:
    if (lane := port.here()) is not None and not loop.is_closed():
        lane.waits.loop(loop).mark_busy()
    real(loop)


async def _shutdown_default_executor(real: Real, loop: Loop, *args: Any, **kwargs: Any) -> None:
    """Shut it down outside the gate. Live name look-ups create the executor too, so a replay may not have one."""

    async def shut_down() -> None:
        await aio.wait_for_closing()
        await real(loop, *args, **kwargs)

    lane = port.here()
    await (shut_down() if lane is None else lane.waits.aoutside(shut_down, busy=False))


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
    _standard_clocks.add(loop.time)
    patch(loop, "run_forever")(_run_forever)
    patch(loop, "stop")(_stop)
    patch(loop, "shutdown_default_executor")(_shutdown_default_executor)
    patch(loop, "call_exception_handler")(_report)
    async_processes.install(loop)
    descriptors.install_readers(asyncio.selector_events.BaseSelectorEventLoop if module is asyncio else loop)
    if module is asyncio:
        gathering = vars(asyncio.tasks)["_GatheringFuture"]
        patch(gathering, "__init__")(_make_gathering)
        gathering.__hash__ = lambda future: getattr(future, "_stamp", None) or object.__hash__(future)
        patch(asyncio.tasks, "all_tasks")(_all_tasks)
        patch(asyncio.tasks, "as_completed")(_as_completed)
