"""Stands in for an asyncio transport. The real one, if there is one, is hidden behind it, and alone speaks TLS.

The connection has a lane of its own, in which it reads ahead and calls the program's protocol.
"""

import asyncio
import socket
import ssl
from _thread import get_ident
from asyncio.trsock import TransportSocket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from retape.base import frames
from retape.engine import port
from retape.engine.port import Answer, Port, aio
from retape.engine.protocols.exchange import Exchange
from retape.seams.net.sockets import outcomes, table
from retape.seams.net.sockets.opened import Opened, dial, peer_name

# The real transport stops reading when this many bytes have come that the program has not asked for. It is
# large, since uvloop drops what it holds if a TLS server hangs up meanwhile.
_READ_AHEAD = 2**24
_FACTS = ("peername", "sockname", "peercert", "cipher")


class _Live(asyncio.Protocol):
    """The real transport's protocol."""

    def __init__(self, stand_in: "Transport") -> None:
        self._stand_in = stand_in

    def connection_made(self, transport: Any) -> None:
        self._stand_in.real = transport

    def data_received(self, data: bytes) -> None:
        self._stand_in.arrived(data)

    def eof_received(self) -> bool:
        return self._stand_in.hung_up()

    def connection_lost(self, error: Exception | None) -> None:
        self._stand_in.real_lost(error)

    def pause_writing(self) -> None:
        self._stand_in.pass_on("pause_writing")

    def resume_writing(self) -> None:
        self._stand_in.pass_on("resume_writing")


