"""How a task waits for an answer or for something outside the gate.

The real work runs in a hidden task, and the program's task waits on a plain future. So the program's side of the
loop runs the same callbacks whether the answer is live or replayed, however many steps the real work takes.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from typing import Any, Protocol, TypeVar, cast

from retape.engine.runtime import lanes
from retape.engine.runtime.answers import Answer, Receipt, Source
from retape.engine.runtime.gate import Wait
from retape.engine.runtime.lanes import Lane
from retape.engine.runtime.loops import Loop, Loops, LoopWait

T = TypeVar("T")


class HiddenTask(asyncio.Task[Any]):
    """A task of retape's own, which the asyncio seam leaves out of `all_tasks`."""


class _Effect(Protocol):
    source: Source

    def acting_lane(self) -> Lane: ...
    def begin(self, turn: Wait, channel: str) -> Receipt: ...
    def conclude(self, receipt: Receipt) -> Answer: ...
    def cancel(self) -> bool: ...


def _start(
    work: Callable[[], Awaitable[Any]], context: Context, done: Callable[[asyncio.Task[Any]], object]
) -> HiddenTask:
    async def run() -> Any:
        return await work()

    with lanes.unrecorded():
        task = HiddenTask(run(), context=context)
        task._log_destroy_pending = False  # type: ignore[attr-defined]
        task.add_done_callback(done)
    return task


