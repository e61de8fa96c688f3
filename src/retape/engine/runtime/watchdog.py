"""Keeps the gate from holding a program up for ever.

If a thread is blocked somewhere that no seam reports, or computes for long, the watchdog marks it as stalled, and the
gate goes on without it. It also tells a replay for how long nothing has been running. It goes by each thread's CPU time
and state, so that a busy machine does not change what it decides. Its thread runs only while a lane is kept waiting.
"""

from _thread import start_new_thread
from collections.abc import Callable

from retape.base import frames, machine, system
from retape.engine import timing
from retape.engine.core.turns import ThreadState
from retape.engine.runtime import lanes
from retape.engine.runtime.gate import Gate

Bounds = tuple[float, float] | None


class _Watch:
    """One thread's use of the CPU since it was first seen in this turn."""

    def __init__(self, thread: ThreadState) -> None:
        self.turns = thread.turns
        self._thread = thread
        self._since = self._moved = self._sampled = machine.monotonic()
        self._blocked = 0.0
        self._first = self._last = system.thread_cpu_seconds(thread.ident or 0)

    def sample(self) -> tuple[float, float]:
        """Seconds for which it has been blocked, and seconds of computing."""
        now, cpu = machine.monotonic(), system.thread_cpu_seconds(self._thread.ident or 0)
        if cpu is None or self._first is None:
            self._first = self._last = cpu
            # With no CPU clock, a thread counts as blocked once it has had time to compute.
            return max(0.0, now - self._since - (timing.SHORT_BOUNDS[1] if self._thread.ident else 2.0)), 0.0
        worked = cpu - (self._last or 0.0) > timing.POLLING_SHARE * max(now - self._moved, timing.SHORT_BOUNDS[0])
        allowed = self._thread.in_short_wait and now - self._since < timing.LONGEST_SHORT_WAIT
        if worked or allowed or system.is_thread_runnable(self._thread.ident or 0):
            self._last, self._moved, self._blocked = cpu, now, 0.0
        else:
            # If this sample is late, whatever held it up may have held that thread up too.
            self._blocked += min(now - self._sampled, 1.25 * timing.SAMPLE_PERIOD)
        self._sampled = now
        return self._blocked, cpu - self._first


class Watchdog:
    def __init__(self, gate: Gate, bounds: Callable[[], Bounds], on_quiet: Callable[[float], None]) -> None:
        """`bounds` gives the seconds for which a thread may now be blocked, and may compute, or None for no limit."""
        self._bounds = bounds
        self._on_quiet = on_quiet
        self._gate = gate
        self._alive = False
        self._alarm: tuple[float, Callable[[], None]] | None = None
        self._watches: dict[ThreadState, _Watch] = {}
        self._quiet: tuple[int, float] | None = None

    def set_alarm(self, seconds: float, ring: Callable[[], None]) -> None:
        """Call `ring` once after this long, with the gate's lock held. This replaces any earlier alarm."""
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
        gate, scheduler, unneeded = self._gate, self._gate.scheduler, 0
        while True:
            machine.sleep(timing.SAMPLE_PERIOD * (1 if scheduler.waiting or not scheduler.running else 4))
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
                if gate.open or unneeded > timing.IDLE_SAMPLES:
                    self._alive = False
                    return
            finally:
                gate.lock.release()

    def _sample(self, thread: ThreadState) -> tuple[float, float]:
        watch = self._watches.get(thread)
        if watch is None or watch.turns != thread.turns:
            self._watches[thread] = _Watch(thread)
            return 0.0, 0.0
        return watch.sample()

    def _check(self) -> bool:
        """Returns whether there is still something to watch."""
        gate, scheduler = self._gate, self._gate.scheduler
        self._watches = {t: w for t, w in self._watches.items() if t in scheduler.running or t in scheduler.stalled}
        if scheduler.running:
            self._quiet = None
            bounds = self._bounds()
            if bounds is None:
                return False
            for thread in list(scheduler.running):
                blocked, computed = self._sample(thread)
                if (blocked > bounds[0] or computed > bounds[1]) and not self._paused():
                    scheduler.stall(thread)
                    gate.dispatch()
            return True
        if scheduler.order.live:
            return False
        busy = any(self._sample(thread)[0] < timing.SHORT_BOUNDS[0] for thread in scheduler.stalled)
        now = machine.monotonic()
        if busy or self._quiet is None or self._quiet[0] != gate.activity or self._is_expecting():
            self._quiet = (gate.activity, now)
        elif not self._paused():
            self._on_quiet(now - self._quiet[1])
        return True

    def _is_expecting(self) -> bool:
        return any(under_way() for under_way in list(self._gate.expected.values()))

    def _paused(self) -> bool:
        if not frames.in_debugger():
            return False
        self._watches, self._quiet = {}, None
        return True
