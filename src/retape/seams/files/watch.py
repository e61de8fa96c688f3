"""Watches the program's use of files through Python's audit events, and starts the other file seams.

If the session holds what the run changes, this tells it of each file that is opened, and refuses any change that got
past `calls`. If not, a change is a hazard, since a replay makes it again. Files that are read are hashed either way.
"""

import os
import posix
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from retape.base import frames
from retape.base.machine import hash_file
from retape.engine import port
from retape.engine.port import Local, Outcome, Port
from retape.model import effects
from retape.model.frozen import printable
from retape.seams import pairs, patching, stdio
from retape.seams.callers import is_housekeeping
from retape.seams.files import calls, disk, native_files, state, workspace
from retape.seams.files.disk import CREATE, READ, REPLACE, WRITES
from retape.seams.files.names import Names, is_system
from retape.seams.files.state import view_here
from retape.seams.files.view import INSIDE

_NOT_HELD = 'A replay does this again. Record with files="changed", or move it into a function marked @retape.tool.'
_UNCOVERED = "Use open() and the functions of os, or move the call into a function marked @retape.tool."
_LARGEST_HASHED = 64 * 2**20
_MOST_HASHED = 2000
_VERBS = {"os.remove": "deleted", "os.rename": "moved", "os.rmdir": "deleted", "os.truncate": "truncated"}
_SPAWNS = ("subprocess.Popen", "os.system", "os.fork", "os.forkpty")
_LOADS = ("pickle.find_class", "marshal.loads", "compile", "exec")


class _Paths(Local):
    def __init__(self, main: Port) -> None:
        super().__init__(main)
        self.written: set[str] = set()
        self.hashed: set[str] = set()
        self.temporary: deque[str] = deque(maxlen=100)
        self.changed_for_real: dict[str, None] = {}

    def is_temporary(self, path: str) -> bool:
        return any(disk.is_within(path, made) for made in self.temporary)

    def judged(self, outcome: Outcome) -> None:
        if self.changed_for_real and outcome.ok:
            done = ", ".join(list(self.changed_for_real)[:5])
            outcome.notices.append(f"This session is of format 1, so the replay really {done}. Record it again.")


def attach(main: Port, scratch: str | None) -> None:
    """Under the command, only a user's own session of format 1 is replayed in the real folder."""
    old = main.manifest.format_version == 1 and not main.foreign
    if main.manifest.capture.changed_files or main.is_trial or (scratch is not None and main.replaying and not old):
        _install(replaying=main.replaying)
        main.local(state.Files).begin(scratch)
    if workspace.has_file_effects(main):
        from retape.seams.files import format_1

        format_1.install()


def attach_child(scratch: str) -> None:
    """In a Python that multiprocessing has started for a replay: write to its scratch folder too."""
    from retape.seams.files.restoring import Restorer

    with port.unrecorded():
        _install(replaying=True)
        state.cover_process(Restorer(Names(), scratch))
        patching.rebind()


def _install(*, replaying: bool) -> None:
    calls.install()
    native_files.install()
    if replaying:
        from retape.seams.files import modules

        calls.install_for_replay()
        modules.install()


def _changed(path: Any, verb: str, folder: int | None = None) -> None:
    """The program itself is about to change a real file, and nothing has been told of it."""
    lane, view = port.here(), view_here()
    if view is not None and (found := view.locate(path, REPLACE, folder, follow=False)) is not None:
        if view.names.temporary_above(found):
            return
        if lane is not None:
            lane.refuse_on_replay("file", f"{verb} {view.names.of(found)} in a way that is not covered", _UNCOVERED)
        elif view.replaying:
            raise PermissionError(f"retape: a replay does not change {found}")
    # A path relative to a descriptor is part of something larger, which has an event of its own.
    if view or lane is None or isinstance(path, int) or folder:
        return
    full, paths = os.path.abspath(os.fsdecode(path)), lane.local(_Paths)
    paths.written.add(full)
    name = workspace.relative(lane, full)
    if is_housekeeping(*workspace.CODE_READERS, "tempfile"):
        return
    if name is not None and workspace.has_file_effects(lane):
        lane.refuse_on_replay("file", f"{verb} {name} in a way that --files does not cover", _UNCOVERED)
    elif is_system(full) or "__pycache__" in full or paths.is_temporary(full):
        return
    elif not lane.replaying:
        lane.hazard("file", f"{verb} {name or full}", _NOT_HELD)
    elif port.everywhere:
        paths.changed_for_real[f"{verb} {name or frames.short_path(full)}"] = None


