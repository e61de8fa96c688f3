"""Carries a child's output to the program's standard output, noting it on the way, so that a replay can print it."""

import os
import select
from _thread import allocate_lock, start_new_thread
from contextlib import suppress
from weakref import WeakSet

from retape.engine import port
from retape.engine.port import Local, Port, Unrecorded
from retape.seams.stdio import write_directly

# Taken when `start_new_thread` is, so that both are real or both are gevent's. eventlet's monkey patch deletes it.
_poll = getattr(select, "poll", None)


class Relay:
    """Give `descriptor` to the child as its standard output, then call `start`, whether or not it was spawned."""

    def __init__(self, lane: Port, effect: int | None) -> None:
        self._lane, self._effect = lane, effect
        self._lock = allocate_lock()
        self._source: int | None
        self._source, self.descriptor = _terminal() if os.isatty(1) else os.pipe()

    @classmethod
    def for_here(cls) -> "Relay | None":
        """A relay for a child that is started inside an effect that is being recorded."""
        where, lane = port.place(), port.owner()
        return cls(lane, where.seq) if lane is not None and isinstance(where, Unrecorded) else None

    def start(self) -> None:
        os.close(self.descriptor)
        self._lane.local(_Relays).open.add(self)
        start_new_thread(self._run, ())

    def _run(self) -> None:
        port.this_thread.lane = port.UNRECORDED
        while (source := self._source) is not None:
            if _poll is None:
                with suppress(OSError):
                    select.select([source], [], [], 0.5)
            else:
                waiting = _poll()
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
                else:
                    self._lane.printed(data, self._effect, direct=True)
                    write_directly(data)

    def hand_over(self) -> None:
        """The child outlives the run, and would die of a broken pipe when this process ends. `cat` carries on."""
        self.drain()
        with self._lock, suppress(OSError):
            if (source := self._source) is not None:
                os.set_blocking(source, True)
                # The shell ends at once, so that the program is left with no child that it did not start.
                line = "exec 3<&0; cat <&3 2>/dev/null &"
                actions = [(os.POSIX_SPAWN_DUP2, source, 0)]
                os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", line], {"PATH": os.defpath}, file_actions=actions), 0)
                self._source = None
                os.close(source)


class _Relays(Local):
    def __init__(self, main: Port) -> None:
        super().__init__(main)
        self.open: WeakSet[Relay] = WeakSet()

    def finish(self) -> None:
        with port.unrecorded():
            for relay in list(self.open):
                relay.hand_over()


def _terminal() -> tuple[int, int]:
    """A child that would have had a terminal still has one, of the same size."""
    import termios
    import tty

    source, descriptor = os.openpty()
    tty.setraw(descriptor)
    termios.tcsetwinsize(descriptor, termios.tcgetwinsize(1))
    return source, descriptor
