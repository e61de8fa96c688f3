"""aiohttp. It is given a stand-in connection, so its own code writes the request and parses the response."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import h11

from retape.base import frames
from retape.base.addresses import Address
from retape.engine import port
from retape.engine.port import Answer, Port, aio
from retape.engine.protocols.exchange import request_bytes
from retape.engine.protocols.http import Head, HttpCall, Request, passes_through
from retape.engine.protocols.websocket import is_handshake
from retape.seams.net.http import escapes
from retape.seams.net.sockets import loops, table
from retape.seams.patching import patch
from retape.wire.request import header

Real = Callable[..., Any]

_LIMITS = ("max_line_size", "max_field_size", "max_headers")


class _Live:
    """The real exchange, on a connection from the program's own connector."""

    def __init__(self, aiohttp: ModuleType, connect: Callable[[], Any], request: Any) -> None:
        self._aiohttp = aiohttp
        self._connect = connect
        self._request = request
        self._connection: Any = None
        self._payload: Any = None

    async def open(self, sent: Request, target: str, options: dict[str, Any]) -> Head:
        """`options` are those with which the program reads the response."""
        decompress = options.get("auto_decompress", True)
        limits = {name: options[name] for name in _LIMITS if name in options}
        try:
            self._connection = await self._connect()
        except TimeoutError as error:
            raise self._aiohttp.ConnectionTimeoutError(f"Connection timeout to host {self._request.url}") from error
        protocol, empty = self._connection.protocol, sent.method == "HEAD"
        protocol.set_response_params(skip_payload=empty, read_until_eof=True, auto_decompress=decompress, **limits)
        # Connecting through a proxy adds headers.
        headers = [
            *sent.headers,
            *((k, v) for k, v in self._request.headers.items() if not header(sent.headers, k.lower())),
        ]
        protocol.transport.write(request_bytes(sent._replace(headers=headers), target))
        message, self._payload = await protocol.read()
        while 100 <= message.code < 200:
            message, self._payload = await protocol.read()
        pairs = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in message.raw_headers]
        head = Head(message.code, message.reason, "HTTP/{}.{}".format(*message.version), pairs)
        return head.decoded() if decompress and message.compression and not empty else head

    def error(self, how: str) -> Any:
        if how == "timeout":
            return self._aiohttp.SocketTimeoutError("Timeout on reading data from socket")
        if how == "drop":
            return self._aiohttp.ServerDisconnectedError()
        return self._aiohttp.ClientPayloadError("Response payload is not completed")

    async def read(self) -> bytes | None:
        # An error must not overtake the bytes that came before it.
        if self._payload.exception() is not None and self._payload._buffer:
            return bytes(self._payload._read_nowait_chunk(-1))
        data = b""
        while not data and not self._payload.at_eof():
            data, _ = await self._payload.readchunk()
        if not data:
            self._connection.release()
        return data or None

    def close(self) -> None:
        if self._connection is not None:
            with port.unrecorded():
                self._connection.close()