class Transport(asyncio.Transport):
    real: Any = None

    def __init__(self, opened: Opened, protocol: Any) -> None:
        super().__init__()
        self.opened, self.connection = opened, opened.connection
        self.live = _Live(self)
        # Makes the real connection when a fork needs one that was only replayed.
        self.reopen: Callable[[], Awaitable[object]] = self._dial
        self._protocol = protocol
        self._loop = asyncio.get_running_loop()
        self._join(opened.lane)
        self._started = self._paused = self._closing = self._lost = False
        # Unrecorded code, such as a tool, has written last, and gets the server's bytes as they come.
        self._lent = False
        self._pending: Any = None
        self._news: asyncio.Future[None] | None = None
        self._unread = 0
        # What waits for `reopen` to finish.
        self._unsent: bytearray | None = None
        self._hang_up_due = -1
        self._socket: Any = None

    def _join(self, lane: Port) -> None:
        self._lane = own = lane.spawn("connection", frames.location())
        own.loop, own.thread, own.background = self._loop, get_ident(), lane.background
        self._context = port.context_for(own)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    @property
    def name(self) -> str:
        return self.opened.name

    @property
    def is_direct(self) -> bool:
        return self.connection.is_other or self._lent

    def start(self) -> None:
        self._started = True
        self._protocol.connection_made(self)
        self._soon(self._go_on)

    def _soon(self, callback: Callable[[], object]) -> None:
        self._loop.call_soon(callback, context=self._context)

    # From the real transport

    def arrived(self, data: bytes | Exception) -> None:
        if self.is_direct and self._started and data and isinstance(data, bytes):
            self.connection.to_program += data
            if not self._paused:
                self._in_place(self._deliver)
                return
        else:
            self.connection.feed(data)
        self._unread += len(data) if isinstance(data, bytes) else 0
        if self._news is not None and not self._news.done():
            self._news.set_result(None)
        elif self._unread > _READ_AHEAD and self.real is not None and not self.real.is_closing():
            self.real.pause_reading()
        elif self._started and not (self._closing or self.is_direct) and self.connection.exchange is None:
            self._watch_idle()

    def hung_up(self) -> bool:
        """Returns whether the real transport is to stay open for writing."""
        if not (self.is_direct and self._started):
            self.arrived(b"")
        elif not self.connection.to_program:
            return bool(self._in_place(self._protocol.eof_received))
        return False

    def real_lost(self, error: Exception | None) -> None:
        if not (self.is_direct and self._started):
            self.arrived(error or b"")
        elif self.connection.to_program and not self._closing:
            self.connection.at_end = True
        else:
            self._in_place(partial(self._end, error))

    def pass_on(self, method: str) -> None:
        if self.is_direct and self._started:
            with suppress(AssertionError):
                self._in_place(getattr(self._protocol, method))

    def _in_place(self, call: Callable[[], Any]) -> Any:
        with port.within(port.UNRECORDED if self._lent else self._lane):
            return call()

    # To the real transport

    def _send(self, data: bytes) -> None:
        if not data:
            return
        with port.unrecorded():
            if self._unsent is not None:
                self._unsent += data
            elif self.real is None:
                self._unsent = bytearray(data)
                aio.close_later(self._reach)
            elif not self.real.is_closing():
                self.real.write(data)

    async def _reach(self) -> None:
        try:
            await self.reopen()
            self.real.write(bytes(self._unsent or b""))
            if self._closing:
                self.real.close()
        except Exception as error:
            self.real_lost(error)
        else:
            self._unsent = None

    async def _dial(self) -> None:
        made, tls = await asyncio.to_thread(dial, self.connection, None)
        secure: Any = {} if tls is None else {"ssl": tls.context, "server_hostname": tls.name or ""}
        await self._loop.create_connection(lambda: self.live, sock=made, **secure)

    async def _fetch(self, exchange: Exchange) -> Answer:
        self._send(self.connection.outgoing())
        while not self.connection.has_news:
            self._read_on()
            self._news = self._loop.create_future()
            await self._news
        return exchange.next_answer()

    def _read_on(self) -> None:
        if self._unread > _READ_AHEAD and self.real is not None:
            with port.unrecorded():
                self.real.resume_reading()
        self._unread = 0

    # To the program

    def _go_on(self) -> None:
        connection = self.connection
        if self._pending is not None or self._paused or self._closing:
            return
        if connection.is_readable:
            self._deliver()
        if self._pending is not None or self._paused or self._closing or self.is_direct:
            return
        if (exchange := connection.exchange) is None:
            self._watch_idle()
            return
        try:
            self._pending = exchange.effect.pull(partial(self._fetch, exchange))
        except BaseException as error:
            self._end(error)
        else:
            self._pending.add_done_callback(partial(self._answered, exchange), context=self._context)

    def _answered(self, exchange: Exchange, pending: asyncio.Future[Answer]) -> None:
        self._pending = None
        try:
            answer = pending.result()
            if not self._closing:
                self.connection.give(exchange, answer)
        except BaseException as error:
            if not isinstance(error, Exception) or self.connection.fail(exchange, error):
                self._end(error)
        self._go_on()

    def _deliver(self) -> None:
        connection, protocol = self.connection, self._protocol
        try:
            if data := connection.read(len(connection.to_program)):
                if isinstance(protocol, asyncio.BufferedProtocol):
                    vars(asyncio.protocols)["_feed_data_to_buffered_proto"](protocol, data)
                else:
                    protocol.data_received(data)
            if connection.at_end and not (self._closing or self._paused):
                self._protocol.eof_received()
                self.close()
        except Exception as error:
            details = {"message": "Fatal error: a protocol's callback failed.", "protocol": protocol}
            self._loop.call_exception_handler({**details, "exception": error, "transport": self})
            self._end(error)

    def _watch_idle(self) -> None:
        """No response is due. If the server hangs up now, the program learns of that in a turn of its own."""
        connection, lane = self.connection, self._lane
        self._read_on()
        if connection.has_unasked_bytes:
            self._in_place(self._become_other)
            return
        key = f"hung up after {connection.requests}"
        if self._hang_up_due < connection.requests and (lane.recall(key) or connection.has_news):
            self._hang_up_due = connection.requests
            if lane.status.closed:
                self._soon(self._hang_up)
                return
            if not lane.replaying:
                lane.remember(key, True)
            lane.waits.hand_off(self._loop, partial(self._soon, self._hang_up))

    def _hang_up(self) -> None:
        if self.connection.exchange is None:
            self.connection.close()
            self._go_on()

    def _become_other(self) -> None:
        has_ended = self.real is not None and self.real.is_closing()
        self.connection.become_other()
        self._send(self.connection.outgoing())
        self.connection.at_end |= has_ended
        self._soon(self._go_on)

    def _end(self, error: BaseException | None) -> None:
        if self._lost:
            return
        self._closing = self._lost = True
        if self._pending is not None:
            self._pending.abandon()
        self.connection.close()
        if isinstance(self._socket, socket.socket):
            self._socket.close()
        if self.real is not None and not self._loop.is_closed():
            with port.unrecorded():
                self.real.close()
        if self._started:
            self._soon(lambda: self._protocol.connection_lost(error))

    # What the program calls

    def write(self, data: Any) -> None:
        connection = self.connection
        if self._closing or not data:
            return
        if connection.is_other:
            self._send(bytes(data))
            return
        lane = port.acting()
        self._lent = lane is None and connection.is_idle
        if self._lent:
            self.opened.used()
            self._send(bytes(data))
            return
        if lane is None:
            self.opened.shared_with_tool()
            lane = self._lane
        elif lane.status is not self._lane.status:
            self.opened.lane = lane
            self._join(lane)
        self._send(self.opened.write(lane, bytes(data), is_connected=self.real is not None and not lane.replaying))
        if connection.is_other:
            self._become_other()
        elif self._pending is None:
            self._soon(self._go_on)

    def writelines(self, parts: Any) -> None:
        self.write(b"".join(parts))

    def can_write_eof(self) -> bool:
        return not self.connection.is_secure

    def write_eof(self) -> None:
        if self.connection.exchange is None and not self.connection.is_idle:
            self._become_other()
        if self.real is not None and not self.real.is_closing():
            with suppress(OSError), port.unrecorded():
                self.real.write_eof()

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        if self._paused:
            self._paused = False
            if self.is_direct:
                self._read_on()
            self._soon(self._go_on)

    def is_reading(self) -> bool:
        return not (self._paused or self._closing)

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        if self.is_direct and self.real is not None and not self.real.is_closing():
            # The program is told once all that it wrote has been sent.
            self._closing = True
            with port.unrecorded():
                self.real.close()
        elif not self._closing:
            self._end(None)

    def abort(self) -> None:
        if self.real is not None and not self._loop.is_closed():
            with port.unrecorded():
                self.real.abort()
        self._end(None)

    def get_protocol(self) -> Any:
        return self._protocol

    def set_protocol(self, protocol: Any) -> None:
        self._protocol = protocol

    def get_write_buffer_size(self) -> int:
        return int(self.real.get_write_buffer_size()) if self.is_direct and self.real is not None else 0

    def get_write_buffer_limits(self) -> Any:
        return (2**14, 2**16) if self.real is None else self.real.get_write_buffer_limits()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        if self.real is not None:
            self.real.set_write_buffer_limits(high, low)

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        if name in _FACTS and not self.is_direct:
            guess = {"peername": peer_name(self.connection.address), "sockname": ("127.0.0.1", 0)}.get(name)
            found = outcomes.fact(name, lambda: self.real.get_extra_info(name), guess)
            return default if found is None else found
        if name == "socket":
            return self._own_socket()
        if self.real is not None:
            return self.real.get_extra_info(name, default)
        tls: Any = self.connection.setup[-1] if self.connection.is_secure else None
        if tls is not None and name == "ssl_object":
            return tls.context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname=tls.name or None)
        return tls.context if tls is not None and name == "sslcontext" else default

    def _own_socket(self) -> Any:
        """For setting options, and for asking `select` whether the server has hung up."""
        if self.real is None and self._socket is None and not self._closing:
            self._socket = socket.socket(socket.AF_UNIX if self.connection.address.port is None else socket.AF_INET)
        own = self._socket and TransportSocket(self._socket)
        found = own if self.real is None else self.real.get_extra_info("socket")
        if found is not None and found.fileno() >= 0:
            table.add(found.fileno(), self)
        return found

    def waits_on(self, *, writing: bool) -> int | None:
        if writing or self.real is None or self.real.is_closing() or self.connection.has_news:
            return None
        return int(self.real.get_extra_info("socket").fileno())
