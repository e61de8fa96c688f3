"""Tells the user's frames from those of libraries, the standard library and retape."""

import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from retape.base import system
from retape.model.frozen import printable

_STANDARD = os.path.dirname(os.__file__) + os.sep
_COMMANDS = os.path.dirname(sys.executable or "?")
_DEBUGGERS = ("bdb", "pdb", "pudb", "ipdb", "debugpy", "pydevd", "_pydevd_bundle")

# Installed packages that are the program itself, as when it is started by its console script.
own_packages: set[str] = set()
# A lock for each module that is being imported. With none, there is no need to search the stack.
imports_under_way = sys.modules["_frozen_importlib"]._module_locks
_by_file: dict[str | None, bool] = {}


def is_user_module(namespace: dict[str, Any]) -> bool:
    file = namespace.get("__file__")
    if file is None:
        return namespace.get("__name__") == "__main__"
    known = _by_file.get(file)
    if known is None:
        package = str(namespace.get("__package__") or namespace.get("__name__")).partition(".")[0]
        installed = "site-packages" in file or "dist-packages" in file or file.startswith((_STANDARD, "<frozen"))
        known = _by_file[file] = package in own_packages or not (installed or package == "retape")
    return known


def add_own_package(module: str) -> None:
    """Count this module's package as the user's, even if it is installed."""
    if (package := module.partition(".")[0]) not in own_packages and package != "retape":
        own_packages.add(package)
        _by_file.clear()


def is_user_code(thing: object) -> bool:
    """Whether a class or function was defined by the user."""
    module = sys.modules.get(getattr(thing, "__module__", None) or "")
    namespace = getattr(thing, "__globals__", None) or getattr(module, "__dict__", None)
    return namespace is not None and is_user_module(namespace)


def module_of(frame: FrameType) -> str:
    name = frame.f_globals.get("__name__")
    return name if type(name) is str else ""


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def user_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    # Every effect and spawn comes through here, so the libraries' frames are passed over without a call each.
    while frame is not None:
        if _by_file.get(frame.f_globals.get("__file__")) is not False and is_user_module(frame.f_globals):
            return frame
        frame = frame.f_back
    return None


def user_frames(frame: FrameType | None = None) -> list[str]:
    """The user's frames, innermost first. An installed command that led to them, such as `pytest`, is left out."""
    own = [frame for frame in stack(frame or sys._getframe(1)) if is_user_module(frame.f_globals)]
    inner = [frame for frame in own if os.path.dirname(frame.f_code.co_filename) != _COMMANDS]
    return [describe(frame) for frame in inner or own]


def location() -> str | None:
    frame = user_frame()
    return None if frame is None else describe(frame)


def describe(frame: FrameType) -> str:
    code = frame.f_code
    name = "" if code.co_name == "<module>" else f" in {code.co_name}()"
    return printable(f"{short_path(code.co_filename)}:{frame.f_lineno}{name}")


def short_path(path: str) -> str:
    try:
        return path.removeprefix(os.getcwd() + os.sep)
    except OSError:
        return path


def importing(frame: FrameType | None) -> str | None:
    """The library whose import is running this frame, unless the user's code is nearer."""
    while imports_under_way and frame is not None and not is_user_module(frame.f_globals):
        if frame.f_code.co_name == "<module>" and (module := module_of(frame)) != "__main__":
            return module
        frame = frame.f_back
    return None


def in_debugger() -> bool:
    """Whether any thread is stopped in a debugger."""
    for top in system.top_frames().values():
        inner = [frame for frame in stack(top) if module_of(frame).partition(".")[0] in _DEBUGGERS]
        if any(frame.f_code.co_name in ("interaction", "do_wait_suspend") for frame in inner):
            return True
    return False
