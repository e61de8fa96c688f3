"""Finds the recorded effect that answers a call."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

from retape.engine.core.session_index import RecordedEffect, SessionIndex
from retape.model import effects, headers
from retape.model.compare import Comparer, Difference
from retape.model.event import MAIN_LANE
from retape.model.frozen import Payload
from retape.model.hashes import payload_digest
from retape.model.manifest import Manifest


def compared(request: Payload, manifest: Manifest) -> Payload:
    """The part of a request that counts in this session."""
    counted, capture = effects.compared(request), manifest.capture
    # Whoever made an imported recording has filtered its headers.
    if "headers" in request and manifest.format_version > 1 and (capture.proxy or not capture.by_content):
        counted["headers"] = headers.compared(request, has_readings=not capture.by_content)
    return counted


class Call:
    """What the program asked for: an event type and a redacted, frozen payload."""

    def __init__(self, lane: str, type: str, payload: Payload, manifest: Manifest) -> None:
        self.lane = lane
        self.type = type
        self.payload = payload
        self.compared = compared(payload, manifest)
        self.digest = payload_digest(self.compared)


class Matcher:
    def __init__(self, index: SessionIndex, comparer: Comparer, manifest: Manifest) -> None:
        self._index = index
        self._comparer = comparer
        self._manifest = manifest
        self._by_content = manifest.capture.by_content
        self._lanes: dict[str, deque[RecordedEffect]] = defaultdict(deque)
        self._by_digest: dict[bytes, list[RecordedEffect]] | None = None
        # The last effect that a lane has taken from a recorded lane, by the names of the two.
        self._last_taken: dict[tuple[str, str], int] = {}
        # Is given an effect that a call would take out of its lane's order, and says whether it may.
        self.may_go_back: Callable[[RecordedEffect], bool] = lambda recorded: False
        for recorded in index.by_start.values():
            self._lanes[self._lane(recorded.start.lane, recorded.background)].append(recorded)

    def _lane(self, name: str, background: bool = False) -> str:
        return "background" if background else "" if self._by_content else name

    def unused(self, lane: str, *, background: bool = False) -> Iterator[RecordedEffect]:
        candidates = self._lanes.get(self._lane(lane, background), deque())
        while candidates and candidates[0].taken_by is not None:
            candidates.popleft()
        return (recorded for recorded in candidates if recorded.taken_by is None)

    def expected(self, lane: str) -> RecordedEffect | None:
        return next(self.unused(lane), None)

    def same(self, recorded: RecordedEffect, call: Call) -> bool:
        if recorded.start.type != call.type:
            return False
        request = compared(recorded.start.payload, self._manifest)
        return payload_digest(request) == call.digest or self._comparer.same(request, call.compared)

    def alike(self, recorded: RecordedEffect, call: Call) -> bool:
        """Whether they go to the same endpoint, tool or program, whatever they carry."""
        titles = (self._comparer.neutral(_target(payload)) for payload in (recorded.start.payload, call.payload))
        return recorded.start.type == call.type and len(set(titles)) == 1

    def differences(self, recorded: RecordedEffect, call: Call) -> Iterator[Difference]:
        return self._comparer.differences(compared(recorded.start.payload, self._manifest), call.compared)

    def identical(self, call: Call) -> list[RecordedEffect]:
        """Every recorded effect with this request, used or not."""
        if self._by_digest is None:
            self._by_digest = defaultdict(list)
            for recorded in self._index.by_start.values():
                self._by_digest[payload_digest(compared(recorded.start.payload, self._manifest))].append(recorded)
        exact = [recorded for recorded in self._by_digest.get(call.digest, ()) if recorded.start.type == call.type]
        return exact or [recorded for recorded in self._index.by_start.values() if self.same(recorded, call)]

    def find(self, call: Call, due: RecordedEffect | None) -> RecordedEffect | None:
        """The lane's next effect if it is this call, or else an identical one of another lane, if that is unambiguous.

        A lane's calls keep their order, whichever lane makes them now. `due` is the effect that the replay waits for.
        """
        found = self._find(call, due)
        if found is None or self._by_content:
            return found
        is_back = found.start.seq < self._last_taken.get((call.lane, found.start.lane), -1)
        # Workers that share a queue may take each other's jobs, and so skip their own. Nothing takes the main lane's.
        skips = call.lane == found.start.lane == MAIN_LANE and found is not self.expected(MAIN_LANE)
        return found if not (is_back or skips) or self.may_go_back(found) else None

    def _find(self, call: Call, due: RecordedEffect | None) -> RecordedEffect | None:
        expected = self.expected(call.lane)
        if expected is not None and self.same(expected, call):
            return expected
        any_lane = self._by_content or self._index.overlapped
        unused = [recorded for recorded in self.identical(call) if recorded.taken_by is None]
        others = [recorded for recorded in unused if any_lane or recorded.start.lane != call.lane]
        if self._by_content or len(others) == 1:
            return others[0] if others else None
        return due if due in others else None

    def take(self, recorded: RecordedEffect, lane: str) -> None:
        recorded.taken_by = lane
        if not recorded.background:
            self._last_taken[lane, recorded.start.lane] = recorded.start.seq

    def closest(self, call: Call, candidates: Iterable[RecordedEffect]) -> RecordedEffect | None:
        """The effect that differs least from the call, among the first few that are alike."""
        best, fewest = None, 0
        for number, recorded in enumerate(recorded for recorded in candidates if self.alike(recorded, call)):
            count = sum(1 for _ in zip(range(20), self.differences(recorded, call), strict=False))
            if best is None or count < fewest:
                best, fewest = recorded, count
            if number == 50:
                break
        return best


def _target(payload: Payload) -> str:
    return effects.title(payload).partition(" ")[0] if "command" in payload else effects.title(payload)
