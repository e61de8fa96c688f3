"""Server-sent events, cut anywhere, and what each dialect makes of them. None of it may even be refused."""

import json
from itertools import pairwise

from retape.model.errors import InvalidInput
from retape.model.frozen import freeze
from retape.wire import sse
from retape.wire.dialects import DIALECTS
from retape.wire.dialects.frames import encode_frame
from retape.wire.summary import reply_summary
from support.fuzz.mutation import damaged, mutated

CALL = {"index": 0, "id": "c", "function": {"name": "find", "arguments": '{"city": "Porto"}'}}
ITEM = {"type": "function_call", "call_id": "c", "name": "find", "arguments": '{"city": "Porto"}'}
USE = {"type": "tool_use", "id": "c", "name": "find", "input": {"city": "Porto"}}
PARTS = [{"text": "Hm", "thought": True}, {"functionCall": {"name": "find", "args": {}}}, {"text": "é"}]
STREAMS = [
    [
        {"model": "m", "choices": [{"index": 0, "delta": {"content": "é", "reasoning_content": "Hm"}}]},
        {"choices": [{"delta": {"tool_calls": [CALL]}, "finish_reason": "tool_calls"}]},
        {"choices": [], "usage": {"prompt_tokens": 1, "prompt_tokens_details": {"cached_tokens": 1}}},
        {"error": {"message": "busy"}},
    ],
    [
        {"type": "response.output_item.added", "output_index": 0, "item": ITEM},
        {"type": "response.function_call_arguments.delta", "output_index": 0, "delta": "{}"},
        {"type": "response.output_text.delta", "item_id": "i", "delta": "é"},
        {
            "type": "response.completed",
            "response": {"status": "completed", "output": [ITEM], "usage": {"input_tokens": 1}},
        },
    ],
    [
        {"type": "message_start", "message": {"model": "m", "content": [], "usage": {"input_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": USE},
        {"type": "content_block_delta", "index": 0, "delta": {"partial_json": "{}", "text": "é"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
    ],
    [{"candidates": [{"content": {"parts": PARTS}, "finishReason": 1}], "usageMetadata": {"promptTokenCount": 1}}],
    [
        {"contentBlockIndex": 0, "start": {"toolUse": {"toolUseId": "c", "name": "find"}}},
        {"contentBlockIndex": 0, "delta": {"toolUse": {"input": "{}"}}, "usage": {"inputTokens": 1}},
    ],
]


def attempt(chance):
    documents = [mutated(chance, each, STREAMS) if chance.random() < 0.4 else each for each in chance.choice(STREAMS)]
    events = [sse.ServerSentEvent(json.dumps(each), chance.choice(["", "delta"])) for each in documents]
    stream = b"".join(event.encode() for event in events).replace(b"\n", chance.choice([b"\n", b"\r\n", b"\r"]))
    assert sse.parse(stream) == events
    if chance.random() < 0.6:
        stream = damaged(chance, stream)
    parser, cuts = sse.Parser(), sorted(chance.choices(range(len(stream) + 1), k=chance.choice([1, 10, 300])))
    found = [event for start, end in pairwise([0, *cuts, None]) for event in parser.feed(stream[start:end])]
    assert found + parser.close() == sse.parse(stream)

    frames = b"".join(encode_frame({":event-type": "delta"}, event.data.encode()) for event in events)
    for dialect in DIALECTS:
        for body in (stream, chance.choice([frames, damaged(chance, frames), events[0].data.encode()])):
            try:
                freeze(reply_summary(dialect, body, None))
            except InvalidInput as error:
                raise AssertionError(f"the end of a model call could not be recorded: {error}") from error
