"""uvloop opens its sockets in native code, which raises no audit event. These are the same guards for its loop."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.seams.net import guard, older_connections
from retape.seams.patching import patch

_reach = partial(guard.reach, verb="opened a socket to", since_format=2)


def _connection(_: Any = None, host: Any = None, port: Any = None, **options: Any) -> None:
    if host is not None:
        _reach((host, port))


def _unix_connection(_: Any = None, path: Any = None, **options: Any) -> None:
    if path is not None:
        _reach(path)


def _sock_connect(sock: Any, address: Any) -> None:
    _reach(address)
    guard.mark_checked(sock)


def _datagrams(_: Any = None, local_addr: Any = None, remote_addr: Any = None, **options: Any) -> None:
    """Where an unconnected endpoint sends to cannot be seen, so all of it is refused."""
    if remote_addr is not None:
        _reach(remote_addr)
    elif (lane := port.acting()) is not None and not lane.passes_through("uvloop"):
        remedy = "Move it into a function marked @retape.tool, or let it through with --pass-through uvloop."
        guard.refuse(lane, "socket", "opened a datagram endpoint on uvloop", remedy, since_format=2)


# Each takes the arguments of the loop's method.
_CHECKS: dict[str, Callable[..., None]] = {
    "create_connection": _connection,
    "create_unix_connection": _unix_connection,
    "create_datagram_endpoint": _datagrams,
    "sock_connect": _sock_connect,
    "sock_sendall": lambda sock, data: older_connections.check(sock),
    "getaddrinfo": lambda host, port, **options: guard.look_up(host, port, since_format=2),
}


async def _checked(check: Callable[..., None], real: Callable[..., Any], loop: Any, *args: Any, **kwargs: Any) -> Any:
    check(*args, **kwargs)
    return await real(loop, *args, **kwargs)


def install(module: ModuleType) -> None:
    for name, check in _CHECKS.items():
        patch(module.Loop, name)(partial(_checked, check))
