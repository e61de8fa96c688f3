"""Finds the run and the lane that the calling code belongs to.

A context variable holds the lane, so that many runs can be open at once. Libraries copy contexts into worker threads,
where the copied lane is that of the submitter; there the thread's own lane is used. Inside an effect the variable
holds an `Unrecorded`, and every seam lets calls through.
"""

import sys
from _thread import _local, get_ident
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import Any, Self
from zlib import crc32

from retape.model.errors import RetapeError

_LONGEST_NAME = 160


class Unwind(BaseException):
    """Ends a lane whose run cannot go on. SDKs retry and wrap any Exception, so this is not one."""


def is_unwinding(error: object) -> bool:
    """Whether this is an Unwind, holds one, or was raised while one was being handled, bar our own errors."""
    seen: set[int] = set()
    while isinstance(error, BaseException) and not isinstance(error, RetapeError) and id(error) not in seen:
        if isinstance(error, Unwind) or (isinstance(error, BaseExceptionGroup) and error.subgroup(Unwind) is not None):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


class Status:
    """How far a run has got."""

    # It writes no session, and its answers come from one. A fork stops replaying when it goes live.
    replaying = False
    # It cannot go on, and its lanes are being unwound.
    stopped = False
    closed = False

    @property
    def offline(self) -> bool:
        return self.replaying or self.stopped

    def recorded_name(self, parent: str, function: str) -> str:
        """What to name a new lane after. A replay keeps the recorded name of a function that was renamed."""
        return function


class Lane:
    def __init__(self, status: Status, name: str, origin: str | None = None) -> None:
        self.status = status
        self.name = name
        # The user's line that started this lane, for when the lane has no user frames of its own.
        self.origin = origin
        # Its user frames, while another lane makes a call on its behalf.
        self.waiting_at: list[str] = []
        self.thread: int | None = None
        self.loop: object | None = None
        # The seq of the last effect that this lane started. Its readings are stored under that.
        self.last_effect = -1
        # Seconds of sleep that a replay has skipped since then.
        self.skipped = 0.0
        # Whether a library started it for its own ends, as a telemetry exporter does.
        self.background = False
        # The lists of the readings that it has taken often since then. See `Readings.shortcut`.
        self.shortcuts: dict[Any, list[Any]] = {}
        self._counts: dict[str, int] = {}
        self._on_other_thread: Self | None = None

    def count(self, what: str) -> str:
        """A name for the next `what` that this lane makes, which is the same in every run."""
        number = self._counts[what] = self._counts.get(what, -1) + 1
        return f"{self.name}/{what}#{number}"

    def spawn(self, what: str, origin: str | None = None) -> Self:
        name = self.count(self.status.recorded_name(self.name, what))
        if len(name) > _LONGEST_NAME:
            name = f"{crc32(self.name.encode()):08x}{name[len(self.name) :]}"
        return type(self)(self.status, name, origin or self.origin)

    def on_other_thread(self) -> Self:
        """The lane for code that has this one's context, on a thread that the run did not start."""
        if self._on_other_thread is None:
            self._on_other_thread = type(self)(self.status, f"{self.name}/thread", self.origin)
        return self._on_other_thread


class Unrecorded:
    """Marks code that is neither recorded nor replayed. Inside an effect it has that effect's lane and seq."""

    def __init__(self, lane: Lane | None = None, seq: int | None = None) -> None:
        self.lane = lane
        self.seq = seq
        # What the code wrote to a `sys.stdout` that the program had redirected.
        self.redirected: list[str] = []


class LibraryThread(Unrecorded):
    """Marks a library's thread that is no lane. The user's callbacks may run on it, and their effects are recorded."""

    def __init__(self, parent: Lane) -> None:
        super().__init__()
        self.parent = parent


class _Thread(_local):
    lane: Lane | Unrecorded | None = None


UNRECORDED = Unrecorded()
current: ContextVar[Lane | Unrecorded | None] = ContextVar("retape", default=None)
this_thread = _Thread()
# The main lane of a run that covers the whole process. It takes the effects of threads that nobody saw start.
everywhere: list[Lane] = []
# For each open block that is the whole program, a function that may give a lane to a thread which has none.
adopters: list[Callable[[], Lane | None]] = []
# For each other block that is being replayed, what to call when code outside every run makes a call.
watchers: list[Callable[[], None]] = []
# In a child process of a run, what to call when the child reaches outside.
guards: list[Callable[[], None]] = []


def place() -> Lane | Unrecorded | None:
    return current.get() or this_thread.lane


def here() -> Lane | None:
    """The calling code's lane, or None if it is outside every open run or inside an effect."""
    lane = current.get() or this_thread.lane
    if not isinstance(lane, Lane) or lane.status.closed:
        return None
    if lane.thread == get_ident():
        return lane
    if lane.loop is not None and lane.loop is sys.modules["asyncio"].events._get_running_loop():
        lane.thread = get_ident()
        return lane
    own = this_thread.lane
    return own if isinstance(own, Lane) and own.status is lane.status else lane.on_other_thread()


def acting() -> Lane | None:
    """Like `here`, for code that is about to reach outside. It raises if that would get past a replay."""
    lane = here()
    if lane is not None:
        return lane
    if type(where := place()) is LibraryThread and not where.parent.status.closed:
        return where.parent.on_other_thread()
    if guards and not isinstance(where, Unrecorded):
        guards[0]()
        return None
    left = current.get()
    if where is None and everywhere:
        left = everywhere[0].on_other_thread()
        if not left.status.closed:
            return left
    if type(where) is LibraryThread or not isinstance(where, Unrecorded):
        for adopt in adopters[-1:]:
            if (lane := adopt()) is not None:
                return lane
        for tell in watchers[:]:
            tell()
    if isinstance(left, Lane) and left.status.offline:
        raise RetapeError(f"lane {left.name} made a call after its replay had ended. Wait for it inside the replay.")
    return None


def owner() -> Lane | None:
    """The lane that the calling code works for, even inside an effect."""
    where = place()
    lane = where.lane if isinstance(where, Unrecorded) else where
    return None if lane is None or lane.status.closed else lane


class unrecorded:
    """A `with` block in which every seam lets calls through."""

    _where: Lane | Unrecorded | None = UNRECORDED

    def __enter__(self) -> None:
        self._token = current.set(self._where)

    def __exit__(self, *_: Any) -> None:
        current.reset(self._token)


class within(unrecorded):
    """A `with` block that runs in this lane or effect or, given None, outside every run."""

    def __init__(self, where: Lane | Unrecorded | None) -> None:
        self._where = where


def context_for(where: Lane | Unrecorded) -> Context:
    context = copy_context()
    context.run(current.set, where)
    return context


def is_asyncio() -> bool:
    return "asyncio" in sys.modules and sys.modules["asyncio"].events._get_running_loop() is not None
