"""A session's events as a conversation: who said what, and what was called, each once.

A recorded request repeats all that came before it, so only the messages that are new in it count. An imported
transcript holds its messages ready made, in the events that `model.conversation` names. Both give the same entries.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from retape.model import conversation, effects
from retape.model.conversation import Message, ModelReply, Text, ToolCall, ToolResult, Usage
from retape.model.event import MAIN_LANE, Event
from retape.model.frozen import to_bytes
from retape.wire import stream_json
from retape.wire.answering import Calls
from retape.wire.dialects import DIALECTS, Dialect
from retape.wire.dialects.loose import as_text, mapping, string
from retape.wire.threads import Thread, Threads

_BY_NAME = {dialect.name: dialect for dialect in DIALECTS}
# The providers' and the runtimes' words for a reply that the model did not finish.
_CUT_SHORT = frozenset({"length", "max_tokens", "max_output_tokens", "incomplete", "aborted", "error"})


class Entry(NamedTuple):
    """An event that is worth a reader's time, with what it adds to the conversation.

    An effect gives one entry at its start and one at its end. `start` and `body` are set for an end. Summed over a
    session, `turns` and `calls` hold each user turn and tool call of the main conversation once, and `usage` each
    token once. `model_calls` holds each call to a model once, answered or not. An entry that is `aside`, as a
    subagent's or an abandoned branch's is, adds only usage and model calls.

    Where a reply called one tool several times, `answered` has the call for each result among the messages. `is_cut`
    says that the message is a reply that stops before its end.
    One that is `relayed` is an event of a child that is itself an agent. Its messages say more than its bytes do.
    """

    event: Event
    messages: tuple[Message, ...] = ()
    start: Event | None = None
    head: Event | None = None
    body: bytes = b""
    reply: ModelReply | None = None
    turns: tuple[Message, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    usage: Usage = Usage()
    aside: bool = False
    model_calls: int = 0
    answered: tuple[ToolCall | None, ...] = ()
    is_cut: bool = False
    relayed: bool = False


class _Said(msgspec.Struct):
    """The payload of an imported message."""

    message: Message
    turn: bool = False
    model: str | None = None
    usage: Usage = Usage()
    stop_reason: str | None = None
    provider_error: str | None = None
    # Whether its tool calls count although it is not in the main lane, as those of a trace's subagents do.
    counted: bool = False


class _Open:
    def __init__(self, start: Event) -> None:
        self.start = start
        self.head: Event | None = None
        self.parts: list[bytes] = []
        self.has_failed = False
        self.thread: Thread | None = None
        self.lines = stream_json.Lines() if stream_json.is_spoken_by(start) else None


class Reader:
    """Feed it a session's events in order. Reading `requests` is most of its work, and can be left out."""

    def __init__(self, *, requests: bool = True) -> None:
        self._requests = requests
        self._open: dict[int, _Open] = {}
        self._threads = Threads()
        self._calls = Calls()
        # The calls that a model has asked for and that no tool has been seen to run, by name.
        self._asked: Counter[str] = Counter()
        # The addresses at which a background response has been fetched whole.
        self._fetched: set[str] = set()
        # What the user last gave a workflow.
        self._input: Message | None = None

    def feed(self, event: Event) -> Entry | None:
        entry = self._entry(event)
        if entry is not None and entry.messages and (answered := self._calls.answered(entry.messages)):
            return entry._replace(answered=answered)
        return entry

    def _entry(self, event: Event) -> Entry | None:
        if event.type in effects.BOOKKEEPING:
            return None
        if not effects.is_effect(event):
            return self._note(event)
        if event.caused_by is None:
            call = self._open[event.seq] = _Open(event)
            if call.lines is not None:
                return _relayed(event, None, stream_json.prompt_of(event))
            messages = self._new_messages(call)
            turns = tuple(message for message in messages if conversation.is_prompt(message))
            if self._input is not None:
                # The user's words have their own event, and the program made these.
                messages, turns = tuple(each for each in messages if each != self._input), ()
            # Fetching a background response is no new call.
            asks = event.type == "llm:request" and event.payload.get("method") != "GET"
            return Entry(event, messages, turns=turns, calls=self._unasked(event), model_calls=int(asks))
        step, found = effects.step_of(event), self._open.get(event.caused_by)
        if found is None:
            return None
        said = found.lines and _relayed(event, found.start, found.lines.feed(event))
        if step in effects.OUTGOING:
            return said or Entry(event, start=found.start)
        if event.type == "websocket:chunk":
            return Entry(event, start=found.start, body=to_bytes(event.payload))
        found.parts.append(to_bytes(event.payload))
        found.has_failed = step == "error" and "channel" not in event.payload
        if step == "open":
            found.head = event
        if step in ("open", "chunk"):
            return said if said and (said.messages or said.reply or said.model_calls) else None
        # An error may be only a timeout, after which a process or a connection goes on.
        if step != "error":
            del self._open[event.caused_by]
        return self._ending(found, event)

    def unfinished(self) -> Iterator[Entry]:
        """The replies that the session ends in the middle of."""
        for call in self._open.values():
            if any(call.parts) and not call.has_failed:
                yield self._ending(call, call.head or call.start)

    def so_far(self, event: Event) -> Entry | None:
        """The reply that this event has brought a part of, if it is the last that its call will have."""
        call = self._open.get(event.caused_by) if event.caused_by is not None else None
        return self._ending(call, event) if call is not None and any(call.parts) else None

    def _ending(self, call: _Open, event: Event) -> Entry:
        body, dialect = b"".join(call.parts), dialect_of(call.start)
        reply = dialect.read_reply(body) if dialect and body else None
        is_cut = reply is not None and bool(reply.message.parts) and _is_cut(reply, event, body)
        if call.thread is not None:
            is_answered = reply and reply.message.parts and not (reply.error or call.has_failed)
            call.thread.is_open, call.thread.has_failed = False, not is_answered
        if reply is None or self._is_fetched_again(call.start, reply):
            return Entry(event, (), call.start, call.head, body, reply, relayed=call.lines is not None)
        messages, calls = (reply.message,) if reply.message.parts else (), reply.message.tool_calls
        if call.thread is not None:
            call.thread.add(messages)
        self._asked.update(each.name for each in calls)
        return Entry(event, messages, call.start, call.head, body, reply, calls=calls, usage=reply.usage, is_cut=is_cut)

    def _is_fetched_again(self, start: Event, reply: ModelReply) -> bool:
        if start.payload.get("method") != "GET" or reply.stop_reason is None:
            return False
        url = start.payload.get("url", "")
        again = url in self._fetched
        self._fetched.add(url)
        return again

    def _unasked(self, event: Event) -> tuple[ToolCall, ...]:
        """The call that an event starts, unless it was counted when a model asked for it."""
        if event.type != "tool:call" or event.payload.get("continues") is True:
            return ()
        name = string(event.payload.get("name"))
        # A function is often registered under its last name only.
        asked = name if self._asked[name] else name.replace(":", ".").rpartition(".")[2]
        if self._asked[asked]:
            self._asked[asked] -= 1
            return ()
        return (ToolCall(event.correlation_id or "", name, event.payload.get("arguments", {})),)

    def _note(self, event: Event) -> Entry | None:
        payload = event.payload
        if conversation.is_imported_call(event):
            return None
        is_said = event.type in conversation.MESSAGE_EVENTS or event.type == conversation.CALL
        if is_said and isinstance(payload.get("message"), dict):
            return _imported(event)
        if event.type == "user:input" and isinstance(payload.get("text"), str):
            self._input = Message("user", (Text(payload["text"]),))
            return Entry(event, (self._input,), turns=(self._input,))
        return Entry(event, _mcp_messages(event), calls=self._unasked(event))

    def _new_messages(self, call: _Open) -> tuple[Message, ...]:
        dialect, payload = dialect_of(call.start), call.start.payload
        if dialect is None or not self._requests:
            return ()
        call.thread = Thread(dialect, mapping(payload.get("body")))
        return self._threads.follow(call.thread)


