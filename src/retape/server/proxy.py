"""The proxy: a loopback server that turns a program's HTTP calls into a run's effects, whatever its language.

Its first port stands for base URLs, and leads only to its upstreams. A second, for HTTPS_PROXY, leads to any host.
A replay connects to nothing but what is passed through. No web page is answered. What it refuses, and what a
replay lacks, gets a 400-class error in the providers' common shape, which no SDK retries.
"""

import logging
import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self
from urllib.parse import urljoin, urlsplit

import httpx2
from starlette.requests import ClientDisconnect
from starlette.requests import Request as Incoming
from starlette.responses import JSONResponse, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from retape.engine.port import Port, Unwind
from retape.engine.protocols.http import Request, passes_through
from retape.engine.replay.run import Replay
from retape.engine.run import Run
from retape.engine.runtime.outcome import Outcome
from retape.model.frozen import printable
from retape.model.masks import without_ports
from retape.server import tunnels
from retape.server.certificates import trust_named
from retape.server.loopback import LoopbackServer, is_loopback
from retape.server.proxy_clients import Caller
from retape.server.proxy_relay import HungUp, Relay, end_to_end, raw
from retape.server.proxy_routes import Upstream, is_base_url

MOST_BODY_BYTES = 256 * 2**20
_NAMED = re.compile(r"/@([\w.-]{1,64})(?=/)")
_KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key")
# How long calls whose clients have gone may take to wind down.
_SECONDS_TO_SETTLE = 2.0


class _Refused(Exception):
    def __init__(self, status: int, message: str, kind: str = "retape_refused") -> None:
        error = {"type": kind, "code": status, "message": printable(f"retape: {message}")}
        headers = {"x-should-retry": "false"} if status < 500 else {}
        self.response = JSONResponse({"type": "error", "error": error}, status, headers)


class _Cut(Exception):
    """ASGI has no way to cut a response short but to raise. It is no fault of the proxy's, so it is not logged."""


def _is_worth_logging(record: logging.LogRecord) -> bool:
    # The proxy has its own words for a WebSocket.
    about_websockets = str(record.msg).startswith(("Unsupported upgrade", "No supported WebSocket"))
    return not about_websockets and not (record.exc_info and record.exc_info[0] is _Cut)


logging.getLogger("uvicorn.error").addFilter(_is_worth_logging)


