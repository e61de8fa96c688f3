"""The calls that format 1 held as plain HTTP, and the newer parts of the older dialects."""

import json
from base64 import b64encode

import httpx2
import msgspec
import pytest
from support.transcripts import Result

import retape
from retape.mock import MockProvider
from retape.model.conversation import ToolCall, Usage
from retape.model.event import Event
from retape.wire import mcp
from retape.wire.dialects import recognise
from retape.wire.dialects.frames import encode_frame
from retape.wire.transcript import entries

ASK = [{"role": "user", "content": "Fare?"}]
CHAT = {"model": "m", "messages": ASK}
INPUT = {"model": "m", "input": "Fare?"}
PORTO = {"to": "Porto"}
INVOKE, INVOKE_STREAM = "/model/m/invoke", "/model/m/invoke-with-response-stream"


def events(*documents):
    return b"".join(b"data: %s\n\n" % json.dumps(document).encode() for document in documents)


def chunks(*documents):
    wrapped = ({"bytes": b64encode(json.dumps(document).encode()).decode()} for document in documents)
    return b"".join(encode_frame({":event-type": "chunk"}, json.dumps(each).encode()) for each in wrapped)


def lines(*documents):
    return b"".join(json.dumps(document).encode() + b"\n" for document in documents)


def gemini(**call):
    return {"candidates": [{"content": {"parts": [{"functionCall": call}]}}]}


def output(*items):
    return {"output": list(items), "usage": {"input_tokens": 7, "output_tokens": 3}}


