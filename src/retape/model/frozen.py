"""JSON data that cannot be changed.

Frozen containers compare equal to plain ones. They are shared, never copied, so a message that is sent a
thousand times exists once in memory and is hashed once.
"""

import math
from base64 import b64encode
from collections.abc import Mapping
from enum import Enum
from hashlib import sha256
from operator import attrgetter
from typing import Any, NoReturn

import msgspec

from retape.model.errors import InvalidInput

Payload = dict[str, Any]

MAX_DEPTH = 200
_MOST_BITS = 14_000

NUMBERS = frozenset({int, float})

_known_digest = attrgetter("digest")
encode = msgspec.json.Encoder().encode
sorted_json = msgspec.json.Encoder(order="sorted").encode


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("events are immutable; change a copy made with copy.deepcopy()")


class FrozenDict(dict[str, Any]):
    __slots__ = ("digest",)
    digest: bytes
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FrozenList(list[Any]):
    __slots__ = ("digest",)
    digest: bytes
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _NotJson(Exception):
    def __init__(self, why: str) -> None:
        self.why = why
        self.steps: list[str | int] = []


def step(path: str, key: str | int) -> str:
    """Extend a path that reads like `body.messages[3].content`."""
    if isinstance(key, int):
        return f"{path}[{key}]"
    return f"{path}.{key}" if path else key


def freeze(value: Any, path: str = "payload") -> Any:
    """Return a frozen copy of JSON data, or raise InvalidInput with the path of what is not JSON."""
    try:
        return _freeze(value, MAX_DEPTH)
    except _NotJson as error:
        for key in error.steps[:-21:-1]:
            path = step(path, key)
        raise InvalidInput(f"{path} {error.why}") from None


def _freeze(value: Any, room: int) -> Any:
    kind = type(value)
    if kind is str:
        if not is_unicode(value):
            raise _NotJson("holds a lone surrogate, which JSON text cannot carry")
        return value
    if kind is FrozenDict or kind is FrozenList or kind is bool or value is None:
        return value
    if kind is int:
        if value.bit_length() > _MOST_BITS:
            raise _NotJson("has more digits than Python will read back")
        return value
    if kind is float:
        if not math.isfinite(value):
            raise _NotJson(f"is {value}, which JSON cannot carry")
        return value
    if kind is list and room and are_plain_numbers(value):
        return FrozenList(value)
    if kind is not dict and isinstance(value, Enum):
        return _freeze(value.value, room)
    if not room:
        raise _NotJson(f"is nested more than {MAX_DEPTH} deep")
    key: Any = None
    try:
        if kind is dict or isinstance(value, Mapping):
            fields = {}
            for key, item in value.items():
                if type(key) is not str or not is_unicode(key):
                    key = repr(key)
                    raise _NotJson("has a key that is not text")
                fields[key] = _freeze(item, room - 1)
            return FrozenDict(fields)
        if isinstance(value, list | tuple):
            items = []
            for key, item in enumerate(value):  # noqa: B007 (the handler reads it)
                items.append(_freeze(item, room - 1))
            return FrozenList(items)
    except _NotJson as error:
        error.steps.append(key)
        raise
    raise _NotJson(f"is a {kind.__name__}, which is not JSON data")


def are_plain_numbers(items: list[Any]) -> bool:
    """Whether a list of some length holds only finite numbers that fit in 64 bits. This checks them all at once."""
    if len(items) <= 4 or type(items[0]) not in NUMBERS or not NUMBERS.issuperset(map(type, items)):
        return False
    try:
        return math.hypot(*items) < 2.0**62
    except OverflowError:
        return False


def is_unicode(text: str) -> bool:
    """Whether text can be written as UTF-8: Python's strings can also hold lone surrogates."""
    if text.isascii():
        return True
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def printable(text: str) -> str:
    """Text that can be stored: lone surrogates are spelled out."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def is_record_list(value: Any) -> bool:
    """Whether this is a list like `messages`, whose items are worth keeping apart."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def digest(value: Any) -> bytes:
    """Hash JSON data exactly: `1`, `1.0` and `true` differ, and so does the order of keys."""
    known: bytes | None = getattr(value, "digest", None)
    if known is None:
        content = b"*" + b"".join(digests(value)) if is_record_list(value) else encode(value)
        known = sha256(content).digest()
        if type(value) is FrozenDict or type(value) is FrozenList:
            value.digest = known
    return known


def digests(items: list[Any]) -> list[bytes]:
    """The digest of each item. All but the last few of a conversation have theirs, and are read at C's speed."""
    try:
        return [*map(_known_digest, items[:-4]), *map(digest, items[-4:])]
    except AttributeError:
        return list(map(digest, items))


def from_bytes(data: bytes) -> Payload:
    """Bytes as payload fields: plain text wherever they are text."""
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": b64encode(data).decode()}


def to_bytes(payload: Mapping[str, Any]) -> bytes:
    text: str | None = payload.get("text")
    return msgspec.convert(payload.get("base64", ""), bytes) if text is None else text.encode()
