"""How large and how deep an input may be. Each limit is far above real use, and is checked before the cost is paid."""

from typing import Any

from retape.model.errors import InvalidInput

LINE_BYTES = 128 * 2**20
DOCUMENT_BYTES = 256 * 2**20
BODY_BYTES = 128 * 2**20
DEPTH = 100
# What the aliases of a YAML file may add to it.
ALIAS_NODES = 1_000_000
ALIAS_BYTES = 64 * 2**20

_INFLATED_BYTES = 256 * 2**20
_INFLATION = 100


def inflated(size: int) -> int:
    """What a file of this size may decompress to: itself, or all the bodies in it."""
    return max(_INFLATED_BYTES, _INFLATION * size)


def past(place: str, what: str, most: float) -> InvalidInput:
    return InvalidInput(f"{place}: {what} is past the limit of {most / 2**20:,.0f} MB")


def too_deep(place: str) -> InvalidInput:
    return InvalidInput(f"{place}: it is nested past the limit of {DEPTH} levels")


def is_too_deep(value: Any, room: int = DEPTH) -> bool:
    kind = type(value)
    if kind is not dict and kind is not list:
        return False
    if not room:
        return True
    for item in value.values() if kind is dict else value:
        if type(item) is not str and is_too_deep(item, room - 1):
            return True
    return False
