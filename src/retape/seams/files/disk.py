"""The real file system, through the functions that no seam replaces."""

import os
import posix
from contextlib import suppress
from os import stat_result
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG
from typing import Any, cast

from retape.base import system
from retape.model.held import Entry, Kind

KINDS: dict[int, Kind] = {S_IFREG: "file", S_IFDIR: "folder", S_IFLNK: "link"}

# What a call does with a path. With none of these it only checks what is there.
CHECK, READ = 0, 1
# It changes the path and needs nothing of what was there; it does so only if nothing is; it may change a file in place.
REPLACE, CREATE, UPDATE = 2, 4, 8
WRITES = REPLACE | CREATE | UPDATE


def use_of(flags: int) -> int:
    """Of opening a file with these flags."""
    access = flags & (posix.O_WRONLY | posix.O_RDWR)
    if flags & posix.O_DIRECTORY:
        return CHECK
    if flags & posix.O_CREAT and flags & posix.O_EXCL:
        return CREATE
    if flags & posix.O_TRUNC:
        return REPLACE
    return (0 if access == posix.O_WRONLY else READ) | (UPDATE if access or flags & posix.O_CREAT else 0)


def is_counted(use: int, kind: Kind | None) -> bool:
    """Whether a look at a path counts towards its `Moment`. How often a folder is only checked differs between runs."""
    return kind != "folder" or use == READ


def absolute(path: Any, folder: int | None = None) -> str | None:
    """None for a descriptor, and whatever is no path at all, which the real function will complain of."""
    try:
        name = given if type(given := posix.fspath(path)) is str else os.fsdecode(given)
        if not name or "\0" in name:
            return None
        if name[0] == "/":
            return name
        base = posix.getcwd() if folder is None else system.path_of_descriptor(folder)
    except (TypeError, OSError):
        return None
    return child_of(base, name.removeprefix("./"))


def status_of(path: str) -> stat_result | None:
    try:
        return posix.lstat(path)
    except (OSError, ValueError):
        return None


def kind_of(status: stat_result | None) -> Kind | None:
    """None is a device, a pipe or a socket."""
    return "absent" if status is None else KINDS.get(S_IFMT(status.st_mode))


def with_times(status: stat_result, times: list[int]) -> stat_result:
    """`times` are those of the last access, modification and change, in nanoseconds."""
    fields, extra = cast("tuple[Any, Any]", status.__reduce__()[1])
    for name, time in zip(("st_atime", "st_mtime", "st_ctime"), times, strict=True):
        extra |= {name: time // 10**9 + time % 10**9 * 1e-9, f"{name}_ns": time}
    return stat_result((*fields[:7], *(time // 10**9 for time in times)), extra)


def target_of(path: str) -> str | None:
    try:
        return posix.readlink(path)
    except (OSError, ValueError):
        return None


def parent_of(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def child_of(folder: str, name: str) -> str:
    return f"/{name}" if folder == "/" else f"{folder}/{name}"


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def names_in(folder: str) -> list[str]:
    try:
        return posix.listdir(folder)
    except OSError:
        return []


def entries_of(folder: str) -> list[Entry]:
    found = ((name, status_of(child_of(folder, name))) for name in names_in(folder))
    return [Entry(name, kind_of(it) or "file", it.st_size, max(it.st_mtime_ns, 0)) for name, it in found if it]


def open_files() -> dict[int, tuple[int, int]]:
    """The device and inode of each descriptor that this process has open."""
    found = {}
    for descriptor in map(int, names_in("/dev/fd")):
        with suppress(OSError):
            status = posix.fstat(descriptor)
            found[descriptor] = (status.st_dev, status.st_ino)
    return found


def descriptors_of(path: str, opened: dict[int, tuple[int, int]]) -> list[int]:
    status = status_of(path)
    return [number for number, file in opened.items() if status and file == (status.st_dev, status.st_ino)]


def flush(paths: list[str]) -> None:
    """Write out what is buffered for these files. A program may leave that to Python's exit, which comes too late."""
    import _io
    import gc

    opened = open_files()
    if descriptors := {number for path in paths for number in descriptors_of(path, opened)}:
        for thing in gc.get_objects():
            if type(thing) in (_io.TextIOWrapper, _io.BufferedWriter, _io.BufferedRandom):
                with suppress(OSError, ValueError, AttributeError):
                    if thing.fileno() in descriptors:
                        thing.flush()


def has_children() -> bool:
    try:
        posix.waitid(posix.P_ALL, 0, posix.WEXITED | posix.WNOHANG | posix.WNOWAIT)
    except ChildProcessError:
        return False
    except AttributeError:
        # macOS cannot say before Python 3.13.
        pass
    return True
