"""OpenTelemetry traces. Each conversation is a session, and so is each trace that names no conversation.

A call is often described by several nested spans, and an agent's span may add up its children. So the innermost span
of a call counts, and those around it only fill in what it lacks.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import msgspec

from retape.importers import unread
from retape.importers.base import Format, Found
from retape.importers.builder import ABANDONED_LANE, Builder, said
from retape.importers.calls import ModelCall, ToolRun, add_calls
from retape.importers.otel import conventions, spans
from retape.importers.otel.conventions import Kind
from retape.importers.otel.spans import Span, first
from retape.importers.source import Source
from retape.model.conversation import Message, ToolCall
from retape.model.errors import InvalidInput
from retape.model.event import MAIN_LANE
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import as_text, decode, integer, string

_CONVERSATION = ("gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id")
_MOST_WRAPPERS = 10


class _Node(msgspec.Struct, eq=False):
    span: Span
    kind: Kind
    # The nearest span above it that is a model's, a tool's or an agent's.
    above: "_Node | None" = None
    # The nearest above it that is a tool's, or an agent's that ran while a tool did.
    subagent: "_Node | None" = None
    wraps: int = 0


class _Trace:
    def __init__(self, source: Source, out: Builder, found: list[Span]) -> None:
        self._source = source
        self._out = out
        self._nodes = _tree(found)
        self.models: list[ModelCall] = []
        self.runs: list[ToolRun] = []

    def read(self) -> None:
        for node in reversed(self._nodes):
            if node.above is not None and _is_same_call(node, node.above):
                node.above.wraps += node.wraps or 1
        responses: dict[str, float] = {}
        for node in sorted(self._nodes, key=lambda node: node.span.start):
            span, rule = node.span, None
            response = string(span.attributes.get("gen_ai.response.id"))
            if node.wraps or (node.kind == "model" and response and span.start < responses.get(response, 0)):
                rule = "repeated"
            elif node.kind == "model" or "retape.turns" in span.attributes:
                responses[response] = span.end
                self.models.append(self._model_call(node))
            elif node.kind == "tool":
                self.runs.append(self._tool_run(node))
            else:
                rule = "not a call"
            self._source.count(rule)
        self._fill_in()
        if not any(call.usage for call in self.models):
            for node in self._nodes:
                if unread.has_token_counts(as_text(node.span.attributes).encode()):
                    what = f"the span {node.span.name[:60]!r} has token counts in a form that was not read"
                    self._source.warn_once("span", what)

    def _common(self, node: _Node) -> dict[str, Any]:
        span, lane = node.span, MAIN_LANE
        if "retape.seq" not in span.attributes:
            lane = lane if node.subagent is None else self._out.agent_lane(node.subagent)
        elif own := string(span.attributes.get("retape.lane")):
            lane = own if own == ABANDONED_LANE else self._out.agent_lane(own)
        counted = span.attributes.get("retape.counted") not in (False, "false")
        identity = span.trace, span.id, round(span.start)
        return {"identity": identity, "start": span.start, "end": span.end, "lane": lane, "counted": counted}

    def _layers(self, node: _Node) -> list[_Node]:
        """The spans of one call, from the innermost."""
        layers = [node]
        while node.above and node.above.wraps == 1 and _is_same_call(node, node.above) and len(layers) < _MOST_WRAPPERS:
            node = node.above
            layers.append(node)
        return layers

    def _model_call(self, node: _Node) -> ModelCall:
        layers, turns = [each.span for each in self._layers(node)], node.span.attributes.get("retape.turns")
        fields = [span.attributes for span in layers]
        places = decode(as_text(turns))
        output = next(filter(None, map(conventions.output_in, layers)), [])
        for name in ("gen_ai.input.messages", "gen_ai.output.messages"):
            if string(text := fields[0].get(name)).startswith("[") and decode(string(text)) is None:
                self._source.warn_once(name, f"a span's {name} is cut short or is not JSON, so it is kept as text")
        return ModelCall(
            **self._common(node),
            inputs=next(filter(None, map(conventions.inputs_in, layers)), ()),
            output=output if node.kind == "model" else None,
            model=next(filter(None, map(conventions.model_in, fields)), ""),
            usage=next(filter(None, map(conventions.usage_in, fields)), None),
            stop_reason=next(filter(None, map(conventions.stop_reason_in, fields)), ""),
            error="" if node.span.error is None else node.span.error or "error",
            request=node.span.trace,
            turns=frozenset(map(integer, places)) if isinstance(places, list) else None,
        )

    def _tool_run(self, node: _Node) -> ToolRun:
        nodes = self._layers(node)[::-1]
        layers = [each.span for each in nodes]
        calls = [*map(conventions.tool_call_in, layers)]
        arguments: Any = next((call.arguments for call in calls if call.arguments), {})
        results = [result for span in layers if (result := conventions.tool_output_in(span.attributes)) is not None]
        errors = [span.error for span in layers if span.error is not None]
        return ToolRun(
            **self._common(nodes[0]),
            call=ToolCall(next((call.id for call in calls if call.id), ""), calls[0].name, arguments),
            result=next(iter(results + [said(error) for error in errors if error]), None),
            failed=bool(errors),
        )

    def _fill_in(self) -> None:
        """Where the calls' own spans have no tokens or no prompt, those of the spans around them may."""
        if not any(call.usage for call in self.models):
            counted = [node for node in self._nodes if conventions.usage_in(node.span.attributes)]
            sums = {node.above for node in counted}
            for node in (node for node in counted if node not in sums):
                usage = conventions.usage_in(node.span.attributes)
                inside = bisect_left(self.models, node.span.end, key=lambda call: call.start)
                if not inside or self.models[inside - 1].usage or self.models[inside - 1].start < node.span.start:
                    model = conventions.model_in(node.span.attributes)
                    common: dict[str, Any] = self._common(node) | {"start": node.span.end}
                    self.models.insert(
                        inside, ModelCall(**common, output=conventions.output_in(node.span), model=model)
                    )
                    inside += 1
                self.models[inside - 1].usage = usage
        if not any(call.inputs for call in self.models):
            for node in self._nodes:
                if node.kind == "agent" and node.above is None:
                    given = said(string(node.span.attributes.get("input.value")))
                    inputs = conventions.inputs_in(node.span) or (Message("user", tuple(given)),) * bool(given)
                    self.models.insert(0, ModelCall(**self._common(node), inputs=inputs, request=node.span.trace))