class OneTask:
    """Runs pieces of real work one after another in the same hidden task.

    The steps of an async generator need that, since a timeout or a cancel scope belongs to the task that entered it.
    """

    def __init__(self) -> None:
        self._task: HiddenTask | None = None
        # None ends the task.
        self._steps: deque[tuple[Callable[[], Awaitable[Any]], asyncio.Future[Any]] | None] = deque()
        self._added = asyncio.Event()

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Await `work` there. If the caller is cancelled, so is the work, and the caller waits for its outcome."""
        self._task = self._task or _start(self._serve, copy_context(), _failure)
        done = asyncio.get_running_loop().create_future()
        self._steps.append((work, done))
        self._added.set()
        while not done.done():
            try:
                await asyncio.wait([done])
            except asyncio.CancelledError as error:
                self._task.cancel(*error.args[:1])
        result, failure = done.result()
        if failure is not None:
            raise failure
        return cast("T", result)

    async def finish(self, work: Callable[[], Awaitable[Any]]) -> None:
        """Run the last piece of work, and end the task."""
        try:
            await self.run(work)
        finally:
            self._steps.append(None)
            self._added.set()

    async def _serve(self) -> None:
        task, missed = cast("HiddenTask", asyncio.current_task()), None
        while True:
            try:
                while not self._steps:
                    self._added.clear()
                    await self._added.wait()
            except asyncio.CancelledError as error:
                # A timeout has expired between two steps. The next step gets the cancellation.
                missed = error
                continue
            if (step := self._steps.popleft()) is None:
                return
            if missed is not None and task.cancelling():
                task.uncancel()
                task.cancel(*missed.args[:1])
            (work, done), missed = step, None
            try:
                done.set_result((await work(), None))
            except GeneratorExit:
                raise
            except BaseException as error:
                done.set_result((None, error))


_closing: set[asyncio.Task[Any]] = set()


def close_later(work: Callable[[], Awaitable[Any]], where: lanes.Unrecorded = lanes.UNRECORDED) -> None:
    """Close something real in the background. A replay has nothing to close, so the program must not wait for it."""

    def done(task: asyncio.Task[Any]) -> None:
        _closing.discard(task)
        _failure(task)

    _closing.add(_start(work, lanes.context_for(where), done))


async def wait_for_closing() -> None:
    loop = asyncio.get_running_loop()
    if pending := [task for task in list(_closing) if task.get_loop() is loop]:
        await asyncio.wait(pending, timeout=1)


def _failure(task: asyncio.Task[Any]) -> BaseException | None:
    return asyncio.CancelledError() if task.cancelled() else task.exception()


class PendingAnswer(asyncio.Future[Answer]):
    """The next part of an answer. Like a task, it counts as cancelled only once the real work has stopped."""

    def __init__(
        self, effect: _Effect, loops: Loops, channel: str, fetch: Callable[[], Awaitable[Answer]], context: Context
    ) -> None:
        super().__init__()
        self._effect = effect
        self._run_loop = loops[self.get_loop()]
        self._gate = self._run_loop.gate
        self._fetch = fetch
        self._context = context
        self._task: HiddenTask | None = None
        self._cancelling = False
        self._message: Any = None
        self._wait(channel)

    def _wait(self, channel: str) -> None:
        turn = LoopWait(self._effect.acting_lane(), "effect", self._run_loop, self._granted)
        self.receipt = self._effect.begin(turn, channel)
        self._run_loop.mark_busy()
        if self.receipt.live and not turn.ready:
            self._task = _start(self._fetch, self._context, self._fetched)
        self._gate.submit(turn)

    def _fetched(self, task: asyncio.Task[Answer]) -> None:
        receipt = self.receipt
        receipt.error = _failure(task)
        if receipt.error is None:
            receipt.answer = task.result()
        self._gate.make_ready(receipt.turn)

    def _granted(self) -> None:
        if self.done():
            return
        try:
            if self.receipt.live and self._task is None and self.receipt.error is None:
                # A fork went live while it waited, and the recording has no answer.
                self._effect.source.pending.pop(self.receipt, None)
                self._wait(self.receipt.channel)
            else:
                self.set_result(self._effect.conclude(self.receipt))
        except asyncio.CancelledError:
            super().cancel(self._message)
        except BaseException as error:
            self.set_exception(error)

    def cancel(self, msg: Any = None) -> bool:
        if self.done():
            return False
        gate, receipt = self._gate, self.receipt
        with gate.lock:
            # anyio cancels again on every pass of the loop, which would cut short the work's own clean-up.
            if self._cancelling and not gate.open:
                return True
            self._cancelling, self._message = True, msg
            answered = self._effect.cancel()
            if self._task is not None and not self._task.done():
                self._task.cancel(msg)
            elif answered and not receipt.turn.lane.status.replaying:
                # It is too late to stop the work, but the program has not seen its result, and never will.
                if self._task is not None:
                    self._task.remove_done_callback(self._fetched)
                    _failure(self._task)
                receipt.error, receipt.turn.event = asyncio.CancelledError(), None
                gate.make_ready(receipt.turn)
            if not answered:
                gate.withdraw(receipt.turn)
                return super().cancel(msg)
        return True

    def abandon(self) -> None:
        """Stop the real work, when nobody will look at this future again."""
        self._gate.withdraw(self.receipt.turn)
        if self._task is not None:
            self._task.cancel()


async def outside(lane: Lane, loop: Loop, work: Callable[[], Awaitable[T]], *, busy: bool) -> T:
    """Await something that really happens on replay too, and then wait for a turn."""
    gate, back = loop.gate, loop.real.create_future()
    turn = LoopWait(lane, "resume", loop, lambda: None if back.done() else back.set_result(None))

    def arrive(_: object) -> None:
        gate.expected.pop(turn, None)
        gate.make_ready(turn)

    if busy:
        gate.expected[turn] = lambda: True
    seconds, lane.skipped = lane.skipped if busy else 0.0, 0.0

    async def after_skipped_sleep() -> T:
        await asyncio.sleep(seconds)
        return await work()

    task = _start(after_skipped_sleep, lanes.context_for(lanes.UNRECORDED), arrive)
    loop.mark_busy()
    gate.submit(turn)
    try:
        await back
    except asyncio.CancelledError:
        gate.withdraw(turn)
        task.cancel()
        raise
    result: T = task.result()
    return result
