"""A stand-in for the server at the other end of a program's connection. Nothing here does I/O.

A seam passes on what the program writes, in plain text. Each HTTP/1.1 request in that starts an effect, whose answers
come back as bytes. If the effect is live, the seam also carries bytes to and from the real server.

A connection on which anything else is said `is_other`. The seam then only passes its bytes along.
"""

import errno
import re
import ssl
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

import h11

from retape.base.addresses import Address
from retape.engine.port import END, Answer, Port
from retape.engine.protocols import websocket
from retape.engine.protocols.exchange import LARGEST_HEAD, Exchange, NotHttp, pairs
from retape.engine.protocols.http import Request
from retape.wire.request import Headers, header

_REQUEST_LINE = re.compile(rb"[A-Za-z-]+ [^\0- ]+ HTTP/1\.[01]\r?\n")
_START_OF_LINE = re.compile(rb"[A-Z-]+( [^\0- ]*( [HTP/1.0]{0,8}\r?)?)?")
# After these, a program may read again.
_NOTHING_YET = (TimeoutError, BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Tls(NamedTuple):
    context: ssl.SSLContext
    name: str | None


class Connection:
    # For a seam that knows the request before it is written.
    url: str | None = None

    def __init__(self, address: Address, on_other: Callable[[], None]) -> None:
        """`on_other` is called when it turns out to carry another protocol, and raises if that may not go on."""
        self.address = address
        self.is_secure = self.is_other = False
        # What a fork has to do again when it really connects: TLS handshakes, and requests that opened tunnels.
        self.setup: list[Tls | bytes] = []
        self.requests = 0
        self.to_program = bytearray()
        # The program is to be told that the server has hung up, once it has had `to_program`.
        self.at_end = False
        self._on_other = on_other
        self._exchanges: deque[Exchange] = deque()
        self._more = False
        self._to_server = bytearray()
        self._from_server = bytearray()
        self._ending: Exception | bytes | None = None
        # The request that is being written: its bytes, how many of them the server has had, and its parts.
        self._written = bytearray()
        self._passed_on = 0
        self._parser: h11.Connection | None = None
        self._events: list[Any] = []

    @property
    def exchange(self) -> Exchange | None:
        """The exchange whose response is due."""
        return self._exchanges[0] if self._exchanges else None

    @property
    def is_idle(self) -> bool:
        return not (self._exchanges or self._written)

    def secure(self, context: ssl.SSLContext, name: str | None) -> None:
        self.is_secure = True
        self.setup.append(Tls(context, name))

    def become_other(self) -> None:
        if not self.is_other:
            self._on_other()
            self.is_other = True
            self._to_server += self._written[self._passed_on :]
            self.to_program += self._from_server
            self._written, self._from_server = bytearray(), bytearray()

    def close(self) -> None:
        while self._exchanges:
            self._exchanges.popleft().call.close()
        self.at_end = True

    # From the program

    def write(self, lane: Port, data: bytes, *, is_connected: bool) -> None:
        """`is_connected` says whether there is a real server."""
        while data and not self.is_other:
            if self.at_end:
                return
            if self._exchanges and (socket := self._exchanges[-1].socket) is not None:
                self._to_server += socket.from_program(data)
                return
            self._written += data
            data = self._parse(lane, data) if self._parser else self._recognise(lane, is_connected)
        self._to_server += data

    def _recognise(self, lane: Port, is_connected: bool) -> bytes:
        if _REQUEST_LINE.match(self._written):
            self._parser = h11.Connection(h11.SERVER, max_incomplete_event_size=LARGEST_HEAD)
            return self._parse(lane, bytes(self._written))
        if not _START_OF_LINE.fullmatch(self._written):
            self.become_other()
        elif is_connected:
            # It is too early to tell, and the server of another protocol may be waiting for just this.
            self._to_server += self._written[self._passed_on :]
            self._passed_on = len(self._written)
        return b""

    def _parse(self, lane: Port, data: bytes) -> bytes:
        """Returns the bytes that follow the request."""
        parser = self._parser
        assert parser is not None
        parser.receive_data(data)
        try:
            while not isinstance(event := parser.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    return b""
                self._events.append(event)
                if isinstance(event, h11.Request) and parser.they_are_waiting_for_100_continue:
                    self.to_program += b"HTTP/1.1 100 Continue\r\n\r\n"
        except h11.RemoteProtocolError:
            self.become_other()
            return b""
        (head, *body), rest = self._events, parser.trailing_data[0]
        written, passed_on = bytes(self._written[: len(self._written) - len(rest)]), self._passed_on
        self._parser, self._events, self._written, self._passed_on = None, [], bytearray(), 0
        headers = pairs(head.headers.raw_items())
        url = self.url or self._url(head, headers, "ws" if websocket.is_handshake(headers) else "http")
        self.requests += 1
        request = Request(head.method.decode(), url, headers, b"".join(part.data for part in body))
        self._exchanges.append(Exchange(lane, request, head, written, passed_on))
        return rest

    def _url(self, head: h11.Request, headers: Headers, scheme: str) -> str:
        target = str(head.target.decode("latin-1"))
        if head.method == b"CONNECT":
            return f"{scheme}://{target}"
        if "://" in target.partition("?")[0] and not target.startswith("/"):
            return target
        host = quote(header(headers, "host") or str(self.address), safe=":[]%")
        return f"{scheme}{'s' * self.is_secure}://{host}{'/' * (not target.startswith('/'))}{target}"

    # To and from a live server

    def outgoing(self) -> bytes:
        """Take what has to be sent now."""
        data, self._to_server = bytes(self._to_server), bytearray()
        for exchange in list(self._exchanges):
            if exchange.effect.live and not exchange.is_sent:
                exchange.is_sent = True
                data += exchange.outgoing()
        return data

    def feed(self, news: bytes | Exception) -> None:
        """Take the server's next bytes, none if it has hung up, or the reason why it cannot be reached."""
        if news and isinstance(news, bytes):
            self._from_server += news
        elif self._ending is None:
            self._ending = news

    @property
    def has_news(self) -> bool:
        """Whether the server has sent something that the program has yet to be given, or has hung up."""
        exchange = self.exchange
        if exchange is None:
            return bool(self._from_server) or self._ending is not None
        if self._from_server and not exchange.is_parsed:
            self._from_server = bytearray(exchange.parse(bytes(self._from_server)))
        if self._ending is not None and not exchange.is_parsed:
            exchange.finish(self._ending) if isinstance(self._ending, Exception) else exchange.parse(b"")
        return bool(exchange.parts)

    @property
    def has_unasked_bytes(self) -> bool:
        return bool(self._from_server) and not self._exchanges

    # To the program

    @property
    def is_readable(self) -> bool:
        """Whether a read can return now. It cannot if the next answer came with the last, or ends a whole body."""
        exchange = self.exchange
        if exchange is not None and (self._more or (exchange.socket is None and exchange.call.complete)):
            return False
        return bool(self.to_program) or self.at_end

    def give(self, exchange: Exchange, answer: Answer) -> None:
        self.to_program += exchange.give(answer)
        self._more = "more" in answer.payload
        if answer.step == END and exchange is self.exchange:
            self._exchanges.popleft()
            if exchange.is_tunnel:
                self.setup.append(exchange.written)
                self.is_secure = False
            elif exchange.closes:
                self.close()

    def fail(self, exchange: Exchange, error: Exception) -> bool:
        """An answer was this error. Returns whether to raise it; otherwise the connection's state tells the program."""
        self._more = False
        if isinstance(error, _NOTHING_YET) and error.errno != errno.ETIMEDOUT:
            exchange.effect.ended = False
            return True
        if isinstance(error, NotHttp) and exchange is self.exchange:
            self._from_server[:0] = self._exchanges.popleft().unread
            self.become_other()
            return False
        self.close()
        return not isinstance(error, EOFError)

    def read(self, size: int, *, peek: bool = False) -> bytes:
        data = bytes(self.to_program[:size])
        if not peek:
            del self.to_program[:size]
        return data
