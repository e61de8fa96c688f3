import json
from collections import Counter

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.flows import EPOCH, add_session
from support.sessions import anthropic_calls, event

import retape
from retape.model.conversation import ToolCall, Usage
from retape.model.errors import InvalidInput
from retape.server.mock import MockProvider, Reply
from retape.workflow import ChatAgent


@pytest.fixture
def store():
    with retape.open_store(":memory:") as opened:
        yield opened


def test_totals_span_and_rate_cover_every_session(store):
    add_session(store, "quiet", [(1, "job:start"), (10, "job:done")])
    add_session(store, "busy", [(4, "job:start"), (0, "job:step"), (6, "job:start")])
    found = retape.analyze(store)
    assert (found.summary.total_events, found.summary.time_span, found.patterns.average_event_rate) == (5, 10, 0.5)
    assert found.summary.event_types == {"job:start": 3, "job:done": 1, "job:step": 1}
    assert (found.summary.sessions_involved, found.patterns.most_active_session) == (["quiet", "busy"], "busy")
    assert retape.analyze(store, "quiet").summary.total_events == 2
    assert retape.analyze(store, since=EPOCH + 1, until=EPOCH + 4).summary.total_events == 2


def test_no_events_and_a_span_of_zero_are_handled(store):
    nothing = retape.analyze(store)
    assert json.loads(nothing.to_json())["patterns"] == {
        "most_active_session": None,
        "average_event_rate": 0,
        "common_event_sequences": [],
        "loops": [],
    }
    assert "no events" in nothing.to_text() and "no events" in nothing.to_markdown()
    add_session(store, "s", [(0, "a:b"), (0, "a:b")])
    instant = retape.analyze(store)
    assert (instant.summary.time_span, instant.patterns.average_event_rate) == (0, 0)
    with pytest.raises(InvalidInput, match="zero or more seconds"):
        retape.analyze(store, slow=-1)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.text("abc", max_size=12), max_size=3))
def test_sequences_of_two_to_four_are_counted_within_each_session(sessions):
    expected = Counter(s[at : at + n] for s in sessions for n in (2, 3, 4) for at in range(len(s) - n + 1))
    with retape.open_store(":memory:") as store:
        for number, types in enumerate(sessions):
            add_session(store, f"s{number}", list(enumerate(types)))
        found = retape.analyze(store, top=100).patterns.common_event_sequences
    assert {"".join(each.sequence): each.count for each in found} == {s: n for s, n in expected.items() if n > 1}
    assert [each.count for each in found] == sorted((each.count for each in found), reverse=True)


def test_slow_operations_and_percentiles(store):
    add_session(store, "s", [(n, "tool:result", {"name": "grep"}, {"duration": n / 50}) for n in range(1, 101)])
    found = retape.analyze(store, top=3).performance
    assert (found.slow_count, [(o.name, o.duration) for o in found.slowest_operations]) == (
        50,
        [("grep", 2), ("grep", 1.98), ("grep", 1.96)],
    )
    grep = found.tool_latency["grep"]
    assert (grep.count, grep.mean, grep.p50, grep.p90, grep.p99, grep.max) == (100, 1.01, 1, 1.8, 1.98, 2)
    assert retape.analyze(store, slow=0.01).performance.slow_count == 100


def test_errors_are_known_by_type_or_by_payload(store):
    failed = [
        ("job:failed", {}, "job:failed"),
        ("toolError", {"message": "gone"}, "gone"),
        ("job:done", {"error": "no disk"}, "no disk"),
        ("job:done", {"error": {"code": 7}}, '{"code": 7}'),
        ("tool:result", {"is_error": True, "text": "denied"}, "denied"),
    ]
    fine = [("job:done", {"error": None}), ("terror:seen", {})]
    add_session(store, "s", [(0, *row[:2]) for row in failed + fine])
    assert [each.error for each in retape.analyze(store).performance.error_events] == [row[2] for row in failed]


@pytest.mark.parametrize(
    ("calls", "loops"),
    [
        ("aabbab", []),
        ("abcdef", []),
        ("xaaay", [(1, "a", 3)]),
        ("aaaaaaaaaaaa", [(0, "a", 12)]),
        ("xababababy", [(1, "ab", 4)]),
        ("abcabcabcddd", [(0, "abc", 3), (9, "d", 3)]),
    ],
)
def test_a_loop_is_the_same_calls_three_times_in_a_row(store, calls, loops):
    orders = (lambda word: {"q": word, "n": 1}, lambda word: {"n": 1, "q": word})
    rows = [(n, "tool:call", {"name": "search", "arguments": orders[n % 2](word)}) for n, word in enumerate(calls)]
    add_session(store, "s", rows)
    found = retape.analyze(store).patterns.loops
    assert [(loop.seq, "".join(json.loads(a)["q"] for a in loop.arguments), loop.count) for loop in found] == loops


