"""Finds out which code is calling a seam, and so whether to record its reading."""

import sys
from _thread import get_ident
from collections.abc import Callable
from functools import cache, partial
from types import FrameType
from typing import Any, NamedTuple

from retape.base import frames
from retape.engine import port
from retape.engine.port import Port

# These modules take readings for their callers, so the reading is stored under the caller's name.
_PASS_ON = frozenset(
    {"random", "secrets", "uuid", "datetime", "_pydatetime", "os", "uuid_utils.compat", "time_machine"}
)
# These modules' readings are not recorded: they do not affect the program, or must be real for the module to work.
_LEFT_ALONE = frozenset(
    {"logging", "tempfile", "selectors", "socket", "ssl", "subprocess", "multiprocessing", "importlib", "zipimport"}
    | {"bdb", "pdb", "ipdb", "pudb", "debugpy", "pydevd", "_pydevd_bundle", "_pytest", "coverage", "retape"}
    | {"asyncio.base_events", "eventlet.hubs.hub", "concurrent.futures.process"}
)
_current = port.current.get


class Site(NamedTuple):
    """Where a reading is taken: in which lane, by which function, and whether a library is being imported."""

    lane: Port
    caller: str
    on_import: bool = False
    # The module and the function as Python names them.
    code: tuple[str, str] | None = None

    def allow_shortcut(self, source: str) -> None:
        if self.code is not None:
            self.lane.allow_shortcut(f"{source} {self.caller}", (source, *self.code))

    def read(self, source: str, real: Callable[[], Any], make_up: Callable[[], Any] | None = None) -> Any:
        return self.lane.read(f"{source} {self.caller}", real, make_up, on_import=self.on_import)


def site() -> Site | None:
    """The lane and the function that are taking a reading, or None if the reading is not to be recorded."""
    lane = port.here()
    if lane is None:
        return None
    frame: FrameType | None = sys._getframe(1)
    module = ""
    while frame is not None and ((module := frames.module_of(frame)) in _PASS_ON or module.startswith("retape.seams")):
        frame = frame.f_back
    if frame is None:
        return Site(lane, "")
    if module in _LEFT_ALONE or module.partition(".")[0] in _LEFT_ALONE:
        return None
    function = frame.f_code.co_qualname
    caller = f"{module}:{_plain(function)}"
    if (library := frames.importing(frame)) is not None:
        if library.partition(".")[0] in sys.stdlib_module_names:
            return None
        return Site(lane, f"{caller} importing {library}", on_import=True)
    return Site(lane, caller, code=(module, function))


def kept_quickly(source: str, value: Any, depth: int = 2) -> bool:
    """Record a reading if the function `depth` frames up has been taking many like it. Otherwise, use `site`."""
    lane = _current() or port.this_thread.lane
    if type(lane) is not Port or not lane.shortcuts or lane.thread != get_ident() or frames.imports_under_way:
        return False
    try:
        frame = sys._getframe(depth)
        while (module := frame.f_globals["__name__"]) in _PASS_ON and frame.f_back:
            frame = frame.f_back
        # No call comes between the look-up and the addition, so no other thread can store the list meanwhile.
        (taken := lane.shortcuts[source, module, frame.f_code.co_qualname]).append(value)
    except (KeyError, TypeError, ValueError):
        return False
    if len(taken) > port.MOST_PENDING:
        lane.shortcuts.clear()
    return True


def is_housekeeping(*modules: str, imports: bool = True) -> bool:
    """Whether the call comes from one of these modules, or from a library's import, and not from the user's code."""
    for frame in frames.stack(sys._getframe(1)):
        if frames.is_user_module(frame.f_globals):
            return False
        module = frames.module_of(frame)
        named = module in modules or module.partition(".")[0] in modules
        if named or (imports and frame.f_code.co_name == "<module>" and module != "__main__"):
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
    """A name for the lane that runs this function. Partials and `Context.run` are unwrapped."""
    while isinstance(function, partial):
        arguments = (*function.args, *arguments)
        function = function.func
    name = getattr(function, "__qualname__", None) or type(function).__qualname__
    if name == "Context.run" and arguments:
        return name_of(arguments[0], arguments[1:])
    return _plain(str(name))


@cache
def _plain(qualname: str) -> str:
    """Make a qualified name the same in every Python version. Before 3.12 a comprehension is a function in it."""
    hidden = ("<locals>", "<listcomp>", "<dictcomp>", "<setcomp>")
    return ".".join(part for part in qualname.split(".") if part not in hidden) or "<module>"
