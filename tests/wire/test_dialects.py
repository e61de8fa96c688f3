"""Provider dialects, on small made-up calls that have the oddities of real ones."""

import json

import msgspec
import pytest

from retape.model.conversation import (
    Image,
    Message,
    ModelReply,
    ModelRequest,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from retape.wire.dialects import DIALECTS, recognise
from retape.wire.dialects.frames import encode_frame, read_frames

BY_NAME = {dialect.name: dialect for dialect in DIALECTS}
VERTEX = "/v1/projects/p/locations/l/publishers"


def events(*documents):
    return b"".join(b"data: %s\n\n" % json.dumps(document).encode() for document in documents)


def frames(*documents):
    return b"".join(encode_frame({":message-type": "event"}, json.dumps(document).encode()) for document in documents)


def read(name, documents):
    return BY_NAME[name].read_reply((frames if name == "bedrock" else events)(*documents))


@pytest.mark.parametrize(
    ("path", "name", "model"),
    [
        ("/v1/chat/completions", "openai-chat", None),
        ("/v1beta/openai/chat/completions/", "openai-chat", None),
        ("/openai/deployments/mine/chat/completions?api-version=1", "openai-chat", "mine"),
        ("/v1/responses", "openai-responses", None),
        ("/openai/responses?api-version=1", "openai-responses", None),
        ("/backend-api/codex/responses", "openai-responses", None),
        ("/v1/messages?beta=true", "anthropic", None),
        (VERTEX + "/anthropic/models/c@1:streamRawPredict", "anthropic", "c@1"),
        ("/v1beta/models/g-2.5:streamGenerateContent?alt=sse", "gemini", "g-2.5"),
        (VERTEX + "/google/models/g%3AgenerateContent", "gemini", "g"),
        ("/model/arn%3Aaws%3Aprofile%2Fn%3A0/converse-stream", "bedrock", "arn:aws:profile/n:0"),
    ],
)
def test_model_calls_are_recognised_by_path(path, name, model):
    url = "https://gateway.test" + path
    dialect = recognise("post", url)
    assert (dialect.name, dialect.model(url, {})) == (name, model)
    assert recognise("GET", url) is None


@pytest.mark.parametrize(
    "path",
    [
        "/v1/messages/count_tokens",
        "/v1/messages/batches",
        "/v1/threads/t/messages",
        "/messages/?session_id=1",
        "/v1/responses/input_tokens",
        "/v1/responses/resp_1/cancel",
        "/surveys/7/responses",
        "/v1beta/models/g:countTokens",
        VERTEX + "/anthropic/models/count-tokens:rawPredict",
        VERTEX + "/other/models/m:rawPredict",
        "/search?q=/v1/chat/completions",
        "[",
    ],
)
def test_other_calls_are_not(path):
    assert recognise("POST", "https://api.test" + path) is None


def test_a_background_response_is_read_from_its_poll():
    dialect = recognise("GET", "https://api.test/v1/responses/resp_1?stream=false")
    assert dialect.read_reply(b'{"status": "queued", "error": null, "output": []}') == ModelReply()
    assert recognise("GET", "https://api.test/v1/responses/resp_1/input_items") is None


PICTURE = Image("image/png", "a+b/")
DATA_URL = "data:image/png;base64,a+b/"
CONVERSATION = (
    Message("system", (Text("Be brief."),)),
    Message("user", (Text("What is this?"), PICTURE)),
    Message("assistant", (Reasoning("Hm."), Text("Looking."), ToolCall("c1", "zoom", {"by": 2}))),
    Message("tool", (ToolResult("c1", "zoom", '{"cats":1}'), PICTURE)),
    Message("user", (Text("And?"),)),
)
CHAT_PICTURE = {"type": "image_url", "image_url": {"url": DATA_URL}}
RESPONSES_PICTURE = {"type": "input_image", "image_url": DATA_URL}
ANTHROPIC_PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "a+b/"}}
GEMINI_PICTURE = {"inlineData": {"mime_type": "image/png", "data": "a-b_"}}
BEDROCK_PICTURE = {"image": {"format": "png", "source": {"bytes": "a+b/"}}}
CATS = {"type": "text", "text": '{"cats":1}'}
REQUESTS = {
    "/v1/chat/completions": {
        "model": "m",
        "stream": True,
        "tools": [{"type": "function", "function": {"name": "zoom"}}],
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "What is this?"}, CHAT_PICTURE]},
            {"role": "assistant", "reasoning_content": "Hm.", "content": "Looking."},
            {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "zoom", "arguments": '{"by":2}'}}]},
            {"role": "tool", "tool_call_id": "c1", "content": [CATS, CHAT_PICTURE]},
            {"role": "user", "content": "And?"},
        ],
    },
    "/v1/responses": {
        "model": "m",
        "stream": True,
        "tools": [{"type": "function", "name": "zoom"}],
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "What is this?"}, RESPONSES_PICTURE]},
            {"type": "reasoning", "summary": [{"text": "Hm."}], "encrypted_content": "x"},
            {"type": "web_search_call", "id": "ws"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
            {"type": "function_call", "id": "fc", "call_id": "c1", "name": "zoom", "arguments": '{"by": 2}'},
            {"type": "function_call_output", "call_id": "c1", "output": [CATS, RESPONSES_PICTURE]},
            {"role": "user", "content": "And?"},
        ],
    },
    "/v1/messages": {
        "model": "m",
        "stream": True,
        "tools": [{"name": "zoom"}],
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "What is this?"}, ANTHROPIC_PICTURE]},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "x"}]},
            {"role": "assistant", "content": "Looking."},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "zoom", "input": {"by": 2}}]},
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c1", "content": [CATS, ANTHROPIC_PICTURE]},
                    {"type": "text", "text": "And?"},
                ],
            },
        ],
    },
    "/v1beta/models/m:streamGenerateContent": {
        "tools": {"function_declarations": [{"name": "zoom"}]},
        "systemInstruction": {"role": "user", "parts": [{"text": "Be brief."}]},
        "contents": [
            {"parts": [{"text": "What is this?"}, GEMINI_PICTURE]},
            {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "Looking."}]},
            {"role": "model", "parts": [{"functionCall": {"id": "c1", "name": "zoom", "args": {"by": 2}}}]},
            {"parts": [{"function_response": {"id": "c1", "response": {"cats": 1}, "parts": [GEMINI_PICTURE]}}]},
            {"role": "user", "parts": [{"text": "And?"}]},
        ],
    },
    "/model/m/converse-stream": {
        "toolConfig": {"tools": [{"toolSpec": {"name": "zoom"}}, {"cachePoint": {}}]},
        "system": [{"text": "Be brief."}],
        "messages": [
            {"role": "user", "content": [{"text": "What is this?"}, BEDROCK_PICTURE]},
            {
                "role": "assistant",
                "content": [
                    {"reasoningContent": {"reasoningText": {"text": "Hm."}}},
                    {"text": "Looking."},
                    {"toolUse": {"toolUseId": "c1", "name": "zoom", "input": {"by": 2}}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"toolResult": {"toolUseId": "c1", "content": [{"json": {"cats": 1}}, BEDROCK_PICTURE]}},
                    {"text": "And?"},
                ],
            },
        ],
    },
}


