"""The port: all that a seam may use of the engine. CONTRIBUTING.md explains it with an example.

`here`, `acting` and `owner` give the calling lane's `Port`, or None where the seam has to let the call through.
"""

from collections.abc import Callable
from typing import cast

from retape.engine.port.bursts import BurstReader
from retape.engine.port.effect import Effect
from retape.engine.port.lane import Local, Port
from retape.engine.port.waits import Child, Waiter
from retape.engine.runtime import lanes
from retape.engine.runtime.answers import END, Answer, socket_error
from retape.engine.runtime.lanes import (
    UNRECORDED,
    LibraryThread,
    Unrecorded,
    Unwind,
    adopters,
    context_for,
    current,
    everywhere,
    guards,
    is_asyncio,
    is_unwinding,
    place,
    this_thread,
    unrecorded,
    watchers,
    within,
)
from retape.engine.runtime.outcome import Outcome
from retape.engine.runtime.readings import MOST_PENDING, WALL

# Every lane is a Port.
here = cast("Callable[[], Port | None]", lanes.here)
acting = cast("Callable[[], Port | None]", lanes.acting)
owner = cast("Callable[[], Port | None]", lanes.owner)
