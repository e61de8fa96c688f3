"""Events as the rows that the page draws.

A row has all that there is to show of its event, except the payload of a call. That repeats the whole conversation,
so it is a resource of its own.
"""

from collections.abc import Container, Iterable
from typing import Any

import msgspec

from retape.analysis.failures import Failures
from retape.model import conversation, effects
from retape.model.conversation import Message, ToolCall, Usage
from retape.model.event import Event
from retape.model.frozen import Payload
from retape.store.pieces import Packer
from retape.viewer.outline import is_step
from retape.wire.dialects.loose import mapping
from retape.wire.rendering import lines_of, title_of
from retape.wire.transcript import Entry, Reader, dialect_of

_TITLE = 140
_IN_MESSAGES = dict.fromkeys((*conversation.MESSAGE_EVENTS, conversation.CALL), ("message", "reasoning", "tool_calls"))


class Row(msgspec.Struct, kw_only=True, omit_defaults=True):
    seq: int
    time: float
    type: str
    category: str
    lane: str
    title: str
    cause: int | None = None
    duration: float | None = None
    errors: list[str] = []
    # Bookkeeping or a piece of a stream, which stepping passes over.
    quiet: bool = False
    # It belongs to an effect, and is that effect's start.
    effect: bool = False
    starts: bool = False
    payload: Payload | None = None
    messages: tuple[Message, ...] = ()
    answered: tuple[ToolCall | None, ...] = ()
    cut: bool = False
    # A WebSocket's message, as which way it went and what it says.
    frame: tuple[str, str] | None = None
    aside: bool = False
    usage: Usage | None = None
    # At an effect's end: how the answer began, and its chunks joined.
    head: Payload | None = None
    body: str = ""
    # At its start, for searching: what the call holds that no earlier one did, its messages aside.
    asked: Any = None


class Rows:
    """Give it a session's events in order."""

    def __init__(self) -> None:
        self._reader = Reader()
        self._failures = Failures()
        self._packer = Packer()

    def of(self, events: Iterable[Event], cut: Container[int]) -> list[Row]:
        """A reply that never ended has no event of its own, and is shown at its last chunk, which `cut` names."""
        rows = []
        for event in events:
            entry, is_cut = self._reader.feed(event), event.seq in cut
            entry = (self._reader.so_far(event) if is_cut else entry) or Entry(event)
            quiet = not (is_cut or entry.messages or is_step(event))
            rows.append(row := row_of(entry, [] if quiet else self._failures.of(entry), quiet=quiet))
            if row.starts:
                row.asked = self._asked(event)
        return rows

    def _asked(self, start: Event) -> Any:
        asked = effects.compared(start.payload)
        if (dialect := dialect_of(start)) is not None:
            asked["body"] = {key: value for key, value in mapping(asked.get("body")).items() if key != dialect.history}
        return self._packer.pack(asked)


def row_of(entry: Entry, errors: list[str], *, quiet: bool) -> Row:
    event = entry.event
    starts, payload = effects.is_start(event), event.payload
    if entry.messages:
        # The messages say all of this.
        payload = {key: value for key, value in payload.items() if key not in _IN_MESSAGES.get(event.type, ())}
    is_frame = event.type in ("websocket:send", "websocket:chunk") and entry.start is not None
    has_results = any(message.tool_results for message in entry.messages) if errors else False
    return Row(
        seq=event.seq,
        time=event.timestamp,
        type=event.type,
        category=event.category,
        lane=event.lane,
        title=brief(errors[0] if errors else title_of(entry)),
        cause=event.caused_by,
        duration=event.duration,
        errors=list(map(brief, errors)) if has_results else errors,
        quiet=quiet,
        effect=effects.is_effect(event),
        starts=starts,
        payload=None if starts else payload,
        messages=entry.messages,
        answered=entry.answered,
        cut=entry.is_cut,
        frame=next(lines_of(entry)) if is_frame else None,
        aside=entry.aside,
        usage=entry.usage if entry.usage.total_tokens else None,
        head=entry.head.payload if entry.head else None,
        body="" if is_frame else _text(entry.body),
    )


def brief(text: str) -> str:
    words = " ".join(text[: 4 * _TITLE].split())
    return words if len(words) <= _TITLE else words[: _TITLE - 1] + "…"


def _text(body: bytes) -> str:
    try:
        return body.decode()
    except UnicodeDecodeError:
        return f"({len(body):,} bytes that are not text)"
