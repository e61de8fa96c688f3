"""The plain data that the scheduler works on: turns, and the threads and event loops that take them."""

from typing import Literal

from retape.engine import timing
from retape.model.event import Event

Kind = Literal[
    "effect",  # part of an effect's answer
    "start",  # a thread or pool job begins
    "sleep",  # a thread's or a task's sleep ends
    "wait",  # a thread is woken, or its wait times out
    "timer",  # any other timer of a loop fires
    "handoff",  # a loop gets a callback from another thread
    "resume",  # back from something that really happens on replay too
]


class ThreadState:
    """The scheduler waits only for `tracked` threads: those that report every time they block or end."""

    def __init__(self, ident: int | None, *, tracked: bool) -> None:
        self.ident = ident
        self.tracked = tracked
        # How many it has had, so that the watchdog can tell one long turn from many short ones.
        self.turns = 0
        self.in_short_wait = False


class LoopState:
    def __init__(self) -> None:
        self.settled = False
        # How many callbacks the run has scheduled on it since its last turn.
        self.ticks = 0
        self.thread = ThreadState(None, tracked=False)
        # The ticks and the time at which it began to keep a turn waiting.
        self.busy_since: tuple[int, float] | None = None

    def is_overdue(self, now: float) -> bool:
        """Whether it has kept a turn waiting for so long that it is probably polling, and will never settle."""
        ticks, since = self.busy_since = self.busy_since or (self.ticks, now)
        if self.ticks - ticks < (timing.FEWEST_TICKS if now - since > timing.LONGEST_TICKING else timing.MOST_TICKS):
            return False
        self.busy_since = None
        return True


class Turn:
    """One chance for one lane to go on, either on `thread` or on `loop`."""

    thread: ThreadState | None = None
    loop: LoopState | None = None
    # Its timeout, if it has one, and when that ends on a clock that only skipped sleeps advance.
    delay: float | None = None
    deadline = 0.0
    timed_out = False
    background = False
    # A timer's callback and its delay or deadline, to tell it from the lane's other timers.
    name = ""
    value = 0.0
    # For a replayed effect: the seq of its recorded start, and the channel that it reads.
    key: tuple[int, str] | None = None
    # It waits for the end of a stream that was closed at its last byte, and gets that if nothing else can happen.
    may_end = False
    # The recorded event that it repeats.
    event: Event | None = None

    def __init__(self, lane_name: str, kind: Kind, *, ready: bool = False) -> None:
        self.lane_name = lane_name
        self.kind = kind
        # What it waits for has happened.
        self.ready = ready

    @property
    def available(self) -> bool:
        return self.loop is None or self.loop.settled
