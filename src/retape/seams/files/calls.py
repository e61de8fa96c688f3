"""The functions that take a path. Each says what it is about to do, and on replay does that where it is told to."""

import builtins
import errno
import io
import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
from stat import S_IFDIR, S_IFLNK, S_IFREG, S_ISFIFO
from types import BuiltinFunctionType, ModuleType
from typing import Any

from retape.engine import port
from retape.model.held import Entry
from retape.seams.files import disk
from retape.seams.files.disk import CHECK, CREATE, READ, REPLACE, UPDATE, absolute, child_of, use_of, with_times
from retape.seams.files.listing import DirEntries, DirEntry
from retape.seams.files.state import view_here
from retape.seams.files.view import View
from retape.seams.patching import patch, replace, when_imported

Real = Callable[..., Any]

# Functions of `os` whose first argument is a path: those that follow a link at its end, and those that do not.
_FOLLOWING = {"stat": CHECK, "access": CHECK, "statvfs": CHECK, "getxattr": CHECK, "listxattr": CHECK}
_FOLLOWING |= dict.fromkeys(("chmod", "chown", "utime", "truncate", "setxattr", "removexattr"), UPDATE)
_NOT_FOLLOWING = {"lstat": CHECK, "readlink": CHECK, "lchown": UPDATE, "remove": REPLACE, "unlink": REPLACE}
_NOT_FOLLOWING |= dict.fromkeys(("mkdir", "mkfifo", "mknod"), CREATE)
_MODES = {"folder": S_IFDIR | 0o755, "link": S_IFLNK | 0o777, "file": S_IFREG | 0o644}


def _as_asked(call: Callable[[], Any], *asked: Any) -> Any:
    """Make the real call. An error names the paths that the program gave, not their stand-ins."""
    token = port.current.set(port.UNRECORDED)
    try:
        return call()
    except OSError as error:
        for field, path in zip(("filename", "filename2"), asked, strict=False):
            if getattr(error, field) is not None:
                setattr(error, field, os.fspath(path) if isinstance(path, os.PathLike) else path)
        raise
    finally:
        port.current.reset(token)


def _like(place: str | None, asked: Any) -> Any:
    if place is None:
        return asked
    place += "/" * os.fsdecode(asked).endswith("/")
    return os.fsencode(place) if isinstance(os.fspath(asked), bytes) else place


def _use(view: View, found: str, use: int, asked: Any, call: Real) -> Any:
    try:
        result = _as_asked(partial(call, _like(view.look(found, use), asked)), asked)
    except OSError as error:
        error.filename = error.filename or os.fspath(asked)
        view.done(found, use, failed=True)
        raise
    view.done(found, use, failed=False)
    return result


def _error(number: int, path: Any, other: Any = None) -> OSError:
    return OSError(number, os.strerror(number), os.fspath(path), None, other and os.fspath(other))


def _on_a_path(use: int, follows: bool, real: Real, /, *args: Any, **options: Any) -> Any:
    path = args[0] if args else options.get("path")
    follow, folder = follows and options.get("follow_symlinks", True), options.get("dir_fd")
    if (view := view_here()) is None or (found := view.locate(path, use, folder, follow=follow)) is None:
        return real(*args, **options)
    options.pop("path", None)
    result = _use(view, found, use, path, lambda place: real(place, *args[1:], **options))
    return view.with_recorded_times(found, result) if type(result) is os.stat_result else result


def check_pipe(view: View, found: str | None) -> None:
    """The program is about to open this path for writing. A named pipe that it did not make leads to someone else."""
    status = disk.status_of(found) if found else None
    if found and status and S_ISFIFO(status.st_mode) and not view.has_written(found) and (lane := port.here()):
        remedy = "Move the write into a function marked @retape.tool."
        lane.refuse_on_replay("file", f"wrote to the named pipe {view.names.of(found)}", remedy)


