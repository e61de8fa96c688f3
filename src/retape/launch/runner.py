"""The process in which jobs run, one after another: `python -m retape.launch.runner DESCRIPTOR`.

A job has the main thread, the working folder and the standard streams to itself, as a command would, without paying
for a command's start. When the socket closes, because its owner is done or dead, all that the job started is killed.
"""

import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import NoReturn

from retape.base import system
from retape.launch import supervised, supervisor, warm
from retape.model.errors import InvalidInput, RetapeError

# How long a job that is abandoned has to clear away its files.
_UNWINDING_SECONDS = supervised.GRACE_SECONDS / 2
_KILLING_SECONDS = 0.05
_OUTPUT_BYTES = 2**15


@dataclass
class Confined:
    """`output` is the end of what was written to stdout and stderr."""

    output: bytes = b""
    timed_out: bool = False


@contextmanager
def confined(timeout: float) -> Iterator[Confined]:
    """For a job. What it starts in this block prints nothing, is killed at the timeout, and ends with the block."""
    state, over = Confined(), threading.Event()
    reading, writing = os.pipe()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}

    def read() -> None:
        with open(reading, "rb", buffering=0) as pipe:
            while data := pipe.read(_OUTPUT_BYTES):
                state.output = (state.output + data)[-_OUTPUT_BYTES:]

    def watch() -> None:
        wait = min(timeout, threading.TIMEOUT_MAX)
        # Again and again, since the program may not have started yet.
        while not over.wait(wait):
            state.timed_out, wait = True, _KILLING_SECONDS
            supervisor.kill_children()

    reader, watcher = (threading.Thread(target=work, daemon=True) for work in (read, watch))
    for descriptor in saved:
        os.dup2(writing, descriptor)
    os.close(writing)
    reader.start()
    watcher.start()
    try:
        yield state
    finally:
        over.set()
        watcher.join()
        supervisor.kill_descendants()
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)
        # A server that was already running may have been handed the pipe.
        reader.join(_UNWINDING_SECONDS)


def _answer(order: bytes) -> bytes:
    """The job's result, or the error in its place."""
    try:
        folder, job = pickle.loads(order)
        if folder is not None:
            _enter(folder)
        return pickle.dumps(job())
    except RetapeError as error:
        return pickle.dumps(error)
    except Exception as error:
        return pickle.dumps(RetapeError(f"{type(error).__name__}: {error}"))


def _enter(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        remedy = "Put the code there, or say where it is with --worker-dir."
        raise InvalidInput(f"cannot enter the folder {folder}: {error.strerror}. {remedy}") from None
    os.environ["PWD"] = os.getcwd()


def _listen(owner: Connection, deliver: Callable[[bytes], None]) -> NoReturn:
    with suppress(EOFError, OSError):
        while True:
            deliver(owner.recv_bytes())
    # The job unwinds, and removes its temporary files on the way.
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
    time.sleep(_UNWINDING_SECONDS)
    _leave()


def _leave() -> NoReturn:
    with suppress(Exception):
        warm.close()
    supervisor.spared.clear()
    supervisor.kill_descendants()
    os._exit(0)


def _serve(descriptor: int) -> NoReturn:
    os.set_inheritable(descriptor, False)
    system.adopt_orphans()
    warm.allow()
    owner = Connection(descriptor)
    orders: SimpleQueue[bytes] = SimpleQueue()
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
    try:
        threading.Thread(target=_listen, args=(owner, orders.put), daemon=True).start()
        while True:
            owner.send_bytes(_answer(orders.get()))
    finally:
        _leave()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