def _is_same_call(inner: _Node, outer: _Node) -> bool:
    if inner.kind == outer.kind == "tool":
        one, other = conventions.tool_call_in(inner.span), conventions.tool_call_in(outer.span)
        return one.id == other.id if one.id and other.id else one.name == other.name
    return inner.kind == outer.kind == "model" and conventions.embeds(inner.span) == conventions.embeds(outer.span)


def _tree(found: list[Span]) -> list[_Node]:
    """Each node after those above it. A span whose parent is missing, or that is in a cycle, is at the top."""
    nodes = {span.id: _Node(span, conventions.kind_of(span)) for span in found}
    tools = sorted((node.span.start, node.span.end) for node in nodes.values() if node.kind == "tool")
    latest_ends = [0.0, *accumulate((end for _, end in tools), max)]
    below: dict[str, list[_Node]] = defaultdict(list)
    for node in nodes.values():
        below[node.span.parent].append(node)
    ordered: dict[_Node, None] = {}
    for top in sorted(nodes.values(), key=lambda node: node.span.parent in nodes):
        waiting = [] if top in ordered else [top]
        while waiting:
            ordered[node := waiting.pop()] = None
            in_tool = latest_ends[bisect_left(tools, (node.span.start,))] >= node.span.end > node.span.start
            opens = node.kind == "tool" or (node.kind == "agent" and in_tool)
            for child in below[node.span.id]:
                if child not in ordered:
                    child.above = node.above if node.kind == "other" else node
                    child.subagent = node if opens else node.subagent
                    waiting.append(child)
    return [*ordered]


def _traces(source: Source) -> dict[str, dict[str, Span]]:
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    for record in source.records():
        found = [*spans.find(record)]
        if not found:
            unread.check_value(source, "a record with no spans", record)
            source.count("no spans")
        for fields, service in found:
            if service is None:
                source.broken("a span in it has no name, no id or no trace id")
                continue
            span = spans.read(fields, service, source)
            span.attributes = conventions.with_events(span)
            if span.id in traces[span.trace]:
                source.count("repeated")
            traces[span.trace][span.id] = span
    source.unit, source.number = "span", 0
    return traces


def _read(source: Source, redactor: Redactor) -> Iterator[Found]:
    conversations: dict[str, list[list[Span]]] = defaultdict(list)
    in_order = [sorted(trace.values(), key=lambda span: (span.start, span.id)) for trace in _traces(source).values()]
    for trace in sorted(in_order, key=lambda trace: trace[0].start):
        named = next(filter(None, (first(span.attributes, *_CONVERSATION) for span in trace)), None)
        conversations[as_text(named) or trace[0].trace].append(trace)
    number = 0
    for name, group in conversations.items():
        out = Builder(source, redactor)
        traces = [_Trace(source, out, trace) for trace in group]
        for each in traces:
            each.read()
        models = [call for each in traces for call in each.models]
        runs = [run for each in traces for run in each.runs]
        if models or runs:
            add_calls(out, source, models, runs)
            agents = (first(span.attributes, "gen_ai.agent.name", "agent.name") for span in group[0])
            agent = string(next(filter(None, agents), group[0][0].service))
            out.facts.update(
                agent=agent or None, notes=f"{'Trace' if name == group[0][0].trace else 'Conversation'} {name}"
            )
            number += 1
            yield Found(out.remaining(), out.facts, str(number) * (number > 1))
    if not number:
        raise InvalidInput(
            f"{source.path} holds OpenTelemetry spans, but none describes a model or tool call"
            " with the attributes of GenAI, OpenInference or OpenLLMetry"
        )


FORMAT = Format("OpenTelemetry", lambda record: any(service is not None for _, service in spans.find(record)), _read)
