"""Reading JSON of unknown shape. Nothing here raises: a value of the wrong type reads as an empty one."""

from typing import Any

import msgspec

from retape.model.items import MOST_ITEMS, has_too_many

Object = dict[str, Any]

_UNREADABLE = (msgspec.MsgspecError, ValueError, TypeError, RecursionError)


def decode(source: bytes | str, fallback: object = None) -> Any:
    try:
        if len(source) > MOST_ITEMS and has_too_many(source.encode() if isinstance(source, str) else source):
            return fallback
        return msgspec.json.decode(source)
    except _UNREADABLE:
        return fallback


def as_text(value: object) -> str:
    """A string as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    try:
        return "" if value is None else msgspec.json.encode(value).decode()
    except _UNREADABLE:
        return ""


def mapping(value: object) -> Object:
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Object]:
    """The objects in a list. A lone object counts as a list of one."""
    if isinstance(value, list):
        return [item for item in value if isinstance(item, dict)]
    return [value] if isinstance(value, dict) else []


def blocks(content: object) -> list[Object]:
    """The blocks of a message's content, for which most dialects also accept a bare string."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def integer(value: object) -> int:
    return value if type(value) is int else 0
