"""Synthetic sessions, and the kinds of data that property tests make."""

import json

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from retape.model.event import Event
from retape.model.frozen import encode, freeze
from retape.model.hashes import Totals
from retape.model.manifest import Manifest, Session

quick = settings(derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=[*HealthCheck])

json_data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "b", "$piece", "$pieces", "body", "headers", "é"]), inner, max_size=3)
    ),
    max_leaves=10,
)


def event(seq, type="state:step", category="state", **fields):
    return Event(**{"seq": seq, "timestamp": 1000.0 + seq, "type": type, "category": category, **fields})


def conversation(calls, *, first=0, word="turn", size=50):
    """Requests that each repeat the last, with an answer after each."""
    messages, events = [], []
    for number in range(calls):
        messages.append(freeze({"role": "user", "content": f"{word} {number} " + f"{number * 7919:x} " * (size // 5)}))
        seq = first + len(events)
        link = {"correlation_id": f"effect-{seq}"}
        request = {"model": "m", "headers": {"accept": "*/*"}, "body": {"model": "m", "messages": list(messages)}}
        answer = {"usage": {"input_tokens": 10, "output_tokens": 2}}
        events.append(event(seq, "llm:request", "llm", payload=request, **link))
        events.append(event(seq + 1, "llm:response", "llm", payload=answer, caused_by=seq, duration=0.5, **link))
    return events


def anthropic_calls(*calls, first=0):
    """Four events for each call, which is its messages and then the reply or a status of failure."""
    for number, (messages, reply) in enumerate(calls):
        seq, failed = first + 4 * number, isinstance(reply, int)
        link = {"correlation_id": f"effect-{seq}"}
        body = {"type": "error", "error": {"message": "Overloaded"}} if failed else reply | {"stop_reason": "end_turn"}
        request = {"dialect": "anthropic", "method": "POST", "url": "/v1/messages", "body": {"messages": messages}}
        yield event(seq, "llm:request", "llm", payload=request, **link)
        yield event(seq + 1, "llm:open", "llm", payload={"status": reply if failed else 200}, caused_by=seq, **link)
        yield event(seq + 2, "llm:chunk", "llm", payload={"text": json.dumps(body)}, caused_by=seq, **link)
        yield event(seq + 3, "llm:response", "llm", caused_by=seq, duration=3.0, **link)


def sealed(events, **fields):
    totals = Totals()
    for each in events:
        totals.add(each)
    return Session(totals.seal(Manifest(**{"id": "abc123", "state": "complete", **fields})), events)


def exactly(events):
    """Tells 1 from 1.0 and true, and one order of keys from another."""
    return [encode(each) for each in events]
