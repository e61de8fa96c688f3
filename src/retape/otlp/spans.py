"""A session as one trace in OTLP's JSON form, with the GenAI conventions.

The session is the root span, each lane is a span inside its parent lane's, and each call is a span in its lane. A model
call's input holds only the messages that are new in it, so a trace grows no faster than its session. Ids follow from
the session's, so exporting it twice gives the same spans. The `retape.*` attributes let an import count as it did.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from hashlib import sha256

import msgspec

from retape.model import effects
from retape.model.conversation import Image, Message, Part, Reasoning, Text, ToolCall, ToolResult, Usage
from retape.model.event import MAIN_LANE, Event
from retape.model.excerpt import one_line
from retape.model.manifest import Manifest
from retape.version import VERSION
from retape.wire.counting import Counted
from retape.wire.dialects.loose import Object, as_text, mapping, string
from retape.wire.transcript import Entry, entries

_INTERNAL, _CLIENT, _ERROR = 1, 3, 2
# Spans have no order but their times, so events of one lane are kept this many seconds apart.
_TICK = 2e-6
# By the first word of a dialect's name, or of an imported agent's.
_PROVIDERS = {
    "openai": "openai",
    "codex": "openai",
    "anthropic": "anthropic",
    "claude": "anthropic",
    "gemini": "gcp.gemini",
    "bedrock": "aws.bedrock",
    "ollama": "ollama",
}


class _Span(msgspec.Struct, eq=False):
    name: str
    parent: "_Span | None"
    start: float
    end: float
    attributes: Object
    kind: int = _INTERNAL
    error: str | None = None
    events: list[Object] = []
    output: list[Part] = []
    usage: Usage = Usage()


class _Asked(msgspec.Struct, eq=False):
    """A tool call that a model has asked for. It gets a span once something shows that it ran."""

    call: ToolCall
    entry: Entry
    time: float
    span: _Span | None = None


def spans_of(manifest: Manifest, events: Iterable[Event]) -> list[Object]:
    trace, counted = _Trace(manifest), Counted()
    for entry in filter(None, map(counted.new, entries(events))):
        trace.add(entry)
    return trace.finish()


class _Trace:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        name = manifest.agent or manifest.label
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        attributes |= {f"retape.tag.{key}": value for key, value in manifest.tags.items()}
        root = _Span(f"invoke_agent {name}", None, manifest.started, manifest.ended or manifest.started, attributes)
        root.error = (manifest.error or f"exit code {manifest.exit_code}") if manifest.failed else None
        self._spans, self._lanes = [root], {MAIN_LANE: root}
        self._clocks: dict[str, float] = {}
        # By the seq of an effect's start, or the correlation id of a tool call that is no effect.
        self._open: dict[object, _Span] = {}
        self._latest_call: _Span | None = None
        # For each lane, the messages that no model call has taken yet, and whether each is a turn.
        self._said: dict[str, list[tuple[Message, bool]]] = defaultdict(list)
        self._last_said: dict[str, Entry] = {}
        self._ids: set[str] = set()
        self._by_id: dict[str, deque[_Asked]] = defaultdict(deque)
        self._by_name: dict[str, deque[_Asked]] = defaultdict(deque)
        self._last_asked: dict[str, list[_Asked]] = {}

    def add(self, entry: Entry) -> None:
        event, lane = entry.event, (entry.start or entry.event).lane
        before = self._clocks.get(lane, event.timestamp - _TICK)
        now = self._clocks[lane] = max(event.timestamp, before + _TICK)
        if entry.start is not None:
            self._end_effect(entry, self._open[entry.start.seq], now)
        elif entry.reply is not None:
            # A transcript gives a reply's end, so its call began when the event before it did.
            began = max(before + _TICK / 2, now - (event.duration or now))
            span = self._model_call(entry, began) if entry.model_calls else self._latest_call
            self._add_reply(entry, span, now)
        elif event.type == "tool:call":
            self._start_tool(entry, now)
        elif event.type == "tool:result" and (span := self._open.pop(event.correlation_id, None)):
            _end_tool(span, now, as_text(event.payload.get("value")), "is_error" in event.payload)
        else:
            for message in entry.messages:
                self._said[lane].append((self._with_results(message, entry, now), message in entry.turns))
                self._last_said[lane] = entry
            if effects.is_effect(event):
                self._open[event.seq] = self._model_call(entry, now) if entry.model_calls else self._other(entry, now)
            elif not entry.messages:
                details = _attributes({"retape.payload": as_text(event.payload)})
                self._lane(entry, now).events.append(
                    {"timeUnixNano": _ns(now), "name": event.type, "attributes": details}
                )

    def _span(self, name: str, entry: Entry, time: float, attributes: Object) -> _Span:
        attributes["retape.seq"] = entry.event.seq
        if entry.aside:
            attributes |= {"retape.lane": entry.event.lane, "retape.counted": bool(entry.event.payload.get("counted"))}
        self._spans.append(span := _Span(name, self._lane(entry, time), time, time, attributes))
        return span

    def _lane(self, entry: Entry, time: float, name: str = "") -> _Span:
        name = name or entry.event.lane
        if name not in self._lanes:
            above = "/".join(name.split("/")[:-1][:50])
            parent = self._lane(entry, time, above or MAIN_LANE)
            # A subagent belongs in the tool call that started it, whose arguments usually hold its prompt.
            waiting = [each for each in self._last_asked.get(above, ()) if entry.aside and self._is_open(each)]
            prompts = [as_text([message.text])[2:-2] for message, _ in self._said[name] if message.role == "user"]
            giving = [each for each in waiting if any(text in as_text(each.call.arguments) for text in prompts)]
            if giving or len(waiting) == 1:
                parent = self._tool((giving or waiting)[0])
            self._spans.append(span := _Span(name, parent, time, time, {}))
            self._lanes[name] = span
        return self._lanes[name]

    def _is_open(self, asked: _Asked) -> bool:
        return asked.span is None or "gen_ai.tool.call.result" not in asked.span.attributes

    def _other(self, entry: Entry, time: float) -> _Span:
        payload = entry.event.payload
        attributes = {"http.request.method": payload.get("method"), "url.full": payload.get("url")}
        attributes["retape.call"] = None if "url" in payload else effects.title(payload)
        span = self._span(string(payload.get("method")) or entry.event.type, entry, time, attributes)
        span.kind = _CLIENT if "url" in payload else _INTERNAL
        return span

    def _model_call(self, entry: Entry, time: float) -> _Span:
        payload = entry.event.payload
        operation = "embeddings" if payload.get("dialect") == "embeddings" else "chat"
        source = string(payload.get("dialect") or self._manifest.agent).partition("-")[0]
        attributes = {"gen_ai.operation.name": operation, "gen_ai.request.model": payload.get("model")}
        attributes["gen_ai.provider.name"] = _PROVIDERS.get(source)
        span = self._latest_call = self._span(
            f"{operation} {string(payload.get('model'))}".strip(), entry, time, attributes
        )
        span.kind = _CLIENT
        self._take_messages(entry.event.lane, span)
        return span

    def _take_messages(self, lane: str, span: _Span) -> None:
        said = self._said.pop(lane, [])
        span.attributes["gen_ai.input.messages"] = as_text([_message(message) for message, _ in said])
        is_aside = "retape.lane" in span.attributes
        turns = [at for at, (message, is_turn) in enumerate(said) if is_turn or (is_aside and not at)]
        span.attributes["retape.turns"] = as_text(turns)

    def _add_reply(self, entry: Entry, span: _Span | None, time: float) -> None:
        """A reply that was fetched later, or that went on after a pause, adds to the latest model call."""
        reply = entry.reply
        assert reply is not None
        span = span or self._model_call(entry, time)
        span.end, span.usage, span.error = time, span.usage + entry.usage, reply.error or span.error
        span.attributes["gen_ai.response.model"] = reply.model
        span.attributes["gen_ai.response.finish_reasons"] = [reply.stop_reason] if reply.stop_reason else None
        span.output += (part for each in entry.messages for part in each.parts if not isinstance(part, ToolCall))
        calls = entry.calls or (reply.message.tool_calls if entry.aside and entry.model_calls else ())
        asked = [self._ask(call, entry, time) for call in calls]
        span.output += (each.call for each in asked)
        self._last_asked[entry.event.lane] = asked

    def _ask(self, call: ToolCall, entry: Entry, time: float) -> _Asked:
        """An id that is missing or used twice is replaced, since it is all that joins a call's spans."""
        id = call.id if call.id and call.id not in self._ids else f"{call.id or 'call'}-{len(self._ids)}"
        self._ids.add(id)
        asked = _Asked(msgspec.structs.replace(call, id=id), entry, time + _TICK / 4)
        same = self._by_id[call.id]
        while same and same[0].entry is not entry and same[0].entry.event.lane == entry.event.lane:
            same.popleft()
        same.append(asked)
        self._by_name[call.name].append(asked)
        return asked

    def _tool(self, asked: _Asked) -> _Span:
        if asked.span is None:
            call = asked.call
            attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.name}
            attributes |= {"gen_ai.tool.call.id": call.id, "gen_ai.tool.call.arguments": as_text(call.arguments)}
            asked.span = self._span(f"execute_tool {call.name}", asked.entry, asked.time, {**attributes})
        return asked.span

    def _start_tool(self, entry: Entry, time: float) -> None:
        event, name = entry.event, string(entry.event.payload.get("name"))
        for call in entry.calls or (entry.messages[0].tool_calls if entry.aside else ()):
            asked = self._ask(call, entry, time)
            break
        else:
            # A function is often registered under its last name only.
            named = self._by_name[name] or self._by_name[name.replace(":", ".").rpartition(".")[2]]
            while named and (named[0].span or named[0].entry is not named[-1].entry):
                named.popleft()
            if not named or event.payload.get("continues"):
                self._open[event.seq] = self._other(entry, time)
                return
            asked = next(
                (each for each in named if not each.span and each.call.arguments == event.payload.get("arguments")),
                named[0],
            )
            asked.time = time
        span = self._tool(asked)
        if effects.is_effect(event):
            self._open[event.seq] = span
        elif event.correlation_id and "message" not in event.payload:
            self._open[event.correlation_id] = span

    def _with_results(self, message: Message, entry: Entry, time: float) -> Message:
        """End the span of each call that a message answers, and give the message those calls' ids."""
        parts = [*message.parts]
        for place, result in enumerate(parts):
            if isinstance(result, ToolResult) and (waiting := self._by_id[result.call_id]):
                asked = next((each for each in waiting if result.name in ("", each.call.name)), waiting[0])
                waiting.remove(asked)
                parts[place] = msgspec.structs.replace(result, call_id=asked.call.id)
                if self._is_open(asked):
                    if asked.span is None and entry.event.duration is not None:
                        asked.time = max(asked.time, time - entry.event.duration)
                    _end_tool(self._tool(asked), time, result.content, result.is_error)
        return Message(message.role, tuple(parts))

    def _end_effect(self, entry: Entry, span: _Span, time: float) -> None:
        payload, operation = entry.event.payload, span.attributes.get("gen_ai.operation.name")
        span.end = time
        if entry.head is not None and isinstance(status := entry.head.payload.get("status"), int):
            span.attributes["http.response.status_code"] = status
            span.error = f"HTTP {status}" if status >= 400 else None
        if error := mapping(payload.get("error")):
            span.error, span.attributes["error.type"] = as_text(error.get("message")), error.get("class")
        if operation == "execute_tool":
            _end_tool(span, time, span.error or as_text(payload.get("value")), bool(error))
        elif entry.reply is not None and (operation or entry.messages or entry.usage.total_tokens):
            self._add_reply(entry, span if operation else self._latest_call, time)

    def finish(self) -> list[Object]:
        for lane, said in [*self._said.items()]:
            if any(message.role != "tool" for message, _ in said):
                self._take_messages(lane, self._span("unanswered", self._last_said[lane], self._clocks[lane], {}))
        trace = _id(self._manifest.id, self._manifest.started)
        ids = {span: _id(trace, number)[:16] for number, span in enumerate(self._spans)}
        for span in reversed(self._spans):
            if (parent := span.parent) is not None:
                parent.start, parent.end = min(parent.start, span.start), max(parent.end, span.end)
        shared = {"gen_ai.conversation.id": self._manifest.id}
        return [
            {"traceId": trace, "spanId": ids[span]}
            | ({"parentSpanId": ids[span.parent]} if span.parent else {})
            | _written(span, shared)
            for span in self._spans
        ]