@pytest.mark.parametrize("path", REQUESTS)
def test_one_conversation_reads_the_same_in_every_dialect(path):
    assert recognise("POST", path).read_request(path, REQUESTS[path]) == ModelRequest(
        "m", CONVERSATION, ("zoom",), True
    )


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("anthropic", {"messages": [{"content": [{"type": "tool_result", "is_error": True}]}]}),
        ("gemini", {"contents": [{"parts": [{"functionResponse": {"response": {"error": "no"}}}]}]}),
        ("bedrock", {"messages": [{"content": [{"toolResult": {"status": "error"}}]}]}),
    ],
)
def test_a_failed_tool_is_marked(name, body):
    [message] = BY_NAME[name].read_request("", body).messages
    assert [result.is_error for result in message.tool_results] == [True]


def test_the_neutral_form_survives_json_without_its_defaults():
    request = ModelRequest("m", CONVERSATION)
    assert msgspec.convert(msgspec.to_builtins(request), ModelRequest) == request
    assert msgspec.to_builtins(ToolResult("c1")) == {"type": "tool_result", "call_id": "c1"}
    assert msgspec.to_builtins(ModelReply()) == {}
    assert Usage(1, 2, 3, 4) + Usage(10, 20, 30, 40) == Usage(11, 22, 33, 44)


