"""One call of a tool as an effect, for each kind of function. A generator's items are its chunks."""

import inspect
import os
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from retape.base import frames
from retape.engine import port
from retape.engine.port import END, Answer, Effect, Port
from retape.model import effects, values
from retape.model.frozen import printable
from retape.seams import stdio
from retape.seams.tools.arguments import Calls

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_BLANK = (Answer(END, {"value": None}),)
# What a plain function can return that has yet to do the work, as a decorator over an `async def` does.
_DEFERRED: dict[str, Callable[[object], bool]] = {
    "coroutine": inspect.iscoroutine,
    "generator": inspect.isgenerator,
    "async generator": inspect.isasyncgen,
}


class Tool:
    def __init__(self, function: Callable[..., Any], name: str | None, pass_through: bool) -> None:
        self.function = function
        inner = function
        while isinstance(inner, partial):
            inner = inner.func
        own = getattr(inner, "__qualname__", None) or type(inner).__qualname__
        self.name = name or own.rpartition("<locals>.")[2]
        self._format_1_name = self.name if name or hasattr(function, "__qualname__") else type(function).__name__
        self._pass_through = pass_through
        # In a lane where this is false, it is a plain function.
        self.applies: Callable[[Port], bool] = lambda lane: True
        try:
            self.signature: inspect.Signature | None = inspect.signature(function)
        except (TypeError, ValueError):
            self.signature = None

    def name_in(self, lane: Port) -> str:
        """In format 1, every partial is called "partial"."""
        return self._format_1_name if lane.manifest.format_version == 1 else self.name

    def passes_through(self, lane: Port) -> bool:
        return self._pass_through or lane.passes_through(self.name)

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """The arguments by name, and apart from them `self`, if there is one."""
        try:
            bound = None if self.signature is None else self.signature.bind(*args, **kwargs)
        except TypeError:
            # The function itself is to say what is wrong with them.
            bound = None
        if bound is None:
            return {"args": list(args), **kwargs}, None
        bound.apply_defaults()
        named = dict(bound.arguments)
        first = next(iter(named), "")
        return named, named.pop(first) if first in ("self", "cls") else None


class _Call:
    """With no lane, or passed through, it has no effect, and only calls the function."""

    def __init__(self, tool: Tool, given: Arguments) -> None:
        self.lane = lane if (lane := port.acting()) and tool.applies(lane) else None
        self.effect: Effect | None = None
        self._tool = tool
        self._given = given
        # The real coroutine or generator, once there is one.
        self.real: Any = None
        if self.lane is not None and not tool.passes_through(self.lane):
            calls, name = self.lane.local(Calls), tool.name_in(self.lane)
            with port.unrecorded():
                self._named, own = tool.named(*given)
                identity = calls.identity(name, tool.function, own)
                self._arguments, self._describe_again = calls.describe(name, self._named)
            self._folder = os.getcwd()
            self.effect = self.lane.start(
                effects.TOOL, {"name": name, "arguments": self._arguments, **identity}, _BLANK
            )
            self.effect.summary = lambda: {"name": name}

    def invoke(self) -> Any:
        if self.real is not None:
            return self.real
        args, kwargs = self._given
        if self.lane is not None and self.effect is not None:
            args, kwargs = self.lane.with_secrets(self._given)
            stdio.watch_redirection()
        return self._tool.function(*args, **kwargs)

    def answer(self, step: str, value: Any) -> Answer:
        if self.lane is None or self.effect is None:
            return Answer(step, value=[value])
        data, lost = values.dump(value, "result")
        self.lane.lost([f"{self._tool.name}: {problem}" for problem in lost])
        if step == END:
            self._name_what_a_replay_would_miss(self.lane)
        payload, redirected = {"value": data}, self.effect.inside.redirected
        if redirected:
            payload["printed"] = printable("".join(redirected))
            redirected.clear()
        return Answer(step, payload, value=[value])

    def _name_what_a_replay_would_miss(self, lane: Port) -> None:
        with port.unrecorded():
            after = self._describe_again()
        done = [f"changed its argument {name}" for name, before in self._arguments.items() if after.get(name) != before]
        for name, value in self._named.items():
            if isinstance(value, FunctionType | MethodType) and frames.is_user_code(value):
                done.append(f"may call back through its argument {name}")
        for what in [*done, *["changed the working folder"] * (os.getcwd() != self._folder)]:
            remedy = "A replay does not do that. Return what it changes instead."
            lane.hazard("value", f"{self._tool.name} {what}", remedy)

    def receive(self, fetch: Callable[[], Answer]) -> Answer:
        if self.effect is not None:
            return self.effect.receive(fetch)
        return fetch() if self.lane is None else self.lane.pass_through(fetch)

    async def areceive(self, fetch: Callable[[], Any]) -> Answer:

        if self.effect is not None:
            return await self.effect.areceive(fetch)
        answer: Answer = await (fetch() if self.lane is None else self.lane.waits.aoutside(fetch))
        return answer

    def send(self, method: str, value: Any) -> None:
        """What the program sends or throws into a generator is compared, as its arguments are."""
        if self.lane is not None and self.effect is not None and value is not None:
            with port.unrecorded():
                sent, _ = self.lane.local(Calls).describe(self._tool.name, {method: value})
            self.effect.send(sent)

    def close(self) -> port.Unrecorded | None:
        """End the effect if the program has not read it to its end. Returns where to close the real generator."""
        if self.effect is None:
            return None if self.lane is None else port.UNRECORDED
        self.effect.close("it closed the generator")
        return self.effect.inside


