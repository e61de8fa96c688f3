"""One body of code for sync and async callers.

The body is a coroutine that awaits only what a Waiter gives it. A Blocking one never suspends, so `finish` can run the
body with no event loop, and none is started unless the user's own code turns out to be async.
"""

from collections.abc import Awaitable, Coroutine
from inspect import isawaitable, iscoroutine
from typing import TYPE_CHECKING, Any, TypeVar

from retape.model.errors import InvalidInput

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class Waiter:
    """Waits on the caller's event loop."""

    is_async = True

    async def value(self, result: Any) -> Any:
        """What a function returned, awaited if it is async."""
        return await result if isawaitable(result) else result

    async def give_way(self) -> None:
        """Let the loop run its other tasks."""
        from asyncio import sleep

        await sleep(0)

    def close(self) -> None:
        pass


class Blocking(Waiter):
    is_async = False

    def __init__(self) -> None:
        self._runner: asyncio.Runner | None = None

    async def value(self, result: Any) -> Any:
        if not isawaitable(result):
            return result
        import asyncio

        if asyncio._get_running_loop() is not None:
            if iscoroutine(result):
                # Or Python would warn that it was never awaited.
                result.close()
            raise InvalidInput("async code cannot be waited for while this thread's event loop is running: use arun")
        self._runner = self._runner or asyncio.Runner()
        return self._runner.run(_awaited(result))

    def close(self) -> None:
        if self._runner is not None:
            self._runner.close()


async def _awaited(result: Awaitable[T]) -> T:
    return await result


def finish(body: Coroutine[Any, Any, T]) -> T:
    try:
        body.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a body that was given a Blocking waiter has suspended")
