"""`@retape.tool` and `retape.value`. Neither patches anything, and outside a run each only calls its function."""

import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, overload

from retape.engine import frames, lanes
from retape.engine.effect import END, Answer, Effect
from retape.engine.lanes import Lane
from retape.engine.readings import MISSING
from retape.engine.turns import Unwind
from retape.model import effects, values
from retape.model.errors import InvalidInput, RetapeError

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")

IS_TOOL = "_retape_tool"

_BLANK = (Answer(END, {"value": None}),)


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None, pass_through: bool = False) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None, pass_through: bool = False) -> Any:
    """Make a function's calls effects: its arguments are compared, and on replay its body does not run.

    It may be sync or async, and may be a generator. With `pass_through`, it runs for real in both modes instead.
    """
    if function is None:
        return partial(tool, name=name, pass_through=pass_through)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(name=name, pass_through=pass_through)(function.__func__))
    if not callable(function) or isinstance(function, type):
        raise InvalidInput(f"retape.tool takes a function, not {function!r}. To name one: @retape.tool(name=…)")
    body = function if inspect.isroutine(function) or isinstance(function, partial) else function.__call__
    kinds: Any = (inspect.isasyncgenfunction, inspect.iscoroutinefunction, inspect.isgeneratorfunction, callable)
    wrap = next(wrap for is_kind, wrap in zip(kinds, _WRAPPERS, strict=True) if is_kind(body))
    wrapper = wraps(function)(wrap(_Tool(function, name, pass_through)))
    setattr(wrapper, IS_TOOL, True)
    return wrapper


class _Tool:
    def __init__(self, function: Callable[..., Any], name: str | None, pass_through: bool) -> None:
        self.function = function
        own = getattr(function, "__qualname__", None) or type(function).__qualname__
        self.name = name or own.rpartition("<locals>.")[2]
        self._pass_through = pass_through
        try:
            self._signature: inspect.Signature | None = inspect.signature(function)
        except (TypeError, ValueError):
            self._signature = None

    def passes_through(self, lane: Lane) -> bool:
        return self._pass_through or lane.run.passes_through(self.name)

    def describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        given: dict[str, Any] = {"args": list(args), **kwargs}
        if self._signature is not None:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            given = dict(bound.arguments)
            # An object's state is often changed by its own tools, which a replay does not run.
            if next(iter(given), None) in ("self", "cls"):
                del given[next(iter(given))]
        with lanes.within():
            return {name: values.describe(value, frames.is_user_code) for name, value in given.items()}


