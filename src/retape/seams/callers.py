"""Who is taking a reading, and whether it is one to record."""

import sys
from functools import cache
from types import FrameType
from typing import NamedTuple

from retape.base import frames
from retape.engine.runtime import lanes
from retape.engine.runtime.lanes import Lane
from retape.engine.runtime.readings import IMPORTS, ReadingKey

# These only pass a reading on to whoever called them.
_PLUMBING = frozenset({"random", "secrets", "uuid", "datetime", "_pydatetime", "os", "uuid_utils.compat"})
# What these read never reaches the program's decisions, or has to stay real for them to work.
_LEFT_ALONE = frozenset(
    {"logging", "tempfile", "selectors", "socket", "ssl", "subprocess", "multiprocessing", "importlib", "zipimport"}
    | {"bdb", "pdb", "ipdb", "pudb", "debugpy", "pydevd", "_pydevd_bundle", "_pytest", "coverage", "retape"}
    | {"asyncio.base_events", "concurrent.futures.process"}
)


class Site(NamedTuple):
    lane: Lane
    place: ReadingKey
    caller: str


def site() -> Site | None:
    """Where a seam's caller stands, or None if its reading is to be left alone."""
    lane = lanes.here()
    if lane is None:
        return None
    frame: FrameType | None = sys._getframe(1)
    module = ""
    while frame is not None and ((module := frames.module_of(frame)) in _PLUMBING or module.startswith("retape.seams")):
        frame = frame.f_back
    if frame is None:
        return Site(lane, (lane.name, lane.last_effect), "")
    if module in _LEFT_ALONE or module.partition(".")[0] in _LEFT_ALONE:
        return None
    caller = f"{module}:{_plain(frame.f_code.co_qualname)}"
    if (library := frames.importing(frame)) is not None:
        if library.partition(".")[0] in sys.stdlib_module_names:
            return None
        return Site(lane, (IMPORTS, -1), f"{caller} importing {library}")
    return Site(lane, (lane.name, lane.last_effect), caller)


def is_housekeeping(*modules: str) -> bool:
    """Whether the call comes from one of these modules, or from a library's import, and not from the user's code."""
    for frame in frames.stack(sys._getframe(1)):
        if frames.is_user_module(frame.f_globals):
            return False
        module = frames.module_of(frame)
        named = module in modules or module.partition(".")[0] in modules
        if named or (frame.f_code.co_name == "<module>" and module != "__main__"):
            return True
    return False


def called_by_user(*, through_standard_library: bool = False) -> bool:
    """Whether the nearest frame outside retape is the user's."""
    for frame in frames.stack(sys._getframe(1)):
        module = frames.module_of(frame)
        standard = through_standard_library and module.partition(".")[0] in sys.stdlib_module_names
        if frames.is_user_module(frame.f_globals) or not (standard or module.startswith("retape.seams")):
            return frames.is_user_module(frame.f_globals)
    return False


def name_of(function: object, arguments: tuple[object, ...] = ()) -> str:
    """What to call the lane that runs this, seen through partials and `Context.run`."""
    while hasattr(function, "func") and hasattr(function, "keywords"):
        function, arguments = function.func, (*getattr(function, "args", ()), *arguments)
    name = getattr(function, "__qualname__", None) or type(function).__qualname__
    if name == "Context.run" and arguments:
        return name_of(arguments[0], arguments[1:])
    return _plain(str(name))


@cache
def _plain(qualname: str) -> str:
    """The same on every Python, though from 3.12 a comprehension is no function of its own."""
    hidden = ("<locals>", "<listcomp>", "<dictcomp>", "<setcomp>")
    return ".".join(part for part in qualname.split(".") if part not in hidden) or "<module>"
