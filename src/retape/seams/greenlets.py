"""The monkey patches of gevent and eventlet, which make one real thread run many greenlets.

Waiting for a turn blocks the real thread, and so would stop the greenlet that is to end the wait. Once either has
patched the process, threads, locks and sleeps are therefore left to it. Calls are still recorded, in no set order.
"""

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.engine.port import Local, Port
from retape.seams.callers import is_housekeeping
from retape.seams.patching import patch

# Each library's module that does the patching, and the attribute in which it lists what it has patched.
_PATCHERS = {"gevent.monkey": "saved", "eventlet.patcher": "already_patched"}
_REMEDY = "Their calls are recorded but their order is not, so a replay may differ. Use threads or asyncio instead."


def in_use() -> str | None:
    """The name of the library that has patched the process, if one has."""
    for module, patched in _PATCHERS.items():
        if module in sys.modules and getattr(sys.modules[module], patched, None):
            return module.partition(".")[0]
    return None


def lane_that_may_block() -> Port | None:
    """Like `port.here`, for a seam that is about to block its thread until other code of the program has run."""
    return None if in_use() else port.here()


def _guard_spawn(event: str, args: Any) -> None:
    """eventlet runs a copy of `subprocess`, which has no seam. gevent's own version forks, and is named for that."""
    if event == "subprocess.Popen" and not isinstance(port.place(), port.Unrecorded) and not is_housekeeping():
        lane = port.acting()
        if lane is not None and lane.manifest.format_version > 1:
            what = f"ran {os.fsdecode(args[0])} with eventlet's subprocess"
            lane.refuse_on_replay("process", what, "Move the call into a function marked @retape.tool.")


class _Named(Local):
    def __init__(self, main: Port) -> None:
        main.waits.give_up_order()
        what = f"runs greenlets under {in_use()}'s monkey patch"
        main.hazard("process", what, _REMEDY)
        if not main.replaying:
            # Also now, since a server may run for hours before the recording ends and lists its hazards.
            main.warn(f"The program {what}. {_REMEDY}")


def attach(main: Port | None) -> None:
    if main is not None and in_use():
        main.local(_Named)


def _monkey_patch(real: Callable[..., None], **modules: Any) -> None:
    real(**modules)
    attach(port.here())


def install(module: ModuleType) -> None:
    if module.__name__ == "gevent.events":
        module.subscribers.append(lambda event: attach(port.here()))
    else:
        patch(module, "monkey_patch")(_monkey_patch)
        sys.addaudithook(_guard_spawn)
