"""Threads: each is a lane, and its start, its waits and its end pass the gate.

Events, queues, semaphores, barriers and futures all wait on a Condition, so one patch covers them.
"""

import sys
import threading
from _thread import get_ident
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from retape.base import frames
from retape.engine.core.turns import ThreadState, Turn, Unwind
from retape.engine.runtime import lanes
from retape.engine.runtime.lanes import Lane, Unrecorded
from retape.seams.callers import name_of
from retape.seams.concurrency import locks
from retape.seams.patching import patch

# Threads that only do the plumbing of these libraries. The work that they are handed gets its own lane.
_PLUMBING = ("multiprocessing", "concurrent.futures.process", "retape", "pydevd", "debugpy")
_ENDED = "_retape_ended"


class Latch:
    """Something that happens once, which lanes can wait for through the gate."""

    def __init__(self) -> None:
        self.is_set = False
        self._turns: list[Turn] = []

    def set(self) -> None:
        self.is_set = True
        for turn in self._turns:
            turn.lane.run.gate.make_ready(turn)

    def wait(self, lane: Lane, timeout: float | None = None) -> bool:
        turn = Turn(lane, "wait", delay=timeout)
        self._turns.append(turn)
        try:
            if not self.is_set:
                lane.run.gate.wait(turn)
        finally:
            self._turns = [other for other in self._turns if other is not turn]
        return not turn.timed_out


class Spawn:
    """A lane that will run on some thread, once the gate lets it start."""

    def __init__(self, parent: Lane, name: str) -> None:
        self.lane = parent.spawn(name, frames.location())
        self.lane.background = parent.background
        self.ended = Latch()
        self.turn = Turn(self.lane, "start", ready=True)
        self.turn.actor = self._actor = ThreadState(None, tracked=True)

    def begin(self) -> None:
        gate = self.lane.run.gate
        gate.adopt(self._actor)
        self.lane.thread = get_ident()
        gate.block(self.turn)

    def end(self) -> None:
        self.lane.thread = None
        self.ended.set()
        self.lane.run.gate.retire()


@contextmanager
def on_this_thread(where: Lane | Unrecorded | None) -> Iterator[None]:
    before, lanes.this_thread.lane = lanes.this_thread.lane, where
    try:
        with lanes.within(where):
            yield
    finally:
        lanes.this_thread.lane = before


def _wrap_run(thread: threading.Thread, around: Callable[[Callable[[], None]], None]) -> None:
    run, own = thread.run, vars(thread).get("run")

    def wrapped() -> None:
        vars(thread).update(run=own) if own else vars(thread).pop("run")
        around(run)

    vars(thread)["run"] = wrapped


def _start(real: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    where, parent = lanes.place(), lanes.here()
    if where is None or thread.ident is not None:
        return real(thread)
    target = getattr(thread, "_target", None) or type(thread).run
    library = not frames.is_user_code(getattr(target, "func", target))
    starter = next(
        frame for frame in frames.stack(sys._getframe()) if not frames.module_of(frame).startswith("retape.seams")
    )
    # multiprocessing's pool of threads, which joblib uses too, does the program's own work.
    pooled = "ThreadPool" in type(starter.f_locals.get("self")).__name__ or type(thread).__name__ == "DummyProcess"
    if parent is None or (frames.module_of(starter).startswith(_PLUMBING) and not pooled):
        own = frames.module_of(starter).startswith(("retape", "pydevd", "debugpy"))
        inside = where if parent is None else lanes.UNRECORDED if own else lanes.LibraryThread(parent)
        if isinstance(inside, Unrecorded):
            _wrap_run(thread, lambda run: _run_in(inside, run))
        with lanes.unrecorded():
            return real(thread)
    spawn = Spawn(parent, name_of(target, getattr(thread, "_args", ())))
    spawn.lane.background |= library and not pooled and not frames.is_user_module(starter.f_globals)

    def as_lane(run: Callable[[], None]) -> None:
        try:
            with suppress(Unwind):
                spawn.begin()
                _run_in(spawn.lane, run)
        finally:
            spawn.end()

    _wrap_run(thread, as_lane)
    vars(thread)[_ENDED] = spawn.ended
    with parent.run.gate.short_wait():
        real(thread)
    return parent.run.gate.submit(spawn.turn)


def _run_in(where: Lane | Unrecorded, run: Callable[[], None]) -> None:
    with on_this_thread(where):
        run()


def _join(real: Callable[..., None], thread: threading.Thread, timeout: float | None = None) -> None:
    lane, ended = lanes.here(), vars(thread).get(_ENDED)
    if lane is None or thread is threading.current_thread() or thread.ident is None:
        return real(thread, timeout)
    if ended is None:
        with lane.run.gate.outside(lane, busy=False):
            return real(thread, timeout)
    if ended.wait(lane, None if timeout is None else max(timeout, 0)):
        with lane.run.gate.short_wait():
            real(thread)
    return None


def _is_alive(real: Callable[[threading.Thread], bool], thread: threading.Thread) -> bool:
    ended = vars(thread).get(_ENDED)
    return real(thread) and not (ended and ended.is_set)


class _Waiter:
    """Sits in a Condition's list of waiters, where `notify` takes it for a lock and releases it."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def release(self) -> None:
        self._turn.lane.run.gate.make_ready(self._turn)


def _wait(real: Callable[..., bool], condition: Any, timeout: float | None = None) -> bool:
    lane = lanes.here()
    if lane is None or not condition._is_owned():
        return real(condition, timeout)
    turn = Turn(lane, "wait", delay=None if timeout is None else max(timeout, 0))
    waiter = _Waiter(turn)
    condition._waiters.append(waiter)
    state = condition._release_save()
    try:
        lane.run.gate.wait(turn)
    finally:
        condition._acquire_restore(state)
        with suppress(ValueError):
            condition._waiters.remove(waiter)
    return not turn.timed_out


def _shutdown(real: Callable[[], None]) -> None:
    """The main thread has ended, and waits for the others."""
    lane = lanes.here()
    if lane is None:
        return real()
    with suppress(Unwind), lane.run.gate.outside(lane, busy=False), lanes.unrecorded():
        real()
    # What is left is libraries' exit handlers, such as an exporter's last flush.
    lane.background = True
    return None


def install() -> None:
    patch(threading.Thread, "start")(_start)
    patch(threading.Thread, "join")(_join)
    patch(threading.Thread, "is_alive")(_is_alive)
    patch(threading.Condition, "wait", in_lanes=True)(_wait)
    patch(threading, "_shutdown")(_shutdown)
    locks.install()
