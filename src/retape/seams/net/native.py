"""Clients written in native code, whose sockets raise no audit event. The known ones are named and refused.

The seal refuses any other. These guards name a client while recording, and are all that a block has.
"""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial, wraps
from inspect import iscoroutinefunction
from operator import attrgetter
from types import ModuleType
from typing import Any

from retape.base import permits
from retape.engine import port
from retape.engine.port import Local, Port
from retape.seams.net import guard
from retape.seams.patching import patch, when_imported

# Where each one connects or waits for its server. One that is passed through runs there as any live call does.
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
# The classes of their connections, which may be older than the run. Every method is checked, bar the `_LOCAL` ones.
CLASSES = {
    "psycopg.pq": ("PGconn", "PGcancel", "PGcancelConn"),
    "psycopg2.extensions": ("connection", "cursor", "lobject"),
    "grpc._channel": ("_*MultiCallable",),
    "grpc.aio._channel": ("*MultiCallable",),
    "MySQLdb._mysql": ("connection",),
    "pyodbc": ("Connection", "Cursor"),
    "pymssql": ("Connection", "Cursor"),
    "curl_cffi.curl": ("Curl",),
    "zmq.sugar.socket": ("Socket",),
}
_LOCAL = ("close", "finish", "cursor", "fileno", "is*", "get*", "*parameter*", "fetch*", "notifies", "*trace*")
# Where the objects of those classes keep their server's address.
_HOSTS = ("connection.info.host", "info.host", "host", "_target", "last_endpoint")


class _PassedThrough(Local):
    def __init__(self, main: Port) -> None:
        # The libraries that have connected to a host that is passed through.
        self.libraries: set[str] = set()


def _texts(args: tuple[Any, ...], kwargs: dict[str, Any], *, ask_object: bool) -> tuple[list[str], bool]:
    """What may name the host, and whether the call's object has said so. A call to connect has it as an argument."""
    for path in _HOSTS if args and ask_object else ():
        with suppress(Exception):
            if host := os.fsdecode(attrgetter(path)(args[0])):
                return [host], True
    return [os.fsdecode(value) for value in (*args, *kwargs.values()) if isinstance(value, str | bytes)], False


def _check(library: str, args: tuple[Any, ...], kwargs: dict[str, Any], *, connects: bool) -> None:
    lane = port.acting()
    if lane is None:
        return
    with port.unrecorded():
        texts, known = _texts(args, kwargs, ask_object=not connects or library == "psycopg")
    # Its other sockets stay in the process. Jupyter sends all that is printed through one.
    if library == "zmq" and not connects and not (known and texts[0].startswith(("tcp:", "ipc:"))):
        return
    words = " ".join(texts).translate({ord(mark): " " for mark in "=@/:?;'"}).split()
    passed = lane.local(_PassedThrough).libraries
    if lane.passes_through(library, *words, *texts * known):
        if connects:
            passed.add(library)
            _tell_seal(library, words)
    elif connects or known or library not in passed:
        remedy = f"Move its use into a function marked @retape.tool, or let it through with --pass-through {library}."
        guard.refuse(lane, "native", f"used the native client {library}", remedy, since_format=1 if connects else 2)


def _tell_seal(library: str, words: list[str]) -> None:
    """gRPC and ZeroMQ connect later, on threads of their own. Their addresses end in a host and a port."""
    if library in ("grpc", "zmq") and words[1:] and words[-1].isdigit():
        with port.unrecorded():
            permits.allow_host(f"{words[-2]}:{words[-1]}")


def _guard(library: str, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _check(library, args, kwargs, connects=True)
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


def _checked(library: str, method: Any) -> Any:
    if isinstance(method, classmethod):
        return classmethod(_checked(library, method.__func__))

    @wraps(method)
    def checked(*args: Any, **kwargs: Any) -> Any:
        _check(library, args, kwargs, connects=False)
        return method(*args, **kwargs)

    return checked


def _methods(cls: type) -> Iterator[tuple[str, Any]]:
    for name, value in list(vars(cls).items()):
        is_method = isinstance(value, classmethod) or (callable(value) and hasattr(value, "__get__"))
        is_public = name == "__call__" or not name.startswith("_")
        is_local = any(fnmatchcase(name, pattern) for pattern in _LOCAL)
        if is_method and is_public and not is_local and not isinstance(value, staticmethod):
            yield name, value


def _set_method(cls: type, name: str, method: Any) -> None:
    try:
        setattr(cls, name, method)
    except TypeError:
        # A native class refuses that. Its methods are still looked up in a dictionary, through a cache.
        import ctypes

        gc.get_referents(vars(cls))[0][name] = method
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


def _install_methods(name: str, module: ModuleType) -> None:
    for class_name, cls in list(vars(module).items()):
        if isinstance(cls, type) and any(fnmatchcase(class_name, pattern) for pattern in CLASSES[name]):
            for attribute, method in _methods(cls):
                if f"{class_name}.{attribute}" not in CLIENTS.get(name, ()):
                    _set_method(cls, attribute, _checked(name.partition(".")[0], method))


def install() -> None:
    for name in CLIENTS:
        when_imported(name, partial(_install, name))
    for name in CLASSES:
        when_imported(name, partial(_install_methods, name))
