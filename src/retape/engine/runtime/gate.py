"""The gate: one lane at a time goes on, each once the last has settled, in both modes.

Whatever can wake the program is a turn: an answer, a timer, a thread's start, a notification. Between turns the
program is a function of what it has been given, so the same turns in the same order give the same run. Real I/O
happens outside the gate, and stays concurrent.

A thread has settled when it ends, enters a seam or blocks in a hooked wait; a loop, when nothing of this run is
ready on it. One that does neither for a while becomes a stray: the watchdog stops waiting for it, and turns
granted meanwhile are marked `overlap`.
"""

from _thread import RLock, get_ident
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from retape.base import machine
from retape.engine.core.turns import Order, ThreadState, Turn, Unwind
from retape.engine.runtime.lanes import Lane, unrecorded
from retape.engine.runtime.loops import LoopState
from retape.engine.runtime.watchdog import Watchdog
from retape.model.frozen import Payload


class Gate:
    def __init__(self, order: Order, note_turn: Callable[[Turn, Payload], None]) -> None:
        self.lock = RLock()
        self.order = order
        self.waiting: dict[Turn, None] = {}
        self.running: set[ThreadState] = set()
        self.stalled: set[ThreadState] = set()
        # Each says whether something that will bring a turn is under way: a pass-through call, or a queued job.
        self.expected: dict[object, Callable[[], bool]] = {}
        # Rises whenever anything happens.
        self.activity = 0
        self.open = False
        self.failed = False
        self.watchdog = Watchdog(self)
        # Called when nobody is running and nobody can be.
        self.on_idle: Callable[[], None] = lambda: None
        self._note_turn = note_turn
        self._actors: dict[int, ThreadState] = {}
        self._loops: dict[Any, LoopState] = {}
        self._dispatching = False

    # Threads

    def actor(self) -> ThreadState:
        return self._actors.get(get_ident()) or ThreadState(get_ident(), tracked=False)

    def adopt(self, actor: ThreadState | None = None) -> ThreadState:
        """Make the calling thread one of the run's. A new actor is running already."""
        with self.lock:
            if actor is None:
                actor = ThreadState(None, tracked=True)
                self.running.add(actor)
            actor.ident = get_ident()
            self._actors[actor.ident] = actor
            return actor

    def retire(self) -> None:
        with self.lock:
            if actor := self._actors.pop(get_ident(), None):
                self.leave(actor)

    def is_alone(self) -> bool:
        """Whether the run is one thread, with nobody who could want a turn."""
        return len(self._actors) == 1 and get_ident() in self._actors and not (self.waiting or self._loops or self.open)

    def enter(self, actor: ThreadState) -> None:
        if actor.tracked and actor not in self.stalled:
            actor.turns += 1
            self.running.add(actor)

    def leave(self, actor: ThreadState) -> None:
        with self.lock:
            self.running.discard(actor)
            self.stalled.discard(actor)
            self.dispatch()

    def wait(self, turn: Turn) -> None:
        """Settle, and block until the turn is granted."""
        actor = turn.actor = self.actor()
        with self.lock:
            self.running.discard(actor)
            self.stalled.discard(actor)
            if turn.ready and self.order.live and not (self.running or self.waiting or self.open or self._dispatching):
                # Nobody to queue behind.
                self.force(turn)
            else:
                self.submit(turn)
        self.block(turn)

    def block(self, turn: Turn) -> None:
        try:
            deadline = None
            while not turn.granted:
                if turn.delay is None or turn.ready or not (self.order.live or self.open):
                    turn.lock.acquire()
                    continue
                deadline = deadline or machine.monotonic() + turn.delay
                if not turn.lock.acquire(timeout=min(max(deadline - machine.monotonic(), 0), 1e6)):
                    self.make_ready(turn, timed_out=True)
        except BaseException as error:
            # A signal handler raised. If the program catches that and goes on, a replay has to raise it here too.
            with self.lock:
                if not turn.granted:
                    turn.error = error
                    self._grant(turn, {})
            raise
        if turn.error is not None:
            raise turn.error

    @contextmanager
    def short_wait(self) -> Iterator[None]:
        """In silence, wait for something that is sure to come soon, however busy the machine."""
        actor = self.actor()
        before, actor.short_wait = actor.short_wait, True
        try:
            with unrecorded():
                yield
        finally:
            actor.short_wait = before

    @contextmanager
    def outside(self, lane: Lane, *, busy: bool) -> Iterator[None]:
        """Step out for something that really happens in both modes. `busy` says that it is sure to end."""
        token = object()
        if busy:
            self.expected[token] = lambda: True
        self.leave(self.actor())
        try:
            yield
        finally:
            self.expected.pop(token, None)
            self.wait(Turn(lane, "resume", ready=True))

    # Loops

    def loop(self, loop: Any) -> LoopState:
        state = self._loops.get(loop)
        if state is None:
            with self.lock:
                self._loops = {known: state for known, state in self._loops.items() if not known.is_closed()}
                state = self._loops.setdefault(loop, LoopState(self, loop))
        return state

    # Turns

    def submit(self, turn: Turn) -> None:
        with self.lock:
            if self.open:
                self._let_go(turn)
                return
            self.waiting[turn] = None
            self.order.add(turn)
            self.dispatch()

    def make_ready(self, turn: Turn, *, timed_out: bool = False) -> None:
        """What the turn waits for has happened. Being woken beats a timeout that has not yet been granted."""
        with self.lock:
            if turn.granted or (turn.ready and timed_out):
                return
            turn.ready, turn.timed_out = True, timed_out
            if turn in self.waiting:
                self.order.add(turn)
                self.dispatch()
            elif self.open:
                self._let_go(turn)

    def withdraw(self, turn: Turn) -> None:
        with self.lock:
            turn.granted = True
            if turn in self.waiting:
                del self.waiting[turn]
                self.order.remove(turn)

    def dispatch(self) -> None:
        self.activity += 1
        # Granting can call back in, through a finalizer or a fork going live.
        if self._dispatching or self.open:
            return
        self._dispatching = True
        try:
            while not self.running and not self.open and (turn := self.order.next()) is not None:
                self._grant(turn, {})
        finally:
            self._dispatching = False
        if not self.running:
            self.on_idle()
        contended = (
            self.running and self.waiting and (len(self._actors) > 1 or len(self.waiting) > 1 or not self._loops)
        )
        if contended or not (self.running or self.order.live):
            self.watchdog.start()

    def force(self, turn: Turn, marks: Payload | None = None) -> None:
        """Grant a turn now, whoever is running."""
        self.activity += 1
        self._grant(turn, marks or {})

    def _grant(self, turn: Turn, marks: Payload) -> None:
        self.waiting.pop(turn, None)
        self.order.granted(turn)
        if self.stalled:
            marks["overlap"] = True
        if turn.record is not None:
            turn.record(marks)
        elif turn.kind != "effect":
            self._note_turn(turn, marks)
        turn.granted = True
        if turn.loop is not None:
            turn.loop.hand_over(turn)
        else:
            if turn.actor is not None:
                self.enter(turn.actor)
            turn.wake()

    def switch(self, order: Order) -> None:
        """Go live: what was waiting for its recorded turn now waits for the real thing."""
        self.order = order
        for turn in list(self.waiting):
            order.add(turn)
            if not turn.ready:
                self._arm(turn)
        self.dispatch()

    def _arm(self, turn: Turn) -> None:
        if turn.loop is None:
            (turn.arm or turn.wake)()
        elif turn.arm is not None:
            turn.loop.call(turn.arm)

    def release(self, *, failed: bool) -> None:
        """Stop ordering, for good. If the run has `failed`, everything that waits is unwound."""
        with self.lock:
            self.open, self.failed = True, self.failed or failed
            waiting, self.waiting = self.waiting, {}
            for turn in waiting:
                self._let_go(turn, arm=not self.order.live)

    def _let_go(self, turn: Turn, *, arm: bool = True) -> None:
        unanswerable = turn.kind == "effect" and not turn.ready and not self.order.live
        if unanswerable or (self.failed and turn.loop is None and not turn.ready and not turn.lane.background):
            turn.error = Unwind()
        elif not turn.ready:
            if arm and turn.delay is not None:
                self._arm(turn)
            return
        turn.granted = True
        if turn.loop is None:
            turn.wake()
        else:
            turn.loop.call(turn.fire)
