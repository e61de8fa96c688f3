"""OpenTelemetry traces: every envelope and convention of one run gives the same session."""

import json
import random
from datetime import UTC, datetime

import pytest
from support.transcripts import Result, write

from retape.model.conversation import Usage
from retape.model.errors import InvalidInput

CALL = {"id": "c", "name": "fare", "arguments": '{"to": "Porto"}'}
ASK, CALLING = {"role": "user", "content": "Fare?"}, {"role": "assistant", "call": CALL}
ANSWER, DONE = {"role": "tool", "content": "80", "id": "c"}, {"role": "assistant", "content": "It is 80."}


def gen_ai(inputs, output):
    def message(each):
        part = {"type": "tool_call", **CALL} if "call" in each else {"type": "text", "content": each["content"]}
        answer = {"type": "tool_call_response", "id": "c", "response": "80"}
        return {"role": each["role"], "parts": [answer if "id" in each else part]}

    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps([*map(message, inputs)]),
        "gen_ai.output.messages": json.dumps([message(output)]),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": "5",
        "gen_ai.usage.cache_read.input_tokens": 40,
    }


def indexed(prefix, messages, inside, call_prefixes):
    fields = {}
    for at, each in enumerate(messages):
        own = {"role": each["role"], "content": each.get("content"), "tool_call_id": each.get("id")}
        for key, before in zip(each.get("call", ()), call_prefixes, strict=False):
            own[f"tool_calls.0.{before}{key}"] = CALL[key]
        fields |= {f"{prefix}.{at}.{inside}{key}": value for key, value in own.items() if value}
    return fields


def open_inference(inputs, output):
    shape = "message.", ("tool_call.", "tool_call.function.", "tool_call.function.")
    counts = {"prompt": 100, "completion": 5, "prompt_details.cache_read": 40}
    return {
        "openinference.span.kind": "LLM",
        **indexed("llm.input_messages", inputs, *shape),
        **indexed("llm.output_messages", [output], *shape),
        **{f"llm.token_count.{key}": count for key, count in counts.items()},
    }


def open_llmetry(inputs, output):
    counts = {"prompt_tokens": 60, "completion_tokens": 5, "cache_read_input_tokens": 40}
    return {
        "llm.request.type": "chat",
        "llm.usage.total_tokens": 105,
        **indexed("gen_ai.prompt", inputs, "", [""] * 3),
        **indexed("gen_ai.completion", [output], "", [""] * 3),
        **{f"gen_ai.usage.{key}": count for key, count in counts.items()},
    }


TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "fare"}
WRAPPER = {"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 100}


def run(chat):
    """Spans as id, parent, start, end and attributes. The tool is inside the first call's wrapper, as ADK has it."""
    return [
        (1, 0, 0, 9, {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 200}),
        (2, 1, 1, 6, WRAPPER),
        (3, 2, 1, 3, {"http.method": "POST"}),
        (4, 3, 1, 3, chat([ASK], CALLING)),
        (5, 2, 4, 6, TOOL),
        (6, 5, 4, 5, TOOL | {"gen_ai.tool.call.id": "c"}),
        (7, 1, 6, 8, chat([ASK, CALLING, ANSWER], DONE)),
    ]


def otlp_span(id, parent, start, end, attributes, trace="t"):
    pairs = [
        {"key": k, "value": {"intValue" if type(v) is int else "stringValue": str(v)}} for k, v in attributes.items()
    ]
    times = {"startTimeUnixNano": f"190000000{start}000000000", "endTimeUnixNano": f"190000000{end}000000000"}
    return {"traceId": trace, "spanId": f"{id}", "parentSpanId": f"{parent}", "name": "n", **times, "attributes": pairs}


def otlp(spans, trace="t"):
    return {"resourceSpans": [{"scopeSpans": [{"spans": [otlp_span(*span, trace) for span in spans]}]}]}


def jaeger_span(id, parent, start, end, attributes):
    return {
        "traceID": "t",
        "spanID": f"{id}",
        "operationName": "n",
        "references": [{"spanID": f"{parent}"}],
        "startTime": (1_900_000_000 + start) * 10**6,
        "duration": (end - start) * 10**6,
        "tags": [{"key": key, "value": value} for key, value in attributes.items()],
    }


def sdk_span(id, parent, start, end, attributes):
    start, end = (datetime.fromtimestamp(1_900_000_000 + each, UTC).isoformat() for each in (start, end))
    context = {"trace_id": "0xt", "span_id": f"0x{id}"}
    return {"name": "n", "context": context, "parent_id": f"0x{parent}", "start_time": start, "end_time": end} | {
        "attributes": attributes
    }


ENVELOPES = {
    "OTLP": lambda spans: [otlp(spans)],
    "OTLP lines, one sent twice": lambda spans: [otlp([span]) for span in [*spans, spans[0]]],
    "Tempo": lambda spans: [
        {"batches": [{"instrumentationLibrarySpans": [{"spans": [otlp_span(*s) for s in spans]}]}]}
    ],
    "Jaeger": lambda spans: [{"data": [{"traceID": "t", "spans": [jaeger_span(*span) for span in spans]}]}],
    "a tree": lambda spans: [sdk_span(*spans[0]) | {"children": [sdk_span(*span) for span in spans[1:]]}],
    "a list": lambda spans: [[sdk_span(*span) for span in spans]],
    "a console": lambda spans: [json.dumps(sdk_span(*span), indent=4).encode() + b"\r\n" for span in spans],
}


def usage(found):
    return sum((entry.usage for entry in found.entries), Usage())


@pytest.mark.parametrize("envelope", ENVELOPES)
@pytest.mark.parametrize("chat", [gen_ai, open_inference, open_llmetry])
def test_each_call_counts_once_in_any_order(imported, chat, envelope):
    spans = run(chat)
    random.Random(envelope).shuffle(spans)
    found = imported(ENVELOPES[envelope](spans))
    assert [event.type for event in found.events] == [
        *("message:user", "llm:response", "tool:call", "tool:result", "llm:response")
    ]
    assert (found.prompts, found.tools, found.turns[0].final_text) == (["Fare?"], [("fare", "80")], "It is 80.")
    assert (usage(found), found.events[1].duration, found.tally.warnings) == (Usage(200, 10, 80), 2, [])
    assert found.events[1].payload["model"] == "m"


def test_a_subagents_calls_count_and_its_prompt_is_no_turn(imported):
    inner = [
        (8, 6, 4, 4, gen_ai([{"role": "user", "content": "Look"}], DONE)),
        (9, 6, 5, 5, TOOL | {"gen_ai.tool.name": "ls"}),
    ]
    found = imported([otlp(run(gen_ai) + inner)])
    assert (found.prompts, found.texts("main/agent-1")[0]) == (["Fare?"], "Look")
    assert ([name for name, _ in found.tools], usage(found).input_tokens) == (["fare", "ls"], 300)


def test_traces_of_one_conversation_are_one_session_with_each_prompt_once(imported):
    def turn(start, inputs, **more):
        return otlp([(1, 0, start, start, gen_ai(inputs, DONE) | more)], f"t{start}")

    named = {"gen_ai.conversation.id": "a"}
    found = imported([turn(1, [ASK], **named), turn(2, [ASK, DONE, ASK], **named), turn(3, [ASK, DONE, ASK])])
    assert [[event.type.partition(":")[2] for event in each.events] for each in found.sessions] == [
        ["user", "response", "user", "response"],
        ["user", "assistant", "user", "response"],
    ]


def test_messages_in_events_and_tokens_on_the_agent_alone(imported):
    agent = sdk_span(1, 2, 0, 9, {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 70})
    chat = sdk_span(2, 1, 1, 2, {"gen_ai.operation.name": "chat"}) | {"status": {"status_code": "ERROR"}}
    blocks = [{"toolUse": {"toolUseId": "c", "name": "fare", "input": {}}}]
    chat["events"] = [
        {"name": "gen_ai.user.message", "attributes": {"content": '[{"text": "Fare?"}]'}},
        {"name": "gen_ai.choice", "attributes": {"message": json.dumps(blocks)}},
    ]
    found = imported([agent, chat])
    assert (found.prompts, found.tools, found.turns[0].errors) == (["Fare?"], [("fare", None)], ["error"])
    assert (len(found.of("llm:response")), usage(found).input_tokens) == (1, 70)


def test_spans_in_no_known_convention_are_refused_or_named(tmp_path):
    own = (1, 0, 0, 1, {"my.prompt_tokens": 9})
    with pytest.raises(InvalidInput, match="none describes a model or tool call"):
        Result(write(tmp_path / "a.json", [otlp([own])]))
    [warning] = Result(write(tmp_path / "a.json", [otlp([own, (2, 0, 0, 1, TOOL)])])).tally.warnings
    assert "token counts in a form that was not read" in warning
    [warning] = Result(write(tmp_path / "a.json", [[sdk_span(1, 0, 0, 1, TOOL), {"attributes": TOOL}]])).tally.warnings
    assert "record 2: skipped, since a span in it has no name" in warning
