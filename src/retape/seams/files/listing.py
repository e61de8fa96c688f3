"""What `os.scandir` gives on replay, since `os.DirEntry` cannot be made from Python."""

import os
from collections.abc import Callable, Iterator
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Any


class DirEntry:
    """`target_mode` is that of what a link leads to. `stat` is given `follow_symlinks`."""

    def __init__(
        self, folder: Any, name: Any, mode: int, target_mode: int, stat: Callable[..., Any] | None = None
    ) -> None:
        self.name, self.path = name, os.path.join(folder, name)
        self._modes = {False: mode, True: target_mode}
        self._stat = stat

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this."""
        return os.DirEntry

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return S_ISDIR(self._modes[follow_symlinks])

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return S_ISREG(self._modes[follow_symlinks])

    def is_symlink(self) -> bool:
        return S_ISLNK(self._modes[False])

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> Any:
        if self._stat is not None:
            return self._stat(follow_symlinks=follow_symlinks)
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> Any:
        return self.stat(follow_symlinks=False).st_ino


class DirEntries:
    def __init__(self, entries: Iterator[DirEntry]) -> None:
        self._entries = entries

    def __iter__(self) -> "DirEntries":
        return self

    def __next__(self) -> DirEntry:
        return next(self._entries)

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __enter__, __exit__ = __iter__, close
