"""One event loop, as one run sees it.

The asyncio seam reports each callback that the run schedules, a tick. A loop runs callbacks in order, so if no
tick has come between scheduling a probe and running it, nothing of this run is ready: the loop has settled. That
needs no private part of the loop, and takes no notice of other runs that share it.

A program that polls with `sleep(0)` never settles. It is handed its turn at a tick, and the event keeps the count
of ticks, so that a replay hands it over at the same one.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from retape.base import machine
from retape.engine.core.turns import ThreadState, Turn
from retape.engine.runtime.lanes import UNRECORDED, context_for, unrecorded

if TYPE_CHECKING:
    from retape.engine.runtime.gate import Gate

_MOST_TICKS = 256
_LONGEST_WAIT = 0.05


class LoopState:
    def __init__(self, gate: "Gate", loop: Any) -> None:
        self.loop = loop
        self.settled = False
        # Since the last turn.
        self.ticks = 0
        self._gate = gate
        self._actor = ThreadState(None, tracked=False)
        self._probing = False
        self._ticked = False
        self._waiting_since: tuple[int, float] | None = None
        self._unrecorded = context_for(UNRECORDED)

    def is_current(self) -> bool:
        return sys.modules["asyncio"].events._get_running_loop() is self.loop

    def tick(self) -> None:
        """The run has scheduled a callback on the loop."""
        self.ticks += 1
        self.mark_busy()
        if self._gate.waiting and self.is_current():
            with self._gate.lock:
                if not self._gate.open and (turn := self._gate.order.overdue(self)) is not None:
                    self._gate.force(turn, {"ticks": self.ticks})

    def mark_busy(self) -> None:
        """The run is active on the loop, and has not settled until a probe says so."""
        self._ticked = True
        if not self._probing:
            with self._gate.lock:
                self._probing, self.settled = True, False
                self._actor = self._gate.actor()
                # Whoever started a loop's thread, its probe shows when it stops.
                if not self._actor.tracked and self.is_current():
                    self._actor = self._gate.adopt()
                self._gate.enter(self._actor)
            self._probe_soon()

    def expect_turn(self) -> None:
        """From another thread: find out when a loop that the run has not yet used is free."""
        if not self._probing and not self.settled:
            self.call(self.mark_busy)

    def has_kept_waiting(self) -> bool:
        now = machine.monotonic()
        ticks, since = self._waiting_since = self._waiting_since or (self.ticks, now)
        if self.ticks - ticks < (8 if now - since > _LONGEST_WAIT else _MOST_TICKS):
            return False
        self._waiting_since = None
        return True

    def _probe_soon(self) -> None:
        self._ticked = False
        self.loop.call_soon(self._probe, context=self._unrecorded)

    def _probe(self) -> None:
        if self._ticked and not self._gate.open:
            self._probe_soon()
            return
        with self._gate.lock:
            self._probing, self.settled, self._waiting_since = False, True, None
            self._actor = self._gate.actor()
            self._gate.leave(self._actor)

    def stopped(self) -> None:
        """The loop has returned, and its thread goes on with other code."""
        with self._gate.lock:
            self.settled, self._ticked = False, True
            self._gate.enter(self._gate.actor())

    def hand_over(self, turn: Turn) -> None:
        def fire() -> None:
            self.ticks = 0
            turn.fire()
            self.mark_busy()

        self.settled, self._waiting_since = False, None
        self._gate.enter(self._actor)
        if self.is_current():
            fire()
        else:
            self.call(fire)

    def call(self, function: Callable[[], object]) -> None:
        """Run one of the engine's own functions on the loop, from any thread. A closed loop needs nothing more."""
        with suppress(RuntimeError), unrecorded():
            self.loop.call_soon_threadsafe(function, context=self._unrecorded)
