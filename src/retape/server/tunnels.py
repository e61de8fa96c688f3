"""The port that HTTPS_PROXY names. It answers CONNECT, and then speaks TLS as the host that was asked for.

It connects to nothing: the requests that come through a tunnel are served by the proxy's app, like any others.
"""

import asyncio
import re
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

from starlette.types import Scope

from retape.server.certificates import Authority
from retape.server.loopback import Serve

_CONNECT = re.compile(rb"CONNECT (([\w.-]+|\[[\da-fA-F:.]+\]):\d{1,5}) HTTP/1\.[01]\r?\n")
_MOST_HEAD_BYTES = 2**14
_TLS_HANDSHAKE = b"\x16"


def target(scope: Scope) -> str | None:
    """The URL, without its query, that a request to this port was meant for. None for a request to another port."""
    if (origin := scope.get("state", {}).get("origin")) is None:
        return None
    # Some clients open no tunnel, and give the whole URL in place of the path.
    return str(origin + scope["raw_path"].decode("latin-1"))


class Tunnels:
    def __init__(self, authority: Authority, warn: Callable[[str], None]) -> None:
        self.authority = authority
        self._warn = warn
        self._told: set[str] = set()

    def cannot_carry(self, host: str, why: str) -> None:
        """Tell the user, once for each host."""
        if host not in self._told:
            self._told.add(host)
            self._warn(f"a call to {host} failed: {why}. If the program needs it, leave it live: --pass-through {host}")

    async def accept(self, connection: socket.socket, serve: Serve) -> None:
        # Of the methods that a client sends to a proxy, only CONNECT begins so.
        if await _peek(connection) != b"C":
            await serve(connection, None, {"origin": ""})
            return
        loop = asyncio.get_running_loop()
        asked = _CONNECT.match(await _read_head(connection))
        context = None
        if asked is not None:
            address, host = asked[1].decode(), asked[2].decode().strip("[]")
            with suppress(ValueError):
                context = self.authority.context(host)
        if context is None:
            await loop.sock_sendall(connection, b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n")
            return
        await loop.sock_sendall(connection, b"HTTP/1.1 200 Connection established\r\n\r\n")
        if await _peek(connection) != _TLS_HANDSHAKE:
            await serve(connection, None, {"origin": f"http://{address.removesuffix(':80')}"})
            return
        try:
            await serve(connection, context, {"origin": f"https://{address.removesuffix(':443')}"})
        except ssl.SSLError as error:
            self.cannot_carry(host, f"the program did not accept the proxy's TLS ({error.reason})")


async def _peek(connection: socket.socket) -> bytes:
    """The next byte, which is left for whoever reads next."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(connection)
    return connection.recv(1, socket.MSG_PEEK)


async def _read_head(connection: socket.socket) -> bytes:
    """Up to the blank line and not a byte further, since TLS may follow. Nothing, if that line does not come."""
    head = bytearray()
    while not head.endswith((b"\n\r\n", b"\n\n")):
        byte = await asyncio.get_running_loop().sock_recv(connection, 1)
        if not byte or len(head) > _MOST_HEAD_BYTES:
            return b""
        head += byte
    return bytes(head)
