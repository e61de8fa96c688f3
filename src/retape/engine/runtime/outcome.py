"""How a run ended, and how that is reported."""

import shlex
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from retape.model.compare import ABSENT, Difference
from retape.model.errors import RetapeError
from retape.model.excerpt import excerpts, inert, one_line
from retape.model.manifest import Hazard, Manifest
from retape.model.trials import Tried

Code = Literal[
    "event_type_mismatch", "event_payload_mismatch", "event_missing", "event_unexpected", "nondeterministic_underflow"
]


Mode = Literal["strict", "lenient", "accept"]

NOTICE = "notice"
ENDED_DIFFERENTLY = "every effect matched, but the program ended in another way"
_MOST_LINES = 5
_HAZARDS = "A replay cannot answer these from the session"
_IN_CHILD = "Make the call in the main process, or start the child inside a function marked @retape.tool."


class Divergence(msgspec.Struct, frozen=True, kw_only=True):
    """`location` is the innermost user frame as `file:line`; `frames` has them all, with their functions."""

    code: Code
    seq: int | None = None
    type: str | None = None
    lane: str | None = None
    path: str | None = None
    expected: Any = None
    observed: Any = None
    location: str | None = None
    frames: tuple[str, ...] = ()
    detail: str = ""
    # The two sides, cut down to the changed words.
    excerpt: tuple[str, str] | None = None


def divergence(code: Code, frames: list[str], difference: Difference | None = None, **fields: Any) -> Divergence:
    if difference is not None:
        path, expected, observed = difference
        fields["excerpt"] = excerpts(expected, observed)
        sides = {"expected": expected, "observed": observed}
        fields |= {"path": path or None} | {side: None if value is ABSENT else value for side, value in sides.items()}
    location = frames[0].rpartition(" in ")[0] or frames[0] if frames else None
    return Divergence(code=code, location=location, frames=tuple(frames), **fields)


class Outcome(msgspec.Struct, kw_only=True):
    # The session that was replayed, and the one that was written.
    replayed: Manifest | None = None
    recorded: Manifest | None = None
    divergences: list[Divergence] = []
    notices: list[str] = []
    # Lines that only inform, such as where a file was held back.
    remarks: list[str] = []
    # What may explain a divergence.
    hints: list[str] = []
    matched: int = 0
    # What made a fork go live, unless it was told where to.
    parted: Divergence | None = None
    # The calls of a fork that its session does not hold, and that were made live or given the nearest answer.
    missed: list[str] = []
    # The replay reached the end of a session that was cut short, and stopped the program there.
    stopped_at_end: bool = False
    # Why the command ran without the seal, if it did.
    unsealed: str | None = None
    # What came of a trial. Its divergences are those from before it departed from the recording.
    trial: Tried | None = None

    @property
    def ok(self) -> bool:
        return not self.divergences

    def fail_on_notices(self) -> None:
        """What `--exact` asks for."""
        if self.ok and self.replayed is not None:
            seq = self.replayed.event_count
            self.divergences = [
                divergence("event_payload_mismatch", [], seq=seq, type=NOTICE, detail=one) for one in self.notices
            ]

    def differ_at_end(self, path: str, expected: str | None, observed: str | None, detail: str) -> None:
        """Add a divergence that no one event shows. The two sides are left out unless both are known."""
        difference = None if expected is None or observed is None else Difference(path, expected, observed)
        self.divergences.append(divergence("event_payload_mismatch", [], difference, type="file", detail=detail))

    def report(self, session: str | None = None) -> str:
        """The divergences, for people. `session` is what to call the session in a command."""
        blocks = [_describe(found, first=not number) for number, found in enumerate(self.divergences)]
        blocks += map(inert, self.hints)
        if self.divergences and self.divergences[0].type == NOTICE:
            blocks = [inert(found.detail) for found in self.divergences]
            blocks.append("Every call matched, but an exact replay fails on a notice.")
        elif self.replayed is not None:
            count = f"{self.matched} of {self.replayed.event_count} events matched."
            fork = f" To go live from here: retape fork {shlex.quote(session or self.replayed.label)}"
            blocks.append(inert(count if self.replayed.capture.proxy else count + fork))
        return "\n\n".join(blocks)


