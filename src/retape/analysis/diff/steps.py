"""A session as steps: each call with its answer, each imported message, and each event of the program's own."""

import re
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any

import msgspec

from retape.model import conversation, effects
from retape.model.conversation import Image, Message, Reasoning, Text
from retape.model.event import Event
from retape.model.frozen import Payload
from retape.wire.dialects.loose import mapping
from retape.wire.transcript import Entry, Reader, entries

_ID = re.compile(rb'"(?:id|call_id|toolUseId)": ?"([\w.:-]{1,200})"')
# How an answer was delivered, and what is compared in another form.
_NOT_ANSWERED = frozenset(
    {"reply", "ticks", "overlap", "at_once", "size", "channel", "pid", "waiting", "name", "text", "base64"}
)
# A runtime's own notes in a transcript.
_NOT_STEPS = (conversation.UNKNOWN, conversation.NOTE)


class Step:
    """`asked` and `answer` are as recorded. The two keys stand for their masked forms, and decide the pairing."""

    __slots__ = ("answer", "answer_key", "asked", "asked_key", "event", "ids", "overlapped", "target", "type")

    def __init__(self, event: Event, type: str, asked: Payload, answer: Payload) -> None:
        self.event = event
        self.type = type
        self.asked = asked
        self.answer = answer
        # The ids that a provider made for its reply.
        self.ids: Sequence[str] = ()
        # Whether its lane had another call open meanwhile, as a proxy's one lane has.
        self.overlapped = False
        self.target = type
        self.asked_key = self.answer_key = b""

    @property
    def is_model_call(self) -> bool:
        return self.type == "llm:request"


def calls_models(events: Iterable[Event]) -> bool:
    return any(event.type == "llm:request" and effects.is_effect(event) for event in events)


def is_transcript(events: Iterable[Event]) -> bool:
    return any(e.type in conversation.MESSAGE_EVENTS and "message" in e.payload for e in events)


def message_steps(events: Iterable[Event]) -> list[Step]:
    """What a recording and a transcript both hold: the main conversation, without the system prompt."""
    found = (step for entry in entries(events) if not entry.aside for step in _messages(entry))
    return [step for step in found if step.type != "message:system"]


def steps(events: Iterable[Event]) -> list[Step]:
    reader = Reader(requests=False)
    found: list[Step] = []
    calls: dict[int, Step] = {}
    open_in: dict[str, Step] = {}
    for event in events:
        entry = reader.feed(event)
        if entry is None or event.type == "process:chunk":
            if event.type == "tool:chunk" and event.caused_by in calls:
                calls[event.caused_by].answer.setdefault("yielded", []).append(event.payload.get("value"))
        elif entry.start is not None:
            if step := calls.get(entry.start.seq):
                _continue(step, entry)
                if open_in.get(step.event.lane) is step:
                    del open_in[step.event.lane]
        elif not effects.is_effect(event):
            if entry.messages:
                found += _messages(entry)
            elif event.type not in _NOT_STEPS:
                found.append(Step(event, event.type, event.payload, {}))
        elif "background" not in event.payload:
            step = calls[event.seq] = Step(event, event.type, effects.compared(event.payload), {})
            if event.lane in open_in:
                step.overlapped = open_in[event.lane].overlapped = True
            open_in[event.lane] = step
            found.append(step)
    for entry in reader.unfinished():
        if entry.start is not None and entry.start.seq in calls:
            _continue(calls[entry.start.seq], entry)
    return found


def _continue(step: Step, entry: Entry) -> None:
    payload, kind = entry.event.payload, effects.step_of(entry.event)
    if kind == "send":
        step.asked.setdefault("sent", []).append(payload)
    elif kind != "cancel":
        answer = step.answer
        if kind == "cancelled":
            answer["cancelled"] = True
        if entry.head is not None:
            answer["status"] = entry.head.payload.get("status")
        if kind == "error":
            answer["error"] = {key: mapping(payload.get("error")).get(key) for key in ("class", "message")}
        if entry.reply is not None:
            answer["reply"] = _said(entry.reply.message) | ({"error": entry.reply.error} if entry.reply.error else {})
            step.ids = [found.decode() for found in set(_ID.findall(entry.body))]
        elif entry.body:
            answer["output" if step.type.startswith("process") else "response"] = _content(entry.body)
        if entry.head is None and kind != "error":
            answer |= {"result" if k == "value" else k: v for k, v in payload.items() if k not in _NOT_ANSWERED}


def _content(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return _text(body)


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"({len(data):,} bytes, sha256 {sha256(data).hexdigest()[:16]})"


def _said(message: Message) -> Payload:
    said: Payload = {}
    for part in message.parts:
        if isinstance(part, Text | Reasoning):
            key = "text" if isinstance(part, Text) else "reasoning"
            said[key] = said.get(key, "") + part.text
        elif isinstance(part, Image):
            said.setdefault("images", []).append(part.url or sha256(part.data.encode()).hexdigest()[:16])
        elif isinstance(part, conversation.ToolCall):
            said.setdefault("tool_calls", []).append({"name": part.name, "arguments": part.arguments})
        else:
            said.setdefault("tool_results", []).append({"content": part.content, "is_error": part.is_error})
    return said


def _messages(entry: Entry) -> list[Step]:
    return [Step(entry.event, f"message:{message.role}", {}, _said(message)) for message in entry.messages]


def conversation_of(step: Step) -> str | None:
    """The field of a model call's body that holds its messages."""
    body = mapping(step.asked.get("body")) if step.is_model_call else {}
    return next((key for key in ("messages", "input", "contents") if isinstance(body.get(key), list)), None)
