"""The mock provider, as the real SDKs see it over loopback, and the loopback server under it."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import httpx2
import openai
import pytest
from google import genai
from starlette.applications import Starlette

from retape.model.conversation import Message, Reasoning, Text, ToolResult, Usage
from retape.model.errors import InvalidInput
from retape.server.loopback import LoopbackServer
from retape.server.mock import MockProvider, Reply, ToolCall
from retape.wire.dialects import recognise

CALLS = (ToolCall("call_1", "weather", {"city": "São Paulo"}), ToolCall("call_2", "clock", {}))
FULL = Reply("Let me  look\nthat up ☂.", CALLS, "Two tools will do.", usage=Usage(100, 30, 40, 10))
HELLO = [{"role": "user", "content": "Hello"}]
BEDROCK_HELLO = {"modelId": "vendor.m:0", "messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
CHAT = "/v1/chat/completions"

# A path and a body for each dialect, whole and streamed.
ENDPOINTS = [
    (CHAT, {}),
    (CHAT, {"stream": True, "stream_options": {"include_usage": True}}),
    ("/v1/responses", {}),
    ("/v1/responses", {"stream": True}),
    ("/v1/messages", {}),
    ("/v1/messages", {"stream": True}),
    ("/v1beta/models/m:generateContent", {}),
    ("/v1beta/models/m:streamGenerateContent?alt=sse", {}),
    ("/v1beta/models/m:streamGenerateContent", {}),
    ("/model/m/converse", {}),
    ("/model/m/converse-stream", {}),
]


@pytest.fixture(scope="module")
def http():
    with httpx2.Client(trust_env=False) as client:
        yield client


@pytest.fixture
def mock():
    with MockProvider(lambda request: FULL) as provider:
        yield provider


def openai_client(mock):
    # Strict validation holds every response and event to the SDK's own schema.
    return openai.OpenAI(base_url=mock.environ["OPENAI_BASE_URL"], api_key="fake", _strict_response_validation=True)


def anthropic_client(mock):
    return anthropic.Anthropic(base_url=mock.url, api_key="fake", _strict_response_validation=True)


def gemini_client(mock):
    return genai.Client(vertexai=False, api_key="fake", http_options={"base_url": mock.url})


def bedrock_client(mock):
    session = boto3.Session(aws_access_key_id="fake", aws_secret_access_key="fake", region_name="us-east-1")
    config = botocore.config.Config(retries={"total_max_attempts": 1}, defaults_mode="legacy")
    return session.client("bedrock-runtime", endpoint_url=mock.url, config=config)


@pytest.mark.parametrize("streamed", [False, True])
def test_openai_chat(mock, streamed):
    with openai_client(mock) as client:
        if streamed:
            options = {"include_usage": True}
            with client.chat.completions.stream(model="m", messages=HELLO, stream_options=options) as stream:
                completion = stream.get_final_completion()
        else:
            completion = client.chat.completions.create(model="m", messages=HELLO)
    said = completion.choices[0].message
    assert (said.content, said.reasoning_content) == (FULL.text, FULL.reasoning)
    assert tuple(ToolCall(c.id, c.function.name, json.loads(c.function.arguments)) for c in said.tool_calls) == CALLS
    assert (completion.choices[0].finish_reason, completion.usage.total_tokens) == ("tool_calls", 130)


@pytest.mark.parametrize("streamed", [False, True])
def test_openai_responses(mock, streamed):
    with openai_client(mock) as client:
        if streamed:
            with client.responses.stream(model="m", input="Hello") as stream:
                assert "".join(each.delta for each in stream if each.type == "response.output_text.delta") == FULL.text
                response = stream.get_final_response()
        else:
            response = client.responses.create(model="m", input="Hello")
    reasoning, _, *calls = response.output
    assert (response.output_text, reasoning.summary[0].text) == (FULL.text, FULL.reasoning)
    assert tuple(ToolCall(call.call_id, call.name, json.loads(call.arguments)) for call in calls) == CALLS
    assert response.usage.input_tokens_details.cached_tokens == 40


def test_a_tool_declared_as_custom_gets_its_raw_input():
    with MockProvider([Reply(tool_calls=[ToolCall(name="patch", arguments="-a\n+b\n")])]) as mock:
        tools = [{"type": "custom", "name": "patch"}]
        with openai_client(mock) as client, client.responses.stream(model="m", input="Edit", tools=tools) as stream:
            [call] = stream.get_final_response().output
    assert (call.type, call.input) == ("custom_tool_call", "-a\n+b\n")


@pytest.mark.parametrize("streamed", [False, True])
def test_anthropic(mock, streamed):
    with anthropic_client(mock) as client:
        if streamed:
            with client.messages.stream(model="m", max_tokens=99, messages=HELLO) as stream:
                message = stream.get_final_message()
        else:
            message = client.messages.create(model="m", max_tokens=99, messages=HELLO)
    thinking, text, *calls = message.content
    assert (text.text, thinking.thinking) == (FULL.text, FULL.reasoning)
    assert thinking.signature
    assert tuple(ToolCall(call.id, call.name, call.input) for call in calls) == CALLS
    assert (message.stop_reason, message.usage.input_tokens, message.usage.output_tokens) == ("tool_use", 60, 30)


@pytest.mark.parametrize("streamed", [False, True])
def test_gemini(mock, streamed):
    with gemini_client(mock) as client:
        if streamed:
            chunks = list(client.models.generate_content_stream(model="m", contents="Hello"))
        else:
            chunks = [client.models.generate_content(model="m", contents="Hello")]
    parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    assert "".join(part.text for part in parts if part.thought) == FULL.reasoning
    assert "".join(part.text for part in parts if part.text and not part.thought) == FULL.text
    assert tuple(ToolCall(c.id, c.name, c.args) for part in parts if (c := part.function_call)) == CALLS
    assert chunks[-1].usage_metadata.total_token_count == 130


def test_bedrock(mock):
    client = bedrock_client(mock)
    _, text, *calls = client.converse(**BEDROCK_HELLO)["output"]["message"]["content"]
    assert text == {"text": FULL.text}
    assert tuple(ToolCall(*call["toolUse"].values()) for call in calls) == CALLS

    events = list(client.converse_stream(**BEDROCK_HELLO)["stream"])
    deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
    assert "".join(delta.get("text", "") for delta in deltas) == FULL.text
    assert events[-1]["metadata"]["usage"]["totalTokens"] == 130
    assert [seen.request.model for seen in mock.requests] == ["vendor.m:0"] * 2


@pytest.mark.parametrize(("path", "body"), ENDPOINTS)
def test_each_dialect_reads_back_what_was_scripted(http, path, body):
    with MockProvider([FULL, Reply(), Reply("Slow down", status=429)]) as mock:
        full, empty, failed = (http.post(mock.url + path, json=body).content for _ in range(3))
    dialect = recognise("POST", path)
    reply = dialect.read_reply(full)
    assert reply.message == Message("assistant", (Reasoning(FULL.reasoning), Text(FULL.text), *CALLS))
    # Bedrock does not count reasoning apart.
    assert reply.usage == (Usage(100, 30, 40) if dialect.name == "bedrock" else FULL.usage)
    assert reply.stop_reason and reply.error is None
    assert dialect.read_reply(empty).message.parts == ()
    assert dialect.read_reply(failed).error == "Slow down"
    for cut in range(0, len(full), 23):
        assert FULL.text.startswith(dialect.read_reply(full[:cut]).message.text)


def test_an_error_status_is_each_sdks_own_error():
    with MockProvider(lambda request: Reply("No such model", status=404)) as mock:
        with openai_client(mock) as client, pytest.raises(openai.NotFoundError, match="No such model"):
            client.responses.create(model="m", input="Hello", stream=True)
        with anthropic_client(mock) as client, pytest.raises(anthropic.NotFoundError, match="not_found_error"):
            client.messages.create(model="m", max_tokens=9, messages=HELLO)
        with gemini_client(mock) as client, pytest.raises(genai.errors.ClientError, match="NOT_FOUND"):
            client.models.generate_content(model="m", contents="Hello")
        with pytest.raises(botocore.exceptions.ClientError, match=r"ResourceNotFoundException.*No such model"):
            bedrock_client(mock).converse(**BEDROCK_HELLO)


def test_a_retry_takes_the_next_reply_and_a_used_up_script_is_not_retried():
    script = [Reply(status=429, headers={"retry-after-ms": "1"}), Reply("At last")]
    with MockProvider(script) as mock, openai_client(mock) as client:
        assert client.responses.create(model="m", input="Hello").output_text == "At last"
        with pytest.raises(openai.BadRequestError, match="used up after 2"):
            client.responses.create(model="m", input="Again")
    assert len(mock.requests) == 3


def test_a_tool_loop_configured_by_environ_is_seen_in_neutral_form(monkeypatch):
    def script(request):
        results = request.messages[-1].tool_results
        return Reply(f"It is {results[0].content}.") if results else Reply(tool_calls=[ToolCall(name="clock")])

    with MockProvider(script) as mock:
        for name, value in mock.environ.items():
            monkeypatch.setenv(name, value)
        with openai.OpenAI() as client:
            asked = client.chat.completions.create(model="m", messages=HELLO).choices[0].message
            result = {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": "noon"}
            answer = client.chat.completions.create(model="m", messages=[*HELLO, asked, result])
    assert answer.choices[0].message.content == "It is noon."
    first, second = mock.requests
    assert (first.dialect, first.body["messages"]) == ("openai-chat", HELLO)
    assert first.headers["authorization"] == "Bearer " + mock.environ["OPENAI_API_KEY"]
    assert second.request.messages[-1].parts == (ToolResult(asked.tool_calls[0].id, "clock", "noon"),)


def test_ids_differ_from_one_response_to_the_next(http):
    with MockProvider([Reply(tool_calls=[ToolCall(name="clock")])] * 2) as mock:
        first, second = (http.post(mock.url + "/v1/messages", json={}).json() for _ in range(2))
    assert first["id"] != second["id"]
    assert first["content"][0]["id"] != second["content"][0]["id"]


@pytest.mark.parametrize(
    ("script", "path", "content", "status", "words"),
    [
        (lambda request: 1 / 0, CHAT, b"{}", 400, "ZeroDivisionError"),
        (["Hello"], CHAT, b"{}", 400, "not a Reply"),
        ([], CHAT, b"{", 400, "JSON object"),
        ([], "/v1/embeddings", b"{}", 404, "POST /v1/embeddings"),
    ],
)
def test_mistakes_are_explained(http, script, path, content, status, words):
    with MockProvider(script) as mock:
        response = http.post(mock.url + path, content=content)
    assert response.status_code == status
    assert words in response.json()["error"]["message"]


def test_a_delayed_reply_holds_up_neither_other_requests_nor_the_exit(http, caplog):
    arrived = threading.Event()

    def script(request):
        arrived.set()
        return Reply(request.model, delay=3600 if request.model == "slow" else 0)

    with ThreadPoolExecutor(1) as pool, MockProvider(script) as mock:
        slow = pool.submit(http.post, mock.url + CHAT, json={"model": "slow"})
        assert arrived.wait(30)
        assert http.post(mock.url + CHAT, json={"model": "quick"}).status_code == 200
        assert not slow.done()
    assert isinstance(slow.exception(), httpx2.TransportError)
    assert not caplog.records


def test_a_paced_stream_sends_its_first_chunk_at_once_and_can_be_abandoned(http, caplog):
    with (
        MockProvider([Reply("One two", chunk_delay=3600)]) as mock,
        http.stream("POST", mock.url + "/v1/messages", json={"stream": True}) as response,
    ):
        assert next(response.iter_lines()) == "event: message_start"
    assert not caplog.records


def test_a_port_is_refused_while_in_use_and_free_afterwards(http):
    with LoopbackServer(Starlette()) as first:
        assert http.get(first.url).status_code == 404
        with pytest.raises(InvalidInput, match="is in use"), LoopbackServer(Starlette(), port=first.port):
            pytest.fail("Two servers share a port.")
    with LoopbackServer(Starlette(), port=first.port) as second:
        assert second.url == first.url


def test_connections_do_not_wait_to_fill_a_packet(http, monkeypatch):
    accepted = []
    accept = socket.socket.accept
    monkeypatch.setattr(socket.socket, "accept", lambda self: accepted.append(accept(self)) or accepted[-1])
    with LoopbackServer(Starlette()) as server:
        http.get(server.url)
        assert accepted[0][0].getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_an_app_that_cannot_start_raises_instead_of_hanging():
    @asynccontextmanager
    async def lifespan(app):
        yield {"ratio": 1 / 0}

    with pytest.raises(RuntimeError, match="did not start"), LoopbackServer(Starlette(lifespan=lifespan)):
        pytest.fail("The server started.")
