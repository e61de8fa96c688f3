"""Events as the rows that the page draws.

A row has all that there is to show of its event, except the payload of a call. That repeats the whole conversation,
so it is a resource of its own.
"""

import msgspec

from retape.analysis.failures import Failures
from retape.model import conversation, effects
from retape.model.conversation import Message, Usage
from retape.model.event import Event
from retape.model.frozen import Payload
from retape.wire.rendering import title_of
from retape.wire.transcript import Entry

_TITLE = 140


class Row(msgspec.Struct, kw_only=True, omit_defaults=True):
    seq: int
    time: float
    type: str
    category: str
    lane: str
    title: str
    cause: int | None = None
    duration: float | None = None
    error: str | None = None
    # Bookkeeping or a piece of a stream, which stepping passes over.
    quiet: bool = False
    # It belongs to an effect, and is that effect's start.
    effect: bool = False
    starts: bool = False
    payload: Payload | None = None
    messages: tuple[Message, ...] = ()
    aside: bool = False
    usage: Usage | None = None
    # At an effect's end: how the answer began, and its chunks joined.
    head: Payload | None = None
    body: str = ""


def row_of(event: Event, entry: Entry | None) -> Row:
    effect, starts = effects.is_effect(event), effects.is_start(event)
    quiet = event.type in effects.BOOKKEEPING or (effect and effects.step_of(event) in effects.PARTIAL)
    entry = entry or Entry(event)
    quiet &= not entry.messages
    payload = event.payload
    if entry.messages and event.type in conversation.MESSAGE_EVENTS:
        payload = {key: value for key, value in payload.items() if key != "message"}
    error = None if quiet else next(iter(Failures().of(entry)), None)
    return Row(
        seq=event.seq,
        time=event.timestamp,
        type=event.type,
        category=event.category,
        lane=event.lane,
        title=brief(error or title_of(entry)),
        cause=event.caused_by,
        duration=event.duration,
        error=error,
        quiet=quiet,
        effect=effect,
        starts=starts,
        payload=None if starts else payload,
        messages=entry.messages,
        aside=entry.aside,
        usage=entry.usage if entry.usage.total_tokens else None,
        head=entry.head.payload if entry.head else None,
        body=_text(entry.body),
    )


def brief(text: str) -> str:
    words = " ".join(text[: 4 * _TITLE].split())
    return words if len(words) <= _TITLE else words[: _TITLE - 1] + "…"


def _text(body: bytes) -> str:
    try:
        return body.decode()
    except UnicodeDecodeError:
        return f"({len(body):,} bytes that are not text)"
