"""Finds the recorded effect that answers a call."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from retape.engine.core.script import Script, Take
from retape.model import effects
from retape.model.compare import Comparer, Difference
from retape.model.frozen import Payload
from retape.model.hashes import payload_digest


class Call:
    """What the program asked for: an event type and a redacted, frozen payload."""

    def __init__(self, lane: str, type: str, payload: Payload) -> None:
        self.lane = lane
        self.type = type
        self.payload = payload
        self.compared = effects.compared(payload)
        self.digest = payload_digest(self.compared)


class Matcher:
    def __init__(self, script: Script, comparer: Comparer, *, by_content: bool) -> None:
        self._script = script
        self._comparer = comparer
        self._by_content = by_content
        self._lanes: dict[str, deque[Take]] = defaultdict(deque)
        self._by_digest: dict[bytes, list[Take]] | None = None
        for take in script.takes.values():
            self._lanes[self._lane(take.start.lane, take.background)].append(take)

    def _lane(self, name: str, background: bool = False) -> str:
        return "background" if background else "" if self._by_content else name

    def unused(self, lane: str, *, background: bool = False) -> Iterator[Take]:
        takes = self._lanes.get(self._lane(lane, background), deque())
        while takes and takes[0].taken_by is not None:
            takes.popleft()
        return (take for take in takes if take.taken_by is None)

    def expected(self, lane: str) -> Take | None:
        return next(self.unused(lane), None)

    def same(self, take: Take, call: Call) -> bool:
        if take.start.type != call.type:
            return False
        recorded = effects.compared(take.start.payload)
        return payload_digest(recorded) == call.digest or self._comparer.same(recorded, call.compared)

    def alike(self, take: Take, call: Call) -> bool:
        """Whether they go to the same endpoint, tool or program, whatever they carry."""
        titles = (self._comparer.neutral(_target(payload)) for payload in (take.start.payload, call.payload))
        return take.start.type == call.type and len(set(titles)) == 1

    def differences(self, take: Take, call: Call) -> Iterator[Difference]:
        return self._comparer.differences(effects.compared(take.start.payload), call.compared)

    def identical(self, call: Call) -> list[Take]:
        """Every take with this request, used or not."""
        if self._by_digest is None:
            self._by_digest = defaultdict(list)
            for take in self._script.takes.values():
                self._by_digest[payload_digest(effects.compared(take.start.payload))].append(take)
        exact = [take for take in self._by_digest.get(call.digest, ()) if take.start.type == call.type]
        return exact or [take for take in self._script.takes.values() if self.same(take, call)]

    def find(self, call: Call, due: Take | None) -> Take | None:
        """The lane's next take if it is this call; else an identical one of another lane, if there is no doubt which.

        `due` is the take whose start the replay is waiting for.
        """
        expected = self.expected(call.lane)
        if expected is not None and self.same(expected, call):
            return expected
        # Where the recording's order was up to the system, a lane may also make its own calls in another order.
        any_lane = self._by_content or self._script.overlapped
        unused = [take for take in self.identical(call) if take.taken_by is None]
        others = [take for take in unused if any_lane or take.start.lane != call.lane]
        if self._by_content or len(others) == 1:
            return others[0] if others else None
        return due if due in others else None

    def closest(self, call: Call, takes: Iterable[Take]) -> Take | None:
        """The take that differs least from the call, among the first few that are alike."""
        best, fewest = None, 0
        for number, take in enumerate(take for take in takes if self.alike(take, call)):
            count = sum(1 for _ in zip(range(20), self.differences(take, call), strict=False))
            if best is None or count < fewest:
                best, fewest = take, count
            if number == 50:
                break
        return best


def _target(payload: Payload) -> str:
    return effects.title(payload).partition(" ")[0] if "command" in payload else effects.title(payload)
