"""Every text that a session's events hold, each once, however often a conversation repeats it."""

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from retape.model import effects
from retape.model.event import Event
from retape.model.frozen import Payload, to_bytes
from retape.model.redaction import compressed, shapes
from retape.model.redaction.placeholders import PLACEHOLDER

# How a placeholder begins in base64.
_ENCODED_START = "X19yZWRhY3RlZF"
Stream = tuple[int | None, str]


def stream_of(event: Event) -> Stream | None:
    """The answer, such as a body or a child's output, that this event holds bytes of."""
    payload = event.payload
    if event.caused_by is None or not effects.is_effect(event) or effects.step_of(event) in effects.OUTGOING:
        return None
    return (event.caused_by, str(payload.get("channel", ""))) if has_bytes(payload) else None


def has_bytes(fields: Payload) -> bool:
    return type(fields.get("text", fields.get("base64"))) is str


def is_entropy(event: Event, key: str) -> bool:
    """Whether these are readings of the clock or of entropy, which are never redacted."""
    return event.type == effects.READINGS and not key.startswith("value ")


def as_text(data: bytes) -> str:
    inside = compressed.opened(data)
    return (inside.content if inside else data).decode(errors="surrogateescape")


def names_in(text: str) -> list[str]:
    """The names in its placeholders."""
    if _ENCODED_START in text:
        with suppress(ValueError):
            text += "".join(b64decode(found).decode() for found in re.findall(_ENCODED_START + r"[\w+/]++=*", text))
    return PLACEHOLDER.findall(text) if "__redacted_" in text else []


def texts(events: Iterable[Event]) -> Iterator[tuple[Event, str]]:
    """Each with the first event that holds it. Streams come last, each as one text."""
    # The containers are kept, so that their ids stay theirs.
    seen: dict[int, Any] = {}
    streams: dict[Stream, tuple[Event, list[bytes]]] = {}
    for event in events:
        payload = event.payload
        if stream := stream_of(event):
            streams.setdefault(stream, (event, []))[1].append(to_bytes(payload))
            payload = {key: item for key, item in payload.items() if key not in ("text", "base64")}
        elif event.type == effects.READINGS:
            payload = {key: item for key, item in payload["values"].items() if not is_entropy(event, key)}
        for text in _inside(payload, seen):
            yield event, text
    for first, parts in streams.values():
        yield first, as_text(b"".join(parts))


def _inside(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            if key == "base64" and type(item) is str:
                with suppress(ValueError):
                    item = as_text(b64decode(item))
            if key not in shapes.SEALED:
                yield from _new([item], seen)
    else:
        yield from _new(value, seen)


def _new(items: list[Any], seen: dict[int, Any]) -> Iterator[str]:
    for item in [item for item in items if id(item) not in seen]:
        if type(item) is str:
            yield item
        elif isinstance(item, dict | list):
            seen[id(item)] = item
            yield from _inside(item, seen)
