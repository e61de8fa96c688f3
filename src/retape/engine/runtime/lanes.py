"""Which run and lane the calling code belongs to.

A context variable names the run, so that many can be open at once. Libraries copy contexts into worker threads,
where the copied lane is that of the submitter; there the thread's own lane counts. Inside an effect the variable
holds a Silence, and every seam lets calls through.
"""

import sys
from _thread import _local, get_ident
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import TYPE_CHECKING, Any
from zlib import crc32

from retape.model.errors import RetapeError

if TYPE_CHECKING:
    from retape.engine.run import Run

_LONGEST_NAME = 160


class Lane:
    def __init__(self, run: "Run", name: str, origin: str | None = None) -> None:
        self.run = run
        self.name = name
        # The user's line that spawned this lane, for when the lane has no user frames of its own.
        self.origin = origin
        # Its user frames, while another lane makes a call on its behalf.
        self.waiting_at: list[str] = []
        self.thread: int | None = None
        self.loop: object | None = None
        # The seq of the last effect that this lane started. Readings are filed under it.
        self.last_effect = -1
        # Seconds of sleep skipped since then.
        self.skipped = 0.0
        # A library's own thread, such as a telemetry exporter's.
        self.background = False
        self._counts: dict[str, int] = {}
        self._on_other_thread: Lane | None = None

    def count(self, what: str) -> str:
        number = self._counts[what] = self._counts.get(what, -1) + 1
        return f"{self.name}/{what}#{number}"

    def spawn(self, what: str, origin: str | None = None) -> "Lane":
        name = self.count(what)
        if len(name) > _LONGEST_NAME:
            name = f"{crc32(self.name.encode()):08x}{name[len(self.name) :]}"
        return Lane(self.run, name, origin or self.origin)

    def on_other_thread(self) -> "Lane":
        """The lane for this one's context on a thread that the run did not start."""
        if self._on_other_thread is None:
            self._on_other_thread = Lane(self.run, f"{self.name}/thread", self.origin)
        return self._on_other_thread


class Unrecorded:
    """Marks code that a replay does not run. What it prints belongs to the effect that started at `seq`."""

    def __init__(self, run: "Run | None" = None, seq: int | None = None) -> None:
        self.run = run
        self.seq = seq
        # What it wrote to a `sys.stdout` that the program had redirected.
        self.redirected: list[str] = []


class LibraryThread(Unrecorded):
    """Marks a library's thread that is no lane. The user's callbacks may run on it, and their effects count."""

    def __init__(self, lane: Lane) -> None:
        super().__init__()
        self.lane = lane


class _Thread(_local):
    lane: Lane | Unrecorded | None = None


UNRECORDED = Unrecorded()
current: ContextVar[Lane | Unrecorded | None] = ContextVar("retape", default=None)
this_thread = _Thread()
# The main lane of a run that covers the whole process. It takes the effects of threads that nobody saw start.
everywhere: list[Lane] = []
# In a child process of a run, what to do when it reaches outside.
guards: list[Callable[[], None]] = []


def place() -> Lane | Unrecorded | None:
    return current.get() or this_thread.lane


def here() -> Lane | None:
    """The calling code's lane, or None if it is outside every open run or inside an effect."""
    lane = current.get() or this_thread.lane
    if type(lane) is not Lane or lane.run.closed:
        return None
    if lane.thread == get_ident():
        return lane
    if lane.loop is not None and lane.loop is sys.modules["asyncio"].events._get_running_loop():
        lane.thread = get_ident()
        return lane
    own = this_thread.lane
    return own if type(own) is Lane and own.run is lane.run else lane.on_other_thread()


def acting() -> Lane | None:
    """Like `here`, for code about to touch the outside world, which must not slip out of a replay."""
    lane = here()
    if lane is not None:
        return lane
    if type(where := place()) is LibraryThread and not where.lane.run.closed:
        return where.lane.on_other_thread()
    if guards and not isinstance(where, Unrecorded):
        guards[0]()
        return None
    left = current.get()
    if left is None and this_thread.lane is None and everywhere:
        left = everywhere[0].on_other_thread()
        if not left.run.closed:
            return left
    if type(left) is Lane and left.run.offline:
        raise RetapeError(f"lane {left.name} made a call after its replay had ended. Wait for it inside the replay.")
    return None


class within:
    """Run a block in a lane, in a silence, or outside everything."""

    def __init__(self, where: Lane | Unrecorded | None = UNRECORDED) -> None:
        self._where = where

    def __enter__(self) -> None:
        self._token = current.set(self._where)

    def __exit__(self, *_: Any) -> None:
        current.reset(self._token)


unrecorded = within


def context_for(where: Lane | Unrecorded) -> Context:
    context = copy_context()
    context.run(current.set, where)
    return context
