"""The real file system, through the functions that no seam replaces."""

import posix
from collections.abc import Callable
from contextlib import suppress
from os import stat_result
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG

from retape.model.held import Kind

_KINDS: dict[int, Kind] = {S_IFREG: "file", S_IFDIR: "folder", S_IFLNK: "link"}
_MOST_LINKS = 40
_MOST_FOLDERS = 10_000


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


def status_of(path: str) -> stat_result | None:
    try:
        return posix.lstat(path)
    except (OSError, ValueError):
        return None


def kind_of(status: stat_result | None) -> Kind | None:
    """None is a device, a pipe or a socket."""
    return "absent" if status is None else _KINDS.get(S_IFMT(status.st_mode))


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


class Resolver:
    """Gives each file one path, with no link or `..` in it. `target_of` reads a link, and gives None for all else."""

    def __init__(self, target_of: Callable[[str], str | None]) -> None:
        self._target_of = target_of
        self._folders: dict[str, str] = {}

    def forget(self) -> None:
        self._folders.clear()

    def resolve(self, path: str, follow: bool = True, links: int = 0) -> str:
        """`path` is absolute. Without `follow`, its last part may be a link."""
        head, _, name = path.rpartition("/")
        if (folder := self._folders.get(head) if head else "/") is None:
            if len(self._folders) > _MOST_FOLDERS:
                self.forget()
            folder = self._folders[head] = self.resolve(head, True, links)
        if name in ("", ".", ".."):
            return parent_of(folder) if name == ".." else folder
        path = child_of(folder, name)
        if not follow or (target := self._target_of(path)) is None:
            return path
        if links > _MOST_LINKS:
            import errno

            raise OSError(errno.ELOOP, posix.strerror(errno.ELOOP), path)
        return self.resolve(target if target.startswith("/") else child_of(folder, target), True, links + 1)
