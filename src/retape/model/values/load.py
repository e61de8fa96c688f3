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
    Classes,
    StandIn,
    can_build,
    is_harmless_factory,
    name_of,
    native_base,
    new_stand_in,
)

Data = dict[str, Any]


def load(data: Any, shared: Callable[[Data], Any] | None = None) -> Any:
    """`shared` finds an object that is held by its name, as only an entry's argument may be."""
    try:
        return _load(data, Classes(shared))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, OSError, RecursionError) as error:
        raise Damaged(f"a recorded value cannot be read ({type(error).__name__}: {error})") from None


def _load(data: Any, classes: Classes) -> Any:
    if isinstance(data, list):
        return [_load(item, classes) for item in data]
    if not isinstance(data, dict):
        return data
    if "$" not in data:
        return {key: _load(item, classes) for key, item in data.items()}
    if scalar := scalars.BY_KIND.get(data["$"]):
        return scalar.load(_load(data["value"], classes))
    return _KINDS[data["$"]](data, classes)


def _items(data: Any, classes: Classes) -> list[Any]:
    """Load the items of a list. Other iterables are refused, since a recorded range could be endless."""
    if not isinstance(data, list):
        raise TypeError("a list is missing")
    return [_load(item, classes) for item in data]


def _set_state(value: Any, data: Data, classes: Classes) -> Any:
    for name, item in _load(data.get("state", {}), classes).items():
        # Neither through getattr nor setattr, which would run the class's own code.
        member = next((vars(base)[name] for base in type(value).__mro__ if name in vars(base)), None)
        if type(member).__name__ == "member_descriptor":
            member.__set__(value, item)  # type: ignore[union-attr]
        elif type(value).__dictoffset__:
            object.__getattribute__(value, "__dict__")[name] = item
    return value


def _object(data: Data, classes: Classes) -> Any:
    plain = _load(data.get("value"), classes)
    base: Any = type(plain) if type(plain) in BUILTIN_BASES else object
    cls: Any = classes.resolve(data["class"])
    if cls is None or not can_build(cls) or not issubclass(cls, base):
        cls = classes.stand_in(data["class"], StandIn if base is object else base)
    if issubclass(cls, msgspec.Struct):
        return _set_state(_blank_struct(cls), data, classes)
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
        if type(manager := vars(cls).get("_sa_class_manager")).__module__.startswith("sqlalchemy."):
            _make_row(manager, value)
    else:
        value = base.__new__(cls, plain)
    return _set_state(value, data, classes)


def _make_row(manager: Any, value: Any) -> None:
    """Make an object a row that belongs to no session. SQLAlchemy cannot read the attributes of any other."""
    manager.mapper.registry.configure()
    manager.setup_instance(value)


def _blank_struct(cls: Any) -> Any:
    """A Struct can only be made by a call, so the call goes to a subclass that has no `__post_init__`."""
    quiet = new_stand_in(name_of(cls), cls, __post_init__=lambda _: None) if hasattr(cls, "__post_init__") else cls
    value = quiet(**dict.fromkeys(cls.__struct_fields__))
    vars(object)["__class__"].__set__(value, cls)
    return value


def _is_error(cls: type | None) -> bool:
    return cls is not None and issubclass(cls, BaseException) and not hasattr(cls, "__del__")


def _error(data: Data, classes: Classes) -> BaseException:
    args = _items(data["args"], classes)
    cls: Any = classes.resolve(data["class"])
    if cls is not None and data["class"] == validation.NAME and "details" in data:
        error = validation.rebuild(cls, **_load(data["details"], classes))
    else:
        error = _blank_error(cls, data, _items(data["group"], classes) if "group" in data else args, classes)
        vars(BaseException)["args"].__set__(error, args)
    if "cause" in data and isinstance(cause := _load(data["cause"], classes), BaseException):
        vars(BaseException)["__cause__"].__set__(error, cause)
    _set_state(error, data, classes)
    return error


def _blank_error(cls: Any, data: Data, group: list[Any], classes: Classes) -> BaseException:
    """An instance of the class, or else of a stand-in for it under the nearest of its bases that can have one."""
    for base in filter(_is_error, [cls, *map(classes.resolve, data["bases"]), Exception]):
        with suppress(TypeError):
            made = base if base is cls else _error_stand_in(base, data)
            maker: Any = next(b for b in native_base(made).__mro__ if b.__module__ == "builtins")
            error: BaseException = maker.__new__(made, *(group if issubclass(made, BaseExceptionGroup) else ()))
            return error
    raise TypeError(f"no exception can stand for {data['class']}")


def _error_stand_in(base: Any, data: Data) -> type:
    if type(base) is not type or any("__init_subclass__" in vars(each) for each in base.__mro__[:-1]):
        raise TypeError("making a subclass would run this class's code")
    return new_stand_in(data["class"], base, __str__=lambda _: data["message"])


def _enum(data: Data, classes: Classes) -> Any:
    cls, value = classes.resolve(data["class"]), _load(data["value"], classes)
    if cls is not None and issubclass(cls, Enum):
        if data["name"] in cls.__members__:
            return cls.__members__[data["name"]]
        if issubclass(cls, Flag):
            # A combination of flags is no member.
            return vars(Flag)["_missing_"].__func__(cls, value)
    member = classes.stand_in(data["class"])()
    vars(member).update(name=data["name"], value=value)
    return member


def _defaultdict(data: Data, classes: Classes) -> Any:
    factory = _load(data["factory"], classes)
    return defaultdict(factory if is_harmless_factory(factory) else None, _load(data["value"], classes).items())


_KINDS: dict[str, Callable[[Data, Classes], Any]] = {
    "int": lambda data, _: int(data["value"], 16),
    "float": lambda data, _: float(data["value"]),
    "str": lambda data, _: to_bytes(data).decode(errors="surrogatepass"),
    "bytes": lambda data, _: to_bytes(data),
    "bytearray": lambda data, _: bytearray(to_bytes(data)),
    "tuple": lambda data, classes: tuple(_items(data["items"], classes)),
    "set": lambda data, classes: set(_items(data["items"], classes)),
    "frozenset": lambda data, classes: frozenset(_items(data["items"], classes)),
    "deque": lambda data, classes: deque(_items(data["items"], classes), data["maxlen"]),
    "dict": lambda data, classes: dict(_items(pair, classes) for pair in data["items"]),
    "defaultdict": _defaultdict,
    "class": lambda data, classes: classes.resolve(data["class"]) or classes.stand_in(data["class"]),
    "global": lambda data, classes: classes.shared(data),
    "enum": _enum,
    "object": _object,
    "error": _error,
    "lost": lambda data, _: new_stand_in(data["class"], _shown=data.get("repr"), _text=data.get("str"))(),
}
