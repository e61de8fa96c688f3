"""Reading only what is new in each request gives what reading it whole would, at a cost that follows what is new."""

import json
import random
import sys

import pytest
from support.sessions import anthropic_calls, event

import retape
from retape.model.frozen import freeze
from retape.wire.dialects import DIALECTS
from retape.wire.rendering import lines_of
from retape.wire.transcript import entries

BY_NAME = {dialect.name: dialect for dialect in DIALECTS}
# For each dialect: what is said in a role, a call, and a result.
ITEMS = {
    "openai-chat": (
        lambda role, text: {"role": role, "content": text},
        lambda id: {"role": "assistant", "tool_calls": [{"id": id, "function": {"name": f"tool {id}"}}]},
        lambda id: {"role": "tool", "tool_call_id": id, "content": id},
    ),
    "openai-responses": (
        lambda role, text: {"role": role, "content": text},
        lambda id: {"type": "function_call", "call_id": id, "name": f"tool {id}"},
        lambda id: {"type": "function_call_output", "call_id": id, "output": id},
    ),
    "anthropic": (
        lambda role, text: {"role": role, "content": text},
        lambda id: {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": f"tool {id}"}]},
        lambda id: {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": id}]},
    ),
    "gemini": (
        lambda role, text: {"role": role, "parts": [{"text": text}]},
        lambda id: {"role": "model", "parts": [{"functionCall": {"id": id, "name": f"tool {id}"}}]},
        lambda id: {"role": "user", "parts": [{"functionResponse": {"id": id, "response": id}}]},
    ),
    "bedrock": (
        lambda role, text: {"role": role, "content": [{"text": text}]},
        lambda id: {"role": "assistant", "content": [{"toolUse": {"toolUseId": id, "name": f"tool {id}"}}]},
        lambda id: {"role": "user", "content": [{"toolResult": {"toolUseId": id, "content": [{"text": id}]}}]},
    ),
    "gemini-interactions": (
        lambda role, text: {"type": "user_input" if role == "user" else "model_output", "content": text},
        lambda id: {"type": "function_call", "id": id, "name": f"tool {id}"},
        lambda id: {"type": "function_result", "call_id": id, "result": id},
    ),
}
ITEMS |= {"bedrock-invoke": ITEMS["anthropic"], "ollama": ITEMS["openai-chat"]}


def request(seq, dialect, items, **fields):
    body = {BY_NAME[dialect].history: list(items), **fields}
    payload = {"dialect": dialect, "url": "https://example.com/", "body": body}
    return event(seq, "llm:request", "llm", correlation_id=f"effect-{seq}", payload=payload)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dialect", ITEMS)
def test_what_is_new_is_what_no_earlier_request_began_with(dialect, seed):
    chance, (say, call, result) = random.Random(seed), ITEMS[dialect]
    threads, events = [[], [], []], []
    for seq in range(120):
        items = chance.choice(threads)
        if chance.random() < 0.2:
            items[:] = chance.choice(threads)[: chance.randrange(40)]
        said = say(chance.choice(["user", "assistant"]), chance.choice(["", "yes", f"text {seq}"]))
        items += chance.choice([[said], [said, call(f"{seq}")], [call(f"{seq}"), result(f"{seq}")]])
        prompt = chance.choice(["Be brief."] * 9 + ["Be kind."])
        events.append(request(seq, dialect, items, system=prompt, instructions=prompt))

    seen = {()}
    for entry in entries(events):
        whole = BY_NAME[dialect].read_request("", entry.event.payload["body"]).messages
        texts = tuple(map(repr, whole))
        beginnings = [texts[:length] for length in range(len(whole) + 1)]
        if texts in seen:
            assert entry.messages == whole[len(whole) - len(entry.messages) :]
            assert "assistant" not in [each.role for each in entry.messages[1:-1]]
        else:
            assert entry.messages == whole[len(seen.intersection(beginnings)) - 1 :]
        seen.update(beginnings)


def growing(calls, *, marked):
    """An agent's loop. A `marked` one moves a cache hint to its last message, which changes the one that had it."""
    _, call, result = ITEMS["anthropic"]
    items = [freeze({"role": "user", "content": "Go"})]
    for number in range(calls):
        last = {**items[-1], "cache_control": {}} if marked else items[-1]
        yield request(3 * number, "anthropic", [*items[:-1], last], system="Be brief.")
        items += freeze([call(f"{number}"), result(f"{number}")])
        link = {"caused_by": 3 * number, "correlation_id": f"effect-{3 * number}"}
        yield event(3 * number + 1, "llm:chunk", "llm", payload={"text": json.dumps(items[-2])}, **link)
        yield event(3 * number + 2, "llm:response", "llm", **link)


@pytest.mark.parametrize("marked", [False, True])
def test_four_times_the_calls_take_four_times_the_steps(marked):
    def steps(calls):
        with retape.open_store(":memory:") as store:
            store.add(retape.Manifest(id="a"), growing(calls, marked=marked))
            events = store.load("a").events
        lines = 0

        def trace(*_):
            nonlocal lines
            lines += 1
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            read = list(entries(events))
        finally:
            sys.settrace(before)
        assert sum(len(entry.messages) for entry in read) == 2 * calls + 1
        return lines

    assert steps(400) < 4.2 * steps(100)


def texts(events):
    return [text for entry in entries(events) for _, text in lines_of(entry)]


ASK = {"role": "user", "content": "Is it done?"}
NO = {"role": "assistant", "content": [{"type": "text", "text": "No."}]}


def test_a_prompt_that_is_asked_again_is_a_turn_and_a_retry_is_none():
    calls = [([ASK], NO), ([ASK], 529), ([ASK], NO), ([ASK], NO), ([ASK, NO], NO)]
    found = [entry for entry in entries(anthropic_calls(*calls)) if entry.start is None]
    assert [[turn.text for turn in entry.turns] for entry in found] == [["Is it done?"]] * 2 + [[], ["Is it done?"], []]
    assert found[-1].messages == ()


def test_a_whole_conversation_that_comes_again_is_read_again():
    once = [([ASK], NO), ([ASK, NO, {"role": "user", "content": "Why?"}], NO)]
    assert texts(anthropic_calls(*once, *once)) == ["Is it done?", "No.", "Why?", "No."] * 2


@pytest.mark.parametrize("dialect", ITEMS)
def test_equal_prompts_that_are_asked_at_once_are_each_a_turn(dialect):
    asked = [request(seq, dialect, [ITEMS[dialect][0]("user", "Is it done?")], system="Be brief.") for seq in range(3)]
    assert [len(entry.turns) for entry in entries(asked)] == [1, 1, 1]


@pytest.mark.parametrize(("ids", "order"), [("ab", "ba"), (["", ""], "ab")])
def test_a_result_names_its_arguments_where_its_tool_was_called_twice(ids, order):
    id_of = dict(zip("ab", ids, strict=True))
    uses = [{"type": "tool_use", "id": id_of[who], "name": "age", "input": {"who": who}} for who in "ab"]
    results = [{"type": "tool_result", "tool_use_id": id_of[who], "content": who.upper()} for who in order]
    reply = {"role": "assistant", "content": uses}
    said = texts(anthropic_calls(([ASK], reply), ([ASK, reply, {"role": "user", "content": results}], NO)))
    assert said[3:5] == [f'age(who="{who}") ← {who.upper()}' for who in order]


@pytest.mark.parametrize("ending", [None, "llm:closed", "llm:error", "llm:response"])
@pytest.mark.parametrize(("reason", "is_cut"), [(None, True), ("length", True), ("stop", False)])
def test_a_reply_that_stops_before_its_end_is_marked(ending, reason, is_cut):
    chunk = json.dumps({"choices": [{"index": 0, "delta": {"content": "The refund is"}, "finish_reason": reason}]})
    link = {"caused_by": 0, "correlation_id": "effect-0"}
    events = [request(0, "openai-chat", [ASK]), event(1, "llm:chunk", payload={"text": f"data: {chunk}\n\n"}, **link)]
    events += [event(2, ending, **link)] if ending else []
    assert ("the reply is cut short here" in texts(events)) == is_cut
