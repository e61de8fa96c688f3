"""Keeps the gate from ever holding a program up for good.

It makes a stray of a thread that is blocked where the gate cannot see, or that computes for long. It also tells a
replay when everything has gone quiet, and for how long. It goes by each thread's CPU time and state rather than by
the wall clock, so a busy machine does not change what it decides. It runs only while somebody is kept waiting.
"""

import sys
import time
from _thread import start_new_thread
from collections.abc import Callable
from typing import TYPE_CHECKING

from retape.base import frames, machine
from retape.engine.core.turns import ThreadState
from retape.engine.runtime import lanes

if TYPE_CHECKING:
    from retape.engine.runtime.gate import Gate

_PERIOD = 0.004
_LINGER = 50
_LONGEST_EXCUSE = 3.0
_POLLING_SHARE = 0.03

# How long a running thread may stay blocked, and how much it may compute, before the next one is let through.
SHORT = (0.02, 0.25)
# On replay, where the recording shows that the thread did settle.
LONG = (1.0, 5.0)


class _Watch:
    """One thread's use of the CPU since it was first seen in this turn."""

    def __init__(self, actor: ThreadState) -> None:
        self.turns = actor.turns
        self._actor = actor
        self._since = self._moved = self._sampled = machine.monotonic()
        self._blocked = 0.0
        self._first = self._last = self._cpu()

    def _cpu(self) -> float | None:
        # Asking after a thread that has ended is undefined, and can crash.
        if not hasattr(time, "pthread_getcpuclockid") or self._actor.ident not in sys._current_frames():
            return None
        try:
            return time.clock_gettime(time.pthread_getcpuclockid(self._actor.ident or 0))
        except OSError:
            return None

    def _is_runnable(self) -> bool:
        # Linux derives a thread's clock id from its own id.
        try:
            task = ~(time.pthread_getcpuclockid(self._actor.ident or 0) >> 3)
            with open(f"/proc/self/task/{task}/stat", "rb") as file:
                return file.read().rpartition(b") ")[2][:1] in b"RD"
        except OSError:
            return False

    def sample(self) -> tuple[float, float]:
        """Seconds for which it has been blocked, and seconds of computing."""
        now, cpu = machine.monotonic(), self._cpu()
        if cpu is None or self._first is None:
            self._first = self._last = cpu
            # With no CPU clock, a thread counts as blocked once it has had time to compute.
            return max(0.0, now - self._since - (SHORT[1] if self._actor.ident else 2.0)), 0.0
        # A thread that wakes every few milliseconds only to poll, as a server's does, is blocked all the same.
        worked = cpu - (self._last or 0.0) > _POLLING_SHARE * max(now - self._moved, SHORT[0])
        if worked or (self._actor.short_wait and now - self._since < _LONGEST_EXCUSE) or self._is_runnable():
            self._last, self._moved, self._blocked = cpu, now, 0.0
        else:
            # If this sample is late, whatever held it up may have held that thread up too.
            self._blocked += min(now - self._sampled, 1.25 * _PERIOD)
        self._sampled = now
        return self._blocked, cpu - self._first


class Watchdog:
    def __init__(self, gate: "Gate") -> None:
        self.bounds: Callable[[], tuple[float, float] | None] = lambda: SHORT
        self.on_quiet: Callable[[float], None] | None = None
        self._gate = gate
        self._alive = False
        self._alarm: tuple[float, Callable[[], None]] | None = None
        self._watches: dict[ThreadState, _Watch] = {}
        self._quiet: tuple[int, float] | None = None

    def set_alarm(self, seconds: float, ring: Callable[[], None]) -> None:
        """It rings once, with the gate's lock held, and takes the place of any earlier one."""
        self._alarm = (machine.monotonic() + seconds, ring)
        self.start()

    def start(self) -> None:
        if not self._alive:
            self._alive = True
            try:
                start_new_thread(self._watch, ())
            except RuntimeError:
                # The interpreter is shutting down, and allows no new threads.
                self._alive = False

    def _watch(self) -> None:
        lanes.this_thread.lane = lanes.UNRECORDED
        gate, unneeded = self._gate, 0
        while True:
            machine.sleep(_PERIOD if gate.waiting or not gate.running else 4 * _PERIOD)
            # Python's exit freezes this thread wherever it is, so it must not so much as wait for the lock by then.
            if gate.open:
                return
            if not gate.lock.acquire(blocking=False):
                continue
            try:
                if self._alarm and machine.monotonic() > self._alarm[0] and not gate.open and not self._paused():
                    (_, ring), self._alarm = self._alarm, None
                    ring()
                needed = not gate.open and (self._check() or self._alarm is not None)
                unneeded = 0 if needed else unneeded + 1
                if gate.open or unneeded > _LINGER:
                    self._alive = False
                    return
            finally:
                gate.lock.release()

    def _sample(self, actor: ThreadState) -> tuple[float, float]:
        watch = self._watches.get(actor)
        if watch is None or watch.turns != actor.turns:
            watch = self._watches[actor] = _Watch(actor)
        return watch.sample()

    def _check(self) -> bool:
        gate = self._gate
        self._watches = {a: watch for a, watch in self._watches.items() if a in gate.running or a in gate.stalled}
        if gate.running:
            self._quiet = None
            bounds = self.bounds()
            if bounds is None:
                return False
            for actor in list(gate.running):
                blocked, computed = self._sample(actor)
                if (blocked > bounds[0] or computed > bounds[1]) and not self._paused():
                    gate.running.discard(actor)
                    gate.stalled.add(actor)
                    gate.dispatch()
            return True
        if gate.order.live or self.on_quiet is None:
            return False
        busy = any(self._sample(actor)[0] < SHORT[0] for actor in gate.stalled)
        now = machine.monotonic()
        if busy or self._quiet is None or self._quiet[0] != gate.activity or self._is_expecting():
            self._quiet = (gate.activity, now)
        elif not self._paused():
            self.on_quiet(now - self._quiet[1])
        return True

    def _is_expecting(self) -> bool:
        return any(under_way() for under_way in list(self._gate.expected.values()))

    def _paused(self) -> bool:
        if not frames.in_debugger():
            return False
        self._watches, self._quiet = {}, None
        return True
