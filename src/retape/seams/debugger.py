"""Debuggers. While one waits at its prompt the whole run is paused, and what is typed there is not recorded."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import FrameType, ModuleType
from typing import Any

from retape.base import frames, permits
from retape.engine import port
from retape.engine.port import Port
from retape.seams.patching import patch


def _interact(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    lane = port.here()
    with lane.waits.paused() if lane else nullcontext(), port.unrecorded(), permits.live_call():
        return real(*args, **kwargs)


def install(pdb: ModuleType) -> None:
    patch(pdb.Pdb, "interaction")(_interact)


def stop(lane: Port, why: str) -> None:
    """Stop in the debugger, in the user's innermost frame."""
    frame = frames.user_frame() or sys._getframe(1)
    with lane.waits.paused(), port.unrecorded():
        sys.stdout.flush()
        lane.warn(why)
        if (
            os.environ.get("PYTHONBREAKPOINT", "") in ("", "pdb.set_trace")
            and sys.breakpointhook is sys.__breakpointhook__
        ):
            _stop_in_pdb(frame)
        else:
            _call_hook_from(frame)


def _stop_in_pdb(frame: FrameType) -> None:
    """Open pdb's prompt in this frame now. `set_trace` would stop at the next line, which is deep inside a library."""
    import pdb

    debugger: Any = pdb.Pdb()
    debugger.reset()
    for outer in frames.stack(frame):
        outer.f_trace, debugger.botframe = debugger.trace_dispatch, outer
    debugger.interaction(frame, None)
    if debugger.quitting:
        print("retape: The debugger was quit, so the rest of the session goes unused.", file=sys.stderr)
        raise SystemExit(1)
    if debugger.stoplineno != -1 or debugger.breaks:
        sys.settrace(debugger.trace_dispatch)


def _call_hook_from(frame: FrameType) -> None:
    """Call `breakpoint()` from code with this frame's file, line, name and variables, so that the debugger shows it."""
    real = frame.f_code
    code = compile("\n" * (frame.f_lineno - 1) + "breakpoint()", real.co_filename, "exec")
    exec(code.replace(co_name=real.co_name, co_qualname=real.co_qualname), frame.f_globals, frame.f_locals)
