"""Carries a child's output to the program's standard output, noting it on the way, so that a replay can print it."""

import os
import select
from _thread import allocate_lock, start_new_thread
from contextlib import suppress

from retape.engine.runtime import lanes
from retape.engine.runtime.lanes import Unrecorded


class Relay:
    """Give `descriptor` to the child as its standard output, then call `start`, whether or not it was spawned."""

    def __init__(self, owner: Unrecorded) -> None:
        self._owner = owner
        self._lock = allocate_lock()
        self._source: int | None
        self._source, self.descriptor = _terminal() if os.isatty(1) else os.pipe()

    @classmethod
    def for_here(cls) -> "Relay | None":
        """A relay for a child that is started inside an effect that is being recorded."""
        owner = lanes.place()
        if isinstance(owner, Unrecorded) and owner.run is not None and not owner.run.closed:
            return cls(owner)
        return None

    def start(self) -> None:
        os.close(self.descriptor)
        start_new_thread(self._run, ())

    def _run(self) -> None:
        lanes.this_thread.lane = lanes.UNRECORDED
        while (source := self._source) is not None:
            waiting = select.poll()
            waiting.register(source)
            waiting.poll(500)
            self.drain()

    def drain(self) -> None:
        """Pass on all that has been written so far. The child's own children may write more later."""
        with self._lock:
            while self._source is not None:
                os.set_blocking(self._source, False)
                try:
                    data = os.read(self._source, 65536)
                except BlockingIOError:
                    return
                except OSError:
                    data = b""
                if not data:
                    os.close(self._source)
                    self._source = None
                elif self._owner.run is not None and self._owner.seq is not None:
                    self._owner.run.printed_inside(self._owner.seq, data, direct=True)
                    write_directly(data)


def write_directly(data: bytes) -> None:
    """As a child process would: to the descriptor, past Python's buffer."""
    with suppress(OSError), open(1, "wb", closefd=False) as output:
        output.write(data)


def _terminal() -> tuple[int, int]:
    """A child that would have had a terminal still has one, of the same size."""
    import termios
    import tty

    source, descriptor = os.openpty()
    tty.setraw(descriptor)
    termios.tcsetwinsize(descriptor, termios.tcgetwinsize(1))
    return source, descriptor
