"""From JSON data back to a Python value."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from enum import Enum
from typing import Any

import msgspec

from retape.model.errors import Damaged
from retape.model.frozen import to_bytes
from retape.model.values import scalars
from retape.model.values.classes import BUILTIN_BASES, StandIn, can_build, resolve, slots_of, stand_in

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
    slots = slots_of(type(value))
    for name, item in _load(data.get("state", {})).items():
        member = slots.get(name) or getattr(type(value), name, None)
        if type(member).__name__ == "member_descriptor":
            member.__set__(value, item)  # type: ignore[union-attr]
        elif hasattr(value, "__dict__"):
            vars(value)[name] = item
    return value


def _object(data: Data) -> Any:
    plain = _load(data.get("value"))
    base: Any = type(plain) if type(plain) in BUILTIN_BASES else object
    cls: Any = resolve(data["class"])
    if cls is None or not can_build(cls) or not issubclass(cls, base):
        cls = stand_in(data["class"], StandIn if base is object else base)
    if issubclass(cls, msgspec.Struct):
        return cls(**_load(data.get("state", {})))
    if base in (dict, list, set):
        base = OrderedDict if issubclass(cls, OrderedDict) else base
        value = base.__new__(cls)
        if base is OrderedDict:
            for key, item in plain.items():
                OrderedDict.__setitem__(value, key, item)
        else:
            base.__init__(value, plain)
    elif base is object:
        value = cls() if cls.__module__ == "types" and cls.__name__ == "SimpleNamespace" else object.__new__(cls)
    else:
        value = base.__new__(cls, plain)
    return _set_state(value, data)


def _is_error(cls: type | None) -> bool:
    return cls is not None and issubclass(cls, BaseException) and not hasattr(cls, "__del__")


def _error(data: Data) -> BaseException:
    args = _load(data["args"])
    cls: Any = resolve(data["class"])
    if not _is_error(cls):
        base = next(filter(_is_error, map(resolve, data["bases"])), None) or Exception
        cls = stand_in(data["class"], base, __str__=lambda _: data["message"])
    builtin: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    try:
        error: BaseException = builtin.__new__(cls, *(args if issubclass(cls, BaseExceptionGroup) else ()))
    except TypeError:
        # The class is native, as pydantic's ValidationError is, and only its own code can make one.
        error = _native_error(cls, data)
    error.args = tuple(args)
    if "cause" in data and isinstance(cause := _load(data["cause"]), BaseException):
        error.__cause__ = cause
    _set_state(error, data)
    return error


def _native_error(cls: Any, data: Data) -> BaseException:
    for base in cls.__mro__[:-1]:
        try:
            made: Any = stand_in(data["class"], base, __str__=lambda _: data["message"])
            return made.__new__(made)  # type: ignore[no-any-return]
        except TypeError:
            continue
    return Exception(data["message"])


def _enum(data: Data) -> Any:
    cls, value = resolve(data["class"]), _load(data["value"])
    if cls is not None and issubclass(cls, Enum):
        # A combination of flags has no name of its own.
        return cls.__members__[data["name"]] if data["name"] in cls.__members__ else cls(value)
    member = stand_in(data["class"])()
    vars(member).update(name=data["name"], value=value)
    return member


def _defaultdict(data: Data) -> Any:
    factory = _load(data["factory"])
    # The program calls the factory, so it is never one that the data could do harm with.
    harmless = factory in (*BUILTIN_BASES, bool, deque, OrderedDict) or getattr(factory, "__name__", "") == "Counter"
    return defaultdict(factory if harmless else None, _load(data["value"]))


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
