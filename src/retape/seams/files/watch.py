"""Watches the program's use of files, through Python's audit events.

A file that it writes is a hazard, since a replay writes it again. A data file that it reads is hashed, to notice edits.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from retape.base import frames
from retape.base.machine import hash_file
from retape.engine import port
from retape.engine.port import Port
from retape.model import effects
from retape.model.frozen import printable
from retape.seams import stdio
from retape.seams.callers import is_housekeeping
from retape.seams.files import workspace

_FILE_REMEDY = "A replay does this again. Move it into a function marked @retape.tool, or record with --files."
_UNCOVERED_REMEDY = "Use open(), or move the call into a function marked @retape.tool."
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_LARGEST_HASHED = 64 * 2**20
_MOST_HASHED = 2000
_VERBS = {"os.remove": "deleted", "os.rename": "moved", "os.rmdir": "deleted", "os.truncate": "truncated"}


def _changed(lane: Port, path: Any, verb: str) -> None:
    if isinstance(path, int) or is_housekeeping(*workspace.CODE_READERS, "tempfile"):
        return
    full = os.path.abspath(os.fsdecode(path))
    name = workspace.relative(lane, full)
    if name is not None and lane.manifest.capture.files:
        lane.refuse_on_replay("file", f"{verb} {name} in a way that --files does not cover", _UNCOVERED_REMEDY)
    elif not lane.replaying and not workspace.is_scratch(lane, full):
        lane.hazard("file", f"{verb} {name or full}", _FILE_REMEDY)


def _open(_: str, args: Any) -> None:
    path, _mode, flags = args
    lane = port.here()
    stdio.reads_descriptor(0 if path == "/dev/stdin" else path)
    # With no frame of the program's below this hook, it is Python opening the main script.
    if lane is None or isinstance(path, int) or sys._getframe(1).f_back is None:
        return
    full, written = os.path.abspath(os.fsdecode(path)), lane.local(workspace.Paths).written
    if flags & _WRITING:
        written.add(full)
        _changed(lane, path, "wrote")
    elif workspace.is_temporary(lane, full) and full not in written and os.path.isfile(full):
        remedy = "On replay it is not there. Make it and read it in one function marked @retape.tool."
        lane.hazard("file", f"read {os.path.basename(full)}, a temporary file that a child or a tool made", remedy)
    elif not lane.replaying and not lane.manifest.capture.files:
        name, seen = workspace.relative(lane, path), lane.local(workspace.Paths).hashed
        if name and name not in seen and len(seen) < _MOST_HASHED and not is_housekeeping(*workspace.CODE_READERS):
            seen.add(name)
            with port.unrecorded(), suppress(OSError):
                if os.path.getsize(path) <= _LARGEST_HASHED and (digest := hash_file(path)):
                    lane.note(effects.FILE_HASH, "file", {"path": printable(name), "sha256": digest})


def _change(event: str, args: Any) -> None:
    # A path relative to a descriptor is part of something larger, which has an event of its own.
    if (lane := port.here()) is not None and (event not in ("os.remove", "os.rmdir") or args[1] in (-1, None)):
        _changed(lane, args[0], _VERBS.get(event, "deleted"))


def _database(_: str, args: Any) -> None:
    name = os.fsdecode(args[0])
    lane = port.here()
    if lane is None or lane.replaying or not name or any(mark in name for mark in (":memory:", "=memory", "mode=ro")):
        return
    if not workspace.is_scratch(lane, os.path.abspath(name)):
        remedy = "A replay uses it again, as it is then. Move its use into a function marked @retape.tool."
        lane.hazard("file", f"opened the database {frames.short_path(name)}", remedy)


def _temporary(_: str, args: Any) -> None:
    if (lane := port.here()) is not None:
        lane.local(workspace.Paths).temporary.append(os.fsdecode(args[0]))


HANDLERS: dict[str, Callable[[str, Any], None]] = {
    **dict.fromkeys((*_VERBS, "shutil.rmtree"), _change),
    **dict.fromkeys(("tempfile.mkstemp", "tempfile.mkdtemp"), _temporary),
    "open": _open,
    "sqlite3.connect": _database,
}
