"""Holds an entry's arguments as data, and makes them again for a replay.

What calls share must not bring one call's data into another's session. So an object that is a global of the user's
code is held by its name, and a method's `self` is held as it was before its first call.
A script's variable that holds one call's own argument, as a loop's does, is not shared.
"""

import inspect
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import ModuleType, SimpleNamespace
from typing import Any

from retape.base import frames
from retape.model import values
from retape.model.frozen import Payload, encode, step
from retape.model.values.classes import is_data, name_of, new_stand_in, state_of
from retape.model.values.dump import Dumper

# A larger attribute of `self` is left for its constructor to make again.
_LARGEST_ATTRIBUTE = 2**16

# What Python calls a script, in its own process and in those that multiprocessing starts.
SCRIPT_MODULES = ("__main__", "__mp_main__")

_first_seen: dict[int, Payload] = {}
# The script's globals as they were at the first call.
_script_globals: dict[str, Any] = {}

IsShared = Callable[[str, Any], bool]


def user_modules() -> dict[str, ModuleType]:
    modules = list(sys.modules.items())
    return {name: one for name, one in modules if type(one) is ModuleType and frames.is_user_module(vars(one))}


@lru_cache(1024)
def _globals_of(cls: type) -> list[tuple[str, dict[str, Any], str]]:
    spaces = ((module, vars(one)) for module, one in user_modules().items())
    return [(module, space, key) for module, space in spaces for key, one in list(space.items()) if type(one) is cls]


def global_name(value: Any) -> str | None:
    cls: type = type(value)
    found = (f"{module}:{key}" for module, space, key in _globals_of(cls) if space.get(key) is value)
    return None if inspect.isroutine(value) else next(found, None)


def _is_shared_later(name: str, value: Any) -> bool:
    module, _, key = name.partition(":")
    return module not in SCRIPT_MODULES or _script_globals.get(key) is value


def _is_shared_at_first(name: str, value: Any) -> bool:
    """No other call has changed it yet, so a script's global is held as data if all of it can be."""
    if name.partition(":")[0] not in SCRIPT_MODULES:
        return True
    holder = Holder(lambda _, other: other is not value)
    holder.dump(value, name)
    return bool(holder.lost)


def sharing() -> IsShared:
    """How to tell, from a global's name and value, that calls share it. Call this before every call."""
    if _script_globals:
        return _is_shared_later
    _script_globals.update(vars(sys.modules["__main__"]))
    return _is_shared_at_first


class Holder(Dumper):
    """A library's object that is not data, such as a connection, is held by its class alone."""

    def __init__(self, is_shared: IsShared = lambda name, value: True) -> None:
        self._is_shared = is_shared
        super().__init__(lambda cls: frames.is_user_code(cls) or is_data(cls) or cls is SimpleNamespace)

    def _object(self, value: Any, cls: type, path: str) -> Any:
        if (name := global_name(value)) is not None and self._is_shared(name, value):
            return {"$": "global", "name": name, "class": name_of(cls)}
        return super()._object(value, cls, path)

    def _lose(self, value: Any, path: str, why: str, *, show: bool = True) -> Any:
        return super()._lose(value, path, why, show=False)


def hold_self(own: Any) -> Payload:
    """An entry's `self` as it was first seen. Call this before every call, since any may change the object."""
    if isinstance(own, type):
        return {"$": "class", "class": name_of(own)}
    if (known := _first_seen.get(id(own))) is not None:
        return known
    name, state, missing = global_name(own), {}, []
    for key, value in state_of(own).items() if frames.is_user_code(type(own)) else ():
        holder = Holder()
        # Importing makes a global again, so its settings are enough for when that does not.
        wanted = name is None or isinstance(value, str | int | float | None)
        data = holder.dump(value, step("self", key)) if wanted else None
        if not wanted or holder.lost or len(encode(data)) > _LARGEST_ATTRIBUTE:
            missing.append(key)
        else:
            state[key] = data
    held = {"$": "object", "class": name_of(type(own)), "name": name, "state": state, "missing": missing}
    with suppress(TypeError):
        weakref.finalize(own, _first_seen.pop, id(own), None).atexit = False
        _first_seen[id(own)] = held
    return held


def _find_global(data: Payload) -> Any:
    """The named global of the user's code, if it is of the recorded class and is not a function."""
    module, _, key = (data.get("name") or "").partition(":")
    found = vars(user_modules().get(module, sys)).get(key) if module in user_modules() else None
    same = type(found).__qualname__ == data["class"].partition(":")[2]
    return found if same and not inspect.isroutine(found) else None


def load(data: Any) -> Any:
    def shared(held: Payload) -> Any:
        found = _find_global(held)
        return new_stand_in(held["class"])() if found is None else found

    return values.load(data, shared)


def load_self(data: Payload, owner: Any, notice: Callable[[str], None]) -> Any:
    """`owner` is the class that defines the entry, or the object that a framework has made of the function."""
    if data["$"] == "class":
        return load(data)
    if (found := _find_global(data)) is not None:
        return found
    if not isinstance(owner, type) and name_of(owner.__class__) == data["class"]:
        return owner
    made = load(data)
    if data["missing"]:
        try:
            if not (isinstance(owner, type) and isinstance(made, owner)):
                raise TypeError("its class is not the entry's")
            taken, state = inspect.signature(type(made)).parameters, state_of(made)
            given = {name: state[key] for name in taken for key in (f"_{name}", name) if key in state}
            for key, value in state_of(type(made)(**given)).items():
                if key in data["missing"]:
                    object.__setattr__(made, key, value)
        except Exception as error:
            lacking = ", ".join(data["missing"])
            notice(f"The entry's object lacks {lacking}, which its constructor did not make again: {error}")
    return made
