"""Reading only what is new in each request gives what reading it whole would, at a cost that follows what is new."""

import json
import random
import sys

import pytest
from support.sessions import event

import retape
from retape.model.frozen import freeze
from retape.wire.dialects import DIALECTS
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
