"""Sockets and raw process calls that no seam records. They are hazards while recording, and refused on replay."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from retape.engine import port
from retape.engine.port import Local, Port
from retape.seams.callers import is_housekeeping

_SOCKET_REMEDY = "Move the call into a function marked @retape.tool, or name the host with --pass-through."
_PROCESS_REMEDY = "Use subprocess, or move the call into a function marked @retape.tool."


class _Allowed(Local):
    def __init__(self, main: Port) -> None:
        self.addresses: set[str] = set()


def _reach(host: Any, number: Any, verb: str) -> None:
    lane = port.acting()
    if lane is None:
        return
    host = os.fsdecode(host) if isinstance(host, bytes) else str(host)
    address = host if number is None else f"{host}:{number}"
    allowed = lane.local(_Allowed).addresses
    if lane.passes_through(host, address):
        # The connection that follows a look-up is to an IP address.
        import socket

        with port.unrecorded(), suppress(OSError):
            allowed.update(str(found[4][0]) for found in socket.getaddrinfo(host, None))
    elif host not in allowed and (verb != "looked up" or lane.replaying):
        lane.refuse_on_replay("socket", f"{verb} {address}", _SOCKET_REMEDY)


def _connect(_: str, args: Any) -> None:
    address = args[1]
    # multiprocessing talks to the run's own children through sockets in the file system.
    if address is not None and (isinstance(address, tuple) or not is_housekeeping("multiprocessing")):
        host, number = address[:2] if isinstance(address, tuple) else (address, None)
        _reach(host, number, "opened a socket to")


def _look_up(_: str, args: Any) -> None:
    host = os.fsdecode(args[0]) if isinstance(args[0], bytes) else args[0]
    # These are answered without the network, and a server asks them to bind.
    if isinstance(host, str) and host not in ("", "localhost", os.uname().nodename) and host.strip("0123456789.:"):
        _reach(host, args[1] if args[1:] else None, "looked up")


def _spawn(event: str, args: Any) -> None:
    if (lane := port.acting()) is not None:
        lane.refuse_on_replay("process", f"ran {os.fsdecode(args[0])} with {event}", _PROCESS_REMEDY)


HANDLERS: dict[str, Callable[[str, Any], None]] = {
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), _connect),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"), _look_up),
    **dict.fromkeys(("os.exec", "os.posix_spawn", "pty.spawn"), _spawn),
}
