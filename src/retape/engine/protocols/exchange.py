"""One request that a program wrote to a connection, and its response. Nothing here does I/O.

A live server's bytes are parsed into answers. Answers, live or recorded, are turned back into bytes for the program.
"""

import zlib
from collections import deque
from collections.abc import Callable, Iterable

import h11

from retape.engine.port import END, Answer, Port
from retape.engine.protocols import websocket
from retape.engine.protocols.http import Head, HttpCall, Request, is_empty
from retape.model import effects
from retape.wire.request import Headers, header

LARGEST_HEAD = 2**24
_FRAMING = ("content-length", "transfer-encoding", "expect")


class NotHttp(ConnectionError):
    """What the server sent cannot be read as a response."""


def pairs(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


def _head_bytes(first_line: str, headers: Headers) -> bytes:
    return "\r\n".join([first_line, *(f"{k}: {v}" for k, v in headers), "", ""]).encode("latin-1", "replace")


def request_bytes(request: Request, target: str) -> bytes:
    """A request whose body is whole, however the program framed it."""
    headers = [(name, value) for name, value in request.headers if name.lower() not in _FRAMING]
    if request.body or request.method in ("POST", "PUT", "PATCH"):
        headers.append(("Content-Length", str(len(request.body))))
    return _head_bytes(f"{request.method} {target} HTTP/1.1", headers) + request.body


def _asks_to_close(headers: Headers, version: str) -> bool:
    options = header(headers, "connection").lower()
    return "close" in options or (version == "HTTP/1.0" and "keep-alive" not in options)


class Exchange:
    def __init__(self, lane: Port, request: Request, head: h11.Request, written: bytes, passed_on: int) -> None:
        """`written` is the request as the program wrote it. The server has had its first `passed_on` bytes."""
        self._passed_on = passed_on
        self.lane, self.request, self.target, self.written = lane, request, head.target.decode("latin-1"), written
        self.socket: websocket.WebSocket | None = None
        if websocket.is_handshake(request.headers):
            self.request = request._replace(headers=websocket.recorded_headers(request.headers))
            self.call = HttpCall(lane, self.request, effects.WEBSOCKET)
            self.socket = websocket.WebSocket(lane, self.call, header(request.headers, "sec-websocket-key"))
        else:
            self.call = HttpCall(lane, request)
        self.effect = self.call.effect
        self.is_sent = False
        # The head that the program has been given.
        self.head: Head | None = None
        # Whether the connection ends with this response.
        self.closes = _asks_to_close(request.headers, f"HTTP/{head.http_version.decode()}")
        self._chunked = False
        # The rest is for a live response. `parts` are those that have been parsed and not yet recorded.
        self.parts: deque[Head | bytes | Answer | Exception] = deque()
        self.is_parsed = False
        # What has come, until it is known to be a head.
        self.unread = bytearray()
        self._parser: h11.Connection | None = None
        self._has_head = self._switched = False
        self._inflate: Callable[[bytes], bytes] = bytes

    def outgoing(self) -> bytes:
        """What to send to a live server: the program's own bytes, wherever they will do."""
        changed = self.call.outgoing()
        if changed is None and self.socket is None:
            return self.written[self._passed_on :]
        request = changed or self.request
        if self.socket is not None:
            request = request._replace(headers=[*request.headers, ("Sec-WebSocket-Key", self.socket.key)])
        return request_bytes(request, self.call.target(self.target))[self._passed_on :]

    # From the server

    def parse(self, data: bytes) -> bytes:
        """Empty `data` means that the server has hung up. Returns the bytes that follow the response."""
        try:
            if not self._switched:
                rest = self._parse_http(data)
                if not self._switched:
                    return rest
                data, hung_up = rest, False
            else:
                hung_up = not data
            assert self.socket is not None
            self.parts.extend(self.socket.from_server(data))
            if hung_up:
                self.finish(Answer(END))
        except ConnectionError as error:
            self.finish(error)
        except zlib.error as error:
            self.finish(ConnectionError(f"the server's answer cannot be decompressed: {error}"))
        except h11.RemoteProtocolError as error:
            if self._has_head or not self.unread:
                self.finish(EOFError("the server's answer broke off"))
            else:
                self.finish(NotHttp(str(error)))
        return b""

    def _parse_http(self, data: bytes) -> bytes:
        if self._parser is None:
            # h11 has to know the method, and whether another protocol may follow.
            self._parser = h11.Connection(h11.CLIENT, max_incomplete_event_size=LARGEST_HEAD)
            self._parser.send(h11.Request(method=self.request.method, target="/", headers=_ANY_REQUEST))
            self._parser.send(h11.EndOfMessage())
        if not self._has_head:
            self.unread += data
        self._parser.receive_data(data)
        while (event := self._parser.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Data):
                self.parts.extend(filter(None, [self._inflate(event.data)]))
            elif isinstance(event, h11.Response | h11.InformationalResponse):
                if event.status_code == 101 or event.status_code >= 200:
                    version, headers = f"HTTP/{event.http_version.decode()}", pairs(event.headers.raw_items())
                    self._opened(Head(event.status_code, event.reason.decode("latin-1"), version, headers))
                    self._has_head, self._switched = True, event.status_code == 101 and self.socket is not None
            else:
                if not self._switched:
                    self.finish(Answer(END))
                return self._parser.trailing_data[0]
        return b""

    def _opened(self, head: Head) -> None:
        # A model's reply has to be readable in the session. Any other body reaches the program byte for byte.
        if self.call.is_model_call and head.decoded().encoding == "gzip":
            head, self._inflate = head.decoded(), zlib.decompressobj(wbits=31).decompress
        self.parts.append(head)

    def finish(self, last: Answer | Exception) -> None:
        self.parts.append(last)
        self.is_parsed = True

    def next_answer(self) -> Answer:
        """Take the first of `parts`. It is marked `more` if the next came with it, so that one read gets both."""
        part = self.parts.popleft()
        if isinstance(part, Exception):
            raise part
        if isinstance(part, Answer):
            return part
        answer = self.call.opened(part) if isinstance(part, Head) else self.call.chunk(part)
        if self.parts and not isinstance(self.parts[0], Exception):
            return answer._replace(payload={**answer.payload, "more": True})
        return answer

    # To the program

    def give(self, answer: Answer) -> bytes:
        if self.head is None:
            return self._give_head(self.call.encoded(self.call.head(answer)))
        if self.socket is not None:
            return b"" if answer.step == END else self.socket.to_program(answer)
        return self.call.framed(self.call.data(answer), chunked=self._chunked)

    def _give_head(self, head: Head) -> bytes:
        self.head, headers = head, list(head.headers)
        version = "HTTP/1.0" if head.version == "HTTP/1.0" else "HTTP/1.1"
        if self.socket is not None and head.status == 101:
            self.closes, headers = True, list(self.socket.accepted(head).headers)
        elif self.is_tunnel:
            self.closes = False
        else:
            self.socket, empty = None, is_empty(self.request.method, head.status)
            self._chunked = not empty and "chunked" in header(headers, "transfer-encoding").lower()
            # A body of unknown length ends when the server hangs up.
            unframed = not (empty or self._chunked or header(headers, "content-length"))
            self.closes = self.closes or unframed or _asks_to_close(headers, version)
        return _head_bytes(f"{version} {head.status} {head.reason}", headers)

    @property
    def is_tunnel(self) -> bool:
        """Whether a proxy has agreed to pass the rest of the connection on."""
        return self.request.method == "CONNECT" and self.head is not None and 200 <= self.head.status < 300


_ANY_REQUEST = [("Host", "-"), ("Upgrade", "-")]
