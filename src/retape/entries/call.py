"""One call of an entry, in the main lane of a run. It goes the same way whether the run records or replays.

Its events are `entry:call`, then for a generator each `entry:item` and whatever the caller sent or threw in as
`entry:send`, and last `entry:result`. A replay compares them all. A call that is cancelled has no result.
"""

import inspect
import sys
import weakref
from _thread import get_ident
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from retape.base import frames
from retape.engine import port
from retape.engine.declared import Series
from retape.engine.port import Port, is_unwinding
from retape.engine.run import run_of
from retape.model import values
from retape.model.frozen import Payload, freeze
from retape.model.values.comparing import Describer

CALL, ITEM, SEND, RESULT = "entry:call", "entry:item", "entry:send", "entry:result"

_LATE_STREAM = "What it does then is outside the session. Make the generator the entry."


class Plain:
    """A call that is in no run of its own. The functions below take this or a `Call`."""

    def enter(self, *, is_async: bool = False) -> None:
        """The entry's own code is about to run, until `leave`."""

    def leave(self) -> None: ...
    def gave(self, item: Any) -> None: ...
    def was_sent(self, method: str, given: Any) -> None: ...
    def end(self, value: Any = None, error: BaseException | None = None) -> None: ...


class Call(Plain):
    def __init__(self, main: Port, request: Payload, on_end: Callable[[BaseException | None], None]) -> None:
        self._main = main
        self._run = run = run_of(main)
        self._on_end = on_end
        self._name = request["name"]
        self._thread = run.gate.thread()
        self._outer: Any = None
        self._ended = False
        self._series = Series(main, "entry:", "call")
        # Redacted at once, so that a secret among the arguments is known when the first request is made.
        self._declare(CALL, freeze(main.redactor.data(request)))

    def _declare(self, type: str, payload: Payload) -> None:
        if not self._run.closed:
            with port.unrecorded():
                self._series.declare(type, "user", payload, None, None)

    def enter(self, *, is_async: bool = False) -> None:
        main = self._main
        self._outer = port.current.get()
        port.current.set(main)
        if main.thread != get_ident():
            # A server may take each item of a generator on another thread.
            main.thread = get_ident()
            if self._thread.tracked:
                self._run.gate.adopt(self._thread)
        if is_async and port.is_asyncio() and not self._run.closed:
            asyncio = sys.modules["asyncio"]
            main.waits.loop(asyncio.get_running_loop()).mark_busy()
            if main.replaying and (task := asyncio.current_task()):
                from retape.seams.concurrency.tasks import Tasks

                main.local(Tasks).watched.add(task)

    def leave(self) -> None:
        # The garbage collector closes an abandoned call in whichever context it happens to be in.
        if port.current.get() is self._main:
            port.current.set(self._outer)

    def _described(self, value: Any) -> Payload:
        with port.unrecorded():
            describer = Describer(frames.is_user_code)
            data = describer.dump(value, "value")
        for path, why in describer.not_compared.items():
            self._main.not_compared(self._name, path, why)
        return {"value": data}

    def gave(self, item: Any) -> None:
        self._declare(ITEM, self._described(item))

    def was_sent(self, method: str, given: Any) -> None:
        if given is not None:
            with port.unrecorded():
                self._declare(SEND, {"method": method, "value": values.dump(given, deep_errors=False)[0]})

    def end(self, value: Any = None, error: BaseException | None = None) -> None:
        if self._ended:
            return
        self._ended = True
        error = None if isinstance(error, GeneratorExit) else error
        try:
            if error is None:
                # Starlette's name for a streamed response's content, and Werkzeug's.
                parts = (inspect.getattr_static(value, name, None) for name in ("body_iterator", "response"))
                if type(value).__name__.endswith("Response") and any(map(_rest_of, parts)):
                    self._main.hazard("value", f"{self._name} returned a stream that has yet to run", _LATE_STREAM)
                self._declare(RESULT, self._described(value))
            elif not (was_cut_off(error) or self._run.stopped):
                self._declare(RESULT, {"error": described_error(error)})
        finally:
            self._on_end(error)


def was_cut_off(error: BaseException) -> bool:
    return isinstance(error, KeyboardInterrupt) or type(error).__name__ == "CancelledError" or is_unwinding(error)


def described_error(error: BaseException) -> str:
    return f"{type(error).__qualname__}: {values.message_of(error)}".removesuffix(": ")


Start = Callable[[], Any]


def returned(call: Plain, start: Start) -> Any:
    """If the function returns a coroutine or a generator, as a decorator over one does, the call goes on in that."""
    try:
        call.enter()
        try:
            value = start()
        finally:
            call.leave()
    except BaseException as error:
        call.end(error=error)
        raise
    if (rest := _rest_of(value)) is None:
        call.end(value)
        return value
    going_on = rest(call, lambda: value)
    # Nobody may ever start it.
    weakref.finalize(going_on, call.end).atexit = False
    return going_on


async def awaited(call: Plain, start: Start) -> Any:
    try:
        call.enter(is_async=True)
        try:
            value = await start()
        finally:
            call.leave()
    except BaseException as error:
        call.end(error=error)
        raise
    call.end(value)
    return value


def yielded(call: Plain, start: Start) -> Generator[Any, Any, Any]:
    method, given = "send", None
    try:
        items = start()
        while True:
            call.enter()
            try:
                item = getattr(items, method)(given)
            finally:
                call.leave()
            call.gave(item)
            try:
                method, given = "send", (yield item)
            except BaseException as error:
                method, given = "throw", error
            call.was_sent(method, given)
    except StopIteration as stop:
        call.end(stop.value)
        return stop.value
    except BaseException as error:
        call.end(error=error)
        raise


def async_generator(begin: Callable[..., tuple[Plain, Start]]) -> Callable[..., AsyncGenerator[Any, Any]]:
    """An async generator cannot hand over to another, so this makes the function itself."""

    async def function(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        (call, start), method, given = begin(*args, **kwargs), "send", None
        try:
            items = start()
            while True:
                call.enter(is_async=True)
                try:
                    item = await getattr(items, f"a{method}")(given)
                finally:
                    call.leave()
                call.gave(item)
                try:
                    method, given = "send", (yield item)
                except BaseException as error:
                    method, given = "throw", error
                call.was_sent(method, given)
        except StopAsyncIteration:
            call.end()
        except BaseException as error:
            call.end(error=error)
            raise

    return function


_async_yielded = async_generator(lambda call, start: (call, start))


def _rest_of(value: Any) -> Callable[[Plain, Start], Any] | None:
    if inspect.iscoroutine(value):
        return awaited
    return yielded if inspect.isgenerator(value) else _async_yielded if inspect.isasyncgen(value) else None
