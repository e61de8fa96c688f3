"""What the program's process tells the seal about the connections that it is to allow. Call it unrecorded.

The seal cannot ask, since the thread that it holds may have Python's global lock. So the program writes a line to a
file before it connects, and the seal reads on in that file whenever it has to decide. With no seal, this does nothing.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_path: list[str] = []
_write, _open, _read, _close = os.write, os.open, os.read, os.close


def write_to(path: str) -> None:
    """From the program's process, before its first line."""
    _path[:] = [path]
    tell("program", os.getpid())


def tell(word: str, value: object = "") -> None:
    if _path:
        # The file is not kept open, since the program may close every descriptor and use its number again.
        with suppress(OSError), _opened(_path[0], os.O_WRONLY | os.O_APPEND) as file:
            _write(file, os.fsencode(f"{word} {value}".replace("\n", " ") + "\n"))


def allow_host(pattern: str) -> None:
    tell("host", pattern)


def allow_everything() -> None:
    """For the rest of the command, as when a fork has gone live."""
    tell("everything")


@contextmanager
def live_call() -> Iterator[None]:
    """Allow the program anything while this lasts, and for good the processes that it starts meanwhile."""
    if not _path:
        yield
        return
    before = _children()
    tell("begin")
    try:
        yield
    finally:
        for child in _children() - before:
            tell("process", int(child))
        tell("end")


def _children() -> set[bytes]:
    with suppress(OSError), _opened("/proc/thread-self/children", os.O_RDONLY) as file:
        return set(_read(file, 2**16).split())
    return set()


@contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    descriptor = _open(path, flags)
    try:
        yield descriptor
    finally:
        _close(descriptor)


class Permits:
    """The seal's side: all that the program has told it so far."""

    def __init__(self, path: str | None = None) -> None:
        self.program: int | None = None
        self.hosts: set[str] = set()
        self.processes: set[int] = set()
        self.everything = False
        self.live_calls = 0
        # How many refusals the program has taken note of.
        self.heard = 0
        self._path, self._offset = path, 0

    def read_on(self) -> None:
        if self._path is None:
            return
        with suppress(OSError), open(self._path, "rb") as file:
            file.seek(self._offset)
            for line in file:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    self._take(*os.fsdecode(line[:-1]).split(" ", 1))

    def _take(self, word: str, value: str = "") -> None:
        self.live_calls += (word == "begin") - (word == "end")
        self.heard += word == "heard"
        self.everything |= word == "everything"
        if word == "host":
            self.hosts.add(value)
        elif word == "process":
            self.processes.add(int(value))
        elif word == "program":
            self.program = int(value)