class _Call:
    def __init__(self, tool: _Tool, lane: Lane, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._tool = tool
        self._lane = lane
        self._given = (args, kwargs)
        self._arguments = tool.describe(args, kwargs)
        self.effect: Effect = lane.run.start(
            lane, effects.TOOL, {"name": tool.name, "arguments": self._arguments}, _BLANK
        )
        self.effect.summary = lambda: {"name": tool.name}

    def invoke(self) -> Any:
        args, kwargs = self._lane.run.restored(self._lane, self._given)
        return self._tool.function(*args, **kwargs)

    def answer(self, step: str, value: Any) -> Answer:
        data, lost = values.dump(value, "result")
        run, name = self._lane.run, self._tool.name
        run.lost(self._lane, [f"{name}: {problem}" for problem in lost])
        if step == END:
            after = self._tool.describe(*self._given)
            for argument in (key for key, before in self._arguments.items() if after.get(key) != before):
                remedy = "A replay leaves it as it was. Return the change instead."
                run.hazard(self._lane, "value", f"{name} changed its argument {argument}", remedy)
        return Answer(step, {"value": data}, value=[value])

    def send(self, value: Any) -> None:
        if value is not None:
            self.effect.send({"value": values.describe(value, frames.is_user_code)})


def _value(answer: Answer) -> Any:
    return answer.value[0] if answer.value else values.load(answer.payload.get("value"))


def _function(tool: _Tool) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        lane = lanes.acting()
        if lane is None:
            return tool.function(*args, **kwargs)
        if tool.passes_through(lane):
            return lane.run.pass_through(lane, partial(tool.function, *args, **kwargs))
        call = _Call(tool, lane, args, kwargs)
        return _value(call.effect.receive(lambda: call.answer(END, call.invoke())))

    return wrapper


def _coroutine(tool: _Tool) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        lane = lanes.acting()
        if lane is None:
            return await tool.function(*args, **kwargs)
        if tool.passes_through(lane):
            from retape.engine.awaiting import outside

            return await outside(lane, partial(tool.function, *args, **kwargs))
        call = _Call(tool, lane, args, kwargs)

        async def fetch() -> Answer:
            return call.answer(END, await call.invoke())

        return _value(await call.effect.areceive(fetch))

    return wrapper


def _generator(tool: _Tool) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        lane = lanes.acting()
        if lane is None:
            return (yield from tool.function(*args, **kwargs))
        call = None if tool.passes_through(lane) else _Call(tool, lane, args, kwargs)
        real: Any = None
        sent = None

        def fetch() -> Answer:
            nonlocal real
            real = real or (call.invoke() if call else tool.function(*args, **kwargs))
            try:
                step, value = "chunk", real.send(sent)
            except StopIteration as stop:
                step, value = END, stop.value
            return call.answer(step, value) if call else Answer(step, value=[value])

        try:
            while (answer := call.effect.receive(fetch) if call else lane.run.pass_through(lane, fetch)).step != END:
                sent = yield _value(answer)
                if call:
                    call.send(sent)
            return _value(answer)
        finally:
            if real is not None:
                with lanes.within(call.effect.silence if call else lanes.SILENT):
                    real.close()
            if call:
                call.effect.close("it closed the generator")

    return wrapper


def _async_generator(tool: _Tool) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        from retape.engine import awaiting

        lane = lanes.acting()
        call = None if lane is None or tool.passes_through(lane) else _Call(tool, lane, args, kwargs)
        real: Any = None
        sent = None

        async def fetch() -> Answer:
            nonlocal real
            real = real or (call.invoke() if call else tool.function(*args, **kwargs))
            try:
                step, value = "chunk", await real.asend(sent)
            except StopAsyncIteration:
                step, value = END, None
            return call.answer(step, value) if call else Answer(step, value=[value])

        ask = (
            partial(call.effect.areceive, fetch) if call else partial(awaiting.outside, lane, fetch) if lane else fetch
        )
        try:
            while (answer := await ask()).step != END:
                sent = yield _value(answer)
                if call:
                    call.send(sent)
        finally:
            if call:
                call.effect.close("it closed the generator")
            if real is not None and lane is not None and awaiting.is_asyncio():
                awaiting.tidy(real.aclose, call.effect.silence if call else lanes.SILENT)
            elif real is not None:
                await real.aclose()

    return wrapper


_WRAPPERS = (_async_generator, _coroutine, _generator, _function)


def value(name: str, read: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Take a reading that differs from run to run: `retape.value("load", os.getloadavg)`.

    A replay gives back what was read, by name and in order. Unlike a tool's call, an unused one is no divergence.
    """
    if not isinstance(name, str) or not callable(read):
        raise InvalidInput('retape.value takes a name and a function, as in retape.value("load", os.getloadavg)')
    lane = lanes.acting()
    if lane is None:
        return read(*args, **kwargs)
    run, shelf, key = lane.run, (lane.name, -1), f"value {name}"
    recorded = run.readings.take(shelf, key)
    if recorded is MISSING and run.replaying and run.replayer is not None:
        with run.gate.lock:
            run.replayer.lacks_value(lane, name)
        if run.stopped:
            raise Unwind
        if run.replaying:
            raise RetapeError(f"the recording has no more readings of {name!r}")
    if recorded is not MISSING:
        loaded: T = values.load(recorded.get("error") or recorded["value"])
        if "error" in recorded and isinstance(loaded, BaseException):
            raise loaded
        return loaded
    try:
        with lanes.within():
            result = read(*args, **kwargs)
    except Exception as error:
        run.readings.keep(shelf, key, {"error": values.dump(error, deep_errors=False)[0]})
        raise
    data, lost = values.dump(result, name)
    run.lost(lane, lost)
    run.readings.keep(shelf, key, {"value": data})
    return result
