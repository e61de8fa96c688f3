"""Inspect's logs, as JSON or as `.eval` archives. Each sample, in each epoch, is a session.

A sample's events hold every model and tool call, so its `messages` are read only if it has no such events. Calls
inside a tool, a subtask or a scorer have lanes of their own.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from retape.importers import limits
from retape.importers.base import Format, Found
from retape.importers.builder import Builder, said
from retape.importers.calls import ModelCall, ToolRun, add_calls
from retape.importers.content import parts_of, usage_by_total
from retape.importers.source import Source
from retape.model import conversation
from retape.model.conversation import Message, Part, Reasoning, Usage
from retape.model.errors import InvalidInput
from retape.model.event import MAIN_LANE
from retape.model.items import MOST_ITEMS
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object, as_text, blocks, integer, mapping, objects, string
from retape.wire.dialects.messages import image_at, message, tool_call, tool_result

_ATTACHMENT = ("attachment://", "tc://")
_OWN_LANES = ("tool", "handoff", "subtask", "scorer")


class _Sample:
    def __init__(self, source: Source, out: Builder, sample: Object, run: object) -> None:
        self._source = source
        self._out = out
        self._sample = sample
        self._identity = sample.get("uuid") or (run, sample.get("id"), sample.get("epoch"))
        self._attachments = mapping(sample.get("attachments"))
        # Newer logs keep each message once, and a model call names ranges of them.
        self._pool = [*map(self._message, objects(mapping(sample.get("events_data")).get("messages")))]
        self._pool_uses = 0
        self._models: list[ModelCall] = []
        self._runs: list[ToolRun] = []
        self._time = source.time(sample.get("started_at")) or source.modified
        # What each span's lane goes by, if it is not the main one.
        self._agents: dict[str, object] = {}

    def read(self) -> None:
        sample, out = self._sample, self._out
        self._events(objects(sample.get("events")), None)
        totals = {model: _usage(counts) for model, counts in mapping(sample.get("model_usage")).items()}
        if not self._models:
            self._from_messages(totals)
        read = sum((call.usage or Usage()).total_tokens for call in self._models)
        if (missing := sum(usage.total_tokens for usage in totals.values()) - read) > 0:
            self._source.warn(f"its total has {missing:,} tokens that are in none of its calls, and were not counted")
        add_calls(out, self._source, self._models, self._runs)
        out.lane = MAIN_LANE
        if error := mapping(sample.get("error")):
            out.note(conversation.ERROR, string(error.get("message")))

    def _events(self, events: list[Object], outer: object) -> None:
        """Older logs nest their events, and mark a scorer's with steps. Newer ones give each the id of its span."""
        scorer = None
        for event in events:
            kind, agent = event.get("event"), self._agents.get(string(event.get("span_id"))) or scorer or outer
            if kind == "span_begin":
                above = self._agents.get(string(event.get("parent_id")))
                self._agents[string(event.get("id"))] = object() if event.get("type") in _OWN_LANES else above
            elif kind == "step" and event.get("type") == "scorer":
                scorer = object() if event.get("action") == "begin" else None
            elif kind == "model":
                self._model_call(event, agent)
            elif kind == "tool":
                self._tool_run(event)
            self._events(objects(event.get("events")), object())

    def _common(self, event: Object) -> dict[str, Any]:
        self._time = self._source.time(event.get("timestamp")) or self._time
        end = self._source.time(event.get("completed")) or self._time
        return {"identity": (self._identity, len(self._models), len(self._runs)), "start": self._time, "end": end}

    def _model_call(self, event: Object, agent: object) -> None:
        output, inputs = mapping(event.get("output")), [*map(self._message, objects(event.get("input")))]
        ranges = event.get("input_refs")
        for pair in ranges if isinstance(ranges, list) else ():
            if isinstance(pair, list) and len(pair) == 2:
                inputs += (named := self._pool[integer(pair[0]) : integer(pair[1])])
                self._pool_uses += len(named)
                if self._pool_uses > MOST_ITEMS:
                    raise InvalidInput(f"{self._source.place()}: it is past the limit of {MOST_ITEMS:,} messages")
        choice = next(iter(objects(output.get("choices"))), {})
        call = ModelCall(
            **self._common(event),
            lane=MAIN_LANE if agent is None else self._out.agent_lane(agent),
            inputs=tuple(each for each in inputs if each.parts),
            output=[*self._message(mapping(choice.get("message"))).parts],
            model=string(output.get("model") or event.get("model")),
            # A reply from Inspect's own cache repeats the counts of the call that was paid for.
            usage=None if event.get("cache") == "read" else _usage(output.get("usage")),
            stop_reason=string(choice.get("stop_reason")),
            error=string(event.get("error") or output.get("error")),
        )
        self._models.append(call)

    def _tool_run(self, event: Object) -> None:
        error = mapping(event.get("error"))
        result = said(string(error.get("message"))) or self._content(event.get("result"))
        call = tool_call(event.get("id"), event.get("function"), self._resolved(event.get("arguments")))
        self._runs.append(ToolRun(**self._common(event), call=call, result=result, failed=bool(error)))

    def _from_messages(self, totals: dict[str, Usage]) -> None:
        """Only the totals are known, so they go with the last reply."""
        pending: list[Message] = []
        self._runs.clear()

        def add(**fields: Any) -> None:
            turns = frozenset(range(len(pending)))
            self._models.append(ModelCall(**self._common({}), inputs=tuple(pending), turns=turns, **fields))
            pending.clear()

        for each in objects(self._sample.get("messages")):
            read = self._message(each)
            if read.role == "assistant" and each.get("source") != "input":
                add(output=[*read.parts], model=string(each.get("model")))
            elif read.parts:
                pending.append(read)
        for number, (model, usage) in enumerate(totals.items()):
            if number or not self._models:
                add(output=[])
            self._models[-1].model, self._models[-1].usage = model, usage
        add()

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._resolved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(self._resolved, value)]
        if not (isinstance(value, str) and value.startswith(_ATTACHMENT)):
            return value
        text = self._attachments.get(value.partition("://")[2])
        if not isinstance(text, str):
            self._source.warn_once("attachment", f"{value[:60]} is not in the file")
        return text if isinstance(text, str) else value

    def _content(self, content: object) -> list[Part]:
        parts: list[Part] = []
        for block in blocks(self._resolved(content if isinstance(content, list | dict) else as_text(content))):
            if block.get("type") == "reasoning":
                thought = string(block.get("summary") if block.get("redacted") else block.get("reasoning"))
                parts += [Reasoning(thought)] * bool(thought)
            elif block.get("type") == "image":
                parts.append(image_at(block.get("image")))
            # The provider itself has run what is in a `tool_use` block.
            elif block.get("type") != "tool_use":
                parts += parts_of(block, nested=True)
        return parts

    def _message(self, fields: Object) -> Message:
        parts, error = self._content(fields.get("content")), mapping(fields.get("error"))
        if fields.get("role") == "tool":
            parts = said(string(error.get("message"))) or parts
            result = tool_result(fields.get("tool_call_id"), parts, name=fields.get("function"), is_error=bool(error))
            return Message("tool", tuple(result))
        for call in objects(fields.get("tool_calls")):
            parts.append(tool_call(call.get("id"), call.get("function"), self._resolved(call.get("arguments"))))
        return message(fields.get("role"), parts)