def _os_open(real: Real, path: Any, flags: int, *args: Any, **options: Any) -> Any:
    use = use_of(flags)
    if use & disk.WRITES and use != CREATE and (view := view_here()) is not None:
        check_pipe(view, view.locate(path, CHECK, options.get("dir_fd")))
    return _on_a_path(use, use != CREATE and not flags & os.O_NOFOLLOW, real, path, flags, *args, **options)


def _rmdir(real: Real, path: Any, **options: Any) -> Any:
    view = view_here()
    found = view and view.locate(path, REPLACE, options.get("dir_fd"), follow=False)
    # A replay's folder may have real files in it, which its stand-in lacks.
    if view and found and view.listed(found) and view.replaying:
        raise _error(errno.ENOTEMPTY, path)
    return _on_a_path(REPLACE, False, real, path, **options)


def _symlink(real: Real, src: Any, dst: Any, *args: Any, **options: Any) -> Any:
    return _on_a_path(CREATE, False, partial(real, src), dst, *args, **options)


def _on_two_paths(moves: bool, real: Real, src: Any, dst: Any, **options: Any) -> Any:
    """Renaming or linking. A folder is moved as all that is in it."""
    if (view := view_here()) is None:
        return real(src, dst, **options)
    source = view.locate(src, REPLACE, options.get("src_dir_fd"), follow=not moves)
    target = view.locate(dst, REPLACE, options.get("dst_dir_fd"), follow=False)
    if source is None and target is None:
        return real(src, dst, **options)
    tree = view.tree(source) if source else [""]
    exists = source is None or view.kind(source) != "absent"
    if target and view.listed(target) and source != target:
        # It will fail, and nothing is to change.
        if view.replaying and source and view.kind(source) == "folder":
            raise _error(errno.ENOTEMPTY, src, dst)
        tree = [""]
    uses = (READ | (REPLACE if moves else UPDATE), REPLACE if moves else CREATE) if exists else (CHECK, CHECK)
    ends = list(zip((source, target), uses, strict=True))
    places, *_ = ([end and view.look(end + rest, use) for end, use in ends] for rest in tree)
    if view.replaying and not exists:
        raise _error(errno.ENOENT, src, dst)
    _as_asked(partial(real, _like(places[0], src), _like(places[1], dst), **options), src, dst)
    if moves and source and target and source != target:
        view.moved(source, target, tree)
    return None


def _list(scans: bool, real: Real, path: Any = None) -> Any:
    view, is_descriptor = view_here(), isinstance(path, int)
    asked = "." if path is None or is_descriptor else path
    found = view.locate(asked, READ, path if is_descriptor else None) if view else None
    if view is None or found is None or (place := view.look(found, READ)) is None:
        return real(path)
    if view.kind(found) != "folder" or not os.access(found, os.R_OK):
        return _as_asked(partial(real, place), asked)
    entries = view.entries(found)
    spelled: Any = os.fsencode if isinstance(os.fspath(asked), bytes) else str
    if not scans:
        return [*map(spelled, entries)]
    folder = "" if is_descriptor else os.fspath(asked)
    made = [_scanned(view, child_of(found, name), folder, spelled(name), entry) for name, entry in entries.items()]
    return DirEntries(iter(made))


def _scanned(view: View, path: str, folder: Any, name: Any, recorded: Entry | None) -> DirEntry:
    entry = recorded or Entry(name, view.kind(path) or "file")
    mode = target_mode = _MODES.get(entry.kind, 0)
    if entry.kind == "link":
        target_mode = 0
        with suppress(OSError):
            target_mode = _MODES.get(view.kind(view.resolve(path)) or "absent", 0)

    def stat(*, follow_symlinks: bool) -> os.stat_result:
        if not entry.modified or (follow_symlinks and entry.kind == "link"):
            return os.stat(path, follow_symlinks=follow_symlinks)
        if entry.kind == "folder" and os.path.lexists(path):
            return os.lstat(path)
        status = os.stat_result((mode, 0, 0, 1, os.getuid(), os.getgid(), entry.size, 0, 0, 0))
        return with_times(status, [entry.modified] * 3)

    return DirEntry(folder, name, mode, target_mode, stat)


