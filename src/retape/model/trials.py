"""What a trial changes in a replay, and what comes of it."""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec

from retape.model.errors import InvalidInput

# Each kind of fault, and how a report names it.
FAULTS = {
    "429": "a 429",
    "500": "a 500",
    "timeout": "a timeout",
    "drop": "a dropped connection",
    "cut": "a cut stream",
    "raise": "a failure",
}

# A trial's outcome is the first of these that applies.
Kind = Literal["hung", "repeated", "crashed", "unanswered", "different", "same"]
KINDS: tuple[Kind, ...] = ("hung", "repeated", "crashed", "unanswered", "different", "same")
FINDINGS: tuple[Kind, ...] = ("hung", "repeated", "crashed", "different")


class Baseline(msgspec.Struct, frozen=True):
    """Where a replay with nothing changed differs from the recording. No trial is blamed for that."""

    # Its lines of output, unless they are the recorded ones.
    output: list[str] | None = None
    files: list[str] = []


class Variation(msgspec.Struct, frozen=True):
    """A `fault` at the call that starts at `seq`, or the seed of an `order`. With neither, nothing is changed."""

    fault: str | None = None
    seq: int | None = None
    order: int | None = None

    @property
    def flags(self) -> list[str]:
        if self.fault is not None:
            return ["--fault", f"{self.fault}@{self.seq}"]
        return [] if self.order is None else ["--order", str(self.order)]


class Tried(msgspec.Struct):
    outcome: Kind = "same"
    # A clause such as "charge_card ran twice", and lines that say more.
    what: str = ""
    detail: str = ""
    # Only from a trial that changed nothing.
    baseline: Baseline | None = None

    @property
    def is_finding(self) -> bool:
        return self.outcome in FINDINGS

    def add(self, outcome: Kind, what: str, detail: str = "") -> None:
        """Note something that applies. What is already noted stays, unless this outcome comes before it."""
        if KINDS.index(outcome) < KINDS.index(self.outcome):
            self.outcome, self.what, self.detail = outcome, what, detail


def read_faults(text: str) -> tuple[str, ...]:
    kinds = tuple(dict.fromkeys(kind.strip().lower() for kind in text.split(",")))
    if (unknown := next((kind for kind in kinds if kind not in FAULTS), None)) is not None:
        raise InvalidInput(f"the faults are {', '.join(FAULTS)}, not {unknown!r}")
    return kinds


def read_fault(text: str) -> Variation:
    found = re.fullmatch(r"([^@,]*)@([0-9]{1,15})", text.strip())
    if found is None:
        raise InvalidInput(f"--fault takes KIND@SEQ, such as 500@9, not {text!r}")
    return Variation(read_faults(found[1])[0], int(found[2]))


# An outcome is printed in a column of this width.
OUTCOME_WIDTH = 11


def indented(lines: Iterable[str]) -> str:
    """The text that follows an outcome in its column."""
    return "\n".join(filter(None, lines)).replace("\n", "\n" + " " * OUTCOME_WIDTH)
