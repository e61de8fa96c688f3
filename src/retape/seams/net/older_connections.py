"""Guards connections that were opened before a block. Writing to one raises no audit event.

Under the command there are none: the seal cuts those that the program inherits.
"""

import _socket
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import ModuleType
from typing import Any

from retape.base.addresses import Address
from retape.engine import port
from retape.seams import greenlets
from retape.seams.net import guard
from retape.seams.net.sockets import table
from retape.seams.patching import patch, when_imported

# A module's class, its methods that write, and how to get an instance's socket. uvloop's transports are native, and
# are reached through the stream that writes to them.
_WRITERS: dict[str, tuple[str, tuple[str, ...], Callable[[Any], Any]]] = {
    "socket": ("socket", ("send", "sendall", "sendmsg", "sendfile"), lambda self: self),
    "ssl": ("SSLSocket", ("send", "write"), lambda self: self),
    "asyncio": ("StreamWriter", ("write", "writelines"), lambda self: self.get_extra_info("socket")),
}


def check(connection: Any) -> None:
    """The calling code is about to write to this socket."""
    lane = port.here()
    if lane is None or connection is None or table.find(connection.fileno()) is not None:
        return
    checked, peer = lane.local(guard.Sockets).checked, None
    with suppress(OSError, AttributeError), port.unrecorded():
        if (inode := os.fstat(connection.fileno()).st_ino) in checked:
            return
        # One of a pair has no name, and a server's reply goes to a client that came to it.
        if (name := connection.getpeername()) and not _is_listening_at(connection.getsockname()):
            peer = name
        else:
            checked.add(inode)
    if peer is not None:
        guard.reach(peer, "wrote to an open connection to", since_format=2)
        checked.add(inode)


def _is_listening_at(address: Any) -> bool:
    """Whether this process has a listener there. A plain socket object is used, which no seam has patched."""
    here = Address(*guard.host_and_port(address))
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            blocking, one = os.get_blocking(descriptor), _socket.socket(fileno=descriptor)
            try:
                # With a default timeout, making the object has changed this.
                os.set_blocking(descriptor, blocking)
                listens = one.getsockopt(_socket.SOL_SOCKET, _socket.SO_ACCEPTCONN)
                if listens and here.reaches(Address(*guard.host_and_port(one.getsockname()))):
                    return True
            finally:
                one.detach()
    return False


def _write(socket_of: Callable[[Any], Any], real: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
    check(socket_of(self))
    return real(self, *args, **kwargs)


def _install(name: str, module: ModuleType) -> None:
    owner, methods, socket_of = _WRITERS[name]
    for method in methods:
        # eventlet's sockets lack some of the methods.
        patch(getattr(module, owner), method, in_lanes=True, optional=bool(greenlets.in_use()))(
            partial(_write, socket_of)
        )


@cache
def install() -> None:
    for name in _WRITERS:
        when_imported(name, partial(_install, name))
