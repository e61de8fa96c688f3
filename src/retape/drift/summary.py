"""The outcome of a comparison. Its JSON form is `summary.json`."""

from typing import Any

import msgspec

from retape.drift.cells import Cell
from retape.drift.classify import CLASSES, Difference

NEVER = "never"


class TranscriptDrift(msgspec.Struct):
    """`drift`, `differences`, `unstable` and each side's `cells` have one item for each turn."""

    transcript_path: str
    name: str
    user_turn_count: int = 0
    drift: list[str] = []
    first_drift_at_turn: int | None = None
    differences: list[Difference | None] = []
    unstable: list[list[str]] = []
    token_change: int = 0
    sessions: dict[str, str] = {}
    warnings: list[str] = []
    error: str | None = None
    cells: dict[str, list[Cell]] = {}


class Summary(msgspec.Struct):
    """`ok` is false if a transcript could not be run, or a turn's class is `fail_on` or worse."""

    runtimes: tuple[str, str]
    provider_mode: str
    repeat: int
    fail_on: str
    ok: bool = True
    transcripts: list[TranscriptDrift] = []

    def fails(self, kind: str) -> bool:
        return self.fail_on != NEVER and CLASSES.index(kind) <= CLASSES.index(self.fail_on)


def plain(outcome: Summary | TranscriptDrift) -> Any:
    """As JSON data."""
    return msgspec.json.decode(msgspec.json.encode(outcome))
