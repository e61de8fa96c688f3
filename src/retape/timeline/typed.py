"""Typed events: classes with a type name, and their way to JSON and back.

A payload is validated by writing it as JSON and reading it again. Handlers get the copy that was read, so a live run
sees exactly what a loaded one will.
"""

import dataclasses
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import msgspec

from retape.model import effects
from retape.model.errors import InvalidInput
from retape.model.event import Category, category_of

P = TypeVar("P")
C = TypeVar("C", bound=type)

_MARK = "__retape_event__"


class WorkflowEvent(msgspec.Struct, Generic[P], frozen=True, array_like=True):
    """An event as a handler gets it. `seq` and `caused_by` count the workflow's own events, as a tape does."""

    seq: int
    timestamp: float
    type: str
    caused_by: int | None
    payload: P

    @property
    def category(self) -> Category:
        return category_of(self.type, "state")


def is_pydantic(cls: object) -> bool:
    return hasattr(cls, "model_validate_json")


def _write_model(value: Any) -> Any:
    if not is_pydantic(type(value)):
        raise TypeError(f"a {type(value).__qualname__} cannot be written as JSON")
    return value.model_dump(mode="json", by_alias=True)


def _read_model(cls: Any, data: Any) -> Any:
    if not is_pydantic(cls):
        raise TypeError(f"a {getattr(cls, '__qualname__', cls)} cannot be read from JSON")
    return cls.model_validate_json(to_json(data))


to_json = msgspec.json.Encoder(enc_hook=_write_model).encode
# What writing or reading a value can raise, when the value is at fault.
UNFIT = (msgspec.MsgspecError, TypeError, ValueError, OverflowError, RecursionError)


def reader(annotation: Any) -> Callable[[bytes], Any]:
    """The function that reads JSON as this type, and validates it."""
    try:
        return msgspec.json.Decoder(annotation, dec_hook=_read_model).decode
    except (TypeError, NameError) as error:
        raise InvalidInput(f"{getattr(annotation, '__qualname__', annotation)} cannot be validated: {error}") from None


def reason(error: Exception) -> str:
    return str(error).replace("`$.", "`")


class Kind:
    """An event type. Readers are made on first use, when the names in the class's annotations all exist."""

    def __init__(self, name: str, cls: Any) -> None:
        self.name = name
        self.cls = cls
        self.category = category_of(name, "state")

    @cached_property
    def read_payload(self) -> Callable[[bytes], Any]:
        return reader(self.cls)

    @cached_property
    def read_event(self) -> Callable[[bytes], Any]:
        generic: Any = WorkflowEvent
        return reader(generic[self.cls])


# What an agent gave, kept so that a resumed run need not ask again. It is in the session, and on no workflow's tape.
AGENT_RESULT = Kind("agent:result", dict)


class Emitted(NamedTuple):
    """A payload that has been validated."""

    kind: Kind
    json: bytes
    payload: Any


# The newest class of each name, for loading the events that no handler claims.
declared: "WeakValueDictionary[str, Kind]" = WeakValueDictionary()


def event(name: str) -> Callable[[C], C]:
    """Name the type of an event class: a dataclass, a msgspec Struct, or an attrs or pydantic class."""
    if not isinstance(name, str) or not re.fullmatch(r"[^\s*?\[\]]+", name) or not name.isprintable():
        raise InvalidInput(
            f'an event needs a type with no spaces or wildcards, as in @event("task:done"), not {name!r}'
        )
    if name in effects.BOOKKEEPING or name == AGENT_RESULT.name:
        raise InvalidInput(f"the type {name} is retape's own")

    def declare(cls: C) -> C:
        fields = hasattr(cls, "__struct_fields__") or hasattr(cls, "__attrs_attrs__")
        if not isinstance(cls, type) or not (dataclasses.is_dataclass(cls) or fields or is_pydantic(cls)):
            raise InvalidInput(f"@event({name!r}) needs a class with typed fields. Put it above @dataclass.")
        kind = declared[name] = Kind(name, cls)
        setattr(cls, _MARK, kind)
        return cls

    return declare


def is_event_class(cls: object) -> bool:
    return isinstance(cls, type) and _MARK in cls.__dict__


def kind_of(cls: Any) -> Kind:
    """A subclass has no type until it is given one of its own."""
    try:
        kind: Kind = cls.__dict__[_MARK]
    except (KeyError, AttributeError):
        name = getattr(cls, "__qualname__", repr(cls))
        raise InvalidInput(f'{name} is not an event class. Declare one with @event("its:type").') from None
    return kind


def validated(payload: Any) -> Emitted:
    kind = kind_of(type(payload))
    read = kind.read_payload
    try:
        json = to_json(payload)
        return Emitted(kind, json, read(json))
    except UNFIT as error:
        raise InvalidInput(f"a {kind.name} event is not valid: {reason(error)}") from None


@event("user:input")
@dataclasses.dataclass(frozen=True)
class UserInput:
    """The event that every run starts from."""

    text: str


@event("handler:error")
@dataclasses.dataclass(frozen=True)
class HandlerError:
    """A handler raised, or returned something invalid. It is caused by the event that was being handled."""

    handler: str
    event_type: str
    error: str


@event("agent:error")
@dataclasses.dataclass(frozen=True)
class AgentError:
    """An agent raised, or its output or its events were refused. It is caused by the event that woke it."""

    agent: str
    event_type: str
    error: str


HANDLER_ERROR = kind_of(HandlerError)
AGENT_ERROR = kind_of(AgentError)
ERROR_TYPES = frozenset({HANDLER_ERROR.name, AGENT_ERROR.name})