def chat_calls(*deltas):
    return [{"choices": [{"delta": {"tool_calls": [delta]}}]} for delta in deltas]


def call_delta(name=None, arguments=None, **members):
    return {"function": {"name": name, "arguments": arguments}, **members}


def block_start(index, **block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def block_delta(index, **delta):
    return {"type": "content_block_delta", "index": index, "delta": delta}


def response_event(kind, index, **members):
    return {"type": f"response.{kind}", "output_index": index, **members}


def candidate(*parts, **members):
    return {"candidates": [{"content": {"parts": list(parts)}, **members}]}


STREAMS = {
    "chat: id and name repeated": (
        "openai-chat",
        chat_calls(call_delta("f", '{"a"', id="1", index=0), call_delta("f", ":1}", id="1", index=0)),
        [ToolCall("1", "f", {"a": 1})],
    ),
    "chat: interleaved, with null and broken arguments": (
        "openai-chat",
        chat_calls(call_delta("f", id="1", index=0), call_delta("g", id="2", index=1), call_delta(None, "{", index=0)),
        [ToolCall("1", "f", "{"), ToolCall("2", "g")],
    ),
    "chat: one index for two calls": (
        "openai-chat",
        chat_calls(call_delta("f", "{}", id="1", index=0), call_delta("f", "{}", id="2", index=0)),
        [ToolCall("1", "f"), ToolCall("2", "f")],
    ),
    "chat: no index and empty ids": (
        "openai-chat",
        chat_calls(call_delta("f", "{}", id=""), call_delta("g", "{}", id="")),
        [ToolCall("", "f"), ToolCall("", "g")],
    ),
    "chat: legacy call, and a second choice": (
        "openai-chat",
        [
            {"choices": [{"delta": {"reasoning": "Hm.", "function_call": {"name": "f", "arguments": "[1"}}}]},
            {"choices": [{"delta": {"function_call": {"arguments": "]"}}}, {"index": 1, "delta": {"content": "No"}}]},
        ],
        [Reasoning("Hm."), ToolCall("", "f", [1])],
    ),
    "responses: cut short": (
        "openai-responses",
        [
            response_event("reasoning_summary_part.added", 0),
            response_event("reasoning_summary_text.delta", 0, delta="One"),
            response_event("reasoning_summary_part.added", 0),
            response_event("reasoning_summary_text.delta", 0, delta="Two"),
            response_event("output_item.added", 1, item={"type": "function_call", "call_id": "1", "name": "f"}),
            response_event("function_call_arguments.delta", 1, delta='{"a'),
        ],
        [Reasoning("One\n\nTwo"), ToolCall("1", "f", '{"a')],
    ),
    "responses: items only in their own events": (
        "openai-responses",
        [
            response_event("output_text.delta", 0, delta="Hi"),
            response_event("output_item.done", 0, item={"type": "message", "content": [{"text": "Hi"}]}),
            response_event("output_item.done", 1, item={"type": "custom_tool_call", "name": "patch", "input": "1"}),
            response_event("output_item.done", 2, item={"type": "shell_call", "action": {"commands": ["ls"]}}),
            response_event("output_item.done", 3, item={"type": "image_generation_call", "result": "a+b/"}),
            {"type": "response.completed", "response": {"status": "completed", "output": []}},
        ],
        [Text("Hi"), ToolCall("", "patch", "1"), ToolCall("", "shell", {"commands": ["ls"]}), PICTURE],
    ),
    "anthropic: a tool that the provider runs, and one with no input": (
        "anthropic",
        [
            block_start(0, type="server_tool_use", id="1", name="search", input={}),
            block_delta(0, partial_json='{"q": 1}'),
            {"type": "ping"},
            block_start(1, type="text", text="H"),
            block_delta(1, text="i"),
            block_start(2, type="tool_use", id="2", name="f", input={}),
            block_delta(2, partial_json=""),
        ],
        [Text("Hi"), ToolCall("2", "f")],
    ),
    "gemini: text on both sides of a call with no id": (
        "gemini",
        [candidate({"text": "A"}), candidate({"text": "B"}, {"functionCall": {"name": "f"}}), candidate({"text": "C"})],
        [Text("AB"), ToolCall("", "f"), Text("C")],
    ),
    "bedrock: padded payloads": (
        "bedrock",
        [
            {"contentBlockIndex": 0, "delta": {"text": "Hi"}, "p": "abc"},
            {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "1", "name": "f"}}},
            {"contentBlockIndex": 1, "delta": {"toolUse": {"input": "[1]"}}},
        ],
        [Text("Hi"), ToolCall("1", "f", [1])],
    ),
}


