"""From JSON data back to a Python value."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, Flag
from types import SimpleNamespace
from typing import Any

import msgspec

from retape.model.errors import Damaged
from retape.model.frozen import to_bytes
from retape.model.values import scalars, validation
from retape.model.values.classes import (
    BUILTIN_BASES,
    StandIn,
    can_build,
    is_harmless_factory,
    name_of,
    native_base,
    resolve,
    stand_in,
)

Data = dict[str, Any]


def load(data: Any) -> Any:
    try:
        return _load(data)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, OSError, RecursionError) as error:
        raise Damaged(f"a recorded value cannot be read ({type(error).__name__}: {error})") from None


def _load(data: Any) -> Any:
    if isinstance(data, list):
        return [_load(item) for item in data]
    if not isinstance(data, dict):
        return data
    if "$" not in data:
        return {key: _load(item) for key, item in data.items()}
    if scalar := scalars.BY_KIND.get(data["$"]):
        return scalar.load(_load(data["value"]))
    return _KINDS[data["$"]](data)


def _set_state(value: Any, data: Data) -> Any:
    for name, item in _load(data.get("state", {})).items():
        # Neither through getattr nor setattr, which would run the class's own code.
        member = next((vars(base)[name] for base in type(value).__mro__ if name in vars(base)), None)
        if type(member).__name__ == "member_descriptor":
            member.__set__(value, item)  # type: ignore[union-attr]
        elif type(value).__dictoffset__:
            object.__getattribute__(value, "__dict__")[name] = item
    return value


def _object(data: Data) -> Any:
    plain = _load(data.get("value"))
    base: Any = type(plain) if type(plain) in BUILTIN_BASES else object
    cls: Any = resolve(data["class"])
    if cls is None or not can_build(cls) or not issubclass(cls, base):
        cls = stand_in(data["class"], StandIn if base is object else base)
    if issubclass(cls, msgspec.Struct):
        return _set_state(_blank_struct(cls), data)
    if base in (dict, list, set):
        base = OrderedDict if issubclass(cls, OrderedDict) else base
        value = base.__new__(cls)
        if base is OrderedDict:
            for key, item in plain.items():
                OrderedDict.__setitem__(value, key, item)
        else:
            base.__init__(value, plain)
    elif base is object:
        value = (SimpleNamespace if issubclass(cls, SimpleNamespace) else object).__new__(cls)
    else:
        value = base.__new__(cls, plain)
    return _set_state(value, data)


def _blank_struct(cls: Any) -> Any:
    """A Struct can only be made by a call, so the call goes to a subclass that has no `__post_init__`."""
    quiet = stand_in(name_of(cls), cls, __post_init__=lambda _: None) if hasattr(cls, "__post_init__") else cls
    value = quiet(**dict.fromkeys(cls.__struct_fields__))
    vars(object)["__class__"].__set__(value, cls)
    return value


def _is_error(cls: type | None) -> bool:
    return cls is not None and issubclass(cls, BaseException) and not hasattr(cls, "__del__")


def _error(data: Data) -> BaseException:
    args = _load(data["args"])
    cls: Any = resolve(data["class"])
    if cls is not None and data["class"] == validation.NAME and "details" in data:
        error = validation.rebuild(cls, **_load(data["details"]))
    else:
        error = _blank_error(cls, data, _load(data["group"]) if "group" in data else args)
        vars(BaseException)["args"].__set__(error, args)
    if "cause" in data and isinstance(cause := _load(data["cause"]), BaseException):
        vars(BaseException)["__cause__"].__set__(error, cause)
    _set_state(error, data)
    return error


def _blank_error(cls: Any, data: Data, group: list[Any]) -> BaseException:
    """An instance of the class, or else of a stand-in for it under the nearest of its bases that can have one."""
    for base in filter(_is_error, [cls, *map(resolve, data["bases"]), Exception]):
        with suppress(TypeError):
            made = base if base is cls else _error_stand_in(base, data)
            maker: Any = next(b for b in native_base(made).__mro__ if b.__module__ == "builtins")
            error: BaseException = maker.__new__(made, *(group if issubclass(made, BaseExceptionGroup) else ()))
            return error
    raise TypeError(f"no exception can stand for {data['class']}")


def _error_stand_in(base: Any, data: Data) -> type:
    if type(base) is not type or any("__init_subclass__" in vars(each) for each in base.__mro__[:-1]):
        raise TypeError("making a subclass would run this class's code")
    return stand_in(data["class"], base, __str__=lambda _: data["message"])


def _enum(data: Data) -> Any:
    cls, value = resolve(data["class"]), _load(data["value"])
    if cls is not None and issubclass(cls, Enum):
        if data["name"] in cls.__members__:
            return cls.__members__[data["name"]]
        if issubclass(cls, Flag):
            # A combination of flags is no member.
            return vars(Flag)["_missing_"].__func__(cls, value)
    member = stand_in(data["class"])()
    vars(member).update(name=data["name"], value=value)
    return member


def _defaultdict(data: Data) -> Any:
    factory = _load(data["factory"])
    return defaultdict(factory if is_harmless_factory(factory) else None, _load(data["value"]))


_KINDS: dict[str, Callable[[Data], Any]] = {
    "int": lambda data: int(data["value"], 16),
    "float": lambda data: float(data["value"]),
    "str": lambda data: to_bytes(data).decode(errors="surrogatepass"),
    "bytes": to_bytes,
    "bytearray": lambda data: bytearray(to_bytes(data)),
    "tuple": lambda data: tuple(_load(data["items"])),
    "set": lambda data: set(_load(data["items"])),
    "frozenset": lambda data: frozenset(_load(data["items"])),
    "deque": lambda data: deque(_load(data["items"]), data["maxlen"]),
    "dict": lambda data: dict(_load(data["items"])),
    "defaultdict": _defaultdict,
    "class": lambda data: resolve(data["class"]) or stand_in(data["class"]),
    "enum": _enum,
    "object": _object,
    "error": _error,
    "lost": lambda data: stand_in(data["class"], _shown=data.get("repr"), _text=data.get("str"))(),
}
