"""Turns what a transcript says into the events that `model.conversation` names, redacted and numbered.

A later line can change an earlier one's meaning: it adds to a reply, or shows that a prompt was a local command. So
the latest drafts stay open to change, and become events only as they leave a window of bounded size.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import Any, Protocol

import msgspec

from retape.importers import unread
from retape.importers.base import Found, cleaned
from retape.importers.content import results_apart
from retape.importers.source import Account, Source
from retape.model import conversation
from retape.model.conversation import Image, Message, Part, Reasoning, Text, ToolCall, ToolResult, Usage
from retape.model.event import MAIN_LANE, Category, Event
from retape.model.frozen import FrozenDict, FrozenList, Payload, encode
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object

ABANDONED_LANE = "abandoned"
# What a reader returns for a record that it does not know. Any other text names the rule that skips it.
UNKNOWN = "unknown"

# An id this long is taken to be random, so that no other session has it.
UNIQUE_ID_LENGTH = 20

_WINDOW_DRAFTS = 256
_WINDOW_BYTES = 16 * 2**20


class Draft(msgspec.Struct, gc=False):
    type: str
    lane: str
    time: float | None
    offset: int
    parts: list[Part]
    fields: Payload
    identity: object = None
    # A second way to tell that a reply is a copy of another.
    alias: object = None
    duration: float | None = None
    usage: Usage | None = None
    key: str = ""
    # Whether it has left the window, so that changing it does nothing.
    done: bool = False


class _Call(msgspec.Struct, gc=False):
    seq: int
    reply: int
    id: str
    name: str
    time: float


class Builder:
    def __init__(self, source: Account, redactor: Redactor) -> None:
        self.source = source
        self.lane = MAIN_LANE
        self.facts: dict[str, Any] = {}
        self._redactor = redactor
        self._time: float | None = None
        self._first_time: float | None = None
        self._drafts: deque[Draft] = deque()
        self._open_replies: dict[str, Draft] = {}
        self._counted_replies: set[int] = set()
        self._identity: object = None
        self._by_content = False
        # For each lane, the identity and the mark of its latest prompt or reply.
        self._marks: dict[str, tuple[object, str]] = {}
        self._agents: dict[object, str] = {}
        # For each lane, its unanswered calls by id, and those of its latest reply in order.
        self._unanswered: dict[tuple[str, str], deque[_Call]] = {}
        self._latest: dict[str, deque[_Call]] = {}
        self._names: dict[str, str] = {}
        self._seq = 0

    def events(self, records: Iterable[Object], read: Callable[[Object], str | None]) -> Iterator[Event]:
        """Give each record to `read`, which says nothing if it mapped it, and keep the account."""
        source, drafts = self.source, self._drafts
        for record in records:
            rule = read(record)
            if rule == UNKNOWN:
                self.unknown(record)
            else:
                source.count(rule)
            while drafts and (len(drafts) > _WINDOW_DRAFTS or source.offset - drafts[0].offset > _WINDOW_BYTES):
                yield from self._emit(drafts.popleft())
        yield from self.remaining()

    def remaining(self) -> Iterator[Event]:
        while self._drafts:
            yield from self._emit(self._drafts.popleft())

    # What a reader says

    def at(self, value: object) -> None:
        """The time of what follows. A record with none has that of the one before."""
        if (time := self.source.time(value)) is not None:
            self._time = time
            if self._first_time is None:
                self._first_time = time

    def identify(self, *ids: object, by_content: bool = False) -> None:
        """What the records that follow share with their copies in other files, and with no other records.

        Those with the same ids are told apart by their order and their prompts. A reply can grow in a later copy, so
        its content counts only with `by_content`, which is for formats that have no ids.
        """
        self._identity, self._by_content = ids, by_content

    def agent_lane(self, key: object) -> str:
        return self._agents.setdefault(key, f"{MAIN_LANE}/agent-{len(self._agents) + 1}")

    def add(self, type: str, parts: list[Part], fields: Payload) -> Draft:
        draft = Draft(type, self.lane, self._time, self.source.offset, parts, fields, self._identity)
        self._drafts.append(draft)
        return draft

    def prompt(self, parts: list[Part]) -> Draft | None:
        """What a person said. An empty row is nothing."""
        said = conversation.is_prompt(Message("user", tuple(parts)))
        return self.add(conversation.USER, parts, {"turn": True}) if said else None

    def context(self, parts: list[Part], kind: str = "context") -> Draft:
        """A message in the user's role that is no turn."""
        return self.add(conversation.USER, parts, {"kind": kind})

    def system(self, parts: list[Part]) -> None:
        if parts:
            self.add(conversation.SYSTEM, parts, {})

    def reply(self, parts: list[Part], usage: Usage | None = None, key: str = "", **fields: object) -> Draft:
        """Lines with the same `key` are one reply, and the last usage that they give is its whole usage."""
        draft = self._open_replies.get(key)
        if draft is None:
            draft = self.add(conversation.REPLY, [], {})
            if key:
                draft.key, self._open_replies[key] = key, draft
        draft.parts += parts
        draft.usage = usage or draft.usage
        for name, value in fields.items():
            if value and isinstance(value, str):
                draft.fields[name] = value
        return draft

    def spent(self, usage: Usage | None, model: object) -> None:
        """A call to a model whose reply is no part of the conversation, such as one that wrote a summary."""
        if usage is not None and usage.total_tokens:
            self.reply([], usage, model=model)

    def call(self, call: ToolCall) -> Draft:
        """A tool call that no reply in the file asks for."""
        return self.add(conversation.CALL, [call], {})

    def results(self, parts: list[Part], duration: float | None = None) -> list[Part]:
        """Add the tool results among these parts, and return the others."""
        results, rest = results_apart(parts)
        for result in results:
            self.add(conversation.RESULT, result, {}).duration = duration
        return rest

    def note(self, type: str, text: str) -> None:
        self.add(type, [], {"summary" if type == conversation.COMPACTION else "text": self._redactor.text(text)})

    def unknown(self, record: Object) -> None:
        self.add(conversation.UNKNOWN, [], {"record": cleaned(record, self.source, self._redactor)})
        self.source.tally.unknown += 1
        unread.check_value(self.source, "a record of an unknown kind", record)

    # Drafts to events

    def _emit(self, draft: Draft) -> Sequence[Event]:
        draft.done = True
        if draft.time is None:
            draft.time = self.source.modified if self._first_time is None else self._first_time
        if draft.type == conversation.REPLY:
            return self._emit_reply(draft, draft.time)
        if draft.type == conversation.RESULT:
            return (self._emit_result(draft, draft.time),)
        if draft.type == conversation.CALL:
            return (self._emit_call(draft, draft.time),)
        if draft.type in conversation.MESSAGE_EVENTS:
            message = self._message(draft.type.partition(":")[2], draft.parts)
            marks = self._marks_for(draft, message) if "turn" in draft.fields else []
            return (self._event(draft, draft.type, "message", FrozenDict(draft.fields, message=message), marks=marks),)
        return (self._event(draft, draft.type, "system", FrozenDict(draft.fields)),)

    def _marks_for(self, draft: Draft, content: object) -> list[str]:
        if draft.identity is None:
            return []
        identity, before = self._marks.get(draft.lane, (None, ""))
        mark = _hashed(before if identity == draft.identity else draft.identity, content)
        self._marks[draft.lane] = draft.identity, mark
        return [mark] if draft.alias is None else [mark, _hashed(draft.alias)]

    def _emit_reply(self, draft: Draft, time: float) -> list[Event]:
        payload = {name: self._name(value) if isinstance(value, str) else value for name, value in draft.fields.items()}
        message = self._message("assistant", draft.parts)
        marks = self._marks_for(draft, message if self._by_content else None)
        if draft.key:
            del self._open_replies[draft.key]
            # A reply may go on after it has left the window, and a subagent may repeat its parent's.
            keys = {hash(draft.key), *map(hash, marks)}
            if not keys.isdisjoint(self._counted_replies):
                draft.usage = None
            self._counted_replies |= keys
        if draft.usage is not None and (counts := msgspec.to_builtins(draft.usage)):
            payload["usage"] = FrozenDict(counts)
        events = [self._event(draft, conversation.REPLY, "llm", FrozenDict(payload, message=message), marks=marks)]
        draft.duration = None
        if message["parts"]:
            self._latest[draft.lane] = deque()
        for part in message["parts"]:
            if part["type"] == "tool_call":
                call = self._await_result(draft.lane, events[0].seq, part, time)
                fields = FrozenDict(name=call.name, arguments=part["arguments"])
                events.append(self._event(draft, conversation.CALL, "tool", fields, call.reply, call.seq))
        return events

    def _emit_call(self, draft: Draft, time: float) -> Event:
        message = self._message("assistant", draft.parts)
        [part] = message["parts"]
        call = self._await_result(draft.lane, self._seq, part, time)
        payload = FrozenDict(draft.fields, name=call.name, arguments=part["arguments"], message=message)
        return self._event(draft, conversation.CALL, "tool", payload, marks=self._marks_for(draft, call.name))

    def _await_result(self, lane: str, reply: int, part: Payload, time: float) -> _Call:
        call = _Call(self._seq, reply, part["id"], part["name"], time)
        self._latest.setdefault(lane, deque()).append(call)
        if call.id:
            self._unanswered.setdefault((lane, call.id), deque()).append(call)
        return call

    def _emit_result(self, draft: Draft, time: float) -> Event:
        result = draft.parts[0]
        assert isinstance(result, ToolResult)
        call = self._answered(draft.lane, result)
        if call is not None:
            draft.parts[0] = result = ToolResult(call.id, result.name or call.name, result.content, result.is_error)
        payload: Payload = {"name": self._name(result.name), "message": self._message("tool", draft.parts)}
        if result.is_error:
            payload["is_error"] = True
        if call is None:
            return self._event(draft, conversation.RESULT, "tool", FrozenDict(payload))
        if draft.duration is None and time > call.time:
            draft.duration = time - call.time
        return self._event(draft, conversation.RESULT, "tool", FrozenDict(payload), call.seq, call.seq)

    def _answered(self, lane: str, result: ToolResult) -> _Call | None:
        """The call that a result answers: by id, or with none, the first open call of the latest reply that fits."""
        latest = self._latest.get(lane) or deque()
        call_id = result.call_id
        if not call_id:
            call = next((call for call in latest if call.reply >= 0 and result.name in ("", call.name)), None)
            if call is not None and (same := self._unanswered.get((lane, call.id))) is not None:
                same.remove(call)
        elif same := self._unanswered.get((lane, call_id)):
            # An id that is used again belongs to its latest reply.
            while same[0].reply != same[-1].reply:
                same.popleft()
            call = same.popleft()
        else:
            return None
        if call is not None:
            call.reply = -1
            while latest and latest[0].reply < 0:
                latest.popleft()
            if not self._unanswered.get((lane, call.id), True):
                del self._unanswered[lane, call.id]
        return call

    def _event(
        self,
        draft: Draft,
        type: str,
        category: Category,
        payload: FrozenDict,
        cause: int | None = None,
        call: int | None = None,
        marks: Sequence[str] = (),
    ) -> Event:
        marked = conversation.MARK_PREFIX + ".".join(marks) if marks else None
        self._seq += 1
        return Event(
            seq=self._seq - 1,
            timestamp=draft.time or 0.0,
            type=type,
            category=category,
            lane=draft.lane,
            caused_by=cause,
            correlation_id=marked if call is None else f"{conversation.CALL_PREFIX}{call}",
            duration=None if draft.duration is None else round(max(draft.duration, 0.0), 6),
            payload=payload,
        )

    def _name(self, name: str) -> str:
        """A short text that keeps coming back is redacted once."""
        known = self._names.get(name)
        if known is None:
            known = self._redactor.text(name)
            if len(name) < 100 and len(self._names) < 1000:
                self._names[name] = known
        return known

    def _message(self, role: str, parts: list[Part]) -> FrozenDict:
        return FrozenDict(role=role, parts=FrozenList(map(self._part, parts)))

    def _part(self, part: Part) -> FrozenDict:
        """Written out by hand, since redacting and freezing a whole payload would take most of an import's time."""
        text = self._redactor.text
        if isinstance(part, ToolResult):
            name, content = self._name(part.name), text(part.content)
            return FrozenDict(
                type="tool_result", call_id=part.call_id, name=name, content=content, is_error=part.is_error
            )
        if isinstance(part, ToolCall):
            arguments = cleaned(part.arguments, self.source, self._redactor)
            return FrozenDict(type="tool_call", id=part.id, name=self._name(part.name), arguments=arguments)
        if isinstance(part, Image):
            return FrozenDict(type="image", media_type=self._name(part.media_type), data=part.data, url=text(part.url))
        return FrozenDict(type="reasoning" if isinstance(part, Reasoning) else "text", text=text(part.text))


def _hashed(*values: object) -> str:
    return blake2b(encode(values), digest_size=8).hexdigest()


def said(text: str) -> list[Part]:
    return [Text(text)] if text else []


def one_session(
    agent: str, reader: Callable[[Source, Builder], "Reader"]
) -> Callable[[Source, Redactor], Iterator[Found]]:
    """How to read a format whose file is one transcript."""

    def read(source: Source, redactor: Redactor) -> Iterator[Found]:
        out = Builder(source, redactor)
        out.facts["agent"] = agent
        each = reader(source, out)
        yield Found(out.events(each.records(), each.read), out.facts, is_last=True)

    return read


class Reader(Protocol):
    def records(self) -> Iterator[Object]: ...

    def read(self, record: Object) -> str | None: ...
