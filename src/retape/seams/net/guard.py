"""Sockets and raw process calls that no seam records. They are hazards while recording, and refused on replay.

These guards name the user's line while recording, and stand alone where there is no seal: in a block, under pytest, and
on a kernel that cannot seal. What they allow on replay, they tell the seal to allow.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from os import uname
from typing import Any
from weakref import WeakSet

from retape.base import frames, permits
from retape.engine import port
from retape.engine.port import Local, Port
from retape.seams.callers import is_housekeeping

REMEDY = (
    "Only HTTP/1.1 and WebSockets are recorded. "
    "Move the call into a function marked @retape.tool, or name the host with --pass-through."
)
_PROCESS_REMEDY = "Use subprocess, or move the call into a function marked @retape.tool."
_DEBUGGERS = ("debugpy", "pydevd", "_pydevd_bundle", "_pydev_bundle")


class Sockets(Local):
    def __init__(self, main: Port) -> None:
        # The numbers of hosts that are passed through.
        self.allowed: set[str] = set()
        self.bound: WeakSet[Any] = WeakSet()
        # The inodes of those that have been checked, as each is when it connects.
        self.checked: set[int] = set()

    def is_own(self, host: str, number: int | None) -> bool:
        """Whether the run has bound this address itself."""
        if not self.bound:
            return False
        from retape.base.addresses import Address

        for one in list(self.bound):
            with suppress(OSError), port.unrecorded():
                if Address(host, number).reaches(Address(*host_and_port(one.getsockname()))):
                    return True
        return False


def refuse(lane: Port, kind: str, what: str, remedy: str = REMEDY, *, since_format: int = 1) -> None:
    """As `Port.refuse_on_replay`. The user's own session from before that format only gets a notice."""
    if lane.manifest.format_version >= since_format or not lane.trusted:
        lane.refuse_on_replay(kind, what, remedy)
    else:
        lane.notice(f"The program {what}. That was let through only because the session is of format 1.")


def host_and_port(address: Any) -> tuple[str, Any]:
    host, number = address[:2] if isinstance(address, tuple) else (address, None)
    return os.fsdecode(host) if isinstance(host, bytes | os.PathLike) else str(host), number


def is_debugger() -> bool:
    """Only the nearest caller counts, since a debugger that runs the program is at the bottom of every stack."""
    packages = (frames.module_of(frame).partition(".")[0] for frame in frames.stack(sys._getframe()))
    return next((one for one in packages if one != "retape" and one not in sys.stdlib_module_names), "") in _DEBUGGERS


def reach(address: Any, verb: str, *, since_format: int = 1) -> None:
    """The calling code is about to reach this address, which is given as the `socket` module takes it."""
    if isinstance(port.place(), port.Unrecorded) and port.acting() is None:
        return
    host, number = host_and_port(address)
    shown = host if number is None else f"{host}:{number}"
    if is_debugger():
        let_through(host, number)
        return
    lane = port.acting()
    if lane is None:
        return
    sockets = lane.local(Sockets)
    if lane.passes_through(host, shown):
        sockets.allowed.update(let_through(host, number))
    elif (
        host not in sockets.allowed
        and (verb != "looked up" or lane.status.offline)
        and not sockets.is_own(host, number)
    ):
        refuse(lane, "socket", f"{verb} {shown}", since_format=since_format)


def let_through(host: str, number: Any) -> list[str]:
    """Tell the seal of a host that it may know only by a pattern. Returns the numbers that a look-up gives for it."""
    import socket

    with port.unrecorded(), suppress(OSError, UnicodeError):
        permits.allow_host(host if number is None or ":" in host else f"{host}:{number}")
        if not host.startswith(("/", "\0")):
            return [str(found[4][0]) for found in socket.getaddrinfo(host, None)]
    return []


def mark_checked(socket: Any) -> None:
    if (lane := port.here()) is not None:
        with suppress(OSError), port.unrecorded():
            lane.local(Sockets).checked.add(os.fstat(socket.fileno()).st_ino)


def _connect(event: str, args: Any) -> None:
    socket, address = args
    # multiprocessing talks to the run's own children through sockets in the file system.
    if address is not None and (isinstance(address, tuple) or not is_housekeeping("multiprocessing")):
        reach(address, "opened a socket to")
    if event == "socket.connect":
        mark_checked(socket)


def _bind(_: str, args: Any) -> None:
    if (lane := port.here()) is not None:
        with suppress(TypeError):
            lane.local(Sockets).bound.add(args[0])


def look_up(host: Any, number: Any = None, *, since_format: int = 1) -> None:
    host = os.fsdecode(host) if isinstance(host, bytes) else host
    if not isinstance(host, str) or not host.strip("0123456789.:"):
        return
    # This machine's names are answered without the network, and a server asks them to bind.
    lane = port.here()
    if host not in ("localhost", uname().nodename) or (lane and lane.passes_through(host, f"{host}:{number}")):
        reach((host, number), "looked up", since_format=since_format)


def _look_up(_: str, args: Any) -> None:
    look_up(*args[:2])


def _spawn(event: str, args: Any) -> None:
    if (lane := port.acting()) is not None:
        lane.refuse_on_replay("process", f"ran {os.fsdecode(args[0])} with {event}", _PROCESS_REMEDY)


HANDLERS: dict[str, Callable[[str, Any], None]] = {
    "socket.bind": _bind,
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), _connect),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"), _look_up),
    **dict.fromkeys(("os.exec", "os.posix_spawn", "pty.spawn"), _spawn),
}
