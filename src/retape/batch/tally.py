"""The results of many replays. They wait in a temporary file, and memory holds a few numbers for each session.

What is read back is in the order in which the sessions were picked, whichever finished first.
"""

import tempfile
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from retape.batch import causes
from retape.batch.causes import Cause
from retape.engine.runtime.outcome import Divergence
from retape.model.errors import RetapeError
from retape.model.frozen import printable

Status = Literal["passed", "diverged", "timeout", "error", "skipped", "unfinished"]


class Picked(NamedTuple):
    id: str
    name: str | None = None
    event_count: int = 0


class Failure(msgspec.Struct):
    """The first divergence of a session that has this cause."""

    cause: Cause
    summary: str
    divergence: Divergence


class Result(msgspec.Struct):
    """`output` is the end of what the program printed, and is kept only if something went wrong."""

    status: Status
    reason: str | None = None
    seconds: float = 0.0
    failures: list[Failure] = []
    notices: list[str] = []
    output: str = ""
    # The id of the session that holds the accepted changes.
    accepted: str | None = None
    # Why it ran without the seal, if it did.
    unsealed: str | None = None
    # JSON data, from a job that does more than replay.
    extra: Any = None

    def __post_init__(self) -> None:
        self.reason = self.reason and printable(self.reason)


class Finding(NamedTuple):
    """`sessions` and `example` are indexes of picked sessions. The example is the shortest."""

    number: int
    sessions: list[int]
    example: int
    # How many different changes of words it covers.
    variants: int


class Tally:
    """A session is unfinished until it is given its one result."""

    def __init__(self, picked: Sequence[Picked]) -> None:
        self.picked = picked
        self.counts: Counter[Status] = Counter({"unfinished": len(picked)})
        # Why the run ended early, if it did.
        self.stopped: str | None = None
        self.unsealed: str | None = None
        self.findings: list[Finding] = []
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets = array("q", [-1]) * len(picked)
        self._causes: dict[bytes, Cause] = {}
        self._sessions: dict[bytes, list[int]] = {}
        self._numbers: dict[bytes, int] = {}

    def close(self) -> None:
        self._file.close()

    def add(self, index: int, result: Result) -> None:
        assert self._offsets[index] < 0
        try:
            offset = self._file.seek(0, 2)
            self._file.write(msgspec.json.encode(result) + b"\n")
            self._file.flush()
        except OSError as error:
            raise RetapeError(f"cannot keep results in {tempfile.gettempdir()}: {error.strerror}") from None
        self._offsets[index] = offset
        self.counts["unfinished"] -= 1
        self.counts[result.status] += 1
        self.unsealed = self.unsealed or result.unsealed
        for failure in result.failures:
            cause = failure.cause
            self._causes[cause.key] = min(cause, self._causes.get(cause.key, cause))
            self._sessions.setdefault(cause.key, []).append(index)

    def conclude(self) -> None:
        """Work out the findings, the widest first."""
        groups = causes.join({cause: len(self._sessions[key]) for key, cause in self._causes.items()})
        found = [(sorted({index for each in group for index in self._sessions[each.key]}), group) for group in groups]
        found.sort(key=lambda pair: (-len(pair[0]), pair[0][0]))
        for number, (sessions, group) in enumerate(found, 1):
            example = min(sessions, key=lambda index: self.picked[index].event_count)
            self.findings.append(Finding(number, sessions, example, len(group)))
            self._numbers |= {cause.key: number for cause in group}

    def result(self, index: int) -> Result:
        if self._offsets[index] < 0:
            return Result("unfinished", self.stopped)
        self._file.seek(self._offsets[index])
        return msgspec.json.decode(self._file.readline(), type=Result)

    def results(self) -> Iterator[tuple[Picked, Result]]:
        return ((session, self.result(index)) for index, session in enumerate(self.picked))

    def finding_of(self, failure: Failure) -> int:
        return self._numbers[failure.cause.key]

    def example(self, finding: Finding) -> Failure:
        return next(each for each in self.result(finding.example).failures if self.finding_of(each) == finding.number)

    @property
    def exit_code(self) -> int:
        """As diff(1) has it. To have replayed nothing is trouble too."""
        counts = self.counts
        if counts["error"] or counts["unfinished"] or counts["skipped"] == len(self.picked):
            return 2
        return 1 if counts["diverged"] or counts["timeout"] else 0
