"""The gate lets one lane go on at a time, each after the last has settled, when recording and when replaying.

Whatever can wake the program is a turn: an answer, a timer, a thread's start, a notification. Between turns the
program depends only on what it has been given, so the same turns in the same order give the same run. Real I/O
happens outside the gate, and stays concurrent.

The scheduler makes the decisions. The gate tells it what threads do, under one lock, and blocks and wakes them.
"""

from _thread import RLock, allocate_lock, get_ident
from collections.abc import Callable
from typing import cast

from retape.base import machine
from retape.engine.core.order import Order
from retape.engine.core.scheduler import Grant, Scheduler
from retape.engine.core.turns import Kind, ThreadState, Turn
from retape.engine.runtime.lanes import Lane, Unwind
from retape.model.frozen import Payload


class Wait(Turn):
    """A turn that a lane is waiting for."""

    # It has been granted or withdrawn.
    over = False
    # What to raise in the lane when it goes on.
    error: BaseException | None = None
    # An effect's own way to note the grant, given its marks.
    on_grant: Callable[[Payload], object] | None = None
    # An effect's way to find an answer outside the recorded order, when a fork goes live.
    on_live: Callable[[], object] | None = None

    def __init__(self, lane: Lane, kind: Kind, *, ready: bool = False) -> None:
        self.lane, self.lane_name, self.kind, self.ready = lane, lane.name, kind, ready
        self.background = lane.background

    def resume(self, *, ordered: bool) -> None:
        """Let the lane go on. It is not `ordered` once the gate is open."""
        raise NotImplementedError

    def go_live(self) -> None:
        """Stop waiting for the recorded turn, and wait for the real timeout or answer."""
        raise NotImplementedError


class ThreadWait(Wait):
    def __init__(self, lane: Lane, kind: Kind, *, ready: bool = False) -> None:
        super().__init__(lane, kind, ready=ready)
        self.lock = allocate_lock()
        self.lock.acquire()

    def resume(self, *, ordered: bool = False) -> None:
        try:  # noqa: SIM105 (every chunk comes through here, and `suppress` would cost more than the rest)
            self.lock.release()
        except RuntimeError:
            pass

    def go_live(self) -> None:
        # A thread that is woken without a grant starts its own timeout.
        (self.on_live or self.resume)()


