"""Clients written in native code, whose sockets raise no audit event. The known ones are named and refused."""

from collections.abc import Callable
from functools import partial
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.seams.patching import patch, when_imported

# Where each one connects or, for those whose connections are often made early and kept, where it is used.
CLIENTS = {
    "psycopg": ("connect", "Connection.connect", "AsyncConnection.connect", "Cursor.execute", "AsyncCursor.execute"),
    "psycopg2": ("connect",),
    "grpc": ("insecure_channel", "secure_channel"),
    "grpc.aio": ("insecure_channel", "secure_channel"),
    "MySQLdb": ("connect", "Connect", "Connection"),
    "pyodbc": ("connect",),
    "pymssql": ("connect",),
    "curl_cffi.curl": ("Curl.setopt",),
    "zmq.sugar.socket": ("Socket.connect",),
}


def _check(library: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    lane = port.acting()
    if lane is None:
        return
    # A cursor knows its host. A call to connect names it somewhere among its arguments.
    info: Any = getattr(getattr(args[0], "connection", None), "info", None) if args else None
    texts = [str(info.host)] if info else [value for value in (*args, *kwargs.values()) if isinstance(value, str)]
    words = " ".join(texts).translate({ord(mark): " " for mark in "=@/:?;'"}).split()
    if not lane.passes_through(library, *words):
        remedy = f"Move its use into a function marked @retape.tool, or let it through with --pass-through {library}."
        lane.refuse_on_replay("native", f"used the native client {library}", remedy)


def _guard(library: str, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _check(library, args, kwargs)
    lane = port.here()
    if lane is None:
        return real(*args, **kwargs)
    if iscoroutinefunction(real):
        return lane.waits.aoutside(partial(real, *args, **kwargs))
    return lane.pass_through(partial(real, *args, **kwargs))


def _install(name: str, module: ModuleType) -> None:
    library = name.partition(".")[0]
    for path in CLIENTS[name]:
        owner_name, _, attribute = path.rpartition(".")
        owner = getattr(module, owner_name, None) if owner_name else module
        method = getattr(getattr(owner, attribute, None), "__func__", None)
        if owner_name and method is not None:
            setattr(owner, attribute, classmethod(partial(_guard, library, method)))
        elif owner is not None:
            patch(owner, attribute)(partial(_guard, library))


def install() -> None:
    for name in CLIENTS:
        when_imported(name, partial(_install, name))
