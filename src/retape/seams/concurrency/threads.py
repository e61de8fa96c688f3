"""Threads. Each is a lane, and its start and each of its waits is a turn.

Events, queues, semaphores, barriers and futures all wait on a Condition, so one patch covers them.
"""

import _thread
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any

from retape.base import frames
from retape.engine import port
from retape.engine.port import Port, Unrecorded, Unwind
from retape.model import values
from retape.seams import greenlets
from retape.seams.callers import name_of, site
from retape.seams.concurrency import locks
from retape.seams.patching import patch

# Threads that these modules start are never part of a run.
_NEVER_RECORDED = ("retape", "pydevd", "debugpy")
# These libraries start threads only to talk to their child processes, so those threads get no lane.
_HELPERS = ("multiprocessing", "concurrent.futures.process", *_NEVER_RECORDED)
_CHILD = "_retape_child"


@contextmanager
def on_this_thread(where: Port | Unrecorded | None) -> Iterator[None]:
    """Put the calling thread in a lane or an effect, including any code on it that runs in another context."""
    before, port.this_thread.lane = port.this_thread.lane, where
    try:
        with port.within(where):
            yield
    finally:
        port.this_thread.lane = before


def _run_in(where: Port | Unrecorded, run: Callable[[], object]) -> None:
    with on_this_thread(where):
        run()


def _run_as_lane(child: port.Child[Port], run: Callable[[], object]) -> None:
    try:
        with suppress(Unwind):
            child.begin()
            _run_in(child.lane, run)
    except Exception as error:
        child.lane.ended_with(f"a thread raised {type(error).__qualname__}: {values.message_of(error)}")
        raise
    finally:
        child.end()


def _new_child(parent: Port, target: Any, args: Any, starter: FrameType, *, pooled: bool = False) -> port.Child[Port]:
    child = port.Child(parent, name_of(target, args))
    library = not frames.is_user_code(getattr(target, "func", target))
    child.lane.background |= library and not pooled and not frames.is_user_module(starter.f_globals)
    return child


def _caller() -> FrameType:
    """The frame that called the patched function."""
    return next(frame for frame in frames.stack(sys._getframe()) if frames.module_of(frame) not in _IN_BETWEEN)


_IN_BETWEEN = (__name__, patch.__module__)


def _wrap_run(thread: threading.Thread, around: Callable[[Callable[[], None]], None]) -> None:
    run, own = thread.run, vars(thread).get("run")

    def wrapped() -> None:
        vars(thread).update(run=own) if own else vars(thread).pop("run")
        around(run)

    vars(thread)["run"] = wrapped


def _start(real: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    where, parent = port.place(), port.here()
    if where is None or thread.ident is not None or greenlets.in_use():
        return real(thread)
    starter = next(
        frame for frame in frames.stack(sys._getframe()) if not frames.module_of(frame).startswith("retape.seams")
    )
    # multiprocessing's pool of threads, which joblib uses too, does the program's own work.
    pooled = "ThreadPool" in type(starter.f_locals.get("self")).__name__ or type(thread).__name__ == "DummyProcess"
    if parent is None or (frames.module_of(starter).startswith(_HELPERS) and not pooled):
        never = frames.module_of(starter).startswith(_NEVER_RECORDED)
        marker = where if parent is None else port.UNRECORDED if never else port.LibraryThread(parent)
        if isinstance(marker, Unrecorded):
            _wrap_run(thread, partial(_run_in, marker))
        with port.unrecorded():
            return real(thread)
    target = getattr(thread, "_target", None) or type(thread).run
    child = _new_child(parent, target, getattr(thread, "_args", ()), starter, pooled=pooled)
    _wrap_run(thread, partial(_run_as_lane, child))
    vars(thread)[_CHILD] = child
    with parent.waits.short_wait():
        real(thread)
    return child.submit()


def _start_low_level(real: Callable[..., int], /, *given: Any, **keywords: Any) -> int:
    """`_thread.start_new_thread`, when the program calls it instead of going through `threading`."""
    where, parent, starter = port.place(), port.here(), _caller()
    valid = len(given) in (2, 3) and callable(given[0]) and all(map(isinstance, given[1:], (tuple, dict)))
    ignored = frames.module_of(starter).partition(".")[0] in ("threading", *_NEVER_RECORDED) or greenlets.in_use()
    if ignored or keywords or not valid:
        return real(*given, **keywords)
    function, args = given[:2]
    run = partial(function, *args, **dict(*given[2:]))
    if isinstance(where, Unrecorded):
        return real(_run_in, (where, run))
    if parent is None or parent.manifest.format_version == 1:
        return real(*given)
    child = _new_child(parent, function, args, starter)
    ident = real(_run_as_lane, (child, run))
    child.submit()
    return ident


def _count(real: Callable[[], int]) -> Any:
    """The number of threads is a reading: programs poll it for a thread's end, and it counts retape's threads too."""
    at = site()
    return real() if at is None else at.read("threads", real)


def _join(real: Callable[..., None], thread: threading.Thread, timeout: float | None = None) -> None:
    lane, child = greenlets.lane_that_may_block(), vars(thread).get(_CHILD)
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
    lane = greenlets.lane_that_may_block()
    if lane is None or not condition._is_owned():
        return real(condition, timeout)
    waiter = lane.waits.waiter(timeout)
    # `notify` expects locks in this list, and wakes a waiter by calling `release` on its entry.
    condition._waiters.append(lock := SimpleNamespace(release=waiter.wake))
    state = condition._release_save()
    try:
        return waiter.wait()
    finally:
        condition._acquire_restore(state)
        with suppress(ValueError):
            condition._waiters.remove(lock)


def _shutdown(real: Callable[[], None]) -> None:
    """Python calls this when the main thread has ended, to wait for the other threads."""
    lane = port.here()
    if lane is None:
        return real()
    with suppress(Unwind), lane.waits.outside(busy=False), port.unrecorded():
        real()
    # Only exit handlers run after this, such as an exporter's last flush.
    lane.background = True
    return None


def install() -> None:
    patch(threading.Thread, "start")(_start)
    patch(threading.Thread, "join")(_join)
    patch(threading.Thread, "is_alive")(_is_alive)
    patch(threading.Condition, "wait", in_lanes=True)(_wait)
    patch(threading, "_shutdown")(_shutdown)
    patch(_thread, "start_new_thread")(_start_low_level)
    patch(_thread, "start_new", optional=True)(_start_low_level)
    patch(_thread, "_count", in_lanes=True)(_count)
    locks.install()
