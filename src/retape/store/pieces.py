"""Keeps each message of a session once.

A piece is a part of a payload that tends to come back: a message, a tool's schema, a system prompt, a set of
headers. Pieces are numbered in the order in which a session first holds them, and a packed payload names them
as `{"$piece": 7}` or, for a list, `{"$pieces": [[0, 41], [44, 44]]}`. Pieces never refer to each other, so
reading a call needs the pieces that it holds and no chain of earlier calls.
"""

from collections.abc import Callable, Iterable
from typing import Any

from retape.model.frozen import FrozenList, Payload, digest, digests, is_record_list
from retape.model.hashes import REPEATING

_LONG_TEXT = 200
# A few bytes of ranges can name one piece a great many times.
MAX_ITEMS = 1_000_000


def _map_parts(payload: Payload, change: Callable[[Any], Any]) -> Payload:
    if "headers" in payload:
        payload = {**payload, "headers": change(payload["headers"])}
    for key in REPEATING:
        part = payload.get(key)
        if isinstance(part, dict):
            payload = {**payload, key: {name: change(value) for name, value in part.items()}}
    return payload


class Packer:
    def __init__(self, known: Iterable[Any] = ()) -> None:
        self._numbers: dict[bytes, int] = {}
        self.count = 0
        self._new: list[Any] = []
        for piece in known:
            self._numbers[digest(piece)] = self.count
            self.count += 1

    def pack(self, payload: Payload) -> tuple[Payload, list[Any]]:
        """Return the packed payload, and the pieces that it is the first to hold."""
        self._new = []
        return _map_parts(payload, self._pack), self._new

    def _number(self, piece: Any) -> int:
        number = self._numbers.setdefault(digest(piece), self.count)
        if number == self.count:
            self.count += 1
            self._new.append(piece)
        return number

    def _pack(self, value: Any) -> Any:
        if is_record_list(value) and len(value) <= MAX_ITEMS:
            ranges: list[list[int]] = []
            for number, item in zip(list(map(self._numbers.get, digests(value))), value, strict=True):
                number = self._number(item) if number is None else number
                if ranges and ranges[-1][1] == number - 1:
                    ranges[-1][1] = number
                else:
                    ranges.append([number, number])
            return {"$pieces": ranges}
        # Every dict becomes a piece, so that a dict in a packed payload is always a reference.
        if isinstance(value, dict) or (isinstance(value, str) and len(value) >= _LONG_TEXT):
            return {"$piece": self._number(value)}
        return value


def unpack(payload: Payload, fetch: Callable[[int, int], list[Any]]) -> Payload:
    """Undo `Packer.pack`. `fetch` gives the frozen pieces from one number to another, both included."""

    def restore(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if "$piece" in value:
            return fetch(value["$piece"], value["$piece"])[0]
        items: list[Any] = []
        for first, last in value["$pieces"]:
            items += fetch(first, last)
            if len(items) > MAX_ITEMS:
                raise ValueError(f"a list names more than {MAX_ITEMS:,} pieces")
        return FrozenList(items)

    return _map_parts(payload, restore)
