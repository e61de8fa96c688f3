"""Replaces the locks and simple queues that the user's code makes with ones whose waits are turns.

The real ones block in C, so the gate would not know that a thread is waiting, and the operating system would pick which
waiter gets the lock. Libraries keep real locks, which they hold only briefly and which are much faster.
"""

import queue
import sys
import threading
from _thread import LockType, allocate_lock
from collections.abc import Callable
from typing import Any

from retape.base import frames, machine
from retape.engine import port
from retape.engine.port import Waiter
from retape.seams import greenlets
from retape.seams.callers import called_by_user
from retape.seams.patching import patch, replace


class GatedLock:
    def __init__(self) -> None:
        self._lock = allocate_lock()
        self._waiters: list[Waiter] = []

    def locked(self) -> bool:
        return self._lock.locked()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self._lock.acquire(False):
            return True
        lane = greenlets.lane_that_may_block()
        if lane is None or not blocking:
            return self._lock.acquire(blocking, timeout)
        deadline = machine.monotonic() + timeout
        while True:
            waiter = lane.waits.waiter(None if timeout < 0 else deadline - machine.monotonic())
            self._waiters.append(waiter)
            try:
                if self._lock.acquire(False):
                    return True
                if not waiter.wait():
                    return False
                if self._lock.acquire(False):
                    return True
            finally:
                self._waiters.remove(waiter)
                self._wake_next()

    def release(self) -> None:
        self._lock.release()
        self._wake_next()

    def _wake_next(self) -> None:
        if not self._lock.locked():
            for waiter in self._waiters[:1]:
                waiter.wake()

    def _at_fork_reinit(self) -> None:
        GatedLock.__init__(self)

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()


class _Either(type):
    """Makes `isinstance` accept instances of any of a class's `kinds`."""

    kinds: tuple[type, ...] = ()

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, vars(cls)["kinds"]) if "kinds" in vars(cls) else super().__instancecheck__(instance)


class Lock(metaclass=_Either):
    """A class, as `threading.Lock` is from Python 3.13, so that annotations and `isinstance` keep working."""

    kinds = (LockType, GatedLock)

    def __new__(cls) -> Any:
        return GatedLock() if called_by_user() and not greenlets.in_use() else allocate_lock()


def _reentrant(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not called_by_user() or greenlets.in_use():
        return real(*args, **kwargs)
    lock = vars(threading)["_PyRLock"]()
    lock._block = GatedLock()
    return lock


class SimpleQueue(queue.SimpleQueue[Any], metaclass=_Either):
    kinds = (queue.SimpleQueue, vars(queue)["_PySimpleQueue"])

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        for_a_pool = frames.module_of(sys._getframe(1)) == "multiprocessing.pool"
        gated = cls is SimpleQueue and (called_by_user() or (for_a_pool and port.here() is not None))
        return cls.kinds[1]() if gated else super().__new__(cls)


def install() -> None:
    if greenlets.in_use():
        return
    # Set directly, since `replace` would also change the standard library's private aliases of the same function.
    vars(threading)["Lock"] = Lock
    patch(threading, "RLock")(_reentrant)
    replace(queue, "SimpleQueue", SimpleQueue)
