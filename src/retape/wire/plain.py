"""A conversation for scripts and for reviews: as plain data, and as text that two recordings of one run share."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from retape.model import effects
from retape.model.conversation import Image, Message, Reasoning, ToolResult
from retape.model.event import Event
from retape.model.excerpt import inert, spell
from retape.model.manifest import Session
from retape.model.masks import Masks, without_ports
from retape.wire.dialects.loose import mapping, string
from retape.wire.rendering import lines_of
from retape.wire.transcript import Entry, dialect_of, entries

_UUID = re.compile(r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")
_SENTENCE_END = re.compile(r"(?<=[.!?]) (?=\S)")
_LONG_LINE = 100


def as_data(message: Message) -> Iterator[dict[str, Any]]:
    """Each result of a tool is a message of its own. A field that would be empty is left out, bar `content`."""
    for result in message.tool_results:
        named = {"tool_call_id": result.call_id, "name": result.name, "is_error": result.is_error}
        yield {"role": "tool", "content": result.content} | {key: value for key, value in named.items() if value}
    parts = [part for part in message.parts if not isinstance(part, ToolResult)]
    others = {
        "tool_calls": [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in message.tool_calls],
        "reasoning": "".join(part.text for part in parts if isinstance(part, Reasoning)),
        "images": [part.url or part.media_type for part in parts if isinstance(part, Image)],
    }
    if parts:
        yield {"role": message.role, "content": message.text} | {key: value for key, value in others.items() if value}


def as_text(session: Session) -> Iterator[str]:
    """Inert lines, with no event's number, time, port or UUID. A long paragraph has a line for each sentence."""
    neutral = Masks([session.manifest.environment.paths]).neutral
    if session.manifest.edited:
        yield "(edited: some of these answers were given to other requests)"
    for label, text in _said(session.events):
        text = _UUID.sub("<id>", neutral(text))
        for line in text.splitlines() or [""]:
            for sentence in _SENTENCE_END.split(line) if len(line) > _LONG_LINE else [line]:
                yield inert(f"{label:9} {sentence}").rstrip()
                label = ""


def _said(events: Iterable[Event]) -> Iterator[tuple[str, str]]:
    """A model's settings are given where they change. The lanes come one after another, whichever was quicker."""
    lanes: dict[str, list[tuple[str, str]]] = {}
    settings: dict[str, Any] = {}
    for entry in entries(events):
        lines = lanes.setdefault((entry.start or entry.event).lane, [])
        starts = effects.is_start(entry.event)
        if starts and (now := _settings(entry)) is not None:
            lines += (("request", f"no {name}") for name in settings if name not in now)
            lines += (line for name, value in now.items() if settings.get(name) != value for line in _set(name, value))
            settings = now
        if not entry.event.type.startswith("pytest:"):
            lines += lines_of(entry)
        if starts and dialect_of(entry.event) is None:
            lines += (
                (part, spell(entry.event.payload[part])) for part in ("query", "body") if part in entry.event.payload
            )
    lanes = {lane: lines for lane, lines in lanes.items() if lines}
    for lane, lines in sorted(lanes.items()):
        yield from [("lane", lane)] * (len(lanes) > 1)
        yield from lines


def _settings(entry: Entry) -> dict[str, Any] | None:
    """What a model's request holds besides its messages."""
    if (dialect := dialect_of(entry.event)) is None:
        return None
    fields = {"url": without_ports(string(entry.event.payload.get("url"))), **mapping(entry.event.payload.get("body"))}
    return {
        name: value
        for name, value in fields.items()
        if name != dialect.history and not any(message.parts for message in dialect.messages({name: value}))
    }


def _set(name: str, value: Any) -> Iterator[tuple[str, str]]:
    for item in value if isinstance(value, list) and value else [value]:
        yield "request", f"{name}: {spell(item)}"