def _value(answer: Answer) -> Any:
    if answer.value:
        return answer.value[0]
    if "printed" in answer.payload:
        with port.unrecorded():
            sys.stdout.write(answer.payload["printed"])
    return values.load(answer.payload.get("value"))


def _returned(call: _Call) -> Any:
    def fetch() -> Answer:
        result = call.invoke()
        kind = next((kind for kind, is_kind in _DEFERRED.items() if is_kind(result)), None)
        if kind is None or call.lane is None:
            return call.answer(END, result)
        call.real = result
        return Answer("open", {"kind": kind})

    answer = call.receive(fetch)
    if answer.step != "open":
        return _value(answer)
    rest: Any = {"coroutine": _awaited, "generator": _yielded, "async generator": _async_yielded}
    return rest[answer.payload["kind"]](lambda: call)


async def _awaited(make: Callable[[], _Call]) -> Any:
    call = make()

    async def fetch() -> Answer:
        return call.answer(END, await call.invoke())

    try:
        return _value(await call.areceive(fetch))
    finally:
        if call.effect is not None:
            call.effect.share_context()


def _yielded(make: Callable[[], _Call]) -> Generator[Any, Any, Any]:
    call = make()

    def fetch(method: str, given: Any) -> Answer:
        call.real = call.invoke()
        try:
            return call.answer("chunk", getattr(call.real, method)(given))
        except StopIteration as stop:
            return call.answer(END, stop.value)

    method, given = "send", None
    try:
        while (answer := call.receive(partial(fetch, method, given))).step != END:
            try:
                method, given = "send", (yield _value(answer))
            except Exception as error:
                method, given = "throw", error
            call.send(method, given)
        return _value(answer)
    finally:
        where = call.close()
        if call.real is not None:
            with port.within(where or port.current.get()):
                call.real.close()


class _AsyncSteps:
    def __init__(self, call: _Call) -> None:
        self._call = call
        self._task: Any = None
        if call.lane is not None and port.is_asyncio():
            from retape.engine.port import aio

            self._task = aio.OneTask()

    async def step(self, method: str, given: Any) -> Answer:
        call = self._call
        call.send(method, given)

        async def fetch() -> Answer:
            call.real = call.invoke()
            try:
                return call.answer("chunk", await getattr(call.real, f"a{method}")(given))
            except StopAsyncIteration:
                return call.answer(END, None)

        return await call.areceive(fetch if self._task is None else partial(self._task.run, fetch))

    async def close(self) -> None:
        where, real = self._call.close(), self._call.real
        if real is not None and where is not None and self._task is not None and port.is_asyncio():
            from retape.engine.port import aio

            aio.close_later(partial(self._task.finish, real.aclose), where)
        elif real is not None:
            await real.aclose()


def _async_generator(make: Callable[..., _Call]) -> Callable[..., AsyncGenerator[Any, Any]]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        steps, method, given = _AsyncSteps(make(*args, **kwargs)), "send", None
        try:
            while (answer := await steps.step(method, given)).step != END:
                try:
                    method, given = "send", (yield _value(answer))
                except Exception as error:
                    method, given = "throw", error
            _value(answer)
        finally:
            await steps.close()

    return wrapper


def _async_yielded(make: Callable[[], _Call]) -> AsyncGenerator[Any, Any]:
    return _async_generator(make)()


def wrapper_for(body: Any, tool: Tool) -> Callable[..., Any]:
    """A function of the same kind as `body`, since frameworks ask which kind a tool is."""

    def make(*args: Any, **kwargs: Any) -> _Call:
        return _Call(tool, (args, kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await _awaited(partial(make, *args, **kwargs))

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _yielded(partial(make, *args, **kwargs)))

    def function(*args: Any, **kwargs: Any) -> Any:
        return _returned(make(*args, **kwargs))

    if inspect.isasyncgenfunction(body):
        return _async_generator(make)
    return (
        coroutine if inspect.iscoroutinefunction(body) else generator if inspect.isgeneratorfunction(body) else function
    )
