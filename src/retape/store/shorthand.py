"""Two ways in which a bundle's line leaves out what the lines above it have said. Both are undone exactly.

A store leaves this work to zstd. A bundle has to stay readable, so each says in words where to look:

- A long text that has come before, as a reply has when the next request repeats it, is a quote:
  `{"$quote": ["event", 72, "text", "choices", 0, "message", "content"]}`. The path starts at an event's payload or at
  a piece, and a step into text reads that text as JSON. A key of the data that looks like `$quote` gains a `$`.
- An event that is `like` the last of its type holds only what differs in its payload.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from retape.model.frozen import FrozenDict, FrozenList, digest, encode

_QUOTE = "$quote"
_LIKE_QUOTE = re.compile(r"\$+quote")
_LONG_TEXT = 100
_MOST_STEPS = 24

Path = tuple[str | int, ...]


class Quoter:
    def __init__(self) -> None:
        self._places: dict[bytes, Path] = {}

    def quoted(self, value: Any) -> Any:
        if isinstance(value, str):
            place = len(value) >= _LONG_TEXT and self._places.get(digest(value))
            return {_QUOTE: place} if place else value
        if isinstance(value, dict):
            return {"$" + key if _LIKE_QUOTE.fullmatch(key) else key: self.quoted(item) for key, item in value.items()}
        return list(map(self.quoted, value)) if isinstance(value, list) else value

    def remember(self, value: Any, *place: str | int) -> None:
        """Let later lines quote the long texts of a value that has been written."""
        if len(place) > _MOST_STEPS:
            return
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self.remember(item, *place, key)
        elif isinstance(value, str) and len(value) >= _LONG_TEXT:
            is_new = self._places.setdefault(digest(value), place) is place
            if is_new and value.startswith(("{", "[")):
                with suppress(msgspec.DecodeError, RecursionError):
                    self.remember(msgspec.json.decode(value), *place)


class Unquoter:
    """`source` gives the value that a path's first two steps name. `spend` is told each quoted text's length."""

    def __init__(self, source: Callable[[Any, Any], Any], spend: Callable[[int], None]) -> None:
        self._source = source
        self._spend = spend
        self._parsed: dict[str, Any] = {}

    def unquoted(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self.unquoted, value))
        if not isinstance(value, dict):
            return value
        if _QUOTE in value:
            return self._text_at(value[_QUOTE])
        return {key[1:] if _LIKE_QUOTE.fullmatch(key) else key: self.unquoted(item) for key, item in value.items()}

    def _text_at(self, path: Any) -> str:
        text = None
        with suppress(LookupError, TypeError, ValueError, msgspec.DecodeError):
            kind, number, *steps = path
            found = self._source(kind, number)
            for step in steps[:_MOST_STEPS]:
                if isinstance(found, str):
                    if found not in self._parsed:
                        self._parsed[found] = msgspec.json.decode(found)
                    found = self._parsed[found]
                found = found[step]
            text = found
        if not isinstance(text, str):
            raise ValueError("a quote names no text in the lines above")
        self._spend(len(text))
        return text


def changes(old: Any, new: Any) -> dict[str, Any] | None:
    """What turns one dict into another, or None if they differ in shape.

    A dict here always means changes within the dict or list that was in its place. Anything else replaces what was.
    """
    if not isinstance(old, dict) or list(old) != list(new):
        return None
    found = {}
    for key, item in new.items():
        was = old[key]
        if encode(item) == encode(was):
            continue
        if isinstance(item, dict) and isinstance(was, dict | list):
            item = changes(was, item)
            if item is None:
                return None
        elif isinstance(item, list) and isinstance(was, list) and len(item) == len(was):
            pairs = enumerate(zip(was, item, strict=True))
            replaced = {str(index): now for index, (before, now) in pairs if encode(before) != encode(now)}
            item = min(item, replaced, key=lambda form: len(encode(form)))
        found[key] = item
    return found


def changed(old: Any, changes: Any) -> Any:
    """Undo `changes`. Frozen data gives frozen data, which shares the parts that stay."""
    if not isinstance(changes, dict) or not isinstance(old, dict | list):
        return changes
    if isinstance(old, list):
        return FrozenList([changes.get(str(index), item) for index, item in enumerate(old)])
    return FrozenDict(old | {key: changed(old[key], item) for key, item in changes.items()})