USE = {"type": "tool_use", "id": "c", "name": "fare", "input": PORTO}
STEP = {"type": "function_call", "id": "c", "name": "fare", "arguments": PORTO}
TOTALS = {"total_input_tokens": 7, "total_output_tokens": 2, "total_thought_tokens": 1}
CALLS = {
    "Claude on Bedrock": (
        *(INVOKE, CHAT, {"type": "message", "content": [USE], "usage": {"input_tokens": 7, "output_tokens": 3}}),
        *("", [("fare", PORTO)]),
    ),
    "Claude on Bedrock, streamed": (
        INVOKE_STREAM,
        CHAT,
        chunks(
            {"type": "message_start", "message": {"usage": {"input_tokens": 7}}},
            {"type": "content_block_delta", "index": 0, "delta": {"text": "80"}},
            {"type": "message_delta", "usage": {"output_tokens": 3}},
            {"type": "message_stop", "amazon-bedrock-invocationMetrics": {"inputTokenCount": 7, "outputTokenCount": 3}},
        ),
        *("80", []),
    ),
    "Nova, streamed": (
        INVOKE_STREAM,
        {"messages": [{"role": "user", "content": [{"text": "Fare?"}]}]},
        chunks(
            {"messageStart": {"role": "assistant"}},
            {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "80"}}},
            {"metadata": {"usage": {"inputTokens": 7, "outputTokens": 3}}},
        ),
        *("80", []),
    ),
    "Llama, streamed": (
        INVOKE_STREAM,
        {"prompt": "Fare?"},
        chunks(
            {"generation": "8", "prompt_token_count": 7, "generation_token_count": 1},
            {"generation": "0", "prompt_token_count": None, "generation_token_count": 3},
        ),
        *("80", []),
    ),
    "Titan": (
        INVOKE,
        {"inputText": "Fare?", "textGenerationConfig": {}},
        {"inputTextTokenCount": 7, "results": [{"outputText": "80", "tokenCount": 3}]},
        *("80", []),
    ),
    "Ollama's chat": (
        "/api/chat",
        CHAT,
        lines(
            {"message": {"content": "8"}},
            {"message": {"content": "0", "tool_calls": [{"function": {"name": "fare", "arguments": PORTO}}]}},
            {"done": True, "prompt_eval_count": 7, "eval_count": 3},
        ),
        *("80", [("fare", PORTO)]),
    ),
    "Ollama's generate": (
        *("/api/generate", {"model": "m", "prompt": "Fare?"}),
        *({"response": "80", "done": True, "prompt_eval_count": 7, "eval_count": 3}, "80", []),
    ),
    "an interaction": (
        "/v1beta/interactions",
        INPUT,
        {"steps": [{"type": "user_input", "content": "Fare?"}, {"type": "google_search_call"}, STEP], "usage": TOTALS},
        *("", [("fare", PORTO)]),
    ),
    "an interaction, streamed": (
        "/v1beta/interactions",
        {"model": "m", "input": [{"type": "user_input", "content": [{"type": "text", "text": "Fare?"}]}]},
        events(
            {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
            {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": "80"}},
            {"event_type": "step.start", "index": 1, "step": STEP | {"arguments": {}}},
            {
                "event_type": "step.delta",
                "index": 1,
                "delta": {"type": "arguments_delta", "arguments": '{"to":"Porto"}'},
            },
            {"event_type": "interaction.completed", "interaction": {"status": "completed", "usage": TOTALS}},
        ),
        *("80", [("fare", PORTO)]),
    ),
    "a compaction": ("/v1/responses/compact", INPUT, output(*ASK, {"type": "compaction"}), "", []),
    "computer actions and a tool search": (
        "/v1/responses",
        INPUT,
        output(
            {"type": "computer_call", "call_id": "a", "actions": [{"type": "wait"}]},
            {"type": "tool_search_call", "call_id": "b", "execution": "client", "arguments": PORTO},
            {"type": "tool_search_call", "execution": "server", "arguments": PORTO},
        ),
        *("", [("computer", {"actions": [{"type": "wait"}]}), ("tool_search", PORTO)]),
    ),
    "partial arguments": (
        "/v1beta/models/m:streamGenerateContent",
        {"contents": [{"role": "user", "parts": [{"text": "Fare?"}]}]},
        events(
            gemini(name="fare", willContinue=True),
            gemini(partialArgs=[{"jsonPath": "$.legs[0].to", "stringValue": "Por"}], willContinue=True),
            gemini(partialArgs=[{"jsonPath": "$.legs[0].to", "stringValue": "to"}], willContinue=True),
            gemini(partialArgs=[{"jsonPath": "$['a b']", "boolValue": False}], willContinue=True),
            gemini(),
            gemini(name="hold", partialArgs=[{"jsonPath": "$.n", "numberValue": 2}]),
            {"usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3}},
        ),
        *("", [("fare", {"legs": [PORTO], "a b": False}), ("hold", {"n": 2})]),
    ),
}


@pytest.mark.parametrize(("path", "asked", "answer", "text", "calls"), CALLS.values(), ids=CALLS)
def test_a_call_gives_its_prompt_reply_and_tokens(path, asked, answer, text, calls):
    dialect = recognise("POST", path, asked)
    request = dialect.read_request(path, asked)
    assert (request.model, [(each.role, each.text) for each in request.messages]) == ("m", [("user", "Fare?")])
    reply = dialect.read_reply(answer if isinstance(answer, bytes) else json.dumps(answer).encode())
    assert (reply.message.text, [(call.name, call.arguments) for call in reply.message.tool_calls]) == (text, calls)
    assert (reply.usage.input_tokens, reply.usage.output_tokens, reply.error) == (7, 3, None)


def test_iterations_hold_all_that_was_billed_and_a_fallback_names_its_model():
    steps = [{"input_tokens": 100, "cache_creation_input_tokens": 5000, "output_tokens": 130}, {"input_tokens": 20}]
    reply = recognise("POST", "/v1/messages").read_reply(
        events(
            {"type": "message_start", "message": {"model": "first", "usage": {"input_tokens": 20}}},
            {
                "type": "content_block_start",
                "index": 0,
                "content_block": {"type": "fallback", "to": {"model": "second"}},
            },
            {"type": "message_delta", "usage": {"iterations": steps, "output_tokens_details": {"thinking_tokens": 4}}},
        )
    )
    assert (reply.model, reply.usage) == ("second", Usage(5120, 130, 0, 4, 5000))


@pytest.mark.parametrize("path", ["/api/chat", "/api/generate", "/v1/interactions", "/embeddings"])
def test_a_path_that_other_services_use_needs_the_body_too(path):
    assert recognise("POST", path, {"messages": ASK, "text": "Hi"}) is None


@pytest.fixture
def provider():
    with MockProvider([]) as running:
        yield running


@pytest.mark.filterwarnings("ignore:The session holds no lanes")
@pytest.mark.parametrize("version", [1, 2])
def test_embeddings_cost_tokens_and_a_format_1_session_that_holds_them_replays(tmp_path, provider, version):
    url = f"{provider.url}/v1/embeddings"
    answer = {"status": {"code": 200}, "body": {"string": '{"usage": {"prompt_tokens": 9}}'}}
    request = {"method": "POST", "uri": url, "body": json.dumps(INPUT), "headers": {"content-type": "application/json"}}
    (tmp_path / "c.json").write_text(json.dumps({"interactions": [{"request": request, "response": answer}]}))
    manifest, held = Result(tmp_path / "c.json").sessions[0]
    if version == 1:
        held = [msgspec.structs.replace(e, type=e.type.replace("llm", "http"), category="system") for e in held]
    with retape.open_store(":memory:") as store:
        store.add(manifest.with_(format_version=version), held)
        with retape.replay(manifest.id, store=store):
            assert httpx2.post(url, json=INPUT).json() == {"usage": {"prompt_tokens": 9}}
        said = retape.analyze(store).conversation
    assert (said.user_turns, said.model_calls, said.token_usage.input_tokens) == (0, version - 1, 9)


def test_an_mcp_call_that_asks_for_input_is_one_call_with_its_structured_value():
    results = [{"resultType": "input_required", "requestState": "s"}, {"content": [], "structuredContent": PORTO}]
    noted = []
    for more, result in zip([{}, {"requestState": "s"}], results, strict=True):
        noted.append(("tool:call", mcp.tool_call({"method": "tools/call", "params": {"name": "fare", **more}})[1]))
        noted.append(("tool:result", mcp.tool_result({"jsonrpc": "2.0", "result": result})[1]))
    made = (
        Event(seq=seq, timestamp=0.0, type=type, category="tool", payload={**payload, "via": "mcp"})
        for seq, (type, payload) in enumerate(noted)
    )
    read = list(entries(made))
    assert [call for entry in read for call in entry.calls] == [ToolCall("", "fare")]
    waiting, done = (entry.messages[0].tool_results[0].content for entry in read[1::2])
    assert waiting.startswith("(not finished)") and done == '{"to":"Porto"}'
