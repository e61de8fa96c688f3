"""What passes the gate, and the order of a live run: first come, first served."""

from _thread import allocate_lock
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Protocol

from retape.engine.runtime.lanes import Lane
from retape.model.event import Event

if TYPE_CHECKING:
    from retape.engine.runtime.loops import LoopState

Kind = Literal[
    "effect",  # part of an effect's answer
    "start",  # a thread or pool job begins
    "sleep",  # a thread's or a task's sleep ends
    "wait",  # a thread is woken, or its wait times out
    "timer",  # any other timer of a loop fires
    "handoff",  # a loop gets a callback from another thread
    "resume",  # back from something that the gate cannot see into
]


class Unwind(BaseException):
    """Ends a lane whose run cannot go on. SDKs retry and wrap any Exception, so this is not one."""


def is_unwinding(error: object) -> bool:
    return isinstance(error, Unwind) or (isinstance(error, BaseExceptionGroup) and error.subgroup(Unwind) is not None)


class ThreadState:
    """A thread, as one run sees it. The gate waits only for `tracked` ones, whose every stop it can see."""

    def __init__(self, ident: int | None, *, tracked: bool) -> None:
        self.ident = ident
        self.tracked = tracked
        # Rises each time that it is let through, so that one long turn can be told from many short ones.
        self.turns = 0
        # It is waiting only for the system, as for a new thread to be scheduled, and will go on by itself.
        self.short_wait = False


class Turn:
    """One chance for one lane to go on. A thread waits for it on `lock`; a loop is handed it through `fire`."""

    timed_out = False
    granted = False
    actor: ThreadState | None = None
    loop: "LoopState | None" = None
    fire: Callable[[], object]
    # Starts the real wait, when a fork goes live or a run ends under it. A thread only needs waking for that.
    arm: Callable[[], object] | None = None
    # A timer's callback and its delay or deadline, to tell it from the lane's other timers.
    name = ""
    value = 0.0
    # For an effect: its recorded start and channel, the event that answers, and how to journal the answer.
    key: tuple[int, str] | None = None
    event: Event | None = None
    record: Callable[[dict[str, Any]], object] | None = None
    error: BaseException | None = None

    def __init__(self, lane: Lane, kind: Kind, *, ready: bool = False, delay: float | None = None) -> None:
        self.lane = lane
        self.kind = kind
        # What it waits for has happened.
        self.ready = ready
        self.delay = delay
        # By the replay's own clock, which skipped sleeps move on.
        self.deadline = 0.0 if delay is None else lane.run.readings.slept + delay
        self.lock = allocate_lock()
        self.lock.acquire()

    def wake(self) -> None:
        try:  # noqa: SIM105 (every chunk comes through here, and `suppress` would cost more than the rest)
            self.lock.release()
        except RuntimeError:
            pass

    @property
    def available(self) -> bool:
        return self.loop is None or self.loop.settled


class Order(Protocol):
    """Chooses whose turn is next. Every method is called with the gate's lock held."""

    live: bool

    def add(self, turn: Turn) -> None:
        """Called when a turn begins to wait, and again when it becomes ready."""

    def remove(self, turn: Turn) -> None: ...

    def next(self) -> Turn | None:
        """The turn to grant once nobody is running."""

    def overdue(self, loop: "LoopState") -> Turn | None:
        """The turn to hand to a loop that will not settle."""

    def granted(self, turn: Turn) -> None: ...


class ArrivalOrder:
    live = True

    def __init__(self) -> None:
        self._ready: dict[Turn, None] = {}

    def add(self, turn: Turn) -> None:
        if turn.ready:
            self._ready[turn] = None

    def remove(self, turn: Turn) -> None:
        self._ready.pop(turn, None)

    granted = remove

    def next(self) -> Turn | None:
        return next((turn for turn in self._ready if turn.available), None) if self._ready else None

    def overdue(self, loop: "LoopState") -> Turn | None:
        if not self._ready or not loop.has_kept_waiting():
            return None
        return next((turn for turn in self._ready if turn.loop is loop), None)
