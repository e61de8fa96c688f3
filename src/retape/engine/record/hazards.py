"""Collects a run's hazards: what the program did that a replay cannot answer from the session."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from retape.base import frames
from retape.engine.record.commits import Commits
from retape.engine.runtime.gate import Gate
from retape.engine.runtime.lanes import Lane, unrecorded
from retape.model.frozen import printable
from retape.model.manifest import Hazard
from retape.model.redaction import Redactor

_MOST_OF_A_CAUSE = 500
# Each of the first few of a cause is stored at once, in case the program is killed. The rest are stored at the end.
_STORED_AT_ONCE = 10


class Hazards:
    def __init__(self, gate: Gate, commits: Commits, redactor: Redactor) -> None:
        self.found: dict[tuple[str, str], Hazard] = {}
        self._counts: Counter[str] = Counter()
        self._lock = gate.lock
        self._commits = commits
        self._redactor = redactor

    def add(self, lane: Lane, kind: Any, what: str, remedy: str) -> None:
        key = (kind, what := self._redactor.text(printable(what)))
        if self._commits.writing and key not in self.found and self._counts[remedy] < _MOST_OF_A_CAUSE:
            self._counts[remedy] += 1
            location = lane.waiting_at[0] if lane.waiting_at else frames.location() or lane.origin
            self.found[key] = Hazard(kind=kind, what=what, location=location, remedy=remedy)
            if self._counts[remedy] <= _STORED_AT_ONCE and len(self._counts) <= _STORED_AT_ONCE:
                with self._lock, unrecorded():
                    self._commits.journal.describe(hazards=tuple(self.found.values()))

    def lost(self, lane: Lane, problems: Sequence[str]) -> None:
        """Parts of a value could not be stored."""
        for problem in problems[:3]:
            self.add(lane, "value", problem, "A replay gets a stand-in. Return plain data or a dataclass instead.")
