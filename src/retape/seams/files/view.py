"""The files as some code sees them. The seams tell a view of each path that is used, and it says where that really is.

This class is the real files. `Holder` also notes what changes, and `Restorer` shows what a recording saw.
"""

import errno
import os
from _thread import RLock
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast
from zlib import crc32

from retape.engine import port
from retape.model.held import Entry, Kind
from retape.seams.files import disk
from retape.seams.files.disk import CHECK, READ, WRITES, child_of, parent_of
from retape.seams.files.names import Names, is_code, is_system, is_tooling

F = TypeVar("F", bound=Callable[..., Any])

lock = RLock()
os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
# Where the code of a view runs, so that no seam sees it.
INSIDE = port.Unrecorded()
_MOST_LINKS = 40


def locked(method: F) -> F:
    """Run a view's method unrecorded and under the lock, and afterwards whatever it has made `due`."""

    @wraps(method)
    def call(view: "View", *args: Any, **options: Any) -> Any:
        if port.current.get() is INSIDE:
            return method(view, *args, **options)
        with lock, port.within(INSIDE):
            result = method(view, *args, **options)
        while view.due:
            with suppress(IndexError):
                view.due.pop(0)()
        return result

    return cast("F", call)


class View:
    replaying = False

    def __init__(self, names: Names, *, everything: bool = False) -> None:
        """With `everything`, the files that are only read in the working folder are held too."""
        self.names = names
        self.everything = everything
        # The view of the run's tools, if they have one.
        self.for_tools: View | None = None
        # Calls to the port. They take the gate's lock, which is held in turn by some who wait for ours.
        self.due: list[Callable[[], object]] = []
        # Each folder as it was spelled, and as it is resolved. It is emptied whenever a link may have changed.
        self.folders: dict[str, str] = {}
        # The recording's folders that this machine lacks, longest first, and what stands for each today.
        self.gone: dict[str, str] = {}
        # The size and times of files that the program wrote, until they next may change.
        self.times: dict[str, tuple[int, list[int]]] = {}

    # Finding a path

    def locate(self, path: Any, use: int, folder: int | None = None, *, follow: bool = True) -> str | None:
        """The one full path of a file, or None if it is none of the program's data. `folder` is a `dir_fd`."""
        full = disk.absolute(path, folder)
        if full is None or is_system(full) or not self.is_data(full, use):
            return None
        full = self.resolve(self.today(full), follow)
        if use & WRITES:
            self.times.pop(full, None)
        return None if is_system(full) else full

    def today(self, path: str) -> str:
        for old, new in self.gone.items():
            if disk.is_within(path, old):
                return new + path[len(old) :]
        return path

    def is_data(self, path: str, use: int) -> bool:
        if use & WRITES:
            return not is_tooling(alone=False)
        return not ((is_code(path) or self.everything) and is_tooling(alone=is_code(path))) or self.has_written(path)

    @locked
    def resolve(self, path: str, follow: bool = True, links: int = 0) -> str:
        """The path with no link or `..` in it. Without `follow`, its last part may be a link."""
        head, _, name = self.path_of(path).rpartition("/")
        if (folder := self.folders.get(head) if head else "/") is None:
            folder = self.folders[head] = self.resolve(head, True, links)
        if name in ("", ".", ".."):
            return parent_of(folder) if name == ".." else folder
        path = child_of(folder, name)
        if not follow or (target := self.target_of(path)) is None:
            return path
        if links > _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        return self.resolve(target if target.startswith("/") else child_of(folder, target), True, links + 1)

    def target_of(self, path: str) -> str | None:
        return disk.target_of(path)

    def path_of(self, place: str) -> str:
        """The path that a place from `look` stands for."""
        return place

    # Using a located path

    def reads_plainly(self, asked: Any) -> bool:
        """A quick way to open a file for reading. True takes the place of `locate` and `look`: it is the real file."""
        return False

    def _plain_path(self, asked: Any) -> str | None:
        """The full path of a file that is no code, if its folder is known to need no resolving."""
        path = disk.absolute(asked) or ""
        folder = path.rpartition("/")[0]
        plain = self.folders.get(folder) == folder and not (self.everything or is_code(path) or is_system(path))
        return path if plain else None

    def look(self, path: str, use: int, *, database: bool = False) -> str | None:
        """The code is about to use this path. Returns the place to do so, or None for just what it asked for."""
        return None

    def done(self, path: str, use: int, *, failed: bool) -> None:
        """The call that `look` was told of is over."""

    def moved(self, source: str, target: str, tree: list[str]) -> None:
        """All of `tree` has been renamed."""

    def has_written(self, path: str) -> bool:
        return False

    def is_reference(self, path: str) -> bool:
        """Whether it is a database that the recording left as it was, and that is too large for a replay to copy."""
        return False

    def kind(self, path: str) -> Kind | None:
        return disk.kind_of(disk.status_of(path))

    def entries(self, folder: str) -> dict[str, Entry | None]:
        """The names in a folder, each with what the session says of it if only the session knows."""
        return dict.fromkeys(disk.names_in(folder))

    def listed(self, path: str) -> list[str]:
        """The names in a folder, and none for anything else."""
        if self.kind(path) != "folder":
            return []
        self.look(path, READ)
        return list(self.entries(path))

    def tree(self, path: str) -> list[str]:
        """What to add to a path to get it and everything below it."""
        found = [""]
        for rest in found:
            found += (f"{rest}/{name}" for name in self.listed(path + rest))
        return found

    def child_will_start(self) -> None:
        """A child process is about to start, and may change any file."""

    def others_answered(self) -> None:
        """A tool or a child has given an answer, and may have changed anything."""
        self.folders.clear()
        self.times.clear()

    # What differs from run to run

    def with_recorded_times(self, path: str, status: os.stat_result) -> os.stat_result:
        """A file that the program wrote is newer on replay, so its times are readings like the clock's."""
        if not self.has_written(path) or (lane := port.here()) is None:
            return status
        real = [status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns]
        size, times = self.times.get(path, (None, real))
        if size != status.st_size:
            times = lane.read(f"file times {crc32(self.names.of(path).encode()):08x}", lambda: real)
            self.times[path] = (status.st_size, times)
        return disk.with_times(status, times) if self.replaying and len(times) == len(real) else status

    def made_temporary(self, path: str) -> None:
        """`tempfile` is about to make this, under a name that is new in every run."""
        if (found := self.locate(path, CHECK, follow=False)) is not None and disk.status_of(found) is None:
            name, lane = found.rpartition("/")[2], port.here()
            self.names.temporary[found] = str(lane.read("temporary name", lambda: name)) if lane else name
