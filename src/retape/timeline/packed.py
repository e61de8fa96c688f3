"""A list of events that are kept as JSON and read when they are wanted.

An event costs its bytes and 16 more, and past a bound the bytes move to a temporary file. Each read makes new objects,
so nobody can change what is kept. Events are only ever added.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from tempfile import SpooledTemporaryFile
from threading import Lock
from typing import Any, overload
from weakref import finalize

Read = Callable[[bytes], Any]

_IN_MEMORY = 64 * 2**20
_BATCH = 64


class Packed(Sequence[Any]):
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (it lasts as long as this does)
        finalize(self, self._file.close)
        self._lock = Lock()
        self._at_end = True
        self._ends = array("q", [0])
        self._readers: list[Read] = []
        # The types that it holds, in the order of their first events.
        self.types: dict[str, None] = {}

    def add(self, type: str, json: bytes, read: Read) -> None:
        with self._lock:
            if not self._at_end:
                self._file.seek(self._ends[-1])
                self._at_end = True
            self._ends.append(self._ends[-1] + self._file.write(json))
            self._readers.append(read)
            self.types[type] = None

    def __len__(self) -> int:
        return len(self._readers)

    def between(self, start: int, stop: int) -> Iterator[Any]:
        for first in range(start, stop, _BATCH):
            last = min(first + _BATCH, stop)
            ends = self._ends[first : last + 1]
            base = ends[0]
            with self._lock:
                self._at_end = False
                self._file.seek(base)
                data = self._file.read(ends[-1] - base)
            for read, begin, end in zip(self._readers[first:last], ends, ends[1:], strict=False):
                yield read(data[begin - base : end - base])

    def __iter__(self) -> Iterator[Any]:
        return self.between(0, len(self))

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        found = range(len(self))[index]
        if isinstance(found, int):
            return next(self.between(found, found + 1))
        return list(self.between(found.start, found.stop)) if found.step == 1 else [self[each] for each in found]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Packed | list | tuple):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        return f"<{len(self):,} events>"


def between(events: Sequence[Any], start: int, stop: int) -> Iterator[Any]:
    """A run of any sequence of events, without a copy of it."""
    return events.between(start, stop) if type(events) is Packed else map(events.__getitem__, range(start, stop))