class _Transport(asyncio.Transport):
    def __init__(self, lane: Port, request: Any, protocol: Any, live: _Live) -> None:
        super().__init__()
        self._lane = lane
        self._frames = frames.user_frames()
        self._request = request
        self._protocol = protocol
        self._live = live
        self._parser = h11.Connection(h11.SERVER, max_incomplete_event_size=2**20)
        self._sent: list[Any] = []
        self._call: HttpCall | None = None
        self._pending: Any = None
        self._unfed = b""
        self._opened = self._chunked = self._paused = self._closed = False
        self._options: dict[str, Any] = {}
        protocol.set_response_params = partial(self._set_response_params, protocol.set_response_params)

    def _set_response_params(self, real: Real, **options: Any) -> None:
        self._options = options
        real(**options)

    # The request

    def write(self, data: Any) -> None:
        try:
            self._parser.receive_data(bytes(data))
            while data and self._call is None and (event := self._parser.next_event()) is not h11.NEED_DATA:
                self._sent.append(event)
                if isinstance(event, h11.EndOfMessage):
                    self._start()
                elif isinstance(event, h11.Request) and self._parser.they_are_waiting_for_100_continue:
                    asyncio.get_running_loop().call_soon(self._protocol.data_received, b"HTTP/1.1 100 Continue\r\n\r\n")
        except BaseException as error:
            self._protocol.set_exception(error)

    def writelines(self, parts: Any) -> None:
        self.write(b"".join(parts))

    def _start(self) -> None:
        first, lane = self._sent[0], self._lane
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in first.headers.raw_items()]
        body = b"".join(event.data for event in self._sent[1:-1])
        sent = Request(first.method.decode(), str(self._request.url), headers, body)
        lane.waiting_at = self._frames
        try:
            call = self._call = HttpCall(lane, sent)
        finally:
            lane.waiting_at = []
        call.breaks_with(self._live.error)

        async def fetch() -> Head:
            return await self._live.open(call.outgoing() or sent, call.target(first.target.decode()), self._options)

        self._await(call.pull_head(fetch))

    # The response

    def _await(self, pending: Any) -> None:
        self._pending = pending
        pending.add_done_callback(self._answered)

    def _answered(self, pending: asyncio.Future[Answer]) -> None:
        call, self._pending = self._call, None
        assert call is not None
        try:
            answer = pending.result()
            if self._closed:
                return
            self._unfed += self._frame_data(call.data(answer)) if self._opened else self._frame_head(call.head(answer))
            # The program takes the last promised byte for the end, so the effect has to end first.
            if not call.complete:
                data, self._unfed = self._unfed, b""
                self._protocol.data_received(data)
            self._go_on()
        except BaseException as error:
            payload = self._protocol._payload if self._opened and not self._unfed else None
            (payload or self._protocol).set_exception(error)

    def _go_on(self) -> None:
        call = self._call
        if call and self._opened and not (self._pending or self._paused or self._closed or call.effect.ended):
            self._await(call.pull_data(self._live.read))

    def _frame_head(self, head: Head) -> bytes:
        assert self._call is not None
        self._opened = True
        headers = list(head.headers)
        self._chunked = not self._call.complete and not header(headers, "content-length")
        if self._chunked and not header(headers, "transfer-encoding"):
            headers.append(("Transfer-Encoding", "chunked"))
        lines = [f"HTTP/1.1 {head.status} {head.reason}", *(f"{name}: {value}" for name, value in headers), "", ""]
        return "\r\n".join(lines).encode("latin-1", "replace")

    def _frame_data(self, data: bytes | None) -> bytes:
        return b"%x\r\n%b\r\n" % (len(data or b""), data or b"") if self._chunked and data != b"" else data or b""

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        self._paused = False
        self._go_on()

    def is_closing(self) -> bool:
        return self._closed

    def get_write_buffer_size(self) -> int:
        return 0

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            if self._pending is not None:
                self._pending.abandon()
            if self._call is not None:
                self._call.close()
            self._live.close()

    abort = close


class _Owner:
    """The program's connector, except that a stand-in connection is closed, and never joins its pool."""

    def __init__(self, connector: Any, close: Callable[[], None]) -> None:
        self._connector = connector
        self._release = lambda *_, **__: close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connector, name)


async def _connect(aiohttp: ModuleType, real: Real, connector: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    lane, url = port.acting(), str(request.url)
    connect = partial(real, connector, request, *args, **kwargs)
    if lane is None:
        return await connect()
    if is_handshake(headers := list(request.headers.items())):
        address = Address(request.url.raw_host, request.url.port)
        if table.is_recorded(lane, address):
            return await _open_websocket(aiohttp, lane, address, connector, request, connect)
    if passes_through(lane, url) or escapes(lane, url, headers):
        connection = await lane.waits.aoutside(connect)
        lane.waits.expect(connection, lambda: True)
        connection.add_callback(lambda: lane.waits.expect(connection, None))
        return connection
    loop = asyncio.get_running_loop()
    protocol = aiohttp.client_proto.ResponseHandler(loop)
    transport = _Transport(lane, request, protocol, _Live(aiohttp, connect, request))
    protocol.connection_made(transport)
    return aiohttp.connector.Connection(_Owner(connector, transport.close), request.connection_key, protocol, loop)


async def _open_websocket(
    aiohttp: ModuleType, lane: Port, address: Address, connector: Any, request: Any, connect: Real
) -> Any:
    """The program's own connector makes the real connection, so its proxy, resolver and TLS settings hold."""
    loop = asyncio.get_running_loop()
    transport = loops.new_transport(lane, address, protocol := aiohttp.client_proto.ResponseHandler(loop))
    transport.connection.url = re.sub("^http", "ws", str(request.url))
    held: list[Any] = []

    async def really() -> None:
        held.append(await connect())
        transport.real = held[0].transport
        transport.real.set_protocol(transport.live)

    def release() -> None:
        transport.close()
        with port.unrecorded():
            for connection in held:
                inner = connection.protocol
                connection.close()
                # The connector waits for this when it is closed.
                inner.connection_lost(None)
        held.clear()

    transport.reopen = really
    await loops.connect(transport, really)
    transport.start()
    return aiohttp.connector.Connection(_Owner(connector, release), request.connection_key, protocol, loop)


def _close(real: Real, connector: Any, *args: Any, **kwargs: Any) -> Any:
    """A replay has no connections to wait for, so a recording does not wait for its own."""
    if port.here() is None:
        return real(connector, *args, **kwargs)
    with port.unrecorded():
        if closing := real(connector, *args, **kwargs):
            aio.close_later(lambda: asyncio.gather(*closing, return_exceptions=True))
    return []


def install(aiohttp: ModuleType) -> None:
    patch(aiohttp.BaseConnector, "connect")(partial(_connect, aiohttp))
    patch(aiohttp.BaseConnector, "_close")(_close)
