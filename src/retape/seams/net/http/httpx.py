"""httpx2 and httpx, which have the same transports."""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.engine.port import Port
from retape.engine.protocols.http import Head, HttpCall, Request, passes_through
from retape.seams.net.http import escapes
from retape.seams.net.sockets import outcomes
from retape.seams.patching import patch

Real = Callable[..., Any]

_NEXT_CHUNK = re.compile(rb"\r\n[1-9a-fA-F][0-9a-fA-F]*\r\n.", re.DOTALL)


def _pairs(headers: Any) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers.raw]


def _raw(headers: Any) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers]


def _is_mocked(lane: Port, transport: Any, method: str) -> bool:
    """respx answers below this seam, and has to see every call. What it lets through is recorded at the socket."""
    below = getattr(getattr(transport, "_pool", None), method, None)
    return str(getattr(below, "__module__", "")).startswith("respx") and lane.manifest.format_version > 1


class _NetworkStream:
    """A response's connection. The addresses that it gives are readings."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def get_extra_info(self, name: str) -> Any:
        if name in ("server_addr", "client_addr"):
            return outcomes.fact(name, lambda: self._real.get_extra_info(name), None)
        return self._real and self._real.get_extra_info(name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def _error(httpx: ModuleType, how: str) -> Any:
    if how == "timeout":
        return httpx.ReadTimeout("timed out")
    if how == "drop":
        return httpx.RemoteProtocolError("Server disconnected without sending a response.")
    return httpx.RemoteProtocolError("peer closed connection without sending complete message body")


class _Body:
    """The stream of the response that the program gets, and the real response behind it, if there is one."""

    def __init__(self, httpx: ModuleType, call: HttpCall, request: Any) -> None:
        self._httpx = httpx
        self._call = call
        self._request = request
        self._real: Any = None
        self._chunks: Any = None
        self._decoded = False
        call.breaks_with(partial(_error, httpx))

    def outgoing(self) -> Any:
        changed = self._call.outgoing()
        if changed is None:
            return self._request
        stream = self._httpx.ByteStream(changed.body)
        extensions = self._request.extensions
        return self._httpx.Request(
            changed.method, changed.url, headers=_raw(changed.headers), stream=stream, extensions=extensions
        )

    def opened(self, real: Any) -> Head:
        self._real = real
        head = Head(real.status_code, real.reason_phrase, real.http_version, _pairs(real.headers))
        encodings = {name.strip().lower() for name in real.headers.get_list("content-encoding", split_commas=True)}
        known = self._httpx._decoders.SUPPORTED_DECODERS
        self._decoded = bool(encodings) and encodings <= known.keys() and self._request.method != "HEAD"
        return head.decoded() if self._decoded else head

    def response(self, head: Head) -> Any:
        extensions: dict[str, Any] = {"http_version": head.version.encode(), "reason_phrase": head.reason.encode()}
        if self._real is not None:
            extensions = {**self._real.extensions, **extensions}
        extensions["network_stream"] = _NetworkStream(extensions.get("network_stream"))
        return self._httpx.Response(head.status, headers=_raw(head.headers), stream=self, extensions=extensions)


class _SyncBody(_Body):
    def _fetch(self) -> bytes | None:
        if self._chunks is None:
            self._chunks = filter(None, self._real.iter_bytes() if self._decoded else self._real.stream)
        return next(self._chunks, None)

    def __iter__(self) -> Iterator[bytes]:
        return iter(partial(self._call.read, self._fetch), None)

    def close(self) -> None:
        self._call.close()
        if self._real is not None:
            with port.unrecorded():
                self._real.close()


class _AsyncBody(_Body):
    async def _fetch(self) -> bytes | None:
        if self._chunks is None:
            self._chunks = aiter(self._real.aiter_bytes() if self._decoded else self._real.stream)
        while (data := await anext(self._chunks, None)) == b"":
            pass
        if data is None:
            # Here, so that the connection is back in its pool before the program's next request.
            await self._close_real()
        return data

    def _is_buffered(self) -> bool:
        """Whether h11 holds the start of the next chunk. If httpcore changes, each chunk only costs more."""
        try:
            state = self._real.stream._httpcore_stream._stream._connection._h11_state
            return not self._decoded and _NEXT_CHUNK.match(state._receive_buffer._data) is not None
        except AttributeError:
            return False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (data := await self._call.aread(self._fetch, buffered=self._is_buffered())) is not None:
            yield data

    async def _close_real(self) -> None:
        real, self._real = self._real, None
        if real is not None:
            await real.aclose()
            if hasattr(self._chunks, "aclose") and not self._chunks.ag_running:
                await self._chunks.aclose()

    async def aclose(self) -> None:
        self._call.close()
        if self._real is not None:
            await _close_unrecorded(self._close_real)


async def _close_unrecorded(close: Callable[[], Any]) -> None:

    if port.is_asyncio() and port.here() is not None:
        from retape.engine.port import aio

        aio.close_later(close)
    else:
        await close()


def install(httpx: ModuleType) -> None:
    if hasattr(httpx.HTTPTransport, "_retape"):
        return
    # httpx2 can stand in for httpx under that name, and is then met twice.
    httpx.HTTPTransport._retape = True
    sync_body = type("Body", (_SyncBody, httpx.SyncByteStream), {})
    async_body = type("Body", (_AsyncBody, httpx.AsyncByteStream), {})

    @patch(httpx.HTTPTransport, "handle_request")
    def handle(real: Real, transport: Any, request: Any) -> Any:
        lane = port.acting()
        if lane is None or _is_mocked(lane, transport, "handle_request"):
            return real(transport, request)
        url, headers = str(request.url), _pairs(request.headers)
        if passes_through(lane, url) or escapes(lane, url, headers):
            return lane.pass_through(partial(real, transport, request))
        call = HttpCall(lane, Request(request.method, url, headers, request.read()))
        body = sync_body(httpx, call, request)
        return body.response(call.open(lambda: body.opened(real(transport, body.outgoing()))))

    @patch(httpx.AsyncHTTPTransport, "handle_async_request")
    async def handle_async(real: Real, transport: Any, request: Any) -> Any:
        lane = port.acting()
        if lane is None or _is_mocked(lane, transport, "handle_async_request"):
            return await real(transport, request)
        url, headers = str(request.url), _pairs(request.headers)
        if passes_through(lane, url) or escapes(lane, url, headers):
            response = await lane.waits.aoutside(partial(real, transport, request))
            response.stream = passing_body(lane, response.stream)
            return response
        call = HttpCall(lane, Request(request.method, url, headers, await request.aread()))
        body = async_body(httpx, call, request)

        async def send() -> Head:
            head: Head = body.opened(await real(transport, body.outgoing()))
            return head

        try:
            return body.response(await call.aopen(send))
        except BaseException:
            await body.aclose()
            raise

    passing_body = type("Body", (_PassingBody, httpx.AsyncByteStream), {})

    for name in ("aclose", "__aexit__"):

        @patch(httpx.AsyncHTTPTransport, name)
        async def close(real: Real, *args: Any, **kwargs: Any) -> None:
            await _close_unrecorded(partial(real, *args, **kwargs))


class _PassingBody:
    """The body of a pass-through response. While a task waits for it, the replay must not think the task stuck."""

    def __init__(self, lane: Port, stream: Any) -> None:
        self._lane = lane
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:

        chunks = aiter(self._stream)
        while (data := await self._lane.waits.aoutside(lambda: anext(chunks, None))) is not None:
            yield data

    async def aclose(self) -> None:
        await _close_unrecorded(self._stream.aclose)
