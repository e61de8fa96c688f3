"""`@retape.entry`, `retape.keep` and `retape.tag`, and the entries that are named in settings instead."""

import inspect
import os
import sys
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any, TypeVar

from retape.base import frames
from retape.engine import opening, port
from retape.engine.port import Local, Port
from retape.engine.replay.run import Replay
from retape.engine.run import run_of
from retape.entries import arguments, call, recorder, requests
from retape.entries.call import Call, Plain
from retape.model.errors import InvalidInput
from retape.model.frozen import Payload, printable, step

F = TypeVar("F", bound=Callable[..., Any])

_IS_ENTRY = "_retape_entry"
_NOT_REBUILT = "A replay gets a stand-in. Make the entry a function that takes plain data, or a global."

# The entries that have been defined, by `module:function`.
defined: dict[str, "Entry"] = {}


class Claimed(Local):
    """A run has this once its entry has been called. Any further call is a plain one."""


class Entry:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.name = function, name
        self._positional: list[str] = []
        with suppress(TypeError, ValueError):
            parameters = inspect.signature(function).parameters.values()
            self._positional = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
        self._is_method = self._positional[:1] in (["self"], ["cls"])

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        lane = port.owner()
        if lane is not None:
            return self._in_replay(lane, args, kwargs)
        recording = recorder.this_process()
        if recording is None or port.everywhere or port.guards:
            return None
        try:
            own = arguments.hold_self(args[0]) if self._is_method and args else None
            return recording.begin(self.name, partial(self._describe, args, kwargs, own, arguments.sharing()))
        except Exception as error:
            recorder.warn(f"A call was not recorded: {call.described_error(error)}")
            return None

    def _in_replay(self, lane: Port, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        """Code that calls the entry of the session that it is replaying has its arguments and result compared."""
        run = run_of(lane)
        if not lane.replaying or lane.manifest.entry != self.name or Claimed in run.locals or port.here() is None:
            return None
        main = lane.local(Claimed).main
        with port.unrecorded():
            events = run.index.events if isinstance(run, Replay) else ()
            recorded = repr([event.payload for event in events if event.type == call.CALL])
            _, request = self._describe(args, kwargs, None, lambda name, _: repr(name) in recorded, main)
        return Call(main, request, lambda error: None)

    def _describe(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        own: Payload | None,
        is_shared: arguments.IsShared,
        main: Port,
    ) -> tuple[Payload, Payload]:
        """How to call it again, and what a replay compares."""
        names = [*self._positional[: len(args)], *map(str, range(len(self._positional), len(args)))]
        given = dict(list(zip(names, args, strict=True))[self._is_method :])
        holder = arguments.Holder(is_shared)
        held = {
            key: requests.hold_if_known(main, one) or holder.dump(one, step("arguments", key))
            for key, one in (given | kwargs).items()
        }
        for problem in holder.lost[:3]:
            main.hazard("value", f"{self.name}: {problem}", _NOT_REBUILT)
        how = {"positional": list(given), **_home(self.name, getattr(self.function, "__module__", ""))}
        return how | ({} if own is None else {"self": own}), {"name": self.name, "arguments": held}


@cache
def _home(name: str, defined_in: str) -> Payload:
    """The folder that the entry's module was imported from, and what it was called if it was run as a script."""
    module = name.partition(":")[0]
    is_script = defined_in in arguments.SCRIPT_MODULES and module not in sys.modules
    path = getattr(sys.modules.get(defined_in if is_script else module), "__file__", None) or ""
    for _ in range(module.count(".") + 1 + path.endswith("__init__.py")):
        path = os.path.dirname(path)
    return {"folder": printable(os.path.relpath(path or "."))} | ({"script": defined_in} if is_script else {})


def _name_of(function: Any) -> str:
    module = function.__module__
    if module in arguments.SCRIPT_MODULES:
        space = getattr(inspect.unwrap(function), "__globals__", {})
        script = os.path.basename(space.get("__file__") or module).removesuffix(".py")
        module = getattr(space.get("__spec__"), "name", None) or script
    return f"{module}:{function.__qualname__.replace('<locals>.', '')}"


def _wrapper(body: Any, entry: Entry) -> Callable[..., Any]:
    """A function of the same kind as `body`, since frameworks ask which kind a handler is."""
    real, plain = entry.function, Plain()

    def function(*args: Any, **kwargs: Any) -> Any:
        if (one := entry.begin(args, kwargs)) is None:
            return real(*args, **kwargs)
        return call.returned(one, partial(real, *args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        if (one := entry.begin(args, kwargs)) is None:
            return await real(*args, **kwargs)
        return await call.awaited(one, partial(real, *args, **kwargs))

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if (one := entry.begin(args, kwargs)) is None:
            return (yield from real(*args, **kwargs))
        return (yield from call.yielded(one, partial(real, *args, **kwargs)))

    def begin(*args: Any, **kwargs: Any) -> tuple[Plain, call.Start]:
        return entry.begin(args, kwargs) or plain, partial(real, *args, **kwargs)

    if inspect.isasyncgenfunction(body):
        return call.async_generator(begin)
    return (
        coroutine if inspect.iscoroutinefunction(body) else generator if inspect.isgeneratorfunction(body) else function
    )


def as_entry(name: str | None, function: Any) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(as_entry(name, function.__func__))
    if getattr(function, _IS_ENTRY, None) is function:
        return function
    if not callable(function) or isinstance(function, type) or not (name or hasattr(function, "__qualname__")):
        raise InvalidInput(f"retape.entry takes a function, not {function!r}")
    described = defined[name or _name_of(function)] = Entry(function, name or _name_of(function))
    body = function if inspect.isroutine(function) or isinstance(function, partial) else function.__call__
    wrapper = wraps(function)(_wrapper(body, described))
    setattr(wrapper, _IS_ENTRY, wrapper)
    if not port.everywhere and (recording := recorder.this_process()) is not None:
        frames.add_own_package(described.name.partition(":")[0])
        recording.tally(described.name)
        _wrap_named()
        if recording.settings.sample or recording.records_all:
            recording.prepare()
    return wrapper


def entry(function: F, /) -> F:
    """Make each call of a function a session of its own if `RETAPE_RECORD=1`. Otherwise it only calls the function.

    It may be sync or async, a generator, and a method. Inside another recording or a replay, it is a plain function.
    """
    made: F = as_entry(None, function)
    return made


def _as_named_entry(name: str, function: Any) -> Any:
    """A wrong name in the options must not stop a server."""
    try:
        return as_entry(name, function)
    except InvalidInput:
        recorder.warn(f"The entry {name} is not recorded, since it is not a function. For a class, name a method.")
        return function


def wrap_when_defined(name: str) -> None:
    from retape.seams.tools import named_tools

    frames.add_own_package(name.partition(":")[0])
    named_tools.watch([name], partial(_as_named_entry, name))


@cache
def _wrap_named() -> None:
    """Tools have to be found as their modules are imported, which is before any call of an entry."""
    from retape.seams.tools import named_tools

    if (recording := recorder.this_process()) is not None:
        named_tools.watch([*recording.settings.tools, *recording.settings.pass_through])


def start() -> None:
    """In each Python process of `retape record --entry`, before the program."""
    if (recording := recorder.this_process()) is not None:
        _wrap_named()
        for name in recording.settings.entries:
            wrap_when_defined(name)


def keep() -> None:
    """Store the current call of an entry, even if it is outside the sample."""
    if (lane := port.owner()) is not None:
        lane.local(recorder.Kept)
    elif not port.everywhere and (recording := recorder.this_process()) is not None and not recording.records_all:
        recording.records_all = True
        recorder.warn("retape.keep() came in a call that was not being recorded. From now on, every call is.")


def tag(**labels: object) -> None:
    """Label the session that is being recorded, as in `retape.tag(customer=7)`. Otherwise this does nothing."""
    if (lane := port.owner()) is not None and (run := run_of(lane)).commits.writing:
        with run.gate.lock, port.unrecorded():
            journal = run.commits.journal
            journal.describe(tags={**journal.manifest.tags, **opening.as_tags(labels, run.redactor)})