def _usage(counts: object) -> Usage:
    get = mapping(counts).get
    keys = ("input_tokens", "output_tokens", "input_tokens_cache_read", "reasoning_tokens", "input_tokens_cache_write")
    return usage_by_total(*map(get, keys), total=get("total_tokens"), cache_apart=True)


def _is_header(record: Object) -> bool:
    return "version" in record and {"task", "model"} <= mapping(record.get("eval")).keys()


def _is_sample(record: Object) -> bool:
    return {"id", "epoch", "target"} <= record.keys() and ("messages" in record or "events" in record)


def _read(source: Source, redactor: Redactor) -> Iterator[Found]:
    run: Object = {}
    number = 0
    for record in source.records():
        run = mapping(record.get("eval")) or run
        listed = source.items(record["samples"], "sample") if record.get("samples") else ()
        if not listed and not _is_sample(record):
            source.count("bookkeeping")
        for sample in chain(listed, filter(_is_sample, [record])):
            if limits.is_too_deep(sample):
                raise limits.too_deep(source.place())
            number += 1
            out = Builder(source, redactor)
            label = (
                f"{string(run.get('task'))}, sample {as_text(sample.get('id'))}, epoch {as_text(sample.get('epoch'))}"
            )
            out.facts.update(agent="inspect", notes=label.removeprefix(", "))
            _Sample(source, out, sample, run.get("task_id") or source.real_path).read()
            source.count(None)
            yield Found(out.remaining(), out.facts, str(number) * (number > 1))


FORMAT = Format("Inspect", lambda record: _is_header(record) or _is_sample(record), _read)
