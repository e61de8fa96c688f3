"""The types of the payload fields that retape's own readers rely on.

A hash shows that a bundle is as it was written, not that retape wrote it. So effects and bookkeeping are checked once,
on the way in, and those who read them need not doubt them. Other fields and other events may hold anything.
"""

from typing import Annotated, Any, Literal

import msgspec

from retape.model import effects, held
from retape.model.event import Event
from retape.model.frozen import to_bytes

_Count = Annotated[int, msgspec.Meta(ge=0)]


class _Bytes(msgspec.Struct, kw_only=True):
    text: str = ""
    base64: str = ""


class _Call(msgspec.Struct):
    name: str
    arguments: Any


class _Step(_Bytes, kw_only=True):
    name: str = ""
    url: str = ""
    command: str | list[Any] = ""
    location: str | None = None
    channel: str = ""
    size: _Count = 0
    sizes: list[_Count] = []
    printed: str = ""
    tool_calls: list[_Call] = []


class _Head(msgspec.Struct):
    status: int = 0
    reason: str = ""
    version: str = ""
    headers: list[tuple[str, str]] = []
    encoding: str = ""
    gzip_header: Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{20})?\Z")] = ""


class _Message(msgspec.Struct):
    frame: Literal["text", "binary", "ping", "pong", "close"] = "text"
    code: Annotated[int, msgspec.Meta(ge=1000, le=4999)] = 1000


class _Readings(msgspec.Struct):
    values: dict[str, list[Any]]
    after: int = 0


class _Variable(msgspec.Struct):
    name: str
    value: str
    misses: _Count = 0


class _Output(_Bytes, kw_only=True):
    effect: int = 0
    at: int = 0


class _Turn(msgspec.Struct):
    kind: str
    name: str = ""
    value: float = 0.0
    ticks: int = 0


_SHAPES: dict[str, type] = {
    "llm:open": _Head,
    "http:open": _Head,
    "websocket:open": _Head,
    "websocket:chunk": _Message,
    effects.READINGS: _Readings,
    effects.ENVIRONMENT: _Variable,
    effects.OUTPUT: _Output,
    effects.HELD: held.Version,
    effects.LEFT: held.Ending,
    effects.TURN: _Turn,
}


def fault_in(event: Event) -> str | None:
    """What keeps an event from being read as its type says, if anything does."""
    shapes: list[type] = [_Step] if effects.is_effect(event) else []
    if event.type in _SHAPES and (shapes or event.type in effects.BOOKKEEPING):
        shapes.append(_SHAPES[event.type])
    try:
        for shape in shapes:
            fields: object = msgspec.convert(event.payload, shape)
            if isinstance(fields, _Bytes) and fields.base64:
                to_bytes(event.payload)
    except (msgspec.ValidationError, ValueError) as error:
        return f"its payload is not that of {event.type}: {str(error).replace('`$', '`payload')}"
    return None
