"""The proxy: a loopback server that turns a program's HTTP calls into a run's effects, whatever its language.

It connects only to its upstreams, and only while recording. It answers no web page. What it refuses, and what a
replay lacks, gets a 400-class error in the providers' common shape, which no SDK retries.
"""

import logging
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self
from urllib.parse import urljoin

import httpx2
from starlette.requests import ClientDisconnect
from starlette.requests import Request as Incoming
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from retape.engine.port import Unwind
from retape.engine.protocols.http import Request
from retape.engine.replay.run import Replay
from retape.engine.run import Run
from retape.engine.runtime.outcome import Outcome
from retape.model.compare import without_ports
from retape.model.frozen import printable
from retape.server.loopback import LoopbackServer, is_loopback
from retape.server.proxy_clients import Caller
from retape.server.proxy_relay import HungUp, Relay, end_to_end
from retape.server.proxy_routes import Upstream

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


logging.getLogger("uvicorn.error").addFilter(lambda record: not (record.exc_info and record.exc_info[0] is _Cut))


class Proxy:
    """Serves inside a `with` block. `run_for` names the run that a request belongs to."""

    def __init__(self, upstreams: Sequence[Upstream], run_for: Callable[[Caller], Run], *, port: int = 0) -> None:
        self.upstreams = upstreams
        # How many requests have reached a run.
        self.calls = 0
        self._run_for = run_for
        self._server = LoopbackServer(self._serve, port=port)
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
        self._server.__enter__()
        return self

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

    def _route(self, incoming: Incoming) -> tuple[Caller, Upstream, str]:
        headers, scope = incoming.headers, incoming.scope
        # A web page can reach loopback too, by a name of its own or with the browser's mark on it.
        if not is_loopback(headers.get("host", "")) or {"origin", "sec-fetch-site"} & {*headers}:
            raise _Refused(
                403, "the proxy answers only programs on this machine that call it as 127.0.0.1 or localhost"
            )
        if headers.get("upgrade", "").lower() == "websocket":
            raise _Refused(400, "the proxy does not carry WebSockets")
        path = scope["raw_path"].decode("latin-1")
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
        caller = Caller(named[1] if named else "", upstream.name, key, (scope["client"][1], self._server.port))
        query = scope["query_string"].decode("latin-1")
        return caller, upstream, f"{url}?{query}" if query else url

    async def _answer(self, incoming: Incoming, send: Send) -> None:
        caller, upstream, url = self._route(incoming)
        request = Request(incoming.method, url, end_to_end(incoming.headers.items()), await _body(incoming))
        run = self._run_for(caller)
        if not run.replaying:
            self._check_not_self(upstream)
            self._client = self._client or httpx2.AsyncClient(timeout=None, limits=httpx2.Limits(max_connections=None))
        started = False

        async def sending(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        def relocate(location: str) -> str:
            """A client that followed a redirect to the real address would leave the proxy."""
            path = upstream.locate(urljoin(url, location))
            client = f"/@{caller.name}" if caller.name else ""
            return location if path is None else f"{self.url}{client}{path}"

        self.calls += 1
        self._under_way.append(run)
        try:
            await Relay(run, request, self._client).run(incoming.receive, sending, relocate)
        except HungUp:
            raise
        except (Exception, Unwind) as error:
            if started:
                raise _Cut from None
            if isinstance(error, Unwind):
                raise _Refused(400, _why_stopped(run), "retape_divergence") from None
            # An SDK retries this, as it would the failure itself.
            problem = run.redactor.text(f"{upstream.host} failed: {type(error).__name__}: {error}")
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
