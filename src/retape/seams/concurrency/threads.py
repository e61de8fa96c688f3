"""Threads. Each is a lane, and its start and each of its waits is a turn.

Events, queues, semaphores, barriers and futures all wait on a Condition, so one patch covers them.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

from retape.base import frames
from retape.engine import port
from retape.engine.port import Port, Unrecorded, Unwind
from retape.model import values
from retape.seams.callers import name_of
from retape.seams.concurrency import locks
from retape.seams.patching import patch

# These libraries start threads only to pass work along. The work itself gets a lane of its own.
_HELPERS = ("multiprocessing", "concurrent.futures.process", "retape", "pydevd", "debugpy")
_CHILD = "_retape_child"


@contextmanager
def on_this_thread(where: Port | Unrecorded | None) -> Iterator[None]:
    before, port.this_thread.lane = port.this_thread.lane, where
    try:
        with port.within(where):
            yield
    finally:
        port.this_thread.lane = before


def _wrap_run(thread: threading.Thread, around: Callable[[Callable[[], None]], None]) -> None:
    run, own = thread.run, vars(thread).get("run")

    def wrapped() -> None:
        vars(thread).update(run=own) if own else vars(thread).pop("run")
        around(run)

    vars(thread)["run"] = wrapped


def _start(real: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    where, parent = port.place(), port.here()
    if where is None or thread.ident is not None:
        return real(thread)
    target = getattr(thread, "_target", None) or type(thread).run
    library = not frames.is_user_code(getattr(target, "func", target))
    starter = next(
        frame for frame in frames.stack(sys._getframe()) if not frames.module_of(frame).startswith("retape.seams")
    )
    # multiprocessing's pool of threads, which joblib uses too, does the program's own work.
    pooled = "ThreadPool" in type(starter.f_locals.get("self")).__name__ or type(thread).__name__ == "DummyProcess"
    if parent is None or (frames.module_of(starter).startswith(_HELPERS) and not pooled):
        own = frames.module_of(starter).startswith(("retape", "pydevd", "debugpy"))
        marker = where if parent is None else port.UNRECORDED if own else port.LibraryThread(parent)
        if isinstance(marker, Unrecorded):
            _wrap_run(thread, lambda run: _run_in(marker, run))
        with port.unrecorded():
            return real(thread)
    child = port.Child(parent, name_of(target, getattr(thread, "_args", ())))
    child.lane.background |= library and not pooled and not frames.is_user_module(starter.f_globals)

    def as_lane(run: Callable[[], None]) -> None:
        try:
            with suppress(Unwind):
                child.begin()
                _run_in(child.lane, run)
        except Exception as error:
            child.lane.ended_with(f"a thread raised {type(error).__qualname__}: {values.message_of(error)}")
            raise
        finally:
            child.end()

    _wrap_run(thread, as_lane)
    vars(thread)[_CHILD] = child
    with parent.waits.short_wait():
        real(thread)
    return child.submit()


def _run_in(where: Port | Unrecorded, run: Callable[[], None]) -> None:
    with on_this_thread(where):
        run()


def _join(real: Callable[..., None], thread: threading.Thread, timeout: float | None = None) -> None:
    lane, child = port.here(), vars(thread).get(_CHILD)
    if lane is None or thread is threading.current_thread() or thread.ident is None:
        return real(thread, timeout)
    if child is None:
        with lane.waits.outside(busy=False):
            return real(thread, timeout)
    if child.join(lane.waits.waiter(timeout)):
        with lane.waits.short_wait():
            real(thread)
    return None


def _is_alive(real: Callable[[threading.Thread], bool], thread: threading.Thread) -> bool:
    child = vars(thread).get(_CHILD)
    return real(thread) and not (child and child.ended)


def _wait(real: Callable[..., bool], condition: Any, timeout: float | None = None) -> bool:
    lane = port.here()
    if lane is None or not condition._is_owned():
        return real(condition, timeout)
    waiter = lane.waits.waiter(timeout)
    # `notify` takes what is in this list for a lock, and releases it.
    condition._waiters.append(lock := SimpleNamespace(release=waiter.wake))
    state = condition._release_save()
    try:
        return waiter.wait()
    finally:
        condition._acquire_restore(state)
        with suppress(ValueError):
            condition._waiters.remove(lock)


def _shutdown(real: Callable[[], None]) -> None:
    """The main thread has ended, and waits for the others."""
    lane = port.here()
    if lane is None:
        return real()
    with suppress(Unwind), lane.waits.outside(busy=False), port.unrecorded():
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
