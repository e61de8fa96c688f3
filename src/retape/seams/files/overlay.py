"""A view of the file system in which every change goes to a scratch folder. It never alters a real file.

A path's stand-in is at the same path under the scratch folder. Every path given here has been resolved, so nothing
done to a stand-in follows a link out of that folder.
"""

import errno
import os
from collections.abc import Callable
from contextlib import suppress

from retape.base.system import remove_tree
from retape.model.held import Kind
from retape.seams.files.disk import child_of, is_within, kind_of, names_in, parent_of, status_of


def mark_of(place: str) -> object:
    """It differs once the file, or a database's log, has changed."""
    status, log = status_of(place), status_of(place + "-wal")
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, log.st_size if log else 0)


def copy_file(source: str, target: str) -> None:
    with open(source, "rb") as old, open(target, "wb") as new:
        while block := old.read(2**20):
            new.write(block)


class Overlay:
    def __init__(self, scratch: str, is_fresh: Callable[[str], bool]) -> None:
        """A path that `is_fresh` is a temporary one that the replay itself has made, and needs no stand-in."""
        self.scratch = scratch
        self._is_fresh = is_fresh
        # Whatever is really at or under these is out of sight.
        self._covered: set[str] = set()
        # How each stand-in was when it was put there.
        self._placed: dict[str, object] = {}

    def stand_in(self, path: str) -> str:
        return path if self._is_fresh(path) else self.scratch + path

    def path_of(self, place: str) -> str:
        """The reverse of `stand_in`."""
        return place[len(self.scratch) :] or "/" if is_within(place, self.scratch) else place

    def is_covered(self, path: str) -> bool:
        while self._covered and path != "/":
            if path in self._covered:
                return True
            path = parent_of(path)
        return False

    def where(self, path: str) -> str:
        """Where to read it."""
        stand_in = self.stand_in(path)
        if self.is_covered(path):
            return stand_in
        status = status_of(stand_in)
        return path if status is None or kind_of(status) == "folder" == kind_of(status_of(path)) else stand_in

    def kind(self, path: str) -> Kind | None:
        return kind_of(status_of(self.where(path)))

    def names(self, folder: str) -> list[str]:
        real = [] if self.is_covered(folder) else names_in(folder)
        shown = [name for name in real if child_of(folder, name) not in self._covered]
        return list(dict.fromkeys([*shown, *names_in(self.stand_in(folder))]))

    def claim(self, path: str, *, content: bool = True) -> str:
        """Give a path a stand-in that can be changed, with a blank for a file's content unless that is asked for."""
        stand_in, folder = self.stand_in(path), parent_of(path)
        if self.kind(folder) != "folder":
            return stand_in
        place = self.where(path)
        kind = kind_of(status := status_of(place))
        if status_of(stand_in) is None:
            if status is None and self.where(folder) == folder and not os.access(folder, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            os.makedirs(parent_of(stand_in), exist_ok=True)
            if kind == "folder":
                os.mkdir(stand_in)
            elif kind == "link":
                os.symlink(os.readlink(path), stand_in)
            elif status is not None:
                self.put(path, status.st_size, status.st_mode, status.st_mtime_ns)
                if content and kind == "file":
                    self.fill(path)
        if kind != "folder":
            self._covered.add(path)
        return stand_in

    def fill(self, path: str) -> None:
        """Give a file's stand-in the real file's content."""
        if (status := status_of(self.stand_in(path))) is not None:
            real = os.path.isfile(path)
            self.put(path, path if real else b"", status.st_mode, status.st_mtime_ns)

    def put(self, path: str, content: bytes | str | int, mode: int, modified: int) -> None:
        """`content` is bytes, a file to copy, or the size of a blank. Those who have the file open see the change."""
        stand_in = self._make_way(path, "file")
        with suppress(FileNotFoundError):
            os.chmod(stand_in, 0o600)
        if isinstance(content, str):
            copy_file(content, stand_in)
        else:
            with open(stand_in, "wb") as file:
                file.truncate(content) if isinstance(content, int) else file.write(content)
        os.utime(stand_in, ns=(modified, modified))
        os.chmod(stand_in, mode & 0o777)
        self.mark_unchanged(path)

    def mark_unchanged(self, path: str) -> None:
        self._placed[path] = mark_of(self.stand_in(path))

    def put_folder(self, path: str) -> None:
        if self.kind(path) != "folder":
            os.makedirs(self._make_way(path, "folder"), exist_ok=True)

    def put_link(self, path: str, target: str) -> None:
        os.symlink(target, self._make_way(path, "absent"))
        self.mark_unchanged(path)

    def cover(self, *paths: str) -> None:
        self._covered.update(paths)

    def cover_if_removed(self, path: str) -> None:
        if status_of(self.stand_in(path)) is None:
            self._covered.add(path)

    def leave(self, fallback: str) -> None:
        """If the program is working in a folder's stand-in, move it to the real one."""
        with suppress(OSError):
            if (folder := self.path_of(here := os.getcwd())) != here:
                os.chdir(folder if os.path.isdir(folder) else fallback)

    def discard(self) -> None:
        remove_tree(self.scratch)

    def remove(self, path: str) -> None:
        self._covered.add(path)
        remove_tree(self.stand_in(path))

    def _make_way(self, path: str, kind: Kind) -> str:
        stand_in = self.stand_in(path)
        self.put_folder(parent_of(path))
        os.makedirs(parent_of(stand_in), exist_ok=True)
        if kind_of(status_of(stand_in)) != kind:
            remove_tree(stand_in)
        self._covered.add(path)
        return stand_in

    def changed(self, folder: str = "/") -> list[str]:
        """The files and links that the program has made or changed, and the folders that it has left empty."""
        found = []
        for name in sorted(names_in(self.scratch + folder)):
            place = self.scratch + (path := child_of(folder, name))
            if kind_of(status_of(place)) == "folder" and names_in(place):
                found += self.changed(path)
            elif mark_of(place) != self._placed.get(path):
                found.append(path)
        return found