class Gate:
    def __init__(self, order: Order, on_grant: Callable[[Wait, Payload], None]) -> None:
        self.lock = RLock()
        self.scheduler = Scheduler(order)
        # Each says whether something that will bring a turn is under way, such as a pass-through call.
        self.expected: dict[object, Callable[[], bool]] = {}
        # Rises whenever anything happens.
        self.activity = 0
        # The run has ended or stopped, and turns are no longer ordered.
        self.open = False
        self.has_loops = False
        # Called when no thread is running and none can be.
        self.on_idle: Callable[[], None] = lambda: None
        # Called when a lane might be kept waiting for ever.
        self.on_held_up: Callable[[], None] = lambda: None
        self._on_grant = on_grant
        self._threads: dict[int, ThreadState] = {}
        self._failed = self._dispatching = False

    # Threads

    def thread(self) -> ThreadState:
        return self._threads.get(get_ident()) or ThreadState(get_ident(), tracked=False)

    def adopt(self, thread: ThreadState | None = None) -> ThreadState:
        """Track the calling thread. Given no state for it, the gate takes it to be running."""
        with self.lock:
            if thread is None:
                thread = ThreadState(None, tracked=True)
                self.scheduler.enter(thread)
            thread.ident = get_ident()
            self._threads[thread.ident] = thread
            return thread

    def retire(self) -> None:
        with self.lock:
            if thread := self._threads.pop(get_ident(), None):
                self.settle(thread)

    def is_alone(self) -> bool:
        """Whether the run is only the calling thread, so that nobody else could want a turn."""
        threads = self._threads
        return (
            len(threads) == 1 and get_ident() in threads and not (self.scheduler.waiting or self.has_loops or self.open)
        )

    def settle(self, thread: ThreadState) -> None:
        with self.lock:
            self.scheduler.settle(thread)
            self.dispatch()

    def wait(self, turn: ThreadWait) -> None:
        """Settle, and block until the turn is granted."""
        scheduler, turn.thread = self.scheduler, self.thread()
        with self.lock:
            scheduler.settle(turn.thread)
            queued = scheduler.running or scheduler.waiting or self.open or self._dispatching
            if turn.ready and scheduler.order.live and not queued:
                self.carry_out(scheduler.grant(turn))
            else:
                self.submit(turn)
        self.block(turn)

    def block(self, turn: ThreadWait) -> None:
        try:
            deadline = None
            while not turn.over:
                if turn.delay is None or turn.ready or not (self.scheduler.order.live or self.open):
                    turn.lock.acquire()
                    continue
                deadline = deadline or machine.monotonic() + turn.delay
                if not turn.lock.acquire(timeout=min(max(deadline - machine.monotonic(), 0), 1e6)):
                    self.make_ready(turn, timed_out=True)
        except BaseException as error:
            # A signal handler raised. If the program catches that and goes on, a replay has to raise it here too.
            with self.lock:
                if not turn.over:
                    turn.error = error
                    self.carry_out(self.scheduler.grant(turn))
            raise
        if turn.error is not None:
            raise turn.error

    # Turns

    def submit(self, turn: Wait) -> None:
        with self.lock:
            if self.open:
                self._let_go(turn)
            else:
                self.scheduler.add(turn)
                self.dispatch()

    def make_ready(self, turn: Wait, *, timed_out: bool = False) -> None:
        with self.lock:
            if not turn.over:
                self.scheduler.make_ready(turn, timed_out=timed_out)
                if self.open:
                    self._let_go(turn)
                elif turn in self.scheduler.waiting:
                    self.dispatch()

    def withdraw(self, turn: Wait) -> None:
        with self.lock:
            turn.over = True
            self.scheduler.withdraw(turn)

    def dispatch(self) -> None:
        """Grant what can be granted now. The caller holds the lock."""
        self.activity += 1
        # Carrying out a grant can call back in, through a finalizer or a fork going live.
        if self._dispatching or self.open:
            return
        scheduler, self._dispatching = self.scheduler, True
        try:
            while not self.open and (grant := scheduler.next()) is not None:
                self.carry_out(grant)
        finally:
            self._dispatching = False
        if not scheduler.running:
            self.on_idle()
            if not scheduler.order.live:
                self.on_held_up()
        # The only turn of a run that is one loop can wait for that loop.
        elif scheduler.waiting and (len(self._threads) > 1 or len(scheduler.waiting) > 1 or not self.has_loops):
            self.on_held_up()

    def carry_out(self, grant: Grant) -> None:
        self.activity += 1
        turn = cast("Wait", grant.turn)
        self._on_grant(turn, grant.marks)
        # Only now, since a thread that sees this goes on without taking the lock.
        turn.over = True
        turn.resume(ordered=True)

    def switch(self, order: Order) -> None:
        for turn in self.scheduler.switch(order):
            cast("Wait", turn).go_live()
        self.dispatch()

    def release(self, *, failed: bool) -> None:
        """Open the gate for good. If the run has `failed`, every thread that waits is unwound."""
        with self.lock:
            self.open, self._failed = True, self._failed or failed
            waiting, self.scheduler.waiting = self.scheduler.waiting, {}
            for turn in waiting:
                self._let_go(cast("Wait", turn), has_timer=self.scheduler.order.live)

    def _let_go(self, turn: Wait, *, has_timer: bool = False) -> None:
        unanswerable = turn.kind == "effect" and not turn.ready and not self.scheduler.order.live
        if unanswerable or (self._failed and turn.loop is None and not turn.ready and not turn.lane.background):
            turn.error = Unwind()
        elif not turn.ready:
            if not has_timer and turn.delay is not None:
                turn.go_live()
            return
        turn.over = True
        turn.resume(ordered=False)
