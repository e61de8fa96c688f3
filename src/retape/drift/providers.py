"""The provider that a runtime talks to: it plays the transcript's replies, or forwards to a real endpoint.

Either way it tells the observer of every exchange. A runtime holds only a key made for its session; the real key is
added here, outside the jail, and only to model calls.
"""

import os
import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cache
from ssl import SSLContext
from urllib.parse import urlsplit

import httpx2
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from retape.drift import tools
from retape.drift.masks import map_text, under
from retape.drift.observer import Observer
from retape.drift.transcripts import Step
from retape.launch.jail import Scratch
from retape.model.conversation import Message, ModelReply, Text, ToolCall
from retape.model.errors import InvalidInput
from retape.server.loopback import LoopbackServer
from retape.server.mock import Reply, SeenRequest
from retape.server.mock.openai_chat import openai_error
from retape.server.mock.provider import respond, spoken
from retape.server.mock.writer import estimate_usage
from retape.wire.dialects import Dialect
from retape.wire.dialects.loose import decode, mapping

_FORWARDED = ("accept", "content-type", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta")
_RETURNED = ("content-type", "retry-after", "retry-after-ms", "x-should-retry")


def _refusal(status: int, message: str) -> Response:
    return JSONResponse(openai_error(status, message), status)


def _is_compaction(seen: SeenRequest) -> bool:
    """Codex asks for a summary at the same path as for a reply."""
    return mapping(decode(seen.headers.get("x-codex-turn-metadata", ""))).get("request_kind") == "compaction"


class _Provider(ABC):
    def __init__(self, observer: Observer) -> None:
        self.key = f"retape-{secrets.token_hex(12)}"
        self.server = LoopbackServer(Starlette(routes=[Route("/{path:path}", self._handle, methods=["GET", "POST"])]))
        self._observer = observer
        self.begin([Step()])

    @property
    def environ(self) -> dict[str, str]:
        urls = {"OPENAI_BASE_URL": f"{self.server.url}/v1", "ANTHROPIC_BASE_URL": self.server.url}
        return urls | {"OPENAI_API_KEY": self.key, "ANTHROPIC_API_KEY": self.key}

    def begin(self, steps: list[Step]) -> None:
        """A turn starts, in which the transcript has these replies."""
        self._steps, self._position = steps, -1

    async def _handle(self, http: Request) -> Response:
        url = str(http.url)
        if (dialect := spoken(http.method, url)) is None:
            return _refusal(404, f"retape drift answers only model calls, and {http.url.path} is not one.")
        try:
            raw = await http.body()
        except ClientDisconnect:
            raw = b""
        if not isinstance(body := decode(raw), dict):
            return _refusal(400, "The request's body is not a JSON object.")
        seen = SeenRequest(dialect.name, url, dict(http.headers), body, dialect.read_request(url, body))
        self._observer.request(seen.request)
        return await self._answer(seen, raw, dialect)

    @abstractmethod
    async def _answer(self, seen: SeenRequest, raw: bytes, dialect: Dialect) -> Response: ...


class Scripted(_Provider):
    """Paths under `folder`, where the transcript was made, become paths in the workspace."""

    def __init__(self, observer: Observer, scratch: Scratch, folder: str) -> None:
        super().__init__(observer)
        self._scratch = scratch
        self._folder = under(folder) if folder else None
        self._previous = b""
        self._count = 0

    async def _answer(self, seen: SeenRequest, raw: bytes, dialect: Dialect) -> Response:
        offered = tools.declared(seen.body)
        if _is_compaction(seen):
            step = Step("The conversation so far was played from a transcript.")
        else:
            # A request that is sent again gets the same reply.
            self._position += self._position < 0 or raw != self._previous
            self._previous, step = raw, self._steps[min(self._position, len(self._steps) - 1)]
        calls = []
        for use in step.tools:
            call = ToolCall("", use.call.name, map_text(use.call.arguments, self._moved))
            for native, meant in tools.translate(call, offered, self._scratch.workspace, self._scratch.contents):
                self._count += 1
                calls.append(ToolCall(f"call_drift{self._count:06}", native.name, native.arguments))
                self._observer.means(calls[-1], meant)
        reply = Reply(step.text, calls)
        usage = estimate_usage(reply, seen.body)
        self._observer.reply(ModelReply(seen.request.model, Message("assistant", (Text(step.text), *calls)), usage))
        return respond(replace(reply, usage=usage), replace(seen, body=seen.body | {"tools": offered}))

    def _moved(self, text: str) -> str:
        return self._folder.sub(lambda _: self._scratch.workspace, text) if self._folder else text


@dataclass(frozen=True)
class Endpoint:
    """A base URL as an SDK takes it. Without `key_variable`, the key is in OPENAI_API_KEY or ANTHROPIC_API_KEY."""

    url: str
    key_variable: str | None = None

    def __post_init__(self) -> None:
        try:
            parts = httpx2.URL(self.url)
        except httpx2.InvalidURL as error:
            raise InvalidInput(f"--provider-url is not a URL: {error}") from None
        if parts.scheme not in ("http", "https") or not parts.host:
            raise InvalidInput("--provider-url must start with http:// or https:// and name a host")

    def require_key(self) -> None:
        if self.key_variable and not os.environ.get(self.key_variable):
            raise InvalidInput(f"--provider-key-env names {self.key_variable}, which is not set")

    def address(self, url: str, dialect: str) -> str:
        base, asked = urlsplit(self.url), urlsplit(url)
        prefix = base.path.rstrip("/")
        has_version = prefix.endswith("/v1") or (prefix and dialect.startswith("openai"))
        path = prefix + (asked.path.removeprefix("/v1") if has_version else asked.path)
        return base._replace(path=path, query=base.query or asked.query).geturl()

    def key(self, dialect: str) -> str:
        usual = "ANTHROPIC_API_KEY" if dialect == "anthropic" else "OPENAI_API_KEY"
        return os.environ.get(self.key_variable or usual, "").strip()


@cache
def _trust() -> SSLContext:
    return httpx2.create_ssl_context()


class Live(_Provider):
    def __init__(self, observer: Observer, endpoint: Endpoint) -> None:
        super().__init__(observer)
        self._endpoint = endpoint

    async def _answer(self, seen: SeenRequest, raw: bytes, dialect: Dialect) -> Response:
        if self.key not in seen.headers.get("authorization", "") + seen.headers.get("x-api-key", ""):
            return self._failed(401, "The request lacks the key that is in the runtime's OPENAI_API_KEY.")
        if ".." in urlsplit(seen.url).path:
            return self._failed(404, "The request's path leaves the endpoint.")
        headers = {name: seen.headers[name] for name in _FORWARDED if name in seen.headers}
        if key := self._endpoint.key(dialect.name):
            headers |= {"x-api-key": key} if dialect.name == "anthropic" else {"authorization": f"Bearer {key}"}
        address = self._endpoint.address(seen.url, dialect.name)
        # A runtime acts on a reply's last chunk at once, so it gets none until the observer knows the whole reply.
        # The turn's own timeout bounds the wait.
        turn, response, cause = self._steps, None, ""
        try:
            async with httpx2.AsyncClient(timeout=None, verify=_trust()) as client:
                response = await client.post(address, content=raw, headers=headers)
        except httpx2.HTTPError as error:
            cause = type(error).__name__
        if turn is not self._steps:
            return _refusal(504, "The turn ended before this reply came.")
        if response is None:
            return self._failed(502, f"No answer from {urlsplit(address).hostname}: {cause}")
        body = response.content
        if response.is_success:
            self._observer.reply(dialect.read_reply(body))
        else:
            # Some endpoints quote a key that they refuse.
            body = body.replace(key.encode(), b"<key>") if key else body
            self._observer.reply(ModelReply(error=f"{response.status_code} {dialect.read_reply(body).error or ''}"))
        returned = {name: response.headers[name] for name in _RETURNED if name in response.headers}
        return Response(body, response.status_code, returned)

    def _failed(self, status: int, message: str) -> Response:
        self._observer.reply(ModelReply(error=message))
        return _refusal(status, message)
