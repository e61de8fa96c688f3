"""Where jobs run. Here or on a cluster's worker, each goes to a runner process that is kept for the next.

A job is a picklable function of no arguments. It passes only between retape's own processes, never through a file.
"""

import os
import pickle
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, Protocol, TypeVar

from retape.launch import runner
from retape.launch.supervised import Supervised
from retape.model.errors import RetapeError

T = TypeVar("T")

_POLL_SECONDS = 0.1
_IDLE_SECONDS = 2.0


class WorkersLost(RetapeError):
    """No more jobs can run."""


class Workers(Protocol):
    """A future holds a job's result, or a RetapeError. Closing abandons the jobs that have not ended."""

    # How many jobs to have submitted at once, so that no worker waits.
    room: int

    def submit(self, job: Callable[[], T], /) -> Future[T]: ...

    def close(self) -> None: ...


def pack(job: Callable[[], object], folder: str | None) -> bytes:
    return pickle.dumps((folder, job))


def unpack(answer: bytes) -> Any:
    result = pickle.loads(answer)
    if isinstance(result, RetapeError):
        raise result
    return result


class _Runner(Supervised):
    def __init__(self) -> None:
        super().__init__()
        self.spawn([sys.executable, "-P", "-m", runner.__name__], piped=False)

    def call(self, order: bytes, abandoned: Callable[[], bool]) -> bytes:
        with Connection(os.dup(self.control.fileno())) as connection:
            connection.send_bytes(order)
            while not connection.poll(_POLL_SECONDS):
                if abandoned():
                    raise CancelledError
            return connection.recv_bytes()


class Runners:
    """As many as there are calls at once. One that is left idle ends, since a worker is never told to close."""

    def __init__(self) -> None:
        self._idle: dict[_Runner, threading.Timer] = {}

    def call(self, order: bytes, abandoned: Callable[[], bool]) -> bytes:
        """Raises CancelledError once the job is abandoned, and its processes are gone."""
        chosen = None
        try:
            chosen = self._take()
            answer = chosen.call(order, abandoned)
        except (CancelledError, EOFError, OSError) as error:
            if chosen is not None:
                chosen.close()
            if isinstance(error, CancelledError):
                raise
            why = "was killed" if chosen else f"could not start ({error})"
            return pickle.dumps(RetapeError(f"the process that runs the job {why}"))
        timer = self._idle[chosen] = threading.Timer(_IDLE_SECONDS, self._retire, [chosen])
        timer.daemon = True
        timer.start()
        return answer

    def _take(self) -> _Runner:
        try:
            chosen, timer = self._idle.popitem()
        except KeyError:
            return _Runner()
        timer.cancel()
        return chosen

    def _retire(self, idle: _Runner) -> None:
        # Whoever takes it out of the dict owns it.
        if timer := self._idle.pop(idle, None):
            timer.cancel()
            idle.close()

    def close(self) -> None:
        for idle in list(self._idle):
            self._retire(idle)


class Processes:
    """Workers on this machine, in this folder."""

    def __init__(self, count: int) -> None:
        self.room = count + 1
        self._threads = ThreadPoolExecutor(count)
        self._runners = Runners()
        self._closed = threading.Event()

    def submit(self, job: Callable[[], T], /) -> Future[T]:
        return self._threads.submit(lambda: unpack(self._runners.call(pack(job, None), self._closed.is_set)))

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown(cancel_futures=True)
        self._runners.close()


# Those of this process, when it is a cluster's worker.
_runners = Runners()


def work(order: bytes) -> bytes:
    """Runs on a cluster's worker, as a task or as the check before the first."""
    from distributed import Reschedule, get_worker

    try:
        worker = get_worker()
    except ValueError:
        return _runners.call(order, lambda: False)
    # Dask cannot stop a thread. It marks the task, when the client has cancelled it or has gone.
    task = worker.state.tasks[worker.get_current_task()]
    try:
        return _runners.call(order, lambda: task.state == "cancelled")
    except CancelledError:
        raise Reschedule from None
