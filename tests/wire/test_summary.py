"""A reply's summary is the same whether or not its stream's text is read, and can always be stored."""

import json
import random

import httpx2
import pytest
from support.fuzz.mutation import mutated

from retape.model.conversation import ToolCall
from retape.model.frozen import freeze
from retape.server.mock import MockProvider, Reply
from retape.wire import sse, summary
from retape.wire.dialects import recognise

REPLY = Reply('Say "é"\\\n ' * 20, [ToolCall("c", "find", {"city": "Porto"})], "Hm, let me see.")


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_passing_over_a_streams_text_changes_no_summary(path, monkeypatch):
    with MockProvider([REPLY]) as provider:
        asked = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}
        stream = httpx2.post(provider.url + path, json=asked).content
    dialect, events, chance = recognise("POST", path), sse.parse(stream), random.Random(0)
    assert len(sse.parse(summary._without_text(dialect, stream))) < len(events) - 10

    streams = [stream]
    for _ in range(100):
        changed, at = list(events), chance.randrange(len(events) - 1)
        donors = [json.loads(events[-2].data), {"error": "busy"}]
        data = json.dumps(mutated(chance, json.loads(events[at].data), donors))
        changed[at] = sse.ServerSentEvent(data, events[at].event)
        streams.append(b"".join(event.encode() for event in changed)[: chance.randrange(2 * len(stream))])
    for each in streams:
        monkeypatch.setattr(summary, "_LONG_STREAM", len(each))
        whole = summary.reply_summary(dialect, each, None)
        monkeypatch.setattr(summary, "_LONG_STREAM", 0)
        assert summary.reply_summary(dialect, each, None) == whole


@pytest.mark.parametrize("arguments", ["[" * 199 + "]" * 199, "9" * 4290], ids=["deep", "long number"])
def test_arguments_past_a_payloads_limits_are_kept_as_text(arguments):
    message = {"tool_calls": [{"function": {"name": "find", "arguments": arguments}}]}
    body = json.dumps({"choices": [{"message": message}]}).encode()
    found = freeze(summary.reply_summary(recognise("POST", "/chat/completions"), body, None))
    assert found["tool_calls"][0]["arguments"] == arguments