class Proxy:
    """Serves inside a `with` block. `run_for` names the run that a request belongs to."""

    def __init__(self, upstreams: Sequence[Upstream], run_for: Callable[[Caller], Run], *, port: int = 0) -> None:
        self.upstreams = upstreams
        # How many requests have reached a run.
        self.calls = 0
        # Where it listens, once it does.
        self.ports: list[int] = []
        self._run_for = run_for
        self._server = LoopbackServer(self._serve, port=port)
        self._tunnels: tunnels.Tunnels | None = None
        self._client: httpx2.AsyncClient | None = None
        # The run of each call that is under way.
        self._under_way: list[Run] = []
        self._changed = threading.Condition()

    @property
    def url(self) -> str:
        return self._server.url

    @property
    def environ(self) -> dict[str, str]:
        """The variables that point a program here."""
        return {upstream.variable: self.url + upstream.path for upstream in self.upstreams if upstream.variable}

    def __enter__(self) -> Self:
        self.ports = [self._server.__enter__().port]
        return self

    def open_tunnels(self, through: tunnels.Tunnels) -> str:
        """Listen on a second port, and give the URL for HTTPS_PROXY."""
        self._tunnels = through
        self.ports.append(self._server.listen_too(through.accept))
        return f"http://127.0.0.1:{self.ports[-1]}"

    def __exit__(self, *exc_info: object) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._under_way, _SECONDS_TO_SETTLE)
        self._server.__exit__(*exc_info)

    def is_busy(self, run: Run) -> bool:
        return run in self._under_way

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await receive()
            if self._client is not None:
                await self._client.aclose()
            await send({"type": "lifespan.shutdown.complete"})
            return
        try:
            with suppress(ClientDisconnect, HungUp):
                await self._answer(Incoming(scope, receive), send)
        except _Refused as refusal:
            await refusal.response(scope, receive, send)

    def _route(self, incoming: Incoming) -> tuple[Caller, Upstream | None, str]:
        """Who calls, the upstream whose base URL it used if it used one, and the real URL without its query."""
        headers, scope = incoming.headers, incoming.scope
        path, url = scope["raw_path"].decode("latin-1"), tunnels.target(scope)
        ports = (scope["client"][1], self._server.port)
        if url is not None and url.startswith(f"{self.url}/"):
            # Some clients send every call through HTTPS_PROXY, even one to a base URL on loopback.
            path, url = url.removeprefix(self.url), None
        if url is not None and not is_base_url(url):
            raise _Refused(400, "this port is for HTTPS_PROXY, and takes CONNECT or a whole URL")
        if headers.get("upgrade", "").lower() == "websocket":
            if url is not None and self._tunnels is not None:
                self._tunnels.cannot_carry(urlsplit(url).hostname or "", "the proxy does not carry WebSockets")
            # On 426, a client that can do without one falls back to HTTP at once.
            raise _Refused(400 if url is None else 426, "the proxy does not carry WebSockets")
        if url is not None:
            return Caller("", "", "", ports), None, url
        # A web page can reach loopback too, by a name of its own or with the browser's mark on it.
        if not is_loopback(headers.get("host", "")) or {"origin", "sec-fetch-site"} & {*headers}:
            raise _Refused(
                403, "the proxy answers only programs on this machine that call it as 127.0.0.1 or localhost"
            )
        named = _NAMED.match(path)
        for upstream in self.upstreams:
            if url := upstream.resolve(path[named.end() if named else 0 :]):
                break
        else:
            served = ", ".join(upstream.path for upstream in self.upstreams)
            raise _Refused(404, f"the proxy has no upstream for {path}. It serves: {served}")
        # Other kinds of authorization are signatures, new in every request.
        bearer = headers.get("authorization", "").partition("Bearer ")[2]
        key = next(filter(None, map(headers.get, _KEY_HEADERS)), bearer or incoming.query_params.get("key", ""))
        return Caller(named[1] if named else "", upstream.name, key, ports), upstream, url

    def _connect(self) -> httpx2.AsyncClient:
        if self._client is None:
            context = trust_named(httpx2.create_ssl_context(), os.environ)
            self._client = httpx2.AsyncClient(verify=context, timeout=None, limits=httpx2.Limits(max_connections=None))
        return self._client

    async def _pass_on(self, request: Request, incoming: Incoming, send: Send) -> None:
        """Send a call that is passed through, and keep nothing of it."""
        outgoing = httpx2.Request(request.method, request.url, headers=raw(request.headers), content=request.body)
        try:
            real = await self._connect().send(outgoing, stream=True)
        except httpx2.HTTPError as error:
            raise _Refused(502, f"{outgoing.url.host} failed: {error!r}", "retape_upstream_error") from None
        response = StreamingResponse(real.aiter_raw(), real.status_code)
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in real.headers.raw]
        response.raw_headers = raw(end_to_end(headers, "date", "server"))
        try:
            await response(incoming.scope, incoming.receive, send)
        except httpx2.HTTPError:
            raise _Cut from None
        finally:
            await real.aclose()

    async def _answer(self, incoming: Incoming, send: Send) -> None:
        caller, upstream, url = self._route(incoming)
        if query := incoming.scope["query_string"].decode("latin-1"):
            url = f"{url}?{query}"
        request = Request(incoming.method, url, end_to_end(incoming.headers.items()), await _body(incoming))
        run = self._run_for(caller)
        if upstream is None and passes_through(Port.main(run), url):
            await self._pass_on(request, incoming, send)
            return
        if upstream is not None and not run.replaying:
            self._check_not_self(upstream)
        client = None if run.replaying else self._connect()
        started = False

        async def sending(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        def relocate(location: str) -> str:
            """A client that followed a redirect to the real address would leave the proxy."""
            path = None if upstream is None else upstream.locate(urljoin(url, location))
            name = f"/@{caller.name}" if caller.name else ""
            return location if path is None else f"{self.url}{name}{path}"

        self.calls += 1
        self._under_way.append(run)
        try:
            await Relay(run, request, client).run(incoming.receive, sending, relocate)
        except HungUp:
            raise
        except (Exception, Unwind) as error:
            if started:
                raise _Cut from None
            if isinstance(error, Unwind):
                raise _Refused(400, _why_stopped(run), "retape_divergence") from None
            # An SDK retries this, as it would the failure itself.
            problem = run.redactor.text(f"{Upstream('', url).host} failed: {type(error).__name__}: {error}")
            raise _Refused(502, problem, "retape_upstream_error") from None
        finally:
            with self._changed:
                self._under_way.remove(run)
                self._changed.notify_all()

    def _check_not_self(self, upstream: Upstream) -> None:
        if without_ports(upstream.host) == "localhost" and upstream.host.endswith(f":{self._server.port}"):
            raise _Refused(400, f"{upstream.variable} named the proxy itself when that was started. Unset it there.")


async def _body(incoming: Incoming) -> bytes:
    parts, size = [], 0
    promised = int(incoming.headers.get("content-length", 0))
    async for part in incoming.stream():
        parts.append(part)
        size += len(part)
        if max(size, promised) > MOST_BODY_BYTES:
            raise _Refused(413, f"the proxy takes requests of up to {MOST_BODY_BYTES // 2**20} MB")
    return b"".join(parts)


def _why_stopped(run: Run) -> str:
    divergences = run.replayer.divergences if isinstance(run, Replay) else []
    return Outcome(divergences=divergences[-1:]).report() or "the session was cut short, and ends here"
