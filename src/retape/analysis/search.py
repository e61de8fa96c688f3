"""Finds sessions by filters, and says what counts as a session's text."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

import msgspec

from retape.model import effects
from retape.model.errors import RetapeError
from retape.model.event import Event
from retape.model.frozen import to_bytes
from retape.model.manifest import Manifest, Redaction
from retape.model.patterns import deferred
from retape.model.redaction import Redactor
from retape.store.filters import Filters, Progress
from retape.store.store import Store

_NOT_TEXT = frozenset({"headers", "base64", "signature", "encrypted_content", "location", "dialect", "bases", "$"})
_ENCODED = deferred(r"(?:data:[^,]{0,100},)?[A-Za-z0-9+/_=-]{1000,}")


def find(
    store: Store, filters: Filters, progress: Progress = lambda *_: None
) -> Iterator[tuple[str, Manifest | RetapeError]]:
    """The id of each session that passes, with its manifest or with why that cannot be read. Newest first."""

    @cache
    def redactor_for(rules: Redaction) -> Redactor:
        redactor = Redactor(rules)
        redactor.learn_environment(os.environ)
        return redactor

    def read(manifest: Manifest, events: Iterable[Event]) -> Iterable[str]:
        return text_of(manifest, events, redactor_for(manifest.redaction).copy())

    return islice(store.matching(filters, read, progress), filters.limit)


def text_of(manifest: Manifest, events: Iterable[Event], redactor: Redactor) -> Iterable[str]:
    """What the program was given, asked, was told, printed and raised. Streams are put together first."""
    from retape.wire.transcript import Reader

    pieces, reader = _Pieces(), Reader(requests=False)
    pieces.add([manifest.name, manifest.notes, manifest.error, *manifest.tags.values()])
    printed: list[bytes] = []
    items: list[str] = []
    entries = []
    for event in events:
        if event.type == effects.OUTPUT:
            printed.append(to_bytes(event.payload))
        elif (entry := reader.feed(event)) is not None:
            pieces.add([value for key, value in event.payload.items() if key not in _NOT_TEXT])
            entries.append(entry)
        elif event.type == "entry:call":
            pieces.add(event.payload)
        elif event.type not in effects.BOOKKEEPING and "value" in event.payload:
            pieces.add(event.payload["value"])
        if event.type in ("entry:item", "tool:chunk") and isinstance(item := event.payload.get("value"), str):
            items.append(item)
    joined = _Pieces()
    joined.add([b"".join(printed), "".join(items)])
    for entry in (*entries, *reader.unfinished()):
        joined.add(entry.body if entry.reply is None else msgspec.to_builtins(entry.reply.message))
    # A secret that came a token at a time is whole for the first time here.
    return pieces.found | dict.fromkeys(map(redactor.text, joined.found))


class _Pieces:
    """The texts, numbers and keys in JSON data, each once."""

    def __init__(self) -> None:
        self.found: dict[str, None] = {}
        # Every request repeats the messages before it. They are held, so that no id is used again.
        self._seen: dict[int, Any] = {}

    def add(self, value: Any) -> None:
        if isinstance(value, dict):
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                self.add([pair for pair in value.items() if pair[0] not in _NOT_TEXT])
        elif isinstance(value, list | tuple):
            for item in value:
                self.add(item)
        elif isinstance(value, bytes):
            self.add(value.decode(errors="replace") if b"\0" not in value else None)
        elif isinstance(value, str):
            self._add_text(value)
        elif type(value) in (int, float):
            self.found[str(value)] = None

    def _add_text(self, text: str) -> None:
        if text in self.found or _ENCODED.fullmatch(text):
            return
        self.found[text] = None
        # JSON inside a text, as a tool's result often is, hides some letters behind escapes.
        if "\\" in text and text.lstrip().startswith(("{", "[")):
            with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
                self.add(msgspec.json.decode(text))
