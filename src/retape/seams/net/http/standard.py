"""For urllib and urllib3: reads a request's body, and makes an `HTTPResponse` that reads from an effect."""

import io
from collections.abc import Callable
from http.client import HTTPMessage, HTTPResponse, RemoteDisconnected
from typing import Any

from retape.engine import port
from retape.engine.port import socket_error
from retape.engine.protocols.http import Head, HttpCall, is_empty
from retape.wire.request import header

READ_SIZE = 65536


def whole(body: Any) -> bytes:
    """A request's body, which may be text, a file or an iterable of chunks."""
    if hasattr(body, "read"):
        body = body.read()
    if body is None or isinstance(body, str):
        return (body or "").encode()
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body)
    return b"".join(map(whole, body))


def text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def error(how: str) -> Exception:
    """What `http.client` raises when its connection breaks."""
    return RemoteDisconnected("Remote end closed connection without response") if how == "drop" else socket_error(how)


class _Wire(io.RawIOBase):
    """The body as a socket would give it, one recorded chunk for each read."""

    def __init__(
        self, call: HttpCall, fetch: Callable[[], bytes | None], close: Callable[[], None], chunked: bool
    ) -> None:
        self._call = call
        self._fetch = fetch
        self._close = close
        self._chunked = chunked
        self._ready = memoryview(b"")
        self._ended = False
        self.finish_if_complete()

    def finish_if_complete(self) -> None:
        # The program stops reading at the promised length, and the effect has to end before it sees its result.
        if self._call.complete:
            self._call.read(self._fetch)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready and not self._ended:
            data = self._call.read(self._fetch)
            self.finish_if_complete()
            self._ended = data is None
            self._ready = memoryview(self._call.framed(data, chunked=self._chunked))
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._call.close()
            with port.unrecorded():
                self._close()

    def makefile(self, *_: Any) -> io.BufferedReader:
        return io.BufferedReader(self, READ_SIZE)


def response(
    call: HttpCall, method: str, head: Head, fetch: Callable[[], bytes | None], close: Callable[[], None]
) -> Any:
    """A real `HTTPResponse`, in the state that it would be in after reading this head."""
    empty = is_empty(method, head.status)
    chunked = "chunked" in header(head.headers, "transfer-encoding").lower() and not empty
    made: Any = HTTPResponse(_Wire(call, fetch, close, chunked), method=method)  # type: ignore[arg-type]
    made.headers = made.msg = HTTPMessage()
    for name, value in head.headers:
        made.headers.set_raw(name, value)
    length = header(head.headers, "content-length")
    made.code = made.status = head.status
    made.reason, made.version = head.reason, 10 if head.version == "HTTP/1.0" else 11
    made.chunked, made.chunk_left, made.will_close = chunked, None, True
    made.length = 0 if empty else int(length) if length.isdigit() and not chunked else None
    return made
