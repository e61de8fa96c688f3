"""The working folder of a run whose session does not hold the files that it changes."""

import os
import sys
from typing import Any

from retape.engine.port import Port
from retape.seams.files import names

CODE_READERS = (*names.CODE_READERS, "runpy", "pkgutil", "tokenize", "py_compile")
_NOT_DATA = frozenset({"__pycache__", ".retape", "site-packages"})


def has_file_effects(lane: Port) -> bool:
    """Whether the session was recorded with format 1's `--files`, which made each use of a file an effect."""
    return lane.manifest.capture.files and not lane.manifest.capture.changed_files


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
