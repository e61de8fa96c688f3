"""One exchange through the proxy: the engine's HttpCall, with an ASGI client on one side and httpx2 on the other.

The proxy cannot see how much of a response its client has read, only that the client has hung up. A recording ends
the call there. A replay hands over all that was recorded whether or not the client stays for it.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx2
from starlette.types import Receive, Send

from retape.base import machine
from retape.engine.port import Answer, Port, Unwind
from retape.engine.port.aio import PendingAnswer
from retape.engine.protocols.http import Head, HttpCall, Request
from retape.engine.replay.run import Replay
from retape.engine.run import Run
from retape.model import effects
from retape.wire.request import Headers, header

# These describe one connection, not the message.
_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "host", "expect"}
)
_ENCODINGS = ("gzip", "deflate")
# How much longer than in the recording a client may take to give up on a call.
_PATIENCE = 2.0
_MOST_SECONDS_TO_CONNECT = 10.0


class HungUp(Exception):
    """The client has gone."""


def end_to_end(headers: Headers, *also: str) -> Headers:
    dropped = {*_HOP, *also, *(name.strip() for name in header(headers, "connection").lower().split(","))}
    return [(name, value) for name, value in headers if name.lower() not in dropped]


def raw(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers]


class Relay:
    """Raises Unwind if the run cannot answer, and the upstream's error, live or recorded, if that failed."""

    def __init__(self, run: Run, request: Request, client: httpx2.AsyncClient | None) -> None:
        self._run = run
        self._request = request
        self._client = client
        self._call = HttpCall(Port.main(run), request)
        self._real: httpx2.Response | None = None
        self._chunks: AsyncIterator[bytes] | None = None
        self._answered = 0
        recorded = self._call.effect.recorded
        steps = list(map(effects.step_of, recorded.events if recorded else ()))
        self._cancelled = "cancel" in steps
        # After how many answers the recorded client gave up, if it did.
        self._gave_up_at: int | None = None
        if self._cancelled:
            self._gave_up_at = steps.index("cancel")
        elif recorded is not None and recorded.closed:
            self._gave_up_at = len(steps)

    async def run(self, receive: Receive, send: Send, relocate: Callable[[str], str]) -> None:
        call = self._call
        self._gone = asyncio.ensure_future(receive())
        try:
            answer = await self._next(lambda: call.pull_head(self._open))
            if answer is None:
                raise HungUp
            head = call.head(answer)
            # The server adds a date and a name of its own.
            passed = end_to_end(head.headers, "date", "server")
            headers = raw([(name, relocate(value) if name.lower() == "location" else value) for name, value in passed])
            # The client is done once it has all that was promised, so by then the call has to be in the store.
            while call.complete and await self._read() is not None:
                pass
            await send({"type": "http.response.start", "status": head.status, "headers": headers})
            last = b""
            while (data := await self._read()) is not None:
                if call.complete:
                    last += data
                else:
                    await send({"type": "http.response.body", "body": data, "more_body": True})
            await send({"type": "http.response.body", "body": last})
        finally:
            self._gone.cancel()
            call.close()
            if self._real is not None:
                await self._real.aclose()

    async def _read(self) -> bytes | None:
        call = self._call
        answer = None if call.effect.ended else await self._next(lambda: call.pull_data(self._fetch))
        return None if answer is None else call.data(answer)

    async def _next(self, pull: Callable[[], PendingAnswer]) -> Answer | None:
        """None where the recorded client stopped."""
        if self._answered == self._gave_up_at:
            await self._stop_as_recorded(pull)
            return None
        self._answered += 1
        pending = pull()
        either: list[asyncio.Future[Any]] = [pending, self._gone] if self._call.effect.live else [pending]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not pending.done():
                pending.abandon()
        if not pending.done():
            raise HungUp
        if pending.cancelled():
            raise ConnectionError("the recorded call was cancelled")
        return pending.result()

    async def _stop_as_recorded(self, pull: Callable[[], PendingAnswer]) -> None:
        """A client's timeout is its own, so the proxy keeps it waiting until that fires again."""
        run, recorded = self._run, self._call.effect.recorded
        assert recorded is not None and isinstance(run, Replay)
        ending = next(event for event in reversed(run.index.events) if event.caused_by == recorded.start.seq)
        # SDKs hang up at a stream's last event, without waiting to be told that it was the last.
        whole = self._call.complete or "stop_reason" in ending.payload
        if self._cancelled:
            pending = pull()
            pending.cancel()
            await asyncio.gather(pending, return_exceptions=True)
        self._call.close()
        if whole:
            return
        deadline = machine.monotonic() + (ending.duration or 0.0) + _PATIENCE
        if not self._answered:
            # The client's timer may have run while it was connecting, before the proxy saw the call.
            earlier = (event for event in run.index.events if event.seq < recorded.start.seq)
            since = max((event.timestamp for event in earlier if event.caused_by), default=run.manifest.started)
            deadline += min(max(recorded.start.timestamp - since, 0.0), _MOST_SECONDS_TO_CONNECT)
        while not self._gone.done() and not run.stopped and machine.monotonic() < deadline:
            await asyncio.wait([self._gone], timeout=0.1)
        if not self._gone.done():
            detail = f"the program waits for more of an answer that it gave up on before (event {ending.caused_by})"
            run.refuse(Port.main(run), "event_unexpected", detail)
            raise Unwind

    async def _open(self) -> Head:
        assert self._client is not None
        method, url, headers, body = self._request
        sent = [*end_to_end(headers, "accept-encoding", "content-length"), ("accept-encoding", ", ".join(_ENCODINGS))]
        request = httpx2.Request(method, url, headers=raw(sent), content=body)
        real = self._real = await self._client.send(request, stream=True)
        pairs = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in real.headers.raw]
        head = Head(real.status_code, real.reason_phrase, real.http_version, pairs)
        decoded = header(pairs, "content-encoding").lower() in _ENCODINGS and method != "HEAD"
        self._chunks = real.aiter_bytes() if decoded else real.aiter_raw()
        return head.decoded() if decoded else head

    async def _fetch(self) -> bytes | None:
        assert self._chunks is not None
        return await anext(self._chunks, None)
