"""Hooks `socket` and `ssl`: look-ups, connecting, and the methods that move bytes."""

import _socket
import errno
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from retape.base.addresses import Address, is_number
from retape.engine import port
from retape.engine.port import Port
from retape.seams import selecting
from retape.seams.callers import is_housekeeping
from retape.seams.net import guard
from retape.seams.net.sockets import outcomes, table
from retape.seams.net.sockets.outcomes import OWN_WORK
from retape.seams.patching import patch
from retape.seams.readings import facts

if TYPE_CHECKING:
    from retape.seams.net.sockets.stand_in import StandIn

Real = Callable[..., Any]
_REQUEST = re.compile(rb"[A-Z]+ [^\0- ]+ HTTP/1\.[01]\r\n")


class _Live:
    """Marks a connection that is passed through."""

    # The program has written since it last read, so a replay that waits for the server is not stuck.
    awaits_reply = True


# Look-ups


def is_recorded_name(lane: Port, host: Any, number: Any) -> bool:
    """This machine's names are answered without the network, and are left alone."""
    if not isinstance(host, str) or is_number(host) or host in ("localhost", os.uname().nodename):
        return False
    if lane.replaying and host == (facts.given(lane, "gethostname") or {}).get("result"):
        return False
    return table.is_recorded(lane, Address(host, number))


