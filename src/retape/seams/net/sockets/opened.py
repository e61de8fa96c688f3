"""What a stand-in for a socket and a stand-in for a transport have in common."""

import socket
from contextlib import suppress
from typing import Any

from retape.base import frames
from retape.base.addresses import Address
from retape.engine import port
from retape.engine.port import Local, Port, Unwind
from retape.engine.protocols.connection import Connection, Tls
from retape.engine.protocols.http import has_called
from retape.seams.net import guard
from retape.seams.net.sockets import table

READ_SIZE = 65536
_SHARED_REMEDY = "Use one connection either inside tools or outside them."


class _Unused(Local):
    """Connections with no request yet. Native code may be using the descriptor, so one that stays so is named.

    That spares a program that only checks whether a server is up, and then calls it.
    """

    def __init__(self, main: Port) -> None:
        self.all: dict[Opened, None] = {}

    def finish(self) -> None:
        for one in list(self.all):
            lane, address = one.lane, one.connection.address
            if not (lane.status.stopped or has_called(lane, *address)) and (one.is_guessed or not lane.replaying):
                with suppress(OSError, Unwind):
                    one.refuse(lane)


class Opened:
    # The replayed session does not show that it was made.
    is_guessed = False

    def __init__(self, lane: Port, address: Address) -> None:
        self.lane = lane
        # For `select`.
        self.name = lane.count("socket")
        self.connection = Connection(address, self._turns_out_other)
        self._opened_by = lane
        self._frames = frames.user_frames()

    def check(self) -> None:
        """Before connecting, refuse an address at which the recording spoke another protocol."""
        if self.lane.recall(table.key("other protocol", self.connection.address)):
            self.refuse(self.lane, may_be_http=True)

    def guess(self) -> None:
        """A client may connect more often than it did, and an imported session shows no connections at all."""
        self.is_guessed = True
        if not has_called(self.lane, self.connection.address.host):
            self.refuse(self.lane, may_be_http=True)

    def connected(self) -> None:
        self._opened_by.local(_Unused).all[self] = None

    def used(self) -> None:
        self._opened_by.local(_Unused).all.pop(self, None)

    def _turns_out_other(self) -> None:
        self.used()
        if (lane := port.here() or self.lane).status.closed:
            return
        self.refuse(lane)

    def shared_with_tool(self) -> None:
        """Unrecorded code uses it in the middle of an exchange. A replay would not run that code."""
        if not self.lane.status.closed:
            self.refuse(self.lane, "shared with a tool its connection to", _SHARED_REMEDY)

    def refuse(
        self, lane: Port, verb: str = "opened a socket to", remedy: str = guard.REMEDY, *, may_be_http: bool = False
    ) -> None:
        """If it `may_be_http`, a fork that goes live here has yet to see whether it is a hazard."""
        address = self.connection.address
        before, lane.waiting_at = lane.waiting_at, self._frames
        try:
            lane.refuse_on_replay("socket", f"{verb} {address}", remedy, is_hazard=not may_be_http)
        finally:
            lane.waiting_at = before
        if not (may_be_http or lane.replaying):
            self._opened_by.remember(table.key("other protocol", address), True)

    def write(self, lane: Port, data: bytes, *, is_connected: bool) -> bytes:
        """Take what the program writes. Returns what to send to the real server."""
        connection = self.connection
        connection.write(lane, data, is_connected=is_connected)
        if connection.requests:
            self.used()
        return connection.outgoing()


def dial(connection: Connection, timeout: float | None) -> tuple[socket.socket, Tls | None]:
    """Really make a connection that was replayed, up to its TLS handshake, which is left to the caller."""
    host, number = connection.address
    tunnels = [step for step in connection.setup if isinstance(step, bytes)]
    handshakes = connection.setup[len(tunnels) :]
    if len(handshakes) > 1 or any(isinstance(step, bytes) for step in handshakes):
        raise ConnectionError(f"retape: a fork cannot open a tunnel through the TLS proxy {connection.address} again")
    made = socket.socket(socket.AF_UNIX) if number is None else socket.create_connection((host, number), timeout)
    try:
        if number is None:
            made.connect(host)
        for request in tunnels:
            made.sendall(request)
            reply = b""
            while not reply.endswith(b"\r\n\r\n") and (byte := made.recv(1)):
                reply += byte
            if not reply.partition(b" ")[2].startswith(b"2"):
                raise ConnectionError(f"the proxy {connection.address} refused a tunnel")
    except BaseException:
        made.close()
        raise
    return made, next((step for step in handshakes if isinstance(step, Tls)), None)


def peer_name(address: Address) -> Any:
    return address.host if address.port is None else tuple(address)
