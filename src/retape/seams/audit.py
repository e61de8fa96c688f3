"""Watches for ways out that no seam understands, through Python's audit events.

Sockets and raw process calls are named while recording and refused on replay. Files that the program writes are
named, since a replay writes them again. Data files that it reads are hashed, in case they change.
"""

import os
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from retape.base import frames
from retape.base.machine import hash_file
from retape.engine.runtime import lanes
from retape.engine.runtime.lanes import Lane
from retape.model import effects
from retape.model.frozen import printable
from retape.seams import stdio
from retape.seams.callers import is_housekeeping
from retape.seams.files import workspace

SOCKET_REMEDY = "Move the call into a function marked @retape.tool, or name the host with --pass-through."
_FILE_REMEDY = "A replay does this again. Move it into a function marked @retape.tool, or record with --files."
_PROCESS_REMEDY = "Use subprocess, or move the call into a function marked @retape.tool."
_UNCOVERED_REMEDY = "Use open(), or move the call into a function marked @retape.tool."
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_LARGEST_HASHED = 64 * 2**20
_MOST_HASHED = 2000
_VERBS = {"os.remove": "deleted", "os.rename": "moved", "os.rmdir": "deleted", "os.truncate": "truncated"}


def _reach(host: Any, port: Any, verb: str) -> None:
    lane = lanes.acting()
    if lane is None:
        return
    host = os.fsdecode(host) if isinstance(host, bytes) else str(host)
    address = host if port is None else f"{host}:{port}"
    allowed: set[str] = lane.run.state.setdefault(_reach, set())
    if lane.run.passes_through(host, address):
        # The connection that follows a look-up is to a number.
        import socket

        with lanes.unrecorded(), suppress(OSError):
            allowed.update(str(found[4][0]) for found in socket.getaddrinfo(host, None))
    elif host not in allowed and (verb != "looked up" or lane.run.replaying):
        lane.run.refuse_on_replay(lane, "socket", f"{verb} {address}", SOCKET_REMEDY)


def _connect(_: str, args: Any) -> None:
    address = args[1]
    # multiprocessing talks to the run's own children through sockets in the file system.
    if address is not None and (isinstance(address, tuple) or not is_housekeeping("multiprocessing")):
        host, port = address[:2] if isinstance(address, tuple) else (address, None)
        _reach(host, port, "opened a socket to")


def _look_up(_: str, args: Any) -> None:
    host = os.fsdecode(args[0]) if isinstance(args[0], bytes) else args[0]
    # These are answered without the network, and a server asks them to bind.
    if isinstance(host, str) and host not in ("", "localhost", os.uname().nodename) and host.strip("0123456789.:"):
        _reach(host, args[1] if args[1:] else None, "looked up")


def _spawn(event: str, args: Any) -> None:
    if (lane := lanes.acting()) is not None:
        lane.run.refuse_on_replay(lane, "process", f"ran {os.fsdecode(args[0])} with {event}", _PROCESS_REMEDY)


def _changed(lane: Lane, path: Any, verb: str) -> None:
    if isinstance(path, int) or is_housekeeping(*workspace.CODE_READERS, "tempfile"):
        return
    run, full = lane.run, os.path.abspath(os.fsdecode(path))
    name = workspace.relative(run, full)
    if name is not None and run.capture.files:
        run.refuse_on_replay(lane, "file", f"{verb} {name} in a way that --files does not cover", _UNCOVERED_REMEDY)
    elif not run.replaying and not workspace.is_scratch(run, full):
        run.hazard(lane, "file", f"{verb} {name or full}", _FILE_REMEDY)


def _open(_: str, args: Any) -> None:
    path, _mode, flags = args
    lane = lanes.here()
    stdio.reads_descriptor(0 if path == "/dev/stdin" else path)
    # With no frame of the program's below this hook, it is Python opening the main script.
    if lane is None or isinstance(path, int) or sys._getframe(1).f_back is None:
        return
    full, written = os.path.abspath(os.fsdecode(path)), lane.run.state.setdefault(_changed, set())
    if flags & _WRITING:
        written.add(full)
        _changed(lane, path, "wrote")
    elif workspace.is_temporary(lane.run, full) and full not in written and os.path.isfile(full):
        remedy = "On replay it is not there. Make it and read it in one function marked @retape.tool."
        lane.run.hazard(
            lane, "file", f"read {os.path.basename(full)}, a temporary file that a child or a tool made", remedy
        )
    elif not lane.run.replaying and not lane.run.capture.files:
        name, seen = workspace.relative(lane.run, path), lane.run.state.setdefault(_open, set())
        if name and name not in seen and len(seen) < _MOST_HASHED and not is_housekeeping(*workspace.CODE_READERS):
            seen.add(name)
            with lanes.unrecorded(), suppress(OSError):
                if os.path.getsize(path) <= _LARGEST_HASHED and (digest := hash_file(path)):
                    lane.run.note(lane, effects.FILE_HASH, "file", {"path": printable(name), "sha256": digest})


def _change(event: str, args: Any) -> None:
    # A path relative to a descriptor is part of something larger, which has an event of its own.
    if (lane := lanes.here()) is not None and (event not in ("os.remove", "os.rmdir") or args[1] in (-1, None)):
        _changed(lane, args[0], _VERBS.get(event, "deleted"))


def _database(_: str, args: Any) -> None:
    name = os.fsdecode(args[0])
    lane = lanes.here()
    if (
        lane is None
        or lane.run.replaying
        or not name
        or any(mark in name for mark in (":memory:", "=memory", "mode=ro"))
    ):
        return
    if not workspace.is_scratch(lane.run, os.path.abspath(name)):
        remedy = "A replay uses it again, as it is then. Move its use into a function marked @retape.tool."
        lane.run.hazard(lane, "file", f"opened the database {frames.short_path(name)}", remedy)


def _temporary(_: str, args: Any) -> None:
    if (lane := lanes.here()) is not None:
        lane.run.state.setdefault(workspace.is_scratch, deque(maxlen=100)).append(os.fsdecode(args[0]))


_HANDLERS: dict[str, Callable[[str, Any], None]] = {
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), _connect),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"), _look_up),
    **dict.fromkeys(("os.exec", "os.posix_spawn", "pty.spawn"), _spawn),
    **dict.fromkeys((*_VERBS, "shutil.rmtree"), _change),
    **dict.fromkeys(("tempfile.mkstemp", "tempfile.mkdtemp"), _temporary),
    "open": _open,
    "sqlite3.connect": _database,
}


def _hook(event: str, args: Any) -> None:
    if event in _HANDLERS:
        _HANDLERS[event](event, args)


def install() -> None:
    sys.addaudithook(_hook)