def _describe(found: Divergence, *, first: bool) -> str:
    where = f", {found.frames[0]}" if found.frames else ""
    event = "" if found.seq is None else f" at event {found.seq}"
    kind = f" ({found.type})" if found.type else ""
    opening = "Replay diverged" if first else "It also diverged"
    if found.code == "nondeterministic_underflow" and not first:
        opening = "A reading was missing"
    lines = [one_line(f"{opening}{event}{kind}{where}", 400)]
    lines += [f"  called from {one_line(frame, 200)}" for frame in found.frames[1:9]]
    lines.append("")
    if found.excerpt is not None:
        lines += [f"  {one_line(found.path, 200)}"] if found.path else []
        lines += [f"    recorded  {found.excerpt[0]}", f"    now       {found.excerpt[1]}", ""]
    lines += [f"  {one_line(line, 400)}" for line in f"{found.code}: {found.detail}".removesuffix(": ").split("\n")]
    return "\n".join(lines)


def describe_unsealed(why: str | None) -> str:
    """A sentence to end a verdict with, or nothing."""
    return f" It was not sealed ({why}), so only Python's own connections were guarded." if why else ""


def list_hazards(hazards: Sequence[Hazard]) -> str:
    """All of them, with one remedy for each cause."""
    lines = [f"{_HAZARDS}:"]
    for remedy, alike in _by_remedy(hazards).items():
        lines += [*(f"  {one_line(_located(hazard), 300)}" for hazard in alike), f"    {one_line(remedy, 300)}"]
    return "\n".join(lines)


def describe_hazards(hazards: Sequence[Hazard]) -> str:
    """At most five lines: a heading, and one for each of the first causes."""
    lines, shown = [], 0
    for remedy, alike in list(_by_remedy(hazards).items())[: _MOST_LINES - 1]:
        named = "; ".join(one_line(_located(hazard), 300) for hazard in alike[:3])
        more = f"; and {len(alike) - 3:,} more" if alike[3:] else ""
        lines.append(f"  {named}{more}. {one_line(remedy, 300)}")
        shown += len(alike[:3])
    rest = f" (`retape show` lists all {len(hazards):,})" if shown < len(hazards) else ""
    return "\n".join([f"{_HAZARDS}{rest}:", *lines])


def describe_notices(notices: Sequence[str], how_to_list: str) -> list[str]:
    """At most five lines. If the notices need more, each is put on one line, and those that are left are counted."""
    if sum(notice.count("\n") + 1 for notice in notices) <= _MOST_LINES:
        return list(notices)
    lines = [" ".join(map(str.strip, notice.split("\n"))) for notice in notices]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"There are {len(lines) - _MOST_LINES + 1:,} more notices. {how_to_list}"]
    return lines


def _by_remedy(hazards: Sequence[Hazard]) -> dict[str, list[Hazard]]:
    groups: dict[str, list[Hazard]] = {}
    for hazard in hazards:
        groups.setdefault(hazard.remedy, []).append(hazard)
    return groups


def _located(hazard: Hazard) -> str:
    return f"{hazard.location}: {hazard.what}" if hazard.location else hazard.what


def child_hazard(location: str) -> Hazard:
    what = "a child Python process reached outside, unrecorded"
    return Hazard(kind="process", what=what, location=location or None, remedy=f"A replay refuses this. {_IN_CHILD}")


def child_divergence(location: str) -> Divergence:
    detail = f"a child Python process tried to reach outside, and a replay is offline\n{_IN_CHILD}"
    return divergence("event_unexpected", [location] if location else [], detail=detail)


class ReplayDiverged(RetapeError, AssertionError):
    """A replay asked for something other than what was recorded. `divergences` has the details."""

    def __init__(self, report: str, divergences: list[Divergence] | None = None) -> None:
        super().__init__(report)
        self.divergences = divergences or []
