"""The CPU time of comparing two sessions of 10,000 events, against that of reading them from a store.

Each is an agent that calls a model and a tool in turn, and starts a new conversation every `--turns` calls. All ids
differ between the two. The second also has a step inserted and a tool result changed.

    python benchmarks/diff.py [--turns N]
"""

import argparse
import json
import random
import tempfile
import time

import retape
from retape.model.frozen import freeze

EVENTS = 10_000
WORDS = ["flight", "hotel", "seat", "Lisbon", "the", "to", "is", "available", "price", "departure", "and", "42"]


def events_of(turns, *, edited):
    ids, events, messages = random.Random(edited), [], []

    def effect(family, steps):
        start = len(events)
        for step, payload in steps:
            cause = start if len(events) > start else None
            fields = {"type": f"{family}:{step}", "category": family, "correlation_id": f"effect-{start}"}
            events.append(retape.Event(seq=len(events), timestamp=1e9, caused_by=cause, payload=payload, **fields))

    plan = list(range(EVENTS // 6))
    if edited:
        plan.insert(801, -1)
    for number in plan:
        if number % turns == 0:
            messages = [freeze({"role": "user", "content": f"Plan trip {number}."})]
        call_id, arguments = f"call_{ids.getrandbits(96):x}", {"query": f"step {number}"}
        call = {"id": call_id, "type": "function", "function": {"name": "search", "arguments": json.dumps(arguments)}}
        said = {"role": "assistant", "content": None, "tool_calls": [call]}
        reply = {"id": f"chatcmpl-{ids.getrandbits(96):x}", "choices": [{"message": said, "finish_reason": "stop"}]}
        request = {"dialect": "openai-chat", "method": "POST", "url": "https://example.com/v1/chat/completions"}
        request["body"] = {"model": "m", "messages": messages}
        answer = [("open", {"status": 200, "headers": []}), ("chunk", {"text": json.dumps(reply)}), ("response", {})]
        effect("llm", [("request", request), *answer])
        found = "nothing" if edited and number == 1201 else " ".join(random.Random(number).choices(WORDS, k=80))
        effect("tool", [("call", {"name": "search", "arguments": arguments}), ("result", {"value": found})])
        messages = [*messages, freeze(said), freeze({"role": "tool", "tool_call_id": call_id, "content": found})]
    return events


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=50)
    turns = parser.parse_args().turns
    with tempfile.TemporaryDirectory() as folder, retape.open_store(f"{folder}/store.db") as store:
        for id, edited in (("a", False), ("b", True)):
            store.add(retape.Manifest(id=id), events_of(turns, edited=edited))
        readings, comparisons = [], []
        for _ in range(3):
            seconds, sessions = timed(lambda: (store.load("a"), store.load("b")))
            readings.append(seconds)
            seconds, diff = timed(lambda sessions=sessions: retape.diff(*sessions))
            comparisons.append(seconds)
    read, compare = min(readings), min(comparisons)
    print(f"differences: {', '.join(f'{found.kind} {found.type}' for found in diff.differences)}")
    print(f"read {read:.2f} s, compare {compare:.2f} s: {compare / read:.2f}x (best of 3, CPU time)")


if __name__ == "__main__":
    main()
