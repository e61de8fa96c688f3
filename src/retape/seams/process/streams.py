"""The program's end of a pipe or a terminal that leads to a child. Reads and writes are part of its effect."""

import io
import os
from collections.abc import Callable
from posix import read, write
from typing import Any

from retape.engine import port
from retape.engine.port import Answer, Effect, Port
from retape.seams import descriptors
from retape.seams.process.spawning import Child

READ_SIZE = 65536


class Stream(io.RawIOBase):
    """`real` is the file that leads to the child. A replay has none."""

    # Whether it hands over one line at a time. Then the buffers above it keep nothing that a tool could take unseen.
    by_lines = False

    def __init__(self, child: Child, channel: str, real: Any) -> None:
        self.child, self.channel, self._real = child, channel, real
        self.name = f"{child.name} {channel}"
        # What has been fetched for the latest reader, which was the program or a tool, and what an earlier one left.
        self._unread, self._ahead = bytearray(), bytearray()
        self._for_tool = False
        # Who has been told of the end: a tool (True) or the program (False).
        self._ended: set[bool] = set()
        self._number: int | None = None

    def readable(self) -> bool:
        return self.channel != "stdin"

    def writable(self) -> bool:
        return self.channel == "stdin"

    def fileno(self) -> int:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if self._number is None:
            if self._real is None:
                # A pipe that leads nowhere, for the program to name in `select` and `os.read`.
                with port.unrecorded():
                    own, other = os.pipe()[:: -1 if self.writable() else 1]
                    os.close(other)
                    self._real = io.FileIO(own, "w" if self.writable() else "r")
            self._number = self._real.fileno()
            descriptors.known[self._number] = self
        return self._number

    def serves(self, descriptor: int) -> bool:
        return not (self._real.closed or (self.child.effect.live and port.place() is self.child.effect.inside))

    def waits_on(self, *, writing: bool) -> int | None:
        return self.fileno() if self.child.effect.live and (writing or not (self._unread or self._ahead)) else None

    def effect_for_wait(self, lane: Port) -> tuple[Effect, str]:
        return self.child.effect, f"{self.channel} ready"

    @property
    def at_end(self) -> bool:
        self._note_reader()
        return self._for_tool in self._ended

    def _note_reader(self) -> None:
        if self.child.effect.live and (for_tool := self.child.is_bypassed) != self._for_tool:
            if for_tool:
                self.child.reads(self.channel).read_up_to(len(self._unread))
                self.child.reads(self.channel).read_up_to(0, by_tool=True)
            self._for_tool, self._ahead, self._unread = for_tool, self._unread + self._ahead, bytearray()

    def fill(self, fetch: Callable[[], Answer]) -> None:
        def ahead_or_fetch() -> Answer:
            data, self._ahead = bytes(self._ahead), bytearray()
            return Answer("chunk", data=data) if data else fetch()

        self.child.reads(self.channel).read_up_to(len(self._unread))
        answer = self.child.receive(ahead_or_fetch, self.channel)
        self._unread += self.child.output(self.channel, answer)
        if not answer.data or "eof" in answer.payload:
            self._ended.add(self._for_tool)

    def take(self, size: int, *, one_line: bool = False) -> bytes | None:
        while not self.at_end and not self._unread:
            # A tool's own `select` does not know of what is fetched early.
            wanted = size if self._for_tool else READ_SIZE
            try:
                self.fill(lambda wanted=wanted: Answer("chunk", data=read(self._real.fileno(), wanted)))  # type: ignore[misc]
            except BlockingIOError:
                return None
        if one_line:
            size = self._unread.find(b"\n", 0, size) + 1 or size
        return self.take_unread(size)

    def take_unread(self, size: int) -> bytes:
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def readinto(self, buffer: Any) -> int | None:
        if (data := self.take(len(buffer), one_line=self.by_lines)) is None:
            return None
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> Any:
        parts = []
        while data := self.take(READ_SIZE):
            parts.append(data)
        return b"".join(parts) or data

    def give(self, data: bytes) -> int | None:
        restored = self.child.write(data)

        def really() -> Answer:
            done, descriptor = 0, self._real.fileno()
            while done < len(restored):
                done += write(descriptor, memoryview(restored)[done:])
                if done < len(restored) and not os.get_blocking(descriptor):
                    return Answer("chunk", {"written": done})
            return Answer("chunk")

        try:
            return int(self.child.receive(really, "stdin").payload.get("written", len(data)))
        except BlockingIOError:
            return None

    def write(self, data: Any) -> int | None:
        return self.give(bytes(data))

    def close(self) -> None:
        if not self.closed:
            super().close()
            self.child.reads(self.channel).read_up_to(0)
            if self._number is not None and descriptors.known.get(self._number) is self:
                del descriptors.known[self._number]
            if self._real is not None:
                self._real.close()


class Reader(io.BufferedReader):
    def read1(self, size: int = -1, /) -> bytes:
        """All that has come, though the stream hands over only a line."""
        data = super().read1(size)
        stream: Any = self.raw
        rest: bytes = stream.take_unread((READ_SIZE if size < 0 else size) - len(data))
        return data + rest