def _chdir(real: Real, path: Any) -> Any:
    if (view := view_here()) is None or (full := absolute(path)) is None:
        return real(path)
    return _use(view, view.resolve(view.today(full)), CHECK, path, real)


# Only a replay needs these. A recording learns of `open` from its audit event, which costs less.


def _getcwd(real: Real) -> Any:
    view, folder = view_here(), real()
    return folder if view is None else _like(view.path_of(os.fsdecode(folder)), folder)


def _plainly(path: Any, flags: int) -> int:
    return os.open(path, flags, 0o666)


def _opened(make: Real, file: Any, opener: Real | None) -> Any:
    """`make` takes an opener, so that the file object keeps the name that the program gave."""
    if (view := view_here()) is None or not view.replaying or absolute(file) is None:
        return make(opener)
    # The program's context is back while the opener runs, so `os.open` sends it to the right place.
    run: Real = copy_context().run
    through = partial(run, opener or _plainly)
    with port.unrecorded():
        return make(through)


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
    view = view_here() if mode in ("r", "rb", "rt") and opener is None else None
    if view is not None and view.replaying and view.reads_plainly(file):
        return real(file, mode, buffering, encoding, errors, newline, closefd)
    return _opened(partial(real, file, mode, buffering, encoding, errors, newline, closefd), file, opener)


class _LikeFileIO(type):
    def __instancecheck__(cls, thing: object) -> bool:
        return isinstance(thing, cls.__base__) if cls is FileIO else super().__instancecheck__(thing)  # type: ignore[arg-type]


class FileIO(io.FileIO, metaclass=_LikeFileIO):  # type: ignore[metaclass]
    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Real | None = None) -> None:
        _opened(partial(super().__init__, file, mode, closefd), file, opener)


def _follow_os(name: str, seam: Real) -> None:
    if (real := getattr(os, name, None)) is not None:
        patch(os, name)(seam)
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if real in able:
                able.add(getattr(os, name))


def _install_glob(glob: ModuleType) -> None:
    """From Python 3.13 its classes keep the real functions."""
    for cls in filter(None, (vars(glob).get(name) for name in ("_Globber", "_StringGlobber"))):
        for name in ("scandir", "lstat"):
            if type(getattr(vars(cls).get(name), "__func__", None)) is BuiltinFunctionType:
                setattr(cls, name, staticmethod(lambda *args, _name=name: getattr(os, _name)(*args)))


def _install_tempfile(tempfile: ModuleType) -> None:
    """It keeps the real `os.unlink` as a default argument."""
    for method in vars(tempfile._TemporaryFileCloser).values():
        if defaults := getattr(method, "__defaults__", None):
            method.__defaults__ = tuple(
                os.unlink if getattr(one, "__name__", "") == "unlink" else one for one in defaults
            )


@cache
def install() -> None:
    for uses, follows in ((_FOLLOWING, True), (_NOT_FOLLOWING, False)):
        for name, use in uses.items():
            _follow_os(name, partial(_on_a_path, use, follows))
    for name in ("rename", "replace", "link"):
        _follow_os(name, partial(_on_two_paths, name != "link"))
    for name, seam in {"open": _os_open, "rmdir": _rmdir, "symlink": _symlink, "chdir": _chdir}.items():
        _follow_os(name, seam)  # type: ignore[arg-type]
    for name in ("listdir", "scandir"):
        _follow_os(name, partial(_list, name == "scandir"))
    when_imported("glob", _install_glob)
    when_imported("tempfile", _install_tempfile)


@cache
def install_for_replay() -> None:
    patch(builtins, "open")(_open)
    replace(io, "open", builtins.open)
    replace(io, "FileIO", FileIO)
    patch(io, "open_code")(lambda real, path: open(path, "rb") if view_here() else real(path))  # noqa: SIM115
    for name in ("getcwd", "getcwdb"):
        patch(os, name)(_getcwd)
