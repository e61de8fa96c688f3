"""Replays a session that was recorded with `--files` in format 1, and records its forks. Nothing else loads this.

Each read, listing and check in the working folder is an effect, answered from the session. Each write is one
too: compared on replay, and not made. A file is read whole when it is opened, and written when it is flushed or closed.
"""

import builtins
import io
import os
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.engine.port import END, Answer, Port
from retape.model import effects, values
from retape.model.frozen import Payload, from_bytes, printable
from retape.seams.callers import called_by_user, is_housekeeping
from retape.seams.files import workspace
from retape.seams.files.listing import DirEntries, DirEntry
from retape.seams.patching import patch, replace, when_imported

Real = Callable[..., Any]

# Functions of `os` whose first argument is a path, and those whose second is one too.
_ON_A_PATH = (
    "stat",
    "lstat",
    "access",
    "listdir",
    "readlink",
    "mkdir",
    "rmdir",
    "remove",
    "unlink",
    "chmod",
    "utime",
    "truncate",
)
_ON_TWO_PATHS = ("rename", "replace", "symlink", "link")
_BUFFER_SIZE = 2**20

_installed = False
# Descriptors that `os.open` gave out for data files. Each is really /dev/null.
descriptors: dict[int, "_File"] = {}


def _data_file(path: Any, options: dict[str, Any] | None = None) -> tuple[Port, str] | None:
    lane = port.here()
    if (
        lane is None
        or not workspace.has_file_effects(lane)
        or any(v is not None for k, v in (options or {}).items() if "dir_fd" in k)
    ):
        return None
    # A walk of the folder goes into the virtual environment too, where a library's own reads have to stay real.
    name = workspace.relative(lane, path, all_is_data=called_by_user(through_standard_library=True))
    return None if name is None or is_housekeeping(*workspace.CODE_READERS) else (lane, printable(name))


def _call(lane: Port, operation: str, path: str, really: Callable[[], Any], **details: Any) -> Any:
    def fetch() -> Answer:
        value = really()
        return Answer(END, {"value": values.dump(value)[0]}, value=[value])

    effect = lane.start(effects.FILE, {"name": operation, "path": path, **details}, (Answer(END, {"value": None}),))
    answer = effect.receive(fetch)
    return answer.value[0] if answer.value else values.load(answer.payload["value"])


class _File(io.RawIOBase):
    """An open file's content, in memory. A write is also an effect, which opens the real file for that long."""

    def __init__(self, lane: Port, name: str, path: Any, flags: int, permissions: int = 0o666) -> None:
        self.name = os.fspath(path)
        self._place = (lane, name, os.path.abspath(path))
        self._access = flags & os.O_ACCMODE
        self._appends = bool(flags & os.O_APPEND)
        self.descriptor: int | None = None
        mode = (
            "read"
            if self._access == os.O_RDONLY
            else "append"
            if self._appends
            else "create"
            if flags & os.O_EXCL
            else "write"
        )
        self.mode = {"read": "rb", "append": "ab", "create": "xb", "write": "wb"}[mode]

        def really() -> bytes:
            with open(os.open(path, flags, permissions), "rb" if self.readable() else "wb") as file:
                return file.read() if self.readable() else b""

        self._content = io.BytesIO(_call(lane, "open", name, really, mode=mode) or b"")
        self.seek, self.tell = self._content.seek, self._content.tell  # type: ignore[method-assign]

    def readable(self) -> bool:
        return self._access != os.O_WRONLY

    def writable(self) -> bool:
        return self._access != os.O_RDONLY

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._content.readinto(buffer)

    def _change(self, operation: str, change: Callable[[Any], object], **details: Any) -> None:
        lane, name, path = self._place

        def really() -> None:
            with open(os.open(path, os.O_WRONLY | (os.O_APPEND if self._appends else 0)), "wb") as file:
                change(file)

        if not lane.status.closed:
            _call(port.here() or lane, operation, name, really, **details)
        elif not lane.status.offline:
            really()

    def write(self, data: Any) -> int:
        lane, content = self._place[0], bytes(data)
        at = self._content.seek(0, os.SEEK_END) if self._appends else self._content.tell()
        details: Payload = from_bytes(content) | ({"at": at} if at and not self._appends else {})
        self._change("write", lambda file: (file.seek(at), file.write(lane.with_secrets(content))), **details)
        return self._content.write(content)

    def truncate(self, size: int | None = None) -> int:
        size = self._content.truncate(size)
        self._change("truncate", lambda file: file.truncate(size), size=size)
        return size

    def fileno(self) -> int:
        """For `fsync`, `flock` and `fstat`. Whatever copies between descriptors has to fall back on reading."""
        if is_housekeeping("shutil"):
            raise io.UnsupportedOperation("fileno")
        if self.descriptor is None:
            with port.unrecorded():
                self.descriptor = os.open(os.devnull, os.O_RDWR)
            descriptors[self.descriptor] = self
        return self.descriptor

    def close(self) -> None:
        super().close()
        if self.descriptor is not None and descriptors.pop(self.descriptor, None) is not None:
            os.close(self.descriptor)


