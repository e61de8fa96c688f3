"""What the run changed, the session holds; what it only read is read again. This connects that rule to a run.

A live run has a `Holder`, and a replay a `Restorer`. A fork has the one after the other.
"""

import os
import posix
from _thread import RLock
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast
from zlib import crc32

import msgspec

from retape.base import boot, system
from retape.engine import port
from retape.engine.port import Effect, Local, Outcome, Port
from retape.model import effects
from retape.model.held import START, Version
from retape.seams.callers import called_by_user
from retape.seams.files import disk
from retape.seams.files.disk import CHECK, READ, WRITES
from retape.seams.files.holding import Holder
from retape.seams.files.names import Names, is_installed, is_system, is_tooling

if TYPE_CHECKING:
    from retape.seams.files.restoring import Restorer
    from retape.seams.files.write_back import WriteBack

T = TypeVar("T")

_OTHERS = (effects.TOOL, effects.PROCESS)
_lock = RLock()
# Those of the run that covers the whole process, for code that is in no lane.
whole_process: list["View"] = []


class View:
    """The files as the program sees them. With neither a holder nor a restorer, they are simply the real ones."""

    names: Names

    def __init__(self) -> None:
        self.holder: Holder | None = None
        self.restorer: Restorer | None = None
        # Whether files that are only read are held too.
        self.everything = False
        # In a fork's live part, the databases that are still open in the scratch folder, and where.
        self.still_open: dict[str, str] = {}
        # The size and times of files that the program wrote, until they next may change.
        self._times: dict[str, tuple[int, list[int]]] = {}

    def do(self, work: Callable[..., T], *args: Any, **options: Any) -> T:
        """Call a method of the holder or the restorer."""
        side = self.restorer or self.holder
        token = port.current.set(port.UNRECORDED)
        try:
            with _lock:
                result = work(*args, **options)
        finally:
            port.current.reset(token)
        # These take the gate's lock, which is held in turn by some who wait for this one.
        while side is not None and side.due:
            with suppress(IndexError):
                side.due.pop(0)()
        return result

    def locate(self, path: Any, use: int, folder: int | None = None, *, follow: bool = True) -> str | None:
        """The one full path of a file, or None if it is none of the program's data. `folder` is a `dir_fd`."""
        full = absolute(path, folder)
        if full is None or (side := self.restorer or self.holder) is None:
            return None
        is_code = full.endswith((".py", ".pyc"))
        if self.holder is not None and not use & WRITES and is_installed(full) and not side.has_written(full):
            if use == READ and full.endswith(".pyc"):
                self.do(self.holder.look_at_code, full)
            if is_code or "/.retape/" in full or not called_by_user(through_standard_library=True):
                return None
        if (use & WRITES or is_code or self.everything) and is_tooling(alone=is_code and not use & WRITES):
            if self.holder is not None and use == READ and is_code:
                self.do(self.holder.look_at_code, full)
            if use & WRITES or not side.has_written(full):
                return None
        return None if is_system(full := self.do(side.resolve, full, follow)) else full

    def look(self, path: str, use: int, **facts: bool) -> str | None:
        """The program is about to use a located path. Returns where to do so, or None for just what it asked for."""
        if use & WRITES:
            self._times.pop(path, None)
        if self.restorer is not None:
            return self.do(self.restorer.look, path, use, **facts)
        if facts.get("database") and path in self.still_open:
            return self.still_open[path]
        if self.holder is not None:
            self.do(self.holder.look, path, use, **facts)
        return None

    def tree(self, path: str) -> list[str]:
        """What to add to a path to get it and everything below it."""
        side, found = self.restorer or self.holder, [""]
        assert side is not None
        for rest in found:
            if self.do(side.kind, path + rest) == "folder":
                found += (f"{rest}/{name}" for name in self.do(side.listed, path + rest))
        return found

    def with_recorded_times(self, path: str, status: os.stat_result) -> os.stat_result:
        """A file that the program wrote is newer on replay, so its times are readings like the clock's."""
        side, lane = self.restorer or self.holder, port.here()
        if side is None or lane is None or not side.has_written(path):
            return status
        real = [status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns]
        size, times = self._times.get(path, (None, real))
        if size != status.st_size:
            times = lane.read(f"file times {crc32(self.names.of(path).encode()):08x}", lambda: real)
            self._times[path] = (status.st_size, times)
        if self.restorer is None or len(times) != len(real):
            return status
        fields, extra = cast("tuple[Any, Any]", status.__reduce__()[1])
        for name, time in zip(("st_atime", "st_mtime", "st_ctime"), times, strict=True):
            extra |= {name: time // 10**9 + time % 10**9 * 1e-9, f"{name}_ns": time}
        return os.stat_result((*fields[:7], *(time // 10**9 for time in times)), extra)

    def made_temporary(self, path: str) -> None:
        """`tempfile` is about to make this, under a name that is new in every run."""
        if (found := self.locate(path, CHECK, follow=False)) is not None and disk.status_of(found) is None:
            name, lane = found.rpartition("/")[2], port.here()
            self.names.temporary[found] = str(lane.read("temporary name", lambda: name)) if lane else name


class Files(Local, View):
    def __init__(self, main: Port) -> None:
        Local.__init__(self, main)
        View.__init__(self)
        self._tools: set[Effect] = set()
        self._write_back: WriteBack | None = None

    def begin(self, scratch: str | None) -> None:
        """`scratch` is a folder that the command removes once the process has ended. A block has none."""
        main = self.main
        self.names, self.everything = Names(), main.manifest.capture.files and main.manifest.capture.changed_files
        self._outlasts_run = scratch is not None
        if scratch is not None:
            whole_process.append(self)
        main.watch_effects(self._before, self._after)
        if not main.replaying:
            self.holder = Holder(main, self.names)
            return
        from retape.seams.files.restoring import Restorer

        if scratch is not None:
            os.putenv(boot.SCRATCH_VARIABLE, scratch)
        scratch = scratch or os.path.join(self.names.temp, f"retape-{os.urandom(8).hex()}")
        os.mkdir(scratch, 0o700)
        versions = (msgspec.convert(event.payload, Version) for event in main.recorded(effects.HELD))
        self.restorer = Restorer(self.names, os.path.realpath(scratch), versions, trusted=main.trusted)

    def _before(self, effect: Effect, starting: bool) -> None:
        if self.holder is not None:
            self._tools = {tool for tool in self._tools if not tool.ended}
            spawning = starting and effect.family is effects.PROCESS
            busy = bool(self._tools - {effect}) or (spawning and disk.has_children())
            self.do(self.holder.program_pauses, for_others=effect.family in _OTHERS, others_busy=busy)
            if spawning:
                self.do(self.holder.child_will_start)
            if effect.family is effects.TOOL:
                self._tools.add(effect)

    def _after(self, effect: Effect) -> None:
        if effect.family in _OTHERS and (side := self.restorer or self.holder) is not None:
            self._times.clear()
            self.do(side.others_answered)

    def went_live(self, shared: int) -> None:
        if (restorer := self.restorer) is None:
            return
        with _lock, port.unrecorded():
            from retape.seams.files.write_back import WriteBack

            overlay, opened = restorer.overlay, disk.open_files()
            self._write_back = WriteBack(self.main, restorer)
            in_use = [path for path in restorer.databases if disk.descriptors_of(overlay.stand_in(path), opened)]
            self._write_back.publish([path for path in overlay.changed() if path not in in_use], live=True)
            self.still_open = {path: overlay.stand_in(path) for path in in_use}
            self._leave_scratch(restorer)
            for event in self.main.recorded(effects.HELD):
                name, moment = event.payload["path"], tuple(event.payload.get("moment", START))
                if event.seq >= shared and name in restorer.restored and moment[0] <= restorer.answers:
                    self.main.note(effects.HELD, "file", event.payload)
            held = [event.payload["path"] for event in self.main.recorded(effects.HELD) if event.seq < shared]
            inherited = [*held, *restorer.restored, *restorer.written]
            self.holder, self.restorer = Holder(self.main, self.names, inherited, restorer.answers), None
            self.holder.carry_on(restorer.read, restorer.written.values())

    def _leave_scratch(self, restorer: "Restorer") -> None:
        with suppress(OSError):
            if (folder := restorer.overlay.path_of(here := os.getcwd())) != here:
                os.chdir(folder if os.path.isdir(folder) else self.names.root)

    def finish(self) -> None:
        if self._write_back is not None:
            self._write_back.publish(list(self.still_open), live=True)
        if self.holder is not None:
            self.do(self.holder.finish)
            self.holder = None

    def judged(self, outcome: Outcome) -> None:
        with _lock:
            if self.restorer is not None:
                from retape.seams.files.write_back import WriteBack

                self._write_back = WriteBack(self.main, self.restorer)
                self._write_back.conclude(outcome)
            elif self._write_back is not None:
                # A fork that went live only as it ended.
                self.finish()
            if self._write_back is None:
                return
            outcome.remarks += self._write_back.remarks
            if not self._outlasts_run:
                self._leave_scratch(self._write_back.restorer)
                self._write_back.restorer.overlay.discard()
                self.restorer = None


def absolute(path: Any, folder: int | None = None) -> str | None:
    """None for a descriptor, a device, and whatever is no path at all, which the real function will complain of."""
    try:
        name = path if type(path) is str else os.fsdecode(path)
        if not name or "\0" in name:
            return None
        if name[0] != "/":
            name = disk.child_of(posix.getcwd() if folder is None else system.path_of_descriptor(folder), name)
    except (TypeError, OSError):
        return None
    return None if is_system(name) else name


def of_program() -> View | None:
    """The view of the calling code, if that is the program's own and its files are held or restored."""
    where: Any = port.place()
    if isinstance(where, port.Unrecorded):
        if type(where) is not port.LibraryThread:
            return None
        where = where.parent
    view: View | None = None if where is None else where.local(Files)
    if view is None or (view.holder is None and view.restorer is None):
        view = whole_process[0] if whole_process else None
    # A forked child keeps a replay's view, but has no session to add to.
    return view if view and (view.restorer or (view.holder and not view.holder.closed)) else None


def of_effect() -> View | None:
    """The view of the live run whose tool, or other effect, the calling code is part of."""
    lane = port.owner()
    view = lane.local(Files) if lane is not None else None
    return view if view is not None and view.holder is not None else None


def will_change(path: Any, folder: int | None = None, *, follow: bool = True, surely: bool = True) -> None:
    """Code that is not the program's own is about to change a path."""
    view = of_effect()
    if view and view.holder and (found := view.locate(path, WRITES, folder, follow=follow)):
        view.do(view.holder.tool_will_change, found, surely=surely)


def will_move(source: Any, target: Any, source_folder: int | None, target_folder: int | None) -> None:
    old, new = absolute(source, source_folder), absolute(target, target_folder)
    if of_effect() is None or old is None or new is None:
        return
    tree = [""]
    for rest in tree:
        will_change(old + rest, follow=False)
        will_change(new + rest, follow=False)
        if disk.kind_of(disk.status_of(old + rest)) == "folder":
            tree += (f"{rest}/{name}" for name in disk.names_in(old + rest))


def cover_child(scratch: str) -> None:
    """In a Python that multiprocessing has started for a replay: write to its scratch folder too."""
    from retape.seams.files.restoring import Restorer

    view = View()
    view.names = Names()
    view.restorer = Restorer(view.names, os.path.realpath(scratch), (), trusted=True)
    whole_process.append(view)


os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]