def _getaddrinfo(real: Real, host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
    return _look_up(partial(real, host, port, *args, **kwargs), host, port)


def _look_up(real: Callable[[], Any], host: Any, number: Any) -> Any:
    name = host.decode("latin-1") if isinstance(host, bytes) else host
    lane = port.here()
    if lane is None or not is_recorded_name(lane, name, number):
        return real()
    with port.unrecorded():
        from retape.engine.protocols.http import has_called

    def check() -> None:
        if not has_called(lane, name):
            lane.refuse_on_replay("socket", f"looked up {name}:{number}", guard.REMEDY, is_hazard=False)

    def plain() -> list[Any]:
        return [[int(family), int(kind), *rest] for family, kind, *rest in real()]

    socket, found = sys.modules["socket"], outcomes.attempt(lane, table.key("look-up", Address(name)), plain, check)
    # A name will do where a number is expected. The port is this run's, since it may be one that the system chose.
    found = found or [[socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (name, 0)]]
    given = [int(number)] if str(number).isdigit() else []
    lane.local(table.Names).of.update((target[0], name) for *_, target in found)
    return [
        (socket.AddressFamily(family), socket.SocketKind(kind), protocol, title, (to[0], *(given or to[1:2]), *to[2:]))
        for family, kind, protocol, title, to in found
    ]


# Connecting


def destination(sock: Any, target: Any) -> tuple[Port, Address] | None:
    """The calling lane and where it connects to, if that is a stream that could be recorded."""
    # By its type, since a mock can pass for an instance.
    if not issubclass(type(sock), _socket.socket) or sock.type != _socket.SOCK_STREAM or sock.fileno() < 0:
        return None
    if sock.family == _socket.AF_UNIX:
        valid = isinstance(target, str | bytes) and not is_housekeeping("multiprocessing")
    else:
        valid = isinstance(target, tuple) and len(target) > 1 and isinstance(target[1], int)
    lane = port.here() if valid and table.find(sock.fileno()) is None else None
    return None if lane is None else (lane, table.address_of(lane, target))


def new_stand_in(lane: Port, address: Address, sock: Any, *, is_connected: bool = False) -> "StandIn":
    with port.unrecorded():
        from retape.seams.net.sockets.stand_in import StandIn
    return StandIn(lane, address, sock.fileno(), is_connected=is_connected)


def keep(stand_in: "StandIn") -> None:
    table.add(stand_in.descriptor, stand_in)
    stand_in.connected()


def _connect(real: Real, sock: Any, target: Any) -> Any:
    # An event loop that watches the descriptor itself would wait for ever on replay, so that is left to the guards.
    is_watched = sock.gettimeout() == 0 and (port.is_asyncio() or "trio" in sys.modules)
    if is_watched or (found := destination(sock, target)) is None:
        return real(sock, target)
    lane, address = found
    if table.is_passed_through(lane, address):
        table.add(sock.fileno(), _Live())
        with outcomes.letting_others_run(lane, busy=True):
            try:
                return real(sock, target)
            finally:
                guard.mark_checked(sock)
    if not table.is_recorded(lane, address):
        return real(sock, target)
    stand_in = new_stand_in(lane, address, sock)

    def connect() -> int:
        stand_in.is_connected = True
        return real(sock, target) or 0

    stand_in.check()
    try:
        code = outcomes.attempt(lane, table.connect_key(address), connect, stand_in.guess) or 0
    except BlockingIOError:
        keep(stand_in)
        raise
    if code in (0, errno.EINPROGRESS):
        keep(stand_in)
    return code if real.__name__ == "connect_ex" else None


def _adopt(sock: Any, data: Any) -> None:
    """A pool may hand the program a connection that a tool, or code before the run, has made."""
    lane = port.here()
    if lane is None or sock.gettimeout() == 0 or not isinstance(data, bytes) or not _REQUEST.match(data):
        return
    with suppress(OSError):
        target = _socket.socket.getpeername(sock)
        if target and (found := destination(sock, target)) is not None and table.is_recorded(*found):
            table.add(sock.fileno(), new_stand_in(*found, sock, is_connected=True))


# Moving bytes


def stand_in_of(sock: Any) -> "StandIn | None":
    entry: Any = None if port.current.get() is OWN_WORK else table.find(sock.fileno())
    return entry if hasattr(entry, "fill") and not entry.is_direct else None


def lane_for(stand_in: "StandIn", sock: Any) -> Port | None:
    """None if unrecorded code is using an idle connection, which it then does for real."""
    if (lane := port.acting()) is not None:
        return lane
    if not stand_in.connection.is_idle or stand_in.connection.to_program:
        stand_in.shared_with_tool()
        return stand_in.lane
    stand_in.used()
    stand_in.reach(sock)
    return None


def take(sock: Any, data: Any) -> int | None:
    """Give the data to the socket's stand-in, and return its size. None means that it has to be really sent."""
    entry = table.find(sock.fileno())
    if entry is None:
        _adopt(sock, data)
    elif isinstance(entry, _Live):
        entry.awaits_reply = True
    if (stand_in := stand_in_of(sock)) is None or (lane := lane_for(stand_in, sock)) is None:
        return None
    stand_in.send(lane, sock, data := bytes(memoryview(data)))
    return len(data)


def _send(real: Real, sock: Any, *args: Any, **kwargs: Any) -> Any:
    size = take(sock, args[0]) if args else None
    if size is None:
        return real(sock, *args, **kwargs)
    return None if real.__name__ == "sendall" else size


def _sendmsg(real: Real, sock: Any, buffers: Any, *args: Any) -> Any:
    if stand_in_of(sock) is None or any(args):
        return _unsupported(real, sock, buffers, *args)
    return sock.send(b"".join(buffers))


def _sendfile(real: Real, sock: Any, *args: Any, **kwargs: Any) -> Any:
    return real(sock, *args, **kwargs) if stand_in_of(sock) is None else sock._sendfile_use_send(*args, **kwargs)


def _receive(really: Callable[[], Any], sock: Any, size: int, flags: int, buffer: Any = None) -> Any:
    """Returns bytes, or how many it has put into `buffer`."""
    stand_in = stand_in_of(sock)
    if stand_in is not None and size > 0 and (lane := lane_for(stand_in, sock)) is not None:
        stand_in.fill(lane, sock)
        if not stand_in.is_direct:
            data = stand_in.connection.read(size, peek=bool(flags & _socket.MSG_PEEK))
            while flags == _socket.MSG_WAITALL and len(data) < size and (more := sock.recv(size - len(data))):
                data += more
            return data if buffer is None else put(data, buffer)
    entry, lane = table.find(sock.fileno()), port.here()
    if entry is None or lane is None or sock.gettimeout() == 0:
        return really()
    busy = False
    if isinstance(entry, _Live):
        busy, entry.awaits_reply = entry.awaits_reply, False
    with outcomes.letting_others_run(lane, busy=busy):
        return really()


def put(data: bytes, buffer: Any) -> int:
    memoryview(buffer).cast("B")[: len(data)] = data
    return len(data)


def _recv(real: Real, sock: Any, *args: Any) -> Any:
    if not args or table.find(sock.fileno()) is None:
        return real(sock, *args)
    return _receive(partial(real, sock, *args), sock, args[0], args[1] if args[1:] else 0)


def _recv_into(real: Real, sock: Any, buffer: Any, nbytes: int = 0, flags: int = 0) -> Any:
    really = partial(real, sock, buffer, nbytes, flags)
    if table.find(sock.fileno()) is None:
        return really()
    return _receive(really, sock, nbytes or memoryview(buffer).nbytes, flags, buffer)


def _read(real: Real, sock: Any, len: int = 1024, buffer: Any = None) -> Any:
    really = partial(real, sock, len, buffer)
    if table.find(sock.fileno()) is None:
        return really()
    room = len if buffer is None else memoryview(buffer).nbytes
    return _receive(really, sock, min(len, room) if len > 0 else room, 0, buffer)


def _unsupported(real: Real, sock: Any, *args: Any, **kwargs: Any) -> Any:
    """No HTTP client needs these, and they go round the stand-in."""
    if (stand_in := stand_in_of(sock)) is not None and port.here() is not None:
        stand_in.become_other(sock)
    return real(sock, *args, **kwargs)


# The rest


def _shutdown(real: Real, sock: Any, how: int) -> Any:
    return real(sock, how) if (stand_in := stand_in_of(sock)) is None else stand_in.shut_down(sock, how)


def _close(real: Real, sock: Any, *args: Any) -> None:
    if (stand_in := stand_in_of(sock)) is not None:
        stand_in.close()
    table.remove(sock.fileno())
    real(sock, *args)


def _fact(default: Any, real: Real, sock: Any, *args: Any, **kwargs: Any) -> Any:
    if (stand_in := stand_in_of(sock)) is None or (stand_in.is_connected and port.here() is None):
        return real(sock, *args, **kwargs)
    if real.__name__ == "getpeername":
        host, number = stand_in.connection.address
        default = host if number is None else (host, number)
    return outcomes.fact(real.__name__, partial(real, sock, *args, **kwargs), default)


def _getsockopt(real: Real, sock: Any, *args: Any) -> Any:
    is_outcome = args == (_socket.SOL_SOCKET, _socket.SO_ERROR)
    code = _fact(0, real, sock, *args) if is_outcome else real(sock, *args)
    if is_outcome and code and (stand_in := stand_in_of(sock)) is not None:
        stand_in.used()
    return code


def _handshake(real: Real, sock: Any, *args: Any, **kwargs: Any) -> None:
    stand_in, lane = stand_in_of(sock), port.here()
    if stand_in is None or (lane is None and stand_in.is_connected):
        real(sock, *args, **kwargs)
        return
    stand_in.secure(sock)
    if lane is None:
        return
    try:
        outcomes.attempt(lane, "handshake", lambda: real(sock, *args, **kwargs) if stand_in.is_connected else None)
    except OSError:
        stand_in.used()
        raise


def _unwrap(real: Real, sock: Any) -> Any:
    if (stand_in := stand_in_of(sock)) is None:
        return real(sock)
    stand_in.connection.close()
    return sock


def _pending(real: Real, sock: Any) -> Any:
    return real(sock) if (stand_in := stand_in_of(sock)) is None else len(stand_in.connection.to_program)


def _for_select(_: Port, descriptor: int) -> Any:
    entry = table.find(descriptor)
    return entry if hasattr(entry, "waits_on") and not entry.is_direct else None


_HOOKS: dict[str, dict[str, Any]] = {
    "socket": {
        "connect": _connect,
        "connect_ex": _connect,
        "send": _send,
        "sendall": _send,
        "getpeername": partial(_fact, None),
        "getsockname": partial(_fact, ("127.0.0.1", 0)),
        "getsockopt": _getsockopt,
        "sendmsg": _sendmsg,
        "sendfile": _sendfile,
        "recv": _recv,
        "recv_into": _recv_into,
        "shutdown": _shutdown,
        "_real_close": _close,
        **dict.fromkeys(("sendto", "recvfrom", "recvfrom_into", "recvmsg", "recvmsg_into", "dup"), _unsupported),
    },
    "ssl": {
        **dict.fromkeys(("send", "write"), _send),
        **dict.fromkeys(("getpeercert", "cipher", "version", "selected_alpn_protocol"), partial(_fact, None)),
        "read": _read,
        "pending": _pending,
        "do_handshake": _handshake,
        "unwrap": _unwrap,
    },
}


def install(module: ModuleType) -> None:
    is_plain = module.__name__ == "socket"
    for name, hook in _HOOKS[module.__name__].items():
        patch(module.socket if is_plain else module.SSLSocket, name, optional=True)(hook)
    if is_plain:
        patch(module, "getaddrinfo")(_getaddrinfo)
        selecting.FINDERS.append(_for_select)
