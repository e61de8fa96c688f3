"""What a comparison found, and the words for it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from retape.base.terminal import counted
from retape.model.event import MAIN_LANE
from retape.model.excerpt import one_line
from retape.wire.prices import dollars

_MARKS = {"added": "+", "missing": "-", "changed": "~"}


class Change(msgspec.Struct, frozen=True):
    """One field that differs. `excerpt` has its two values cut down to the changed words."""

    path: str
    a: Any
    b: Any
    excerpt: tuple[str, str]


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    """A step that only B has (added), that only A has (missing), or that both have in different forms (changed)."""

    kind: Literal["added", "missing", "changed"]
    type: str
    title: str
    lane: str = MAIN_LANE
    seq_a: int | None = None
    seq_b: int | None = None
    location: str | None = None
    changes: tuple[Change, ...] = ()

    @property
    def where(self) -> str:
        seqs = [f"{side} {seq}" for side, seq in (("A", self.seq_a), ("B", self.seq_b)) if seq is not None]
        return ", ".join(seqs) or "the end"


class Side(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    name: str | None
    steps: int
    input_tokens: int
    output_tokens: int
    seconds: float
    cost_usd: float | None = None


class Diff(msgspec.Struct, frozen=True, kw_only=True):
    """`str()` gives the report."""

    same: bool
    differences: tuple[Difference, ...]
    a: Side
    b: Side

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self, most: int | None = None) -> Iterator[str]:
        if self.same:
            yield f"The same: {counted(self.a.steps, 'step')} in each."
        else:
            yield from _in_full(self.differences[0])
            counts: Counter[str] = Counter(found.kind for found in self.differences)
            yield ", ".join(f"{counts[kind]:,} {kind}" for kind in _MARKS) + ":"
            yield from map(_in_brief, self.differences[:most])
            if most is not None and len(self.differences) > most:
                yield f"… and {len(self.differences) - most:,} more; see --all"
        yield ""
        for label, field in (("tokens in", "input_tokens"), ("tokens out", "output_tokens"), ("seconds", "seconds")):
            old, new = getattr(self.a, field), getattr(self.b, field)
            digits = ",.2f" if field == "seconds" else ","
            yield f"{label:10}  {old:{digits}} → {new:{digits}} ({new - old:+{digits}})"
        old, new = self.a.cost_usd, self.b.cost_usd
        if old or new:
            change = "" if old is None or new is None else f" ({'+' * (new >= old)}{dollars(new - old)})"
            yield f"{'cost':10}  {dollars(old)} → {dollars(new)}{change}"


def _in_full(found: Difference) -> Iterator[str]:
    lane = "" if found.lane == MAIN_LANE else f", lane {found.lane}"
    place = f", {found.location}" if found.location else ""
    yield one_line(f"First difference at {found.where} ({found.type}){lane}{place}", 400)
    yield ""
    for change in found.changes[:5]:
        yield from (f"  {one_line(change.path, 200)}", f"    A  {change.excerpt[0]}", f"    B  {change.excerpt[1]}")
    if not found.changes:
        yield f"  only in {'B' if found.kind == 'added' else 'A'}: {found.title}"
    yield ""


def _in_brief(found: Difference) -> str:
    line = f"{_MARKS[found.kind]} {found.where:14} {one_line(found.type, 60)}  "
    if not found.changes:
        return line + found.title
    first, more = found.changes[0], len(found.changes) - 1
    was, now = (one_line(text, 80) for text in first.excerpt)
    if found.type == "tool:call":
        line += f"{found.title.partition('(')[0]}  "
    line += f"{one_line(first.path, 80)}: {was} → {now}"
    return f"{line} (and {more} more)" if more else line