def _open(_: str, args: Any) -> None:
    path, mode, flags = args
    stdio.reads_descriptor(0 if path == "/dev/stdin" else path)
    if isinstance(path, int) and (lane := port.here()) is not None:
        pairs.opened_as_file(lane, path)
    # With no frame of the program's below this hook, it is Python opening the main script.
    if isinstance(path, int) or sys._getframe(1).f_back is None:
        return
    use, view = disk.use_of(flags), view_here()
    if use == READ and view is not None and view.replaying:
        return
    # `os.open` has no mode, and has told of itself.
    if view is not None and not view.replaying and mode is not None:
        found = None if use == READ and view.reads_plainly(path) else view.locate(path, use, follow=use != CREATE)
        calls.check_pipe(view, found if use & WRITES else None)
        # `tempfile` names the folder, and leaves the file to an opener.
        if found is not None and not (use & WRITES and disk.kind_of(disk.status_of(found)) == "folder"):
            view.look(found, use)
    elif use & WRITES:
        _changed(path, "wrote")
    elif view is None and (lane := port.here()) is not None:
        _check_temporary(lane, os.path.abspath(os.fsdecode(path)))
    if use & READ and (lane := port.here()) is not None and not lane.replaying and not lane.manifest.capture.files:
        _hash(lane, path)


def _check_temporary(lane: Port, path: str) -> None:
    paths = lane.local(_Paths)
    if paths.is_temporary(path) and path not in paths.written and os.path.isfile(path):
        remedy = 'On replay it is not there. Record with files="changed".'
        lane.hazard("file", f"read {os.path.basename(path)}, a temporary file that a child or a tool made", remedy)


def _hash(lane: Port, path: Any) -> None:
    """A divergence names the files that have been edited since."""
    seen = lane.local(_Paths).hashed
    name = workspace.relative(lane, path) if len(seen) < _MOST_HASHED else None
    if name and name not in seen and not is_housekeeping(*workspace.CODE_READERS):
        seen.add(name)
        with port.within(INSIDE), suppress(OSError):
            if posix.stat(path).st_size <= _LARGEST_HASHED and (digest := hash_file(path)):
                lane.note(effects.FILE_HASH, "file", {"path": printable(name), "sha256": digest})


def _change(event: str, args: Any) -> None:
    folder = args[1] if event in ("os.remove", "os.rmdir") and args[1] != -1 else None
    if event != "shutil.rmtree" or view_here() is None:
        _changed(args[0], _VERBS.get(event, "deleted"), folder)


def _database(_: str, args: Any) -> None:
    name, query = native_files.file_of(args[0])
    if name and "mode=ro" not in query:
        _changed(name, "opened the database")


def _temporary(_: str, args: Any) -> None:
    if (view := view_here()) is not None:
        view.made_temporary(args[0])
    elif (lane := port.here()) is not None:
        lane.local(_Paths).temporary.append(os.fsdecode(args[0]))


def _spawn(event: str, _: Any) -> None:
    if (view := view_here()) is not None:
        view.child_will_start()


def _load(event: str, args: Any) -> None:
    if (untrusted := getattr(view_here(), "untrusted", None)) is not None:
        untrusted.audit(event, args)


HANDLERS: dict[str, Callable[[str, Any], None]] = {
    **dict.fromkeys((*_VERBS, "shutil.rmtree"), _change),
    **dict.fromkeys(("tempfile.mkstemp", "tempfile.mkdtemp"), _temporary),
    **dict.fromkeys(_SPAWNS, _spawn),
    **dict.fromkeys(_LOADS, _load),
    "open": _open,
    "sqlite3.connect": _database,
}