def dialect_of(start: Event) -> Dialect | None:
    """The dialect of the model call that an event starts."""
    return _BY_NAME.get(string(start.payload.get("dialect")))


def _is_cut(reply: ModelReply, last: Event, body: bytes) -> bool:
    if reply.stop_reason is None:
        # A whole JSON answer need not say why it stopped. A stream does, at its end.
        return last.type != conversation.REPLY or not body.lstrip().startswith(b"{")
    return reply.stop_reason.lower() in _CUT_SHORT


def _relayed(event: Event, start: Event | None, said: stream_json.Said) -> Entry:
    turns = tuple(filter(conversation.is_prompt, said.messages))
    entry = Entry(event, said.messages, start, reply=said.reply, turns=turns, calls=said.calls, usage=said.usage)
    return entry._replace(model_calls=said.model_calls, relayed=True)


def _imported(event: Event) -> Entry:
    try:
        said = msgspec.convert(event.payload, _Said)
    except msgspec.ValidationError:
        # An event log or a workflow may use the same type for data of its own.
        return Entry(event)
    message, aside, reply = said.message, event.lane != MAIN_LANE, None
    if event.type == conversation.REPLY:
        reply = ModelReply(said.model, message, said.usage, said.stop_reason, said.provider_error)
    is_counted = (said.counted or not aside) and event.type != conversation.EARLIER_REPLY
    return Entry(
        event,
        (message,) if message.parts else (),
        reply=reply,
        turns=(message,) if said.turn and not aside else (),
        calls=message.tool_calls if is_counted else (),
        usage=said.usage,
        aside=aside,
        model_calls=int(reply is not None),
        is_cut=bool(message.parts) and (said.stop_reason or "").lower() in _CUT_SHORT,
    )


def _mcp_messages(event: Event) -> tuple[Message, ...]:
    payload, call = event.payload, event.correlation_id or ""
    if payload.get("via") != "mcp":
        return ()
    name = string(payload.get("name"))
    if event.type == "tool:call":
        return (Message("assistant", (ToolCall(call, name, payload.get("arguments", {})),)),)
    value = "(not finished) " * ("unfinished" in payload) + as_text(payload.get("value"))
    return (Message("tool", (ToolResult(call, name, value, "is_error" in payload),)),)


def entries(events: Iterable[Event]) -> Iterator[Entry]:
    reader = Reader()
    yield from filter(None, map(reader.feed, events))
    yield from reader.unfinished()