def test_a_recorded_agent_is_counted_once(store):
    def lookup(word: str):
        raise KeyError(word)

    again = Reply(tool_calls=[ToolCall(name="lookup", arguments={"word": "x"})], usage=Usage(10, 2))
    script = [again, again, again, Reply("No.", usage=Usage(30, 5)), Reply("Streamed.", usage=Usage(1, 1))]
    with MockProvider([*script, Reply("no key", status=401)]) as provider, retape.record(store=store):
        ChatAgent("small", tools=[lookup], base_url=f"{provider.url}/v1")("Define x")
        body = {"model": "large", "max_tokens": 9, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
        for _ in range(2):
            httpx2.post(f"{provider.url}/v1/messages", json=body)
    found = retape.analyze(store)
    said, performance = found.conversation, found.performance
    assert (said.user_turns, said.tool_calls, said.http_calls, said.tool_names) == (3, 3, 6, {"lookup": 3})
    assert said.model_calls == 6
    assert (said.token_usage.input_tokens, said.tokens_by_model["small"].output_tokens) == (61, 11)
    assert [each.error for each in performance.error_events] == ["KeyError: 'x'"] * 3 + ["HTTP 401: no key"]
    assert {name: each.count for name, each in performance.model_latency.items()} == {"large": 2, "small": 4}
    assert ([*performance.time_to_first_token], performance.tool_latency["lookup"].count) == (["large"], 3)
    assert [(loop.tools, loop.count) for loop in found.patterns.loops] == [(["lookup"], 3)]
    assert found.summary.total_events == store.manifest().event_count


def test_the_first_token_is_the_first_chunk_that_says_something(store):
    def delta(**fields):
        return {"text": f"data: {json.dumps({'choices': [{'delta': fields}]})}\n\n"}

    request = {"dialect": "openai-chat", "model": "m", "url": "/v1/chat/completions", "body": {}}
    effect = {"caused_by": 0, "correlation_id": "effect-0"}
    chunks = [{"text": ": ping\n\n"}, delta(role="assistant", content=""), delta(content="Hi"), delta(content="!")]
    rows = [(0, "llm:request", request, {"correlation_id": "effect-0"})]
    rows += [(n, "llm:chunk", chunk, effect) for n, chunk in enumerate(chunks, 1)]
    add_session(store, "s", [*rows, (5, "llm:response", {}, {**effect, "duration": 5})])
    found = retape.analyze(store).performance
    assert (found.time_to_first_token["m"].p50, found.model_latency["m"].p50) == (3, 5)
    add_session(store, "untimed", [*rows, (3, "llm:response", {}, {**effect, "duration": 3})])
    assert retape.analyze(store, "untimed").performance.time_to_first_token == {}


def test_the_command_reports_an_event_log_in_three_forms(project):
    hostile = "a|b <img src=x> [c](http://d) \x1b[2J\n# e"
    lines = [
        {"id": "2", "type": "job:done", "data": {"duration": 2500}, "metadata": {"timestamp": 4000, "sessionId": "s"}},
        {"id": "1", "type": "job:step", "data": {"error": hostile}, "metadata": {"timestamp": 1000, "sessionId": "s"}},
    ]
    project.write("log.jsonl", "\n".join(map(json.dumps, lines)))
    project.retape("import", "log.jsonl")
    found = json.loads(project.retape("analyze", "--all", "--json").stdout)
    assert (found["summary"]["time_span"], found["summary"]["sessions_involved"]) == (3, ["s"])
    assert [each["duration"] for each in found["performance"]["slowest_operations"]] == [2.5]
    assert [each["error"] for each in found["performance"]["error_events"]] == [hostile]
    project.retape("export", "s", "-o", "s.jsonl")
    table = project.retape("analyze", "s.jsonl").stdout
    assert "2.50 s" in table and "\x1b" not in table
    row = next(line for line in project.retape("analyze", "--markdown").stdout.split("\n") if "img" in line)
    assert row == r"| job:step | a\|b \<img src=x\> \[c\](http\://d) \\x1b\[2J\\n\# e | s | 0 |"
    assert "not both" in project.retape("analyze", "s", "--all", code=2).stderr


@pytest.mark.parametrize(("raised", "seqs"), [(False, [6, 6]), (True, [5, 6])])
def test_a_failure_that_is_told_to_the_model_is_an_error_once(store, raised, seqs):
    ask = {"role": "user", "content": "Go"}
    uses = {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "hold"} for id in "ab"]}
    results = [{"type": "tool_result", "tool_use_id": id, "content": f"{id} is full", "is_error": True} for id in "ab"]
    told = ([ask, uses, {"role": "user", "content": results}], {"role": "assistant", "content": "Sorry."})
    tool = [
        event(4, "tool:call", "tool", correlation_id="effect-4", payload={"name": "hotels:hold"}),
        event(5, "tool:error" if raised else "tool:result", "tool", correlation_id="effect-4", caused_by=4),
    ]
    store.add(retape.Manifest(id="s"), [*anthropic_calls(([ask], uses)), *tool, *anthropic_calls(told, told, first=6)])
    found = retape.analyze(store).performance
    assert ([each.seq for each in found.error_events], found.error_count) == (seqs, 2)
    assert found.error_events[-1].error == "hold failed: b is full"


def test_errors_are_listed_by_their_time_and_the_earliest_are_kept(store):
    add_session(store, "s", [(3000 - seq, "task:failed") for seq in range(2500)])
    found = retape.analyze(store).performance
    assert ([each.seq for each in found.error_events], found.error_count) == (list(range(2499, 1499, -1)), 2500)


def test_a_transcripts_replies_are_counted_and_timed_from_the_event_before_them(store):
    def reply(seconds, lane="main"):
        return seconds, "llm:response", {"model": "m", "message": {"role": "assistant"}}, {"lane": lane}

    other = (1, "message:user", {}, {"lane": "main/agent-1"})
    add_session(store, "s", [(0, "message:user"), other, reply(4), reply(4), reply(9, "main/agent-1")])
    found = retape.analyze(store, slow=0)
    latency = found.performance.model_latency["m"]
    assert (found.conversation.model_calls, latency.count, latency.p50, latency.max) == (3, 2, 4, 8)
    assert (found.performance.estimated_latencies, found.performance.slowest_operations) == (2, [])
    assert "Model latency, estimated" in found.to_text()
