"""Records standard output: the program's own, and that of its effects, with how many writes came before it."""

from collections.abc import Callable, Iterator

from retape.engine.record.commits import Commits
from retape.engine.record.journal import Entry
from retape.model import effects
from retape.model.event import MAIN_LANE

_MOST_BUFFERED = 4096


class Output:
    """The caller holds the gate's lock."""

    def __init__(self, commits: Commits) -> None:
        self.writes = 0
        # Prints for a replayed effect: through `sys.stdout` or, given True, directly as a child process does.
        self.print: Callable[[bytes, bool], None] = lambda data, direct: None
        self._commits = commits
        self._buffer: list[bytes] = []

    def add(self, data: bytes) -> None:
        self.writes += 1
        self._buffer.append(data)
        if len(self._buffer) >= _MOST_BUFFERED:
            self._commits.commit()

    def add_inside(self, seq: int, data: bytes, *, direct: bool) -> None:
        """The effect that started at `seq` has written this."""
        if not self._commits.writing:
            return
        payload = {"effect": seq, "at": self.writes} | ({"direct": True} if direct else {})
        last = self._commits.journal.last
        if last is not None and last.type == effects.OUTPUT and last.payload == payload:
            last.data = (last.data or b"") + data
        else:
            entry = Entry(effects.OUTPUT, "system", MAIN_LANE, payload)
            entry.stream, entry.data = ("output", *payload.values()), data
            # Bytes held back would lose their place among the program's own writes.
            entry.last = True
            self._commits.add(entry)

    def drain(self) -> Iterator[Entry]:
        if self._buffer:
            entry = Entry(effects.OUTPUT, "system", MAIN_LANE, {})
            entry.stream, entry.data, self._buffer = "output", b"".join(self._buffer), []
            yield entry
