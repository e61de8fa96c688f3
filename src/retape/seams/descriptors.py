"""Reads, writes and waits that name a descriptor whose other end is not there on replay.

Such a descriptor is standard input, or leads to a child process. It has a stand-in, which this module gives the calls
of `os`, of `select` and of an event loop to.
"""

import errno
import io
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol
from weakref import WeakKeyDictionary, WeakValueDictionary

from retape.engine import port
from retape.engine.port import END, Answer, Effect, Port
from retape.seams import selecting
from retape.seams.patching import patch

Real = Callable[..., Any]


class StandIn(selecting.StandIn, Protocol):
    def serves(self, descriptor: int) -> bool:
        """Whether it answers the calling code. The number may belong to another file by now."""

    def take(self, size: int) -> bytes | None:
        """Read up to this many bytes. None means that there are none yet, and the descriptor does not block."""

    def give(self, data: bytes) -> int | None:
        """Write, and return how many bytes were written. None is as for `take`."""

    def effect_for_wait(self, lane: Port) -> tuple[Effect, str]:
        """The effect and channel that tell when it can be read. With no channel, the effect is for this one wait."""


known: WeakValueDictionary[int, StandIn] = WeakValueDictionary()


def find(descriptor: Any) -> StandIn | None:
    stand_in = known.get(descriptor) if isinstance(descriptor, int) else None
    return stand_in if stand_in is not None and stand_in.serves(descriptor) else None


def _for_wait(lane: Port, descriptor: int) -> StandIn | None:
    return find(descriptor) if lane.manifest.format_version > 1 else None


def _done(result: Any) -> Any:
    if result is None:
        raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    return result


def _read(real: Real, descriptor: int, size: int) -> Any:
    stand_in = find(descriptor)
    return real(descriptor, size) if stand_in is None or size <= 0 else _done(stand_in.take(size))


def _write(real: Real, descriptor: int, data: Any) -> Any:
    stand_in = find(descriptor) if descriptor else None
    if stand_in is not None:
        return _done(stand_in.give(bytes(memoryview(data))))
    written = real(descriptor, data)
    if descriptor == 1 and (lane := port.here()) is not None and lane.manifest.format_version > 1:
        lane.printed(bytes(memoryview(data))[:written])
    return written


class File(io.RawIOBase):
    """A file object for a descriptor that has a stand-in, or may get one. Python's own would read past that."""

    def __init__(self, real: io.FileIO) -> None:
        self._real, self.name, self.mode = real, real.name, real.mode

    def fileno(self) -> int:
        return self._real.fileno()

    def isatty(self) -> bool:
        return self._real.isatty()

    def readable(self) -> bool:
        return self._real.readable()

    def writable(self) -> bool:
        return self._real.writable()

    def readinto(self, buffer: Any) -> int | None:
        if (stand_in := find(self.fileno())) is None:
            return self._real.readinto(buffer)
        if (data := stand_in.take(len(buffer))) is None:
            return None
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int | None:
        stand_in = find(self.fileno())
        return self._real.write(data) if stand_in is None else stand_in.give(bytes(data))

    def close(self) -> None:
        super().close()
        self._real.close()


def open_file(
    descriptor: int,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
) -> Any:
    """As `open` does, around a `File`."""
    with port.unrecorded():
        stream: Any = File(io.FileIO(descriptor, mode.replace("t", ""), closefd))
    if buffering == 0:
        return stream
    stream = io.BufferedWriter(stream) if stream.writable() else io.BufferedReader(stream)
    return stream if "b" in mode else io.TextIOWrapper(stream, encoding, errors, newline, buffering == 1)


def _fdopen(real: Real, fd: Any, mode: Any = "r", *args: Any, **options: Any) -> Any:
    both_buffered = "+" in mode and (args[:1] or (options.get("buffering"),)) != (0,)
    if both_buffered or "opener" in options or (lane := port.here()) is None or _for_wait(lane, fd) is None:
        return real(fd, mode, *args, **options)
    return open_file(fd, mode, *args, **options)


class _Reader:
    """What an event loop's `add_reader` has set up: it calls back each time that the stand-in can be read."""

    def __init__(self, lane: Port, stand_in: StandIn, loop: Any, callback: Callable[[], object]) -> None:
        self._lane, self._stand_in, self._loop, self._callback = lane, stand_in, loop, callback
        self._removed = False
        self._wait()

    def _wait(self) -> None:
        self._effect, self._channel = self._stand_in.effect_for_wait(port.here() or self._lane)
        self._pending = self._effect.pull(self._really_wait, self._channel)
        self._pending.add_done_callback(self._answered)

    async def _really_wait(self) -> Answer:
        if (descriptor := self._stand_in.waits_on(writing=False)) is not None:
            # A copy, since the program may add its next reader before this one has been cancelled.
            copy, ready = os.dup(descriptor), self._loop.create_future()
            try:
                self._loop.add_reader(copy, lambda: ready.done() or ready.set_result(None))
                await ready
            finally:
                self._loop.remove_reader(copy)
                os.close(copy)
        return Answer("chunk" if self._channel else END)

    def _answered(self, pending: Any) -> None:
        if pending.cancelled() or pending.exception() is not None or self._removed:
            return
        try:
            self._callback()
        finally:
            if not self._removed and not self._lane.status.stopped:
                self._wait()

    def remove(self) -> None:
        self._removed = True
        if not self._pending.done():
            if not self._loop.is_closed():
                self._pending.abandon()
            if not self._channel:
                self._effect.close("it stopped waiting")


_readers: WeakKeyDictionary[Any, dict[int, _Reader]] = WeakKeyDictionary()


def _number(file: Any) -> Any:
    with suppress(AttributeError, ValueError):
        return file.fileno()
    return file


def _failure_to_watch(loop: Any, descriptor: int) -> int:
    """A loop cannot watch a plain file or /dev/null, and a replay's standard input may be either."""
    with port.unrecorded():
        try:
            loop.add_reader(descriptor, int)
            loop.remove_reader(descriptor)
        except OSError as error:
            return error.errno or errno.EPERM
    return 0


def _add_reader(real: Real, loop: Any, file: Any, callback: Real, *args: Any) -> Any:
    lane, descriptor = port.here(), _number(file)
    if lane is None or not loop.is_running() or (stand_in := _for_wait(lane, descriptor)) is None:
        return real(loop, file, callback, *args)
    _remove_reader(lambda *_: None, loop, descriptor)
    if number := lane.read("add_reader", partial(_failure_to_watch, loop, descriptor), int):
        raise OSError(number, os.strerror(number))
    _readers.setdefault(loop, {})[descriptor] = _Reader(lane, stand_in, loop, partial(callback, *args))
    return None


def _remove_reader(real: Real, loop: Any, file: Any) -> Any:
    if not _readers or (reader := _readers.get(loop, {}).pop(_number(file), None)) is None:
        return real(loop, file)
    reader.remove()
    return True


def install_readers(loop: type) -> None:
    """asyncio's own pipe transports call the private methods."""
    prefix = "_" if hasattr(loop, "_add_reader") else ""
    patch(loop, f"{prefix}add_reader", in_lanes=True)(_add_reader)
    patch(loop, f"{prefix}remove_reader")(_remove_reader)


def install() -> None:
    selecting.FINDERS.append(_for_wait)
    patch(os, "read")(_read)
    patch(os, "write")(_write)
    patch(os, "fdopen", in_lanes=True)(_fdopen)
