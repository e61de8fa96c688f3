"""Exceptions that signal handlers raise, such as an alarm's TimeoutError or Ctrl-C's KeyboardInterrupt.

Python runs a handler between any two instructions of the main thread, including retape's. An exception there could be
mistaken for a failure of the store, or leave a turn half granted. The handler still runs at once, but its exception is
kept until the thread has left such code. A profile function, set only for that moment, finds the point and raises it.
"""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

from retape.base import frames
from retape.engine import port
from retape.seams.patching import patch

_GATE = "retape.engine.runtime.gate"
_NOT_TO_INTERRUPT = ("retape.model", "retape.store", "retape.engine.record", _GATE)
# These are not interrupted themselves, though what they call is. They switch the lane, and catch their own errors.
_NOT_INNERMOST = ("retape.engine", "retape.base", "retape.wire", "retape.seams.tools", "retape.seams.readings")
# These call the program's own function, which may be one that blocks in C.
_CALLING_OUT = ("invoke", "pass_through")


def _is_waiting_for_turn(frame: FrameType | None) -> bool:
    """The gate records an exception that is raised there, and a replay raises it again."""
    return frame is not None and frames.module_of(frame) == _GATE and frame.f_code.co_name == "block"


def _may_interrupt(innermost: FrameType | None) -> bool:
    if innermost is not None and frames.module_of(innermost).startswith(_NOT_INNERMOST):
        return _is_waiting_for_turn(innermost) or innermost.f_code.co_name in _CALLING_OUT
    for frame in frames.stack(innermost):
        if frames.is_user_module(frame.f_globals):
            break
        if frames.module_of(frame).startswith(_NOT_TO_INTERRUPT):
            return _is_waiting_for_turn(innermost)
    return True


def _name_if_unrecorded(error: BaseException, frame: FrameType | None) -> None:
    lane = port.here()
    # Ctrl-C mostly ends the program, and the session then says that it was interrupted.
    if lane is not None and not _is_waiting_for_turn(frame) and not isinstance(error, KeyboardInterrupt):
        what = f"had a signal handler raise {type(error).__name__} outside any call or wait"
        lane.hazard("process", what, "A replay does not raise it at the same point. Move the timed work into a tool.")


def _raise_when_allowed(error: BaseException, frame: FrameType, event: str, _: object) -> None:
    if event == "return" and frame.f_back is not None and frames.is_user_module(frame.f_back.f_globals):
        frame = frame.f_back
    # Not on entering a function, whose `try` has not begun.
    if event != "call" and _may_interrupt(frame) and frames.module_of(frame) != __name__:
        sys.setprofile(None)
        _name_if_unrecorded(error, frame)
        raise error


class _Handler:
    def __init__(self, real: Callable[..., Any]) -> None:
        self.real = real

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.real(number, frame)
        except BaseException as error:
            # If a profile function is set, it is a profiler's or this is a second signal, which must not wait too.
            if port.place() is None or sys.getprofile() is not None:
                raise
            if _may_interrupt(frame):
                _name_if_unrecorded(error, frame)
                raise
            sys.setprofile(partial(_raise_when_allowed, error))


def _unwrapped(handler: Any) -> Any:
    return handler.real if isinstance(handler, _Handler) else handler


def _set_handler(real: Callable[..., Any], signalnum: int, handler: Any) -> Any:
    return _unwrapped(real(signalnum, _Handler(handler) if callable(handler) else handler))


def _get_handler(real: Callable[[int], Any], signalnum: int) -> Any:
    return _unwrapped(real(signalnum))


def install() -> None:
    patch(signal, "signal")(_set_handler)
    patch(signal, "getsignal")(_get_handler)
    # Only the main thread may set handlers.
    with suppress(ValueError):
        for number in range(1, signal.NSIG):
            if callable(handler := signal.getsignal(number)):
                signal.signal(number, handler)
