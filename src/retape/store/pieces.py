"""Keeps each message of a session once.

A piece is a part of a payload that tends to come back: a message, a tool's schema, a system prompt, a set of
headers. Pieces are numbered in the order in which a session first holds them, and a packed payload names them
as `{"$piece": 7}` or, for a list, `{"$pieces": [[0, 41], [44, 44]]}`.

Tool calls and concurrent conversations scatter a list's pieces, and every request would repeat all of its ranges.
So each eight ranges become a group, which is itself a piece and is named by its bare number, and so do each eight
groups. Reading a call needs the pieces that it holds and a few levels of groups, never a chain of earlier calls.
"""

from collections.abc import Callable, Iterable
from operator import is_
from typing import Any

from retape.model.frozen import FrozenList, Payload, digest, digests, is_record_list
from retape.model.hashes import REPEATING

_LONG_TEXT = 200
# A few bytes of ranges can name one piece a great many times.
_MAX_ITEMS = 1_000_000
_GROUP = 8
_MOST_LEVELS = 7
# How many growing lists are followed at once, and how many items one may gain in a call and still be recognised.
_MOST_LISTS = 256
_MOST_ADDED = 32

# A list's ranges and groups, each with its level. A range has level 0.
_Spans = list[tuple[int, Any]]
_Fetch = Callable[[int, int], list[Any]]


def map_parts(payload: Payload, change: Callable[[Any], Any]) -> Payload:
    """A payload with each part that can be a piece, or a list of them, changed."""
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
        # Recent lists, by the identity of their last item.
        self._lists: dict[int, tuple[list[Any], _Spans]] = {}
        for piece in known:
            self._numbers[digest(piece)] = self.count
            self.count += 1

    def pack(self, payload: Payload) -> tuple[Payload, list[Any]]:
        """Return the packed payload, and the pieces that it is the first to hold."""
        self._new = []
        return map_parts(payload, self._pack), self._new

    def _number(self, piece: Any) -> int:
        number = self._numbers.setdefault(digest(piece), self.count)
        if number == self.count:
            self.count += 1
            self._new.append(piece)
        return number

    def _pack(self, value: Any) -> Any:
        # Every dict becomes a piece, so that a dict in a packed payload is always a reference.
        if isinstance(value, dict) or (isinstance(value, str) and len(value) >= _LONG_TEXT):
            return {"$piece": self._number(value)}
        if is_record_list(value) and len(value) <= _MAX_ITEMS:
            return {"$pieces": [span for _, span in self._spans(value)]}
        if isinstance(value, list) and len(value) >= _LONG_TEXT:
            return {"$piece": self._number(value)}
        return value

    def _spans(self, items: list[Any]) -> _Spans:
        followed = len(items) > _GROUP
        done, spans = self._extended(items) if followed else (0, [])
        added = items[done:]
        numbers = [
            self._number(item) if number is None else number
            for number, item in zip(map(self._numbers.get, digests(added)), added, strict=True)
        ]
        for number in numbers:
            if spans and spans[-1][1][1] == number - 1:
                spans[-1] = (0, [spans[-1][1][0], number])
                continue
            while len(spans) >= _GROUP and (level := spans[-1][0]) == spans[-_GROUP][0]:
                spans[-_GROUP:] = [(level + 1, self._number([span for _, span in spans[-_GROUP:]]))]
            spans.append((0, [number, number]))
        if followed:
            self._lists[id(items[-1])] = items, spans
            if len(self._lists) > _MOST_LISTS:
                del self._lists[next(iter(self._lists))]
        return spans

    def _extended(self, items: list[Any]) -> tuple[int, _Spans]:
        """The length and spans of a recent list whose very items these begin with."""
        for item in items[: -_MOST_ADDED - 2 : -1]:
            if known := self._lists.pop(id(item), None):
                earlier, spans = known
                if len(earlier) <= len(items) and all(map(is_, earlier, items)):
                    return len(earlier), spans
        return 0, []


def unpack(payload: Payload, fetch: _Fetch, groups: dict[int, list[Any]]) -> Payload:
    """Undo `Packer.pack`. `fetch` gives the frozen pieces from one number to another, both included.

    `groups` keeps each group's items from one payload of a session to the next.
    """
    return map_parts(payload, lambda part: restore(part, fetch, groups))


def restore(part: Any, fetch: _Fetch, groups: dict[int, list[Any]]) -> Any:
    """Unpack one part of a payload."""
    if not isinstance(part, dict):
        return part
    if "$piece" in part:
        return fetch(part["$piece"], part["$piece"])[0]
    return FrozenList(_expand(part["$pieces"], fetch, groups, _MOST_LEVELS))


def _expand(spans: list[Any], fetch: _Fetch, groups: dict[int, list[Any]], levels: int) -> list[Any]:
    items: list[Any] = []
    for span in spans:
        if type(span) is not int:
            first, last = span
            items += fetch(first, last)
        elif span in groups:
            items += groups[span]
        elif levels:
            items += groups.setdefault(span, _expand(fetch(span, span)[0], fetch, groups, levels - 1))
        else:
            raise ValueError(f"groups of pieces are nested more than {_MOST_LEVELS} deep")
        if len(items) > _MAX_ITEMS:
            raise ValueError(f"a list names more than {_MAX_ITEMS:,} pieces")
    if not items:
        raise ValueError("a list of pieces names none")
    return items
