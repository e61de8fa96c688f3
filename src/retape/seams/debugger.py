"""Debuggers. While one waits at its prompt the whole run stands still, and what is typed there is no part of it."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import FrameType, ModuleType
from typing import Any

from retape.base import frames
from retape.engine.run import Run
from retape.engine.runtime import lanes
from retape.engine.runtime.outcome import Divergence, Outcome
from retape.model import effects
from retape.model.event import Event
from retape.seams.patching import patch


def _interact(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    lane = lanes.here()
    with lane.run.gate.lock if lane else nullcontext(), lanes.unrecorded():
        return real(*args, **kwargs)


def install(pdb: ModuleType) -> None:
    patch(pdb.Pdb, "interaction")(_interact)


def set_breakpoints(run: Run, seq: int | None, *, on_divergence: bool) -> None:
    replayer = run.replayer
    assert replayer is not None
    if seq is not None:
        # Readings and the like happen between calls, so the stop is at the call that comes next.
        target = next((step for step in replayer.index.steps if step.seq >= seq and effects.is_effect(step)), None)

        def reached(event: Event) -> None:
            if event is target:
                run.on_event = None
                _stop(run, f"Stopped at event {event.seq} ({event.type}).")

        def check() -> None:
            if run.on_event is not None:
                run.warn(f"The replay came to no call at or after event {seq}, so it did not stop.")

        run.on_event = reached
        run.on_finish.append(check)

    def diverged(found: Divergence) -> bool:
        if frames.user_frame() is not None or lanes.here() is not None:
            _stop(run, Outcome(divergences=[found]).report())
        return False

    if on_divergence:
        replayer.on_divergence = diverged


def _stop(run: Run, why: str) -> None:
    frame = frames.user_frame() or sys._getframe(1)
    with run.gate.lock, lanes.unrecorded():
        sys.stdout.flush()
        run.warn(why)
        if (
            os.environ.get("PYTHONBREAKPOINT", "") in ("", "pdb.set_trace")
            and sys.breakpointhook is sys.__breakpointhook__
        ):
            _stop_in_pdb(frame)
        else:
            _call_hook_from(frame)


def _stop_in_pdb(frame: FrameType) -> None:
    """At once. `set_trace` would stop at the next line to run, which is deep inside a library."""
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
    """A hook debugs its caller, so it gets a caller with the frame's file, line, name and variables."""
    real = frame.f_code
    code = compile("\n" * (frame.f_lineno - 1) + "breakpoint()", real.co_filename, "exec")
    exec(code.replace(co_name=real.co_name, co_qualname=real.co_qualname), frame.f_globals, frame.f_locals)
