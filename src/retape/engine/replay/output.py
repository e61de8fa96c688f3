"""The recorded standard output, on replay.

The program's own output is printed by the program, and only compared. What a tool or a child process printed has
to be printed for it, at the same place: such an event says how many writes the program had made by then.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest

from retape.model.compare import Comparer
from retape.model.event import Event
from retape.model.excerpt import excerpts
from retape.model.frozen import to_bytes
from retape.model.redaction import Redactor


class RecordedOutput:
    def __init__(self, events: Iterable[Event]) -> None:
        self.own: list[bytes] = []
        self.echoed: list[Event] = []
        self._expected: list[bytes] = []
        self._to_echo: deque[Event] = deque()
        for event in events:
            if "effect" in event.payload:
                self._to_echo.append(event)
            else:
                if event.payload.get("restart"):
                    self._expected.clear()
                self._expected.append(to_bytes(event.payload))

    def due(self, writes: int, before: float, was_started: Callable[[int], bool]) -> Iterator[Event]:
        """What effects had printed by the program's next write, or before the event `before`."""
        while self._to_echo:
            event = self._to_echo[0]
            started = was_started(event.payload["effect"])
            if event.seq >= before and (event.payload["at"] > writes or not started):
                break
            self._to_echo.popleft()
            if started:
                self.echoed.append(event)
                yield event

    def recorded_lines(self) -> list[str]:
        return b"".join(self._expected).decode(errors="replace").split("\n")

    def notice(self, redactor: Redactor, comparer: Comparer, *, partial: bool) -> str | None:
        """The first line that differs. A `partial` recording's last line is not compared."""
        old = self.recorded_lines()
        new = redactor.text(b"".join(self.own).decode(errors="replace")).split("\n")
        pairs = zip(old[:-1], new[:-1], strict=False) if partial else zip_longest(old, new)
        for number, (expected, observed) in enumerate(pairs, 1):
            if expected != observed and not (expected and observed and comparer.same(expected, observed)):
                was, now = excerpts(expected or "", observed or "")
                ended = "(the output has ended)"
                was = ended if expected is None or (number == len(old) and not expected) else was
                now = ended if observed is None or (number == len(new) and not observed) else now
                return (
                    f"Every effect matched, but the program printed something else, first at line {number}:\n"
                    f"    recorded  {was}\n    now       {now}"
                )
        return None
