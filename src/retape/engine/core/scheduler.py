"""Decides which turn is granted, and when. It has no lock and reads no clock: the gate supplies both.

The gate reports what happens through the input methods, and then calls `next` until that gives None. Carrying out a
grant can cause more inputs, which is safe because no method here calls out. These rules always hold:

- A turn is granted at most once, and never after it was withdrawn.
- `next` grants nothing while a thread is running, and nothing to a loop that has not settled.
- A turn that is granted while a stalled thread may still be running is marked `overlap`.
"""

from typing import NamedTuple

from retape.engine.core.order import Order
from retape.engine.core.turns import LoopState, ThreadState, Turn
from retape.model.frozen import Payload


class Grant(NamedTuple):
    turn: Turn
    # What the session has to keep, so that a replay can grant it in the same way.
    marks: Payload


class Scheduler:
    def __init__(self, order: Order) -> None:
        self.order = order
        self.waiting: dict[Turn, None] = {}
        self.running: set[ThreadState] = set()
        # Threads that took too long to settle, and are no longer waited for.
        self.stalled: set[ThreadState] = set()

    # Inputs

    def add(self, turn: Turn) -> None:
        self.waiting[turn] = None
        self.order.add(turn)

    def make_ready(self, turn: Turn, *, timed_out: bool = False) -> None:
        """What the turn waits for has happened. Being woken beats a timeout that has not yet been granted."""
        if not (turn.ready and timed_out):
            turn.ready, turn.timed_out = True, timed_out
            if turn in self.waiting:
                self.order.add(turn)

    def withdraw(self, turn: Turn) -> None:
        if turn in self.waiting:
            del self.waiting[turn]
            self.order.remove(turn)

    def enter(self, thread: ThreadState) -> None:
        if thread.tracked and thread not in self.stalled:
            thread.turns += 1
            self.running.add(thread)

    def settle(self, thread: ThreadState) -> None:
        self.running.discard(thread)
        self.stalled.discard(thread)

    def stall(self, thread: ThreadState) -> None:
        self.running.discard(thread)
        self.stalled.add(thread)

    def switch(self, order: Order) -> list[Turn]:
        """Use another order from now on. Returns the waiting turns that are not ready, whose timers have to start."""
        self.order = order
        for turn in self.waiting:
            order.add(turn)
        return [turn for turn in self.waiting if not turn.ready]

    # Outputs

    def next(self) -> Grant | None:
        turn = None if self.running else self.order.next()
        return None if turn is None else self.grant(turn)

    def tick(self, loop: LoopState, now: float) -> Grant | None:
        """A loop has scheduled another callback. If it is not going to settle, it gets its turn all the same."""
        turn = self.order.overdue(loop, now)
        return None if turn is None else self.grant(turn, ticks=loop.ticks)

    def grant(self, turn: Turn, **marks: object) -> Grant:
        """Grant this turn now, whoever is running."""
        self.waiting.pop(turn, None)
        self.order.granted(turn)
        if self.stalled:
            marks["overlap"] = True
        if turn.loop is not None:
            turn.loop.settled, turn.loop.busy_since = False, None
            self.enter(turn.loop.thread)
        elif turn.thread is not None:
            self.enter(turn.thread)
        return Grant(turn, marks)
