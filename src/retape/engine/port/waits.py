"""The half of the port for seams whose library blocks a thread, starts one, or schedules work on an event loop."""

import sys
from _thread import get_ident
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Generic, TypeVar

from retape.base import frames, permits
from retape.engine.core.turns import ThreadState, Turn
from retape.engine.run import run_of
from retape.engine.runtime.gate import ThreadWait
from retape.engine.runtime.lanes import Lane, is_asyncio, unrecorded
from retape.engine.runtime.loops import Loop, LoopWait, Timer

L = TypeVar("L", bound=Lane)
T = TypeVar("T")


class Waiter:
    """One wait of one thread, which any thread can end."""

    def __init__(self, turn: ThreadWait) -> None:
        self._turn = turn
        self._gate = run_of(turn.lane).gate

    def wait(self) -> bool:
        """Returns False if it timed out."""
        self._gate.wait(self._turn)
        return not self._turn.timed_out

    def wake(self) -> None:
        self._gate.make_ready(self._turn)


class Child(Generic[L]):
    """A new lane that will run on a thread. Call `submit` once it has one, and `begin` and `end` on that thread."""

    def __init__(self, parent: L, name: str) -> None:
        self.lane = parent.spawn(name, frames.location())
        self.lane.background = parent.background
        self.ended = False
        self._gate = run_of(parent).gate
        self._turn = ThreadWait(self.lane, "start", ready=True)
        self._turn.thread = ThreadState(None, tracked=True)
        self._joiners: list[Waiter] = []

    def submit(self) -> None:
        self._gate.submit(self._turn)

    def begin(self) -> None:
        """Block until it may start."""
        self._gate.adopt(self._turn.thread)
        self.lane.thread = get_ident()
        self._gate.block(self._turn)

    def end(self) -> None:
        self.lane.thread = None
        self._wake_joiners()
        self._gate.retire()

    def cancel(self) -> None:
        self._gate.withdraw(self._turn)
        self._turn.resume()
        self._wake_joiners()

    def join(self, waiter: Waiter) -> bool:
        """Wait for its end. Returns False if the waiter timed out."""
        self._joiners.append(waiter)
        try:
            return self.ended or waiter.wait()
        finally:
            self._joiners = [other for other in self._joiners if other is not waiter]

    def _wake_joiners(self) -> None:
        self.ended = True
        for waiter in self._joiners:
            waiter.wake()


class Waits:
    """One lane's ways to wait for a turn."""

    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._run = run_of(lane)

    def _limit(self, turn: Turn, seconds: float) -> None:
        turn.delay = max(seconds, 0)
        turn.deadline = self._run.readings.slept + turn.delay

    @property
    def is_alone(self) -> bool:
        """Whether the run is only the calling thread, so that nobody else could want a turn."""
        return self._run.gate.is_alone()

    def waiter(self, timeout: float | None = None) -> Waiter:
        turn = ThreadWait(self._lane, "wait")
        if timeout is not None:
            self._limit(turn, timeout)
        return Waiter(turn)

    def sleep(self, seconds: float) -> None:
        turn = ThreadWait(self._lane, "sleep")
        self._limit(turn, seconds)
        turn.value = seconds
        self._run.gate.wait(turn)

    def loop(self, loop: Any) -> Loop:
        return self._run.loops[loop]

    def timer(self, loop: Any, delay: float, callback: Callable[[], object], *, name: str, value: float) -> Timer:
        """Run `callback` on the loop after `delay`. `name` and `value` identify the timer, and a sleep has no name."""
        timer = Timer(self._lane, "timer" if name else "sleep", self.loop(loop), callback)
        self._limit(timer, delay)
        timer.name, timer.value = name, value
        timer.start()
        return timer

    def hand_off(self, loop: Any, callback: Callable[[], object]) -> None:
        """From another thread, have `callback` run on the loop when its turn comes."""
        turn = LoopWait(self._lane, "handoff", self.loop(loop), callback)
        turn.ready = True
        turn.loop.watch()
        self._run.gate.submit(turn)

    @contextmanager
    def outside(self, *, busy: bool) -> Iterator[None]:
        """Let others go on during something that really happens on replay too. If `busy`, it is sure to end."""
        gate, key = self._run.gate, object()
        self.expect(key, lambda: busy)
        gate.settle(gate.thread())
        try:
            yield
        finally:
            self.expect(key, None)
            gate.wait(ThreadWait(self._lane, "resume", ready=True))

    async def aoutside(self, work: Callable[[], Awaitable[T]], *, busy: bool = True) -> T:
        """Like `outside`, for a task. The work is unrecorded. If `busy`, it is passed through, and may connect."""

        async def live() -> T:
            with permits.live_call() if busy else nullcontext():
                return await work()

        if not is_asyncio():
            with unrecorded():
                return await live()
        from retape.engine.runtime.awaiting import outside

        return await outside(self._lane, self.loop(sys.modules["asyncio"].get_running_loop()), live, busy=busy)

    @contextmanager
    def short_wait(self) -> Iterator[None]:
        """Block unrecorded, keeping the turn for up to three seconds. For what is sure to come, as a new thread is."""
        thread = self._run.gate.thread()
        before, thread.in_short_wait = thread.in_short_wait, True
        try:
            with unrecorded():
                yield
        finally:
            thread.in_short_wait = before

    def expect(self, key: object, pending: Callable[[], bool] | None) -> None:
        """While `pending()` is true, a replay in which nothing runs is not stuck. None forgets the key."""
        if pending is None:
            self._run.gate.expected.pop(key, None)
        else:
            self._run.gate.expected[key] = pending

    def give_up_order(self) -> None:
        """From now on, code of the program may be running at any time, so mark every recorded turn as `overlap`."""
        with self._run.gate.lock:
            self._run.gate.scheduler.stall(ThreadState(get_ident(), tracked=False))

    def paused(self) -> AbstractContextManager[object]:
        """A `with` block in which no other thread can be granted a turn."""
        return self._run.gate.lock
