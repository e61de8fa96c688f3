"""The mock provider's server: it recognises each request's dialect, asks the script, and has a writer answer.

The script is asked on the server's one thread, in the order in which requests arrive, so it needs no locks and must not
block. Delays overlap. A fault of the script's is answered with a 400, which no SDK retries.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from retape.model.conversation import ModelRequest
from retape.server.loopback import LoopbackServer
from retape.server.mock.anthropic import AnthropicWriter
from retape.server.mock.bedrock import BedrockWriter
from retape.server.mock.gemini import GeminiWriter
from retape.server.mock.openai_chat import OpenAIChatWriter, openai_error
from retape.server.mock.openai_responses import OpenAIResponsesWriter
from retape.server.mock.script import Reply, Script
from retape.server.mock.writer import Writer
from retape.wire.dialects import Dialect, recognise
from retape.wire.dialects.loose import Object, decode

_WRITERS: dict[str, type[Writer]] = {
    "openai-chat": OpenAIChatWriter,
    "openai-responses": OpenAIResponsesWriter,
    "anthropic": AnthropicWriter,
    "gemini": GeminiWriter,
    "bedrock": BedrockWriter,
}


@dataclass(frozen=True)
class SeenRequest:
    """A model call as the mock provider received it. Header names are in lower case."""

    dialect: str
    url: str
    headers: dict[str, str]
    body: Object
    request: ModelRequest


class MockProvider:
    """Serves `script` inside a `with` block: replies in order, or a function from each request to its reply."""

    def __init__(self, script: Script, *, port: int = 0) -> None:
        self.requests: list[SeenRequest] = []
        self._script = script if callable(script) else _in_order(script)
        route = Route("/{path:path}", self._answer, methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
        self._server = LoopbackServer(Starlette(routes=[route]), port=port)

    @property
    def url(self) -> str:
        return self._server.url

    @property
    def environ(self) -> dict[str, str]:
        """The variables that point the openai and anthropic SDKs here. The keys are fake, and any key is accepted."""
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "sk-mock-openai-key-000000000000",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "sk-ant-mock-anthropic-key-000000000000",
        }

    def __enter__(self) -> Self:
        self._server.__enter__()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._server.__exit__(*exc_info)

    async def _answer(self, http: Request) -> Response:
        url = str(http.url)
        if (dialect := spoken(http.method, url)) is None:
            problem = f"The mock provider answers only model calls, and {http.method} {http.url.path} is not one."
            return JSONResponse(openai_error(400, problem), 404)
        try:
            body = decode(await http.body())
        except ClientDisconnect:
            body = None

        request = dialect.read_request(url, body)
        seen = SeenRequest(dialect.name, url, dict(http.headers), body if isinstance(body, dict) else {}, request)
        if isinstance(body, dict):
            self.requests.append(seen)
            reply = self._ask_script(request)
        else:
            reply = _refusal("The mock provider expects a JSON object as the request's body.")

        if reply.delay:
            await asyncio.sleep(reply.delay)
        return respond(reply, seen)

    def _ask_script(self, request: ModelRequest) -> Reply:
        try:
            reply: object = self._script(request)
        except Exception as error:
            return _refusal(f"The mock provider's script raised {error!r}.")
        if not isinstance(reply, Reply):
            return _refusal(f"The mock provider's script gave {reply!r}, which is not a Reply.")
        return reply


def _in_order(replies: Sequence[Reply]) -> Callable[[ModelRequest], Reply]:
    remaining = iter(replies)
    used_up = _refusal(f"The mock provider's script is used up after {len(replies)} request(s). Add a Reply to it.")
    return lambda request: next(remaining, used_up)


def _refusal(message: str) -> Reply:
    return Reply(message, status=400, headers={"x-should-retry": "false"})


def spoken(method: str, url: str) -> Dialect | None:
    """The dialect of a request, if the mock can answer in it."""
    dialect = recognise(method, url)
    return dialect if dialect is not None and dialect.name in _WRITERS and method == "POST" else None


def respond(reply: Reply, seen: SeenRequest) -> Response:
    """A reply in the dialect of the request that it answers."""
    writer = _WRITERS[seen.dialect](reply, model=seen.request.model or "mock", url=seen.url, body=seen.body)
    if reply.status >= 400:
        error = writer.error(reply.status, reply.text or f"The mock provider was scripted to answer {reply.status}.")
        return JSONResponse(error, reply.status, {**writer.error_headers(reply.status), **reply.headers})
    if seen.request.stream:
        chunks = _paced(writer.stream(), reply.chunk_delay)
        return StreamingResponse(chunks, reply.status, reply.headers, writer.stream_type)
    return JSONResponse(writer.whole(), reply.status, reply.headers)


async def _paced(chunks: Iterator[bytes], pause: float) -> AsyncIterator[bytes]:
    for index, chunk in enumerate(chunks):
        if index:
            # Even with no pause, this lets concurrent streams interleave.
            await asyncio.sleep(pause)
        yield chunk
