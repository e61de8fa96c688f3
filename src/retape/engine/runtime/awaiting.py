"""How a task waits for an answer or for something outside the gate.

The real work runs in a hidden task, and the program's task waits on a plain future. So the program's side of the
loop runs the same callbacks whether the answer is live or replayed, however many steps the real work takes.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any, TypeVar

from retape.engine.core.turns import Turn
from retape.engine.effect import Answer, Effect, Exchange
from retape.engine.runtime import lanes
from retape.engine.runtime.lanes import Lane

T = TypeVar("T")


class HiddenTask(asyncio.Task[Any]):
    """A task of retape's own, which the asyncio seam leaves out of `all_tasks`."""


def is_asyncio() -> bool:
    return asyncio._get_running_loop() is not None


def _start(
    work: Callable[[], Awaitable[Any]], context: Context, done: Callable[[asyncio.Task[Any]], None]
) -> HiddenTask:
    async def run() -> Any:
        return await work()

    with lanes.unrecorded():
        task = HiddenTask(run(), context=context)
        task._log_destroy_pending = False  # type: ignore[attr-defined]
        task.add_done_callback(done)
    return task


_closing: set[asyncio.Task[Any]] = set()


def close_later(work: Callable[[], Awaitable[Any]], inside: lanes.Unrecorded = lanes.UNRECORDED) -> None:
    """Close something real in the background. A replay has nothing to close, so the program must not wait for it."""

    def done(task: asyncio.Task[Any]) -> None:
        _closing.discard(task)
        _failure(task)

    _closing.add(_start(work, lanes.context_for(inside), done))


async def wait_for_closing() -> None:
    loop = asyncio.get_running_loop()
    if pending := [task for task in list(_closing) if task.get_loop() is loop]:
        await asyncio.wait(pending, timeout=1)


def _failure(task: asyncio.Task[Any]) -> BaseException | None:
    return asyncio.CancelledError() if task.cancelled() else task.exception()


class PendingAnswer(asyncio.Future[Answer]):
    """Cancelling it works as cancelling a wait for a task does: it ends once the work has wound down."""

    def __init__(
        self, effect: Effect, exchange: Exchange, fetch: Callable[[], Awaitable[Answer]], context: Context
    ) -> None:
        super().__init__()
        self._effect = effect
        self._fetch = fetch
        self._context = context
        self._task: HiddenTask | None = None
        self._cancelling = False
        self._message: Any = None
        self._wait(exchange)

    def _wait(self, exchange: Exchange) -> None:
        self.exchange = exchange
        gate, turn = self._effect.run.gate, exchange.turn
        turn.loop, turn.fire = gate.loop(self.get_loop()), self._fire
        turn.loop.mark_busy()
        if exchange.live and not turn.ready:
            self._task = _start(self._fetch, self._context, self._fetched)
        gate.submit(turn)

    def _fetched(self, task: asyncio.Task[Answer]) -> None:
        exchange = self.exchange
        exchange.error = _failure(task)
        if exchange.error is None:
            exchange.answer = task.result()
        self._effect.run.gate.make_ready(exchange.turn)

    def _fire(self) -> None:
        if self.done():
            return
        try:
            if self.exchange.live and self._task is None and self.exchange.error is None:
                # A fork went live while it waited, and the recording has no answer.
                self._effect.waits.pop(self.exchange, None)
                self._wait(self._effect.begin(self.exchange.channel))
            else:
                self.set_result(self._effect.conclude(self.exchange))
        except asyncio.CancelledError:
            super().cancel(self._message)
        except BaseException as error:
            self.set_exception(error)

    def cancel(self, msg: Any = None) -> bool:
        if self.done():
            return False
        effect, exchange = self._effect, self.exchange
        gate = effect.run.gate
        with gate.lock:
            # anyio cancels again on every pass of the loop, which would cut short the work's own clean-up.
            if self._cancelling and not gate.open:
                return True
            self._cancelling, self._message = True, msg
            answered = effect.cancel()
            if self._task is not None and not self._task.done():
                self._task.cancel(msg)
            elif answered and (effect.live or not effect.run.replaying):
                # Too late for the work, but the program has not seen its result, and never will.
                if self._task is not None:
                    self._task.remove_done_callback(self._fetched)
                    _failure(self._task)
                exchange.error, exchange.turn.event = asyncio.CancelledError(), None
                gate.make_ready(exchange.turn)
            if not answered:
                gate.withdraw(exchange.turn)
                return super().cancel(msg)
        return True

    def abandon(self) -> None:
        """Stop the real work, when nobody will look at this future again."""
        self._effect.run.gate.withdraw(self.exchange.turn)
        if self._task is not None:
            self._task.cancel()


async def outside(lane: Lane, work: Callable[[], Awaitable[T]], *, busy: bool = True) -> T:
    """Await something that really happens in both modes, and come back through the gate."""
    if not is_asyncio():
        with lanes.unrecorded():
            return await work()
    gate, loop = lane.run.gate, asyncio.get_running_loop()
    back = loop.create_future()
    turn = Turn(lane, "resume")
    turn.loop, turn.fire = gate.loop(loop), lambda: None if back.done() else back.set_result(None)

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
    turn.loop.mark_busy()
    gate.submit(turn)
    try:
        await back
    except asyncio.CancelledError:
        gate.withdraw(turn)
        task.cancel()
        raise
    result: T = task.result()
    return result
