"""Calls an entry again with the arguments that a session holds, in a run that is open already.

The caller says which entry. What the session names is never imported for its own sake.
"""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from retape.engine import port
from retape.engine.port import Port
from retape.entries import arguments, call, decorators, requests
from retape.entries.call import Call
from retape.model import effects, values
from retape.model.errors import Damaged, InvalidInput
from retape.model.event import Event
from retape.model.frozen import Payload

OnEnd = Callable[[BaseException | None], None]


class CannotCall(InvalidInput):
    """The entry could not be imported, or the session is not of one."""


def how_called(events: Sequence[Event]) -> Payload:
    return next((event.payload for event in events if event.type == effects.ENTRY), {})


def call_again(main: Port, name: str, events: Sequence[Event], on_end: OnEnd = lambda error: None) -> Any:
    """Returns what the entry returned, or a list of a generator's items. `on_end` is told as soon as it has ended."""
    how, request = how_called(events), next((event.payload for event in events if event.type == call.CALL), None)
    if not how or request is None:
        raise CannotCall("this session is not a call of an entry")
    main.local(decorators.Claimed)
    # Importing was outside the session when it was recorded, and so were the event loop and a generator's caller.
    with port.unrecorded(), ExitStack() as stack:
        function, owner = _find(name)
        if how.get("script") in arguments.SCRIPT_MODULES:
            stack.enter_context(_as_script(name.partition(":")[0], how["script"]))
        try:
            kwargs = {key: _load(main, value, events) for key, value in request["arguments"].items()}
            args = [kwargs.pop(key) for key in how["positional"]]
            if "self" in how:
                args.insert(0, arguments.load_self(how["self"], owner, main.notice))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise Damaged(f"the entry's arguments cannot be read ({call.described_error(error)})") from None
        if not main.replaying:
            main.note(effects.ENTRY, "system", how)
        result = call.returned(Call(main, request, on_end), partial(function, *args, **kwargs))
        return _run_to_end(result, events)


def _load(main: Port, held: Any, events: Sequence[Event]) -> Any:
    kind = held.get("$") if isinstance(held, dict) else None
    if kind == requests.BLANK:
        return requests.load_blank(held)
    return requests.load(main, held, events) if kind == requests.KIND else arguments.load(held)


def _find(name: str) -> tuple[Any, Any]:
    """The function as it was recorded, which is inside any framework's decorators, and what its `self` comes from."""
    module_name, _, qualname = name.partition(":")
    found: Any
    if module_name not in sys.modules:
        decorators.wrap_when_defined(name)
    try:
        owner = found = import_module(module_name)
    except (Exception, SystemExit) as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")
        remedy = f" Run this where {module_name} can be imported, or set PYTHONPATH." * absent
        why = f"importing {module_name} in {os.getcwd()} raised {call.described_error(error)}."
        raise CannotCall(f"cannot call {name}: {why}{remedy}") from (None if absent else error)
    for part in qualname.split("."):
        owner, found = found, getattr(found, part, None)
    if name in decorators.defined:
        function = decorators.defined[name].function
    elif callable(found):
        function = found if inspect.ismethod(found) else inspect.unwrap(found)
        is_of_instance = inspect.ismethod(found) and not isinstance(owner, type)
        function = function if is_of_instance else inspect.unwrap(getattr(function, "__func__", function))
    else:
        raise CannotCall(f"cannot call {name}: {module_name} does not define the function {qualname}")
    return function, owner if isinstance(owner, type) else found


@contextmanager
def _as_script(name: str, alias: str) -> Iterator[None]:
    """The session knows the module's classes and readings under the name that it had as a script."""
    module, before = sys.modules[name], sys.modules.get(alias)
    module.__name__, sys.modules[alias] = alias, module
    try:
        yield
    finally:
        module.__name__, sys.modules[alias] = name, before or module


def _sends(events: Sequence[Event]) -> dict[int, tuple[str, Any]]:
    """What the caller sent or threw into the generator, by how many items it had taken."""
    sends, taken = {}, 0
    for event in events:
        taken += event.type == call.ITEM
        if event.type == call.SEND:
            sends[taken] = (
                "throw" if event.payload["method"] == "throw" else "send",
                values.load(event.payload["value"]),
            )
    return sends


def _run_to_end(result: Any, events: Sequence[Event]) -> Any:
    sends, items = _sends(events), list[Any]()

    async def take_all() -> list[Any]:
        try:
            while True:
                method, given = sends.get(len(items), ("send", None))
                items.append(await getattr(result, f"a{method}")(given))
        except (StopAsyncIteration, GeneratorExit):
            return items

    if inspect.iscoroutine(result) or inspect.isasyncgen(result):
        import asyncio

        return asyncio.run(result if inspect.iscoroutine(result) else take_all())
    try:
        while inspect.isgenerator(result):
            method, given = sends.get(len(items), ("send", None))
            items.append(getattr(result, method)(given))
    except (StopIteration, GeneratorExit):
        return items
    return result
