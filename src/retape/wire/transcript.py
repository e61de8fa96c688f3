"""A session's events as a conversation: who said what, and what was called, each once.

A model's request repeats all that came before it, so only the messages that are new in it count.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from retape.model import effects
from retape.model.conversation import Message, ModelReply, ToolCall, ToolResult
from retape.model.event import Event
from retape.model.frozen import encode, to_bytes
from retape.wire.dialects import DIALECTS, Dialect

_BY_NAME = {dialect.name: dialect for dialect in DIALECTS}
_MOST_THREADS = 256


class Entry(NamedTuple):
    """An event that is worth a reader's time, with what it adds to the conversation.

    An effect gives one entry at its start and one at its end. `start` and `body` are set for an end.
    """

    event: Event
    messages: tuple[Message, ...] = ()
    start: Event | None = None
    head: Event | None = None
    body: bytes = b""
    reply: ModelReply | None = None


class _Open:
    def __init__(self, start: Event) -> None:
        self.start = start
        self.head: Event | None = None
        self.parts: list[bytes] = []
        self.thread: list[Any] = []


def _key(message: Message) -> Any:
    """What stays the same when a reply is sent back: frameworks drop its reasoning, and some give calls new ids."""
    calls = [(call.name, call.arguments) for call in message.tool_calls]
    return message.role, message.text, calls, [result.content for result in message.tool_results]


class Reader:
    """Feed it a session's events in order. Reading `requests` is most of its work, and can be left out."""

    def __init__(self, *, requests: bool = True) -> None:
        self._requests = requests
        self._open: dict[int, _Open] = {}
        # The conversations so far, newest first.
        self._threads: list[list[Any]] = []

    def feed(self, event: Event) -> Entry | None:
        if event.type in effects.BOOKKEEPING:
            return None
        if not effects.is_effect(event):
            return Entry(event, _messages_of(event))
        if event.caused_by is None:
            call = self._open[event.seq] = _Open(event)
            return Entry(event, self._new_messages(call))
        step, found = effects.step_of(event), self._open.get(event.caused_by)
        if found is None:
            return None
        if step in effects.OUTGOING:
            return Entry(event, start=found.start)
        found.parts.append(to_bytes(event.payload))
        if step == "open":
            found.head = event
        if step in ("open", "chunk"):
            return None
        # A process's error may be only a timeout, after which it goes on.
        if step != "error" or "channel" not in event.payload:
            del self._open[event.caused_by]
        return self._ending(found, event)

    def unfinished(self) -> Iterator[Entry]:
        """The replies that the session ends in the middle of."""
        for call in self._open.values():
            if any(call.parts):
                yield self._ending(call, call.head or call.start)

    def _ending(self, call: _Open, event: Event) -> Entry:
        body, dialect = b"".join(call.parts), _dialect(call.start)
        reply = dialect.read_reply(body) if dialect and body else None
        messages = (reply.message,) if reply and reply.message.parts else ()
        call.thread += map(_key, messages)
        return Entry(event, messages, call.start, call.head, body, reply)

    def _new_messages(self, call: _Open) -> tuple[Message, ...]:
        dialect, payload = _dialect(call.start), call.start.payload
        if dialect is None or not self._requests:
            return ()
        messages = dialect.read_request(payload["url"], payload.get("body")).messages
        call.thread = keys = [_key(message) for message in messages]
        best, shared = None, 0
        for index, thread in enumerate(self._threads):
            count = len(thread) if keys[: len(thread)] == thread else _shared(thread, keys)
            if count > shared:
                best, shared = index, count
        if best is not None and shared == len(self._threads[best]):
            del self._threads[best]
        self._threads = [keys, *self._threads[:_MOST_THREADS]]
        return messages[shared:]


def _shared(old: list[Any], new: list[Any]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(old), len(new)))


def _dialect(start: Event) -> Dialect | None:
    return _BY_NAME.get(start.payload.get("dialect", ""))


def _messages_of(event: Event) -> tuple[Message, ...]:
    payload, call = event.payload, event.correlation_id or ""
    if payload.get("via") != "mcp":
        return ()
    if event.type == "tool:call":
        return (Message("assistant", (ToolCall(call, payload["name"], payload["arguments"]),)),)
    value = payload["value"]
    content = value if isinstance(value, str) else encode(value).decode()
    return (Message("tool", (ToolResult(call, payload["name"], content, "is_error" in payload),)),)


def entries(events: Iterable[Event]) -> Iterator[Entry]:
    reader = Reader()
    yield from filter(None, map(reader.feed, events))
    yield from reader.unfinished()
