"""Tells the gate when an event loop has settled, and gives the loop its turns.

The asyncio seam reports each callback that the run schedules, which is a tick. A loop runs callbacks in order, so we
schedule a probe: if no tick comes before the probe runs, nothing of this run is ready, and the loop has settled. That
needs no private part of the loop, and ignores other runs that share it.

A program that polls with `sleep(0)` never settles. It gets its turn at a tick, and the session keeps the count of
ticks, so that a replay grants the turn at the same one.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from retape.base import machine
from retape.engine.core.turns import Kind, LoopState
from retape.engine.runtime.gate import Gate, Wait
from retape.engine.runtime.lanes import UNRECORDED, Lane, context_for, unrecorded


class Loop(LoopState):
    """One event loop, as one run sees it."""

    def __init__(self, gate: Gate, real: Any) -> None:
        super().__init__()
        self.gate = gate
        self.real = real
        self._probing = self._ticked = False
        self._unrecorded = context_for(UNRECORDED)

    def is_current(self) -> bool:
        return sys.modules["asyncio"].events._get_running_loop() is self.real

    def tick(self) -> None:
        """The run has scheduled a callback on the loop."""
        self.ticks += 1
        self.mark_busy()
        gate = self.gate
        if gate.scheduler.waiting and self.is_current():
            with gate.lock:
                if not gate.open and (grant := gate.scheduler.tick(self, machine.monotonic())) is not None:
                    gate.carry_out(grant)

    def mark_busy(self) -> None:
        """The run is active on the loop, which has not settled until a probe says so."""
        self._ticked = True
        if not self._probing:
            with self.gate.lock:
                self._probing, self.settled = True, False
                self.thread = self.gate.thread()
                # Whoever started a loop's thread, the probe shows when it blocks, so it can be tracked.
                if not self.thread.tracked and self.is_current():
                    self.thread = self.gate.adopt()
                self.gate.scheduler.enter(self.thread)
            self._probe_soon()

    def watch(self) -> None:
        """From another thread: find out when a loop that the run has not yet used has settled."""
        if not self._probing and not self.settled:
            self.call(self.mark_busy)

    def _probe_soon(self) -> None:
        self._ticked = False
        self.real.call_soon(self._probe, context=self._unrecorded)

    def _probe(self) -> None:
        if self._ticked and not self.gate.open:
            self._probe_soon()
            return
        with self.gate.lock:
            self._probing, self.settled, self.busy_since = False, True, None
            self.thread = self.gate.thread()
            self.gate.settle(self.thread)

    def stopped(self) -> None:
        """The loop has returned, and its thread goes on with other code."""
        with self.gate.lock:
            self.settled, self._ticked = False, True
            self.gate.scheduler.enter(self.gate.thread())

    def call(self, function: Callable[[], object]) -> None:
        """Run one of retape's own functions on the loop, from any thread. Does nothing if the loop is closed."""
        with suppress(RuntimeError), unrecorded():
            self.real.call_soon_threadsafe(function, context=self._unrecorded)


class Loops(dict[Any, Loop]):
    """A run's loops, by the real ones."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def __missing__(self, real: Any) -> Loop:
        with self._gate.lock:
            for closed in [known for known in self if known.is_closed()]:
                del self[closed]
            self._gate.has_loops = True
            return self.setdefault(real, Loop(self._gate, real))


class LoopWait(Wait):
    """When it is granted, `callback` runs on the loop."""

    loop: Loop

    def __init__(self, lane: Lane, kind: Kind, loop: Loop, callback: Callable[[], object]) -> None:
        super().__init__(lane, kind)
        self.loop, self._callback = loop, callback

    def resume(self, *, ordered: bool) -> None:
        if ordered and self.loop.is_current():
            self._take()
        else:
            self.loop.call(self._take if ordered else self._callback)

    def _take(self) -> None:
        self.loop.ticks = 0
        self._callback()
        self.loop.mark_busy()

    def go_live(self) -> None:
        if self.on_live is not None:
            self.loop.call(self.on_live)


class Timer(LoopWait):
    """When live, a real timer makes it ready. A replay sets none, and grants it in the recorded order."""

    _real: Any = None

    def start(self) -> None:
        gate = self.loop.gate
        with gate.lock:
            if gate.scheduler.order.live and not gate.open:
                self._set()
            gate.submit(self)

    def go_live(self) -> None:
        self.loop.call(self._set)

    def _set(self) -> None:
        if self._real is None and not self.over:
            expire = partial(self.loop.gate.make_ready, self, timed_out=True)
            with unrecorded():
                self._real = self.loop.real.call_later(self.delay, expire)

    def cancel(self) -> None:
        self.loop.gate.withdraw(self)
        if self._real is not None:
            self._real.cancel()
