"""gevent's monkey patch, which makes one real thread run many greenlets.

Waiting for a turn blocks the real thread, and so would stop the greenlet that is to end the wait. Once gevent has
patched the process, threads, locks and sleeps are therefore left to gevent. Calls are still recorded, in no set order.
"""

import sys
from types import ModuleType

from retape.engine import port
from retape.engine.port import Local, Port

_WHAT = "runs greenlets under gevent's monkey patch"
_REMEDY = "Their calls are recorded but their order is not, so a replay may differ. Use threads or asyncio instead."


def in_use() -> bool:
    return "gevent.monkey" in sys.modules and bool(getattr(sys.modules["gevent.monkey"], "saved", None))


def lane_that_may_block() -> Port | None:
    """Like `port.here`, for a seam that is about to block its thread until other code of the program has run."""
    return None if in_use() else port.here()


class _Named(Local):
    def __init__(self, main: Port) -> None:
        main.waits.give_up_order()
        main.hazard("process", _WHAT, _REMEDY)
        if not main.replaying:
            # Also now, since a server may run for hours before the recording ends and lists its hazards.
            main.warn(f"The program {_WHAT}. {_REMEDY}")


def attach(main: Port | None) -> None:
    if main is not None and in_use():
        main.local(_Named)


def install(events: ModuleType) -> None:
    events.subscribers.append(lambda event: attach(port.here()))
