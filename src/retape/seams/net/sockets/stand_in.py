"""Stands in for the server behind one of the program's socket objects.

The object and its descriptor are real. While recording they are really connected, and on replay they are not. Methods
take the object, since TLS moves the descriptor to another.
"""

import _socket
import os
import ssl
from _thread import RLock
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from retape.base.addresses import Address
from retape.engine import port
from retape.engine.port import Answer, Port
from retape.engine.protocols.exchange import Exchange
from retape.seams import selecting
from retape.seams.net.sockets import outcomes, table
from retape.seams.net.sockets.opened import READ_SIZE, Opened, dial
from retape.seams.net.sockets.outcomes import OWN_WORK

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


def _is_secure(sock: Any) -> bool:
    return getattr(sock, "_sslobj", None) is not None


def _class(sock: Any) -> Any:
    """The class that does the real I/O. A subclass of the program's has already had its say."""
    return ssl.SSLSocket if _is_secure(sock) else _socket.socket


class StandIn(Opened):
    def __init__(self, lane: Port, address: Address, descriptor: int, *, is_connected: bool = False) -> None:
        super().__init__(lane, address)
        self.is_connected = is_connected
        self.descriptor = descriptor
        self._dialling = RLock()

    @property
    def is_direct(self) -> bool:
        """Whether the program may simply use the real socket."""
        return self.connection.is_other and not self.connection.to_program

    # The real socket

    def reach(self, sock: Any) -> None:
        """Really connect, if that was only replayed. The new connection takes over the descriptor."""
        with self._dialling, port.within(OWN_WORK):
            if self.is_connected:
                return
            timeout = sock.gettimeout()
            made, tls = dial(self.connection, timeout or None)
            with made:
                os.dup2(made.fileno(), self.descriptor, inheritable=False)
            sock.settimeout(timeout)
            table.add(self.descriptor, self)
            if tls is not None and _is_secure(sock):
                sock.do_handshake(block=True)
            self.is_connected = True

    def _send(self, sock: Any, data: bytes) -> None:
        """A failure to send is given to the program as the answer, so that a replay gives it too."""
        if not data:
            return
        try:
            self.reach(sock)
        except OSError as error:
            self.connection.feed(error)
            return
        left = memoryview(data)
        with port.within(OWN_WORK):
            while left:
                try:
                    left = left[_class(sock).send(sock, left) :]
                except _WOULD_BLOCK:
                    selecting.poll([], [self.descriptor], None)
                except OSError as error:
                    if self.connection.is_other:
                        raise
                    # A server that has hung up may have said why, which the next read will find.
                    if not isinstance(error, ConnectionError):
                        self.connection.feed(error)
                    return

    def _wait_for_news(self, sock: Any) -> None:
        connection = self.connection
        while not connection.has_news:
            self.reach(sock)
            with port.within(OWN_WORK):
                try:
                    connection.feed(_class(sock).recv(sock, READ_SIZE))
                except (TimeoutError, *_WOULD_BLOCK):
                    raise
                except OSError as error:
                    connection.feed(error)

    def _fetch(self, sock: Any, exchange: Exchange) -> Answer:
        if not exchange.is_sent:
            self._send(sock, self.connection.outgoing())
        self._wait_for_news(sock)
        return exchange.next_answer()

    # What the program does

    def secure(self, sock: Any) -> None:
        if _is_secure(sock) and not self.connection.is_secure:
            self.connection.secure(sock.context, sock.server_hostname)

    def send(self, lane: Port, sock: Any, data: bytes) -> None:
        self.lane = lane
        self.secure(sock)
        self._send(sock, self.write(lane, data, is_connected=self.is_connected and not lane.replaying))

    def become_other(self, sock: Any) -> None:
        self.connection.become_other()
        self._send(sock, self.connection.outgoing())

    def fill(self, lane: Port, sock: Any) -> None:
        """Wait until there is something to read, or the connection has turned out to carry another protocol."""
        connection = self.connection
        while not (connection.is_readable or connection.is_other):
            if (exchange := connection.exchange) is None:
                self._read_unasked(lane, sock)
                continue
            try:
                connection.give(exchange, exchange.effect.receive(partial(self._fetch, sock, exchange)))
            except Exception as error:
                if connection.fail(exchange, error):
                    raise

    async def afill(self, sock: Any, receive: Callable[[], Awaitable[bytes]]) -> None:
        """Like `fill`, for a task. `receive` reads from the real socket."""
        connection = self.connection

        async def fetch(exchange: Exchange) -> Answer:
            self._send(sock, connection.outgoing())
            while not connection.has_news:
                connection.feed(await receive())
            return exchange.next_answer()

        while not (connection.is_readable or connection.is_other):
            if (exchange := connection.exchange) is None:
                connection.close() if connection.requests else self.become_other(sock)
                continue
            try:
                connection.give(exchange, await exchange.effect.areceive(partial(fetch, exchange)))
            except Exception as error:
                if connection.fail(exchange, error):
                    raise

    def _read_unasked(self, lane: Port, sock: Any) -> None:
        """No response is due. Another thread may be about to send a request, or the server may speak or hang up."""
        connection = self.connection

        def hangs_up() -> bool:
            self._wait_for_news(sock)
            return not connection.has_unasked_bytes

        hung_up = outcomes.attempt(lane, "unasked read", hangs_up)
        if connection.exchange is not None:
            return
        if hung_up or (hung_up is None and connection.requests):
            connection.close()
        else:
            self.become_other(sock)

    def shut_down(self, sock: Any, how: int) -> None:
        if not self.connection.is_idle and self.connection.exchange is None:
            self.become_other(sock)
        if self.is_connected:
            with suppress(OSError):
                _socket.socket.shutdown(sock, how)

    def close(self) -> None:
        table.remove(self.descriptor)
        self.connection.close()

    def waits_on(self, *, writing: bool) -> int | None:
        connection, exchange = self.connection, self.connection.exchange
        if writing:
            return self.descriptor if self.is_connected else None
        if connection.to_program or connection.at_end or (exchange and not exchange.is_sent) or connection.has_news:
            return None
        return self.descriptor