def _end_tool(span: _Span, time: float, result: str, failed: bool) -> None:
    span.end, span.attributes["gen_ai.tool.call.result"] = time, result
    span.error = one_line(result, 500) if failed else None


def _written(span: _Span, shared: Object) -> Object:
    attributes, usage = span.attributes | shared, span.usage
    if usage.total_tokens:
        attributes |= {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        }
    if span.output:
        [reason] = attributes.get("gen_ai.response.finish_reasons") or ["unknown"]
        said = _message(Message("assistant", tuple(span.output)))
        attributes["gen_ai.output.messages"] = as_text([said | {"finish_reason": reason}])
    if span.error is not None:
        attributes["error.type"] = attributes.get("error.type") or "_OTHER"
    return {
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": _ns(span.start),
        "endTimeUnixNano": _ns(max(span.start, span.end)),
        "attributes": _attributes(attributes),
        "events": span.events,
        "status": {} if span.error is None else {"code": _ERROR, "message": span.error},
    }


def _message(message: Message) -> Object:
    return {"role": message.role, "parts": [*map(_part, message.parts)]}


def _part(part: Part) -> Object:
    match part:
        case Text(text) | Reasoning(text):
            return {"type": "text" if isinstance(part, Text) else "reasoning", "content": text}
        case ToolCall(id, name, arguments):
            return {"type": "tool_call", "id": id, "name": name, "arguments": arguments}
        case ToolResult(id, _, content, _):
            return {"type": "tool_call_response", "id": id, "response": content}
        case Image(media_type, data, url):
            held = {"type": "blob", "content": data} if data else {"type": "uri", "uri": url}
            return held | {"modality": "image", "mime_type": media_type}


def _attributes(fields: Object) -> list[Object]:
    return [{"key": key, "value": _value(value)} for key, value in fields.items() if value is not None]


def _value(value: object) -> Object:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and abs(value) < 2**63:
        return {"intValue": str(value)}
    return (
        {"arrayValue": {"values": [*map(_value, value)]}}
        if isinstance(value, list)
        else {"stringValue": as_text(value)}
    )


def envelope(spans: list[Object], resource: Object) -> Object:
    """The spans in the envelope that a collector takes."""
    scope = {"scope": {"name": "retape", "version": VERSION}, "spans": spans}
    return {"resourceSpans": [{"resource": {"attributes": _attributes(resource)}, "scopeSpans": [scope]}]}


def _ns(seconds: float) -> str:
    return str(min(max(round(seconds * 1e9), 0), 2**63 - 1))


def _id(*values: object) -> str:
    return sha256(repr(values).encode()).hexdigest()[:32]