def _flags(mode: str) -> int:
    flags = {"r": 0, "w": os.O_CREAT | os.O_TRUNC, "x": os.O_CREAT | os.O_EXCL, "a": os.O_CREAT | os.O_APPEND}
    letter = next((letter for letter in flags if letter in mode), "r")
    return flags[letter] | (os.O_RDWR if "+" in mode else os.O_RDONLY if letter == "r" else os.O_WRONLY)


def _open(
    real: Real,
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Real | None = None,
) -> Any:
    found = _data_file(file)
    if found is not None and opener is not None:
        file = opener(file, _flags(mode))
    if isinstance(file, int) and file in descriptors:
        raw = descriptors[file]
    elif found is not None and opener is None:
        raw = _File(*found, file, _flags(mode))
    else:
        return real(file, mode, buffering, encoding, errors, newline, closefd, opener)
    if buffering == 0:
        return raw
    kind: Any = io.BufferedRandom if "+" in mode else io.BufferedReader if "r" in mode else io.BufferedWriter
    buffered = kind(raw, _BUFFER_SIZE)
    if "b" in mode:
        return buffered
    text: Any = io.TextIOWrapper(buffered, encoding, errors, newline, line_buffering=buffering == 1)
    text.mode = mode
    return text


def _os_open(real: Real, path: Any, flags: int, mode: int = 0o777, **options: Any) -> Any:
    found = _data_file(path, options)
    if found is None or flags & getattr(os, "O_DIRECTORY", 0):
        return real(path, flags, mode, **options)
    return _File(*found, path, flags, mode).fileno()


def _on_descriptor(name: str, real: Real, descriptor: Any, *args: Any) -> Any:
    file = descriptors.get(descriptor) if isinstance(descriptor, int) else None
    if file is None:
        return real(descriptor, *args)
    if name == "fstat":
        return os.stat(file._place[2])
    return getattr(file, name)(*args) if name in ("read", "write", "close") else None


def _on_a_path(name: str, real: Real, path: Any = ".", *args: Any, **options: Any) -> Any:
    found = _data_file("." if path is None else path, options)
    really = partial(real, path, *args, **options)
    if found is None:
        return really()
    # Times are left out: a copy's are those of its source, to the nanosecond.
    details = {"mode": args[0]} if args and name in ("access", "chmod", "truncate") else {}
    return _call(found[0], name, found[1], really, **details)


def _on_two_paths(name: str, real: Real, src: Any, dst: Any, *args: Any, **options: Any) -> Any:
    source, target = _data_file(src, options), _data_file(dst, options)
    really = partial(real, src, dst, *args, **options)
    if (found := target or source) is None:
        return really()
    names = [place[1] if place else printable(os.fsdecode(path)) for place, path in ((source, src), (target, dst))]
    return _call(found[0], name, names[0], really, to=names[1])


def _scandir(real: Real, path: Any = ".") -> Any:
    folder = "." if path is None else path
    found = _data_file(folder)
    if found is None:
        return real(path)

    def really() -> list[list[Any]]:
        with real(path) as entries:
            modes = [(entry, entry.stat(follow_symlinks=False).st_mode) for entry in entries]
        return [[entry.name, mode, entry.stat().st_mode if os.path.exists(entry) else 0] for entry, mode in modes]

    listed = _call(found[0], "scandir", found[1], really) or []
    return DirEntries(DirEntry(os.fspath(folder), *fields) for fields in listed)


def _make_temporary(real: Real, *args: Any) -> Any:
    """A temporary file in the working folder is a data file, so its name has to be the same on replay."""
    lane = port.here()
    names = real(*args)
    return names if lane is None or not workspace.has_file_effects(lane) else _Names(lane, names)


class _Names:
    def __init__(self, lane: Port, real: Iterator[str]) -> None:
        self._lane = lane
        self._real = real

    def __next__(self) -> Any:
        return self._lane.read("temporary name", lambda: next(self._real))


def _install_shutil(shutil: ModuleType) -> None:
    for name in ("rmtree", "copystat"):
        patch(shutil, name)(partial(_on_a_path if name == "rmtree" else _on_two_paths, name))


def install() -> None:
    global _installed
    if _installed:
        return
    _installed = True
    patch(builtins, "open")(_open)
    replace(io, "open", builtins.open)
    seams: dict[str, Real] = {"open": _os_open, "scandir": _scandir}
    seams |= {name: partial(_on_a_path, name) for name in _ON_A_PATH}
    seams |= {name: partial(_on_two_paths, name) for name in _ON_TWO_PATHS}
    seams |= {name: partial(_on_descriptor, name) for name in ("read", "write", "close", "fstat", "fsync", "fchmod")}
    for name, seam in seams.items():
        real = getattr(os, name)
        patch(os, name)(seam)
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if real in able:
                able.add(getattr(os, name))
    when_imported("shutil", _install_shutil)
    when_imported("tempfile", lambda module: patch(module, "_get_candidate_names")(_make_temporary))
    # From Python 3.13 its classes keep the real functions.
    when_imported("glob", _install_glob)


def _install_glob(glob: ModuleType) -> None:
    for cls in filter(None, (vars(glob).get(name) for name in ("_Globber", "_StringGlobber"))):
        for name in ("scandir", "lstat"):
            if getattr(vars(cls).get(name), "__func__", None) is getattr(os, name).__wrapped__:
                setattr(cls, name, staticmethod(getattr(os, name)))