@pytest.mark.parametrize(("name", "documents", "parts"), STREAMS.values(), ids=STREAMS)
def test_odd_streams(name, documents, parts):
    assert list(read(name, documents).message.parts) == parts


def test_anthropics_running_totals_are_counted_once_and_include_the_cache():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 1}
    start = {"type": "message_start", "message": {"model": "m", "usage": usage}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}}
    assert read("anthropic", [start, end]) == ModelReply("m", usage=Usage(125, 9, 100, 0, 20), stop_reason="end_turn")


def test_geminis_array_stream_is_read_as_far_as_it_got():
    body = b"[" + b"\n,\r\n".join(
        json.dumps(each, indent=2).encode() for each in (candidate({"text": "A"}), candidate(finishReason=1))
    )
    assert BY_NAME["gemini"].read_reply(body + b"\n]").stop_reason == "STOP"
    assert BY_NAME["gemini"].read_reply(body[:-9]) == ModelReply(message=Message("assistant", (Text("A"),)))


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("openai-chat", b": waiting\n\n" + events({"error": {"message": "Busy"}}) + b"data: [DONE]\n\n"),
        ("openai-chat", b'[{"error": "Busy"}]'),
        ("openai-responses", events({"type": "error", "message": "Busy"})),
        ("openai-responses", events({"type": "response.failed", "response": {"error": {"message": "Busy"}}})),
        ("anthropic", events({"type": "ping"}, {"type": "error", "error": {"message": "Busy"}})),
        ("bedrock", encode_frame({":exception-type": "throttlingException"}, b'{"message": "Busy"}')),
        ("bedrock", encode_frame({":error-message": "Busy"}, b"")),
    ],
)
def test_errors_inside_a_successful_response(name, body):
    assert BY_NAME[name].read_reply(body).error == "Busy"


@pytest.mark.parametrize("name", BY_NAME)
@pytest.mark.parametrize(
    "body", [b"<h1>Bad gateway</h1>", b'{"cut', b"\xff\0" * 9, b"\0" * 64, b"[" * 100_000], ids=len
)
def test_a_body_in_no_dialect_is_an_error(name, body):
    assert BY_NAME[name].read_reply(body).error.startswith("unreadable reply: ")


def test_frames_are_read_up_to_a_cut():
    frame = encode_frame({"a": "é", "b": ""}, b"payload")
    for cut in range(len(frame)):
        assert list(read_frames(frame + frame[:cut])) == [({"a": "é", "b": ""}, b"payload")]


def spoiled(value):
    """Copies of a JSON value, each with one node replaced by something of another shape."""
    yield from (None, 7, "x", [[]], {"x": {}})
    if isinstance(value, dict):
        yield from (value | {key: wrong} for key, member in value.items() for wrong in spoiled(member))
    elif isinstance(value, list):
        yield from ([*value[:at], wrong, *value[at + 1 :]] for at, item in enumerate(value) for wrong in spoiled(item))


def is_well_typed(value):
    return msgspec.json.decode(msgspec.json.encode(value), type=type(value)) == value


@pytest.mark.parametrize("path", REQUESTS)
def test_a_request_of_the_wrong_shape_still_reads(path):
    dialect = recognise("POST", path)
    assert all(is_well_typed(dialect.read_request(path, body)) for body in spoiled(REQUESTS[path]))


@pytest.mark.parametrize(("name", "documents", "_"), STREAMS.values(), ids=STREAMS)
def test_a_stream_of_the_wrong_shape_still_reads(name, documents, _):
    assert all(is_well_typed(read(name, each)) for each in spoiled(documents) if isinstance(each, list))
