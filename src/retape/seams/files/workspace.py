"""Which files are the program's data: those under its working folder that are neither code nor retape's."""

import os
import sys
from collections import deque
from typing import Any

from retape.engine.port import Local, Port

# What these read is code, or is about code.
CODE_READERS = (
    *("importlib", "_frozen_importlib", "_frozen_importlib_external", "importlib_metadata", "zipimport", "runpy"),
    *("pkgutil", "site", "linecache", "tokenize", "inspect", "traceback", "warnings", "py_compile", "sysconfig"),
    *("pdb", "bdb", "_pytest", "coverage"),
)
_NOT_DATA = frozenset({"__pycache__", ".retape", "site-packages"})


class Paths(Local):
    """The files that a run has touched."""

    def __init__(self, main: Port) -> None:
        self.written: set[str] = set()
        self.hashed: set[str] = set()
        self.temporary: deque[str] = deque(maxlen=100)


def relative(lane: Port, path: Any, *, all_is_data: bool = False) -> str | None:
    """A data file's path from the working folder, or None for any other."""
    if not isinstance(path, str | bytes | os.PathLike) or not (name := os.fsdecode(path)):
        return None
    full = os.path.abspath(name)
    if full == lane.root:
        return "."
    inside = full.removeprefix(lane.root.rstrip(os.sep) + os.sep)
    if inside == full or full.startswith(("/dev/", "/proc/", "/sys/")):
        return None
    if all_is_data:
        return inside
    if _NOT_DATA.intersection(inside.split(os.sep)):
        return None
    installed = (prefix + os.sep for prefix in (sys.prefix, sys.base_prefix) if not lane.root.startswith(prefix))
    return None if full.startswith(tuple(installed)) else inside


def is_scratch(lane: Port, full: str) -> bool:
    """Whether writing here again can do no harm: a device, a cache of code, or something that `tempfile` named."""
    return full.startswith(("/dev/", "/proc/")) or "__pycache__" in full or is_temporary(lane, full)


def is_temporary(lane: Port, full: str) -> bool:
    return any(full == name or full.startswith(name + os.sep) for name in lane.local(Paths).temporary)
