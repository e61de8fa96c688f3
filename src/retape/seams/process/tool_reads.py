"""Keeps track of the recorded output of a child that a tool has read.

A replay runs no tool, so it has to leave those parts out of what the program gets. A place in the output is a chunk's
number, a line and a column, since redaction and another machine's folders change the length of lines.
"""

from collections import defaultdict, deque

from retape.engine.port import Local, Port
from retape.model import effects

# A line and a column. None is the end of the chunk.
Place = list[int] | None


class _Recorded(Local):
    def __init__(self, main: Port) -> None:
        super().__init__(main)
        self.parts: dict[tuple[str, int], list[tuple[Place, Place]]] = defaultdict(list)
        for event in main.recorded(effects.TAKEN):
            self.parts[event.payload["output"], event.payload["chunk"]].append(tuple(event.payload["part"]))


def _place(chunk: bytes, offset: int) -> Place:
    return None if offset >= len(chunk) else [chunk.count(b"\n", 0, offset), offset - chunk.rfind(b"\n", 0, offset) - 1]


def _offset(chunk: bytes, place: Place) -> int:
    return len(chunk) if place is None else len(chunk) - len(chunk.split(b"\n", place[0])[-1]) + place[1]


class ToolReads:
    """For one channel of one child."""

    def __init__(self, lane: Port, name: str) -> None:
        self._lane, self._name = lane, name
        # The chunks that have not been read to their end, and how far the first one has.
        self._chunks: deque[tuple[int, bytes]] = deque()
        self._offset = self._count = self._unread = 0

    def arrived(self, chunk: bytes, *, live: bool) -> bytes:
        """Returns what the program is to get of it."""
        number, self._count = self._count, self._count + 1
        if live:
            self._chunks.append((number, chunk))
            self._unread += len(chunk)
            return chunk
        kept, at = [], 0
        for start, end in self._lane.local(_Recorded).parts.get((self._name, number), ()):
            kept.append(chunk[at : _offset(chunk, start)])
            at = _offset(chunk, end)
        return b"".join(kept) + chunk[at:]

    def read_up_to(self, left: int, *, by_tool: bool = False) -> None:
        """All that has arrived has been read, bar the last `left` bytes."""
        while self._unread > left:
            (number, chunk), start = self._chunks[0], self._offset
            self._offset = min(len(chunk), start + self._unread - left)
            self._unread -= self._offset - start
            if by_tool and not self._lane.status.closed:
                part = [_place(chunk, start), _place(chunk, self._offset)]
                self._lane.note(effects.TAKEN, "system", {"output": self._name, "chunk": number, "part": part})
            if self._offset == len(chunk):
                self._chunks.popleft()
                self._offset = 0
