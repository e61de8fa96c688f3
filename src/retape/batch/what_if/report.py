"""The results of `fork --all`, summed up: as text for a terminal, and as the data of the report."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, get_args

import msgspec

from retape.base.terminal import counted
from retape.batch.report import names
from retape.batch.tally import Picked, Tally
from retape.batch.what_if.sides import RAN_TO_END, Side, Sides, Status
from retape.engine.runtime.outcome import describe_unsealed
from retape.model.excerpt import one_line
from retape.wire.prices import dollars, total

_MOST_CAUSES = 20
_MOST_REASONS = 10
_WORDS = {"timeout": "timed out", "error": "could not be forked"}


class Totals(msgspec.Struct):
    """The figures are of the `sessions` whose forks ran to their end. Those `compared` include the stopped ones."""

    sessions: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    model_seconds: float = 0.0
    compared: int = 0
    same_tools: int = 0
    judged: int = 0
    # The mean, in which true counts as 1.
    judge: float | None = None

    def add(self, side: Side, *, with_figures: bool = True) -> None:
        """A control's figures are left out where its fork's are, so that the columns are of the same sessions."""
        self.compared += side.same_tools is not None
        self.same_tools += bool(side.same_tools)
        if with_figures and side.status in RAN_TO_END:
            self.sessions += 1
            self.model_calls += side.model_calls
            self.input_tokens += side.input_tokens
            self.output_tokens += side.output_tokens
            self.cost_usd = total([self.cost_usd, side.cost_usd])
            self.model_seconds = round(self.model_seconds + side.model_seconds, 6)
        if with_figures and side.judge is not None:
            self.judged += 1
            self.judge = (self.judge or 0.0) * ((self.judged - 1) / self.judged) + side.judge / self.judged


class Difference(msgspec.Struct):
    """`count` forks and `control` controls first differ in this way. `sessions` are the ids of the former."""

    cause: str
    count: int = 0
    control: int = 0
    sessions: list[str] = []


class Row(msgspec.Struct, kw_only=True):
    id: str
    name: str | None
    status: Status
    reason: str | None
    fork: str | None = None
    same_tools: bool | None = None
    difference: str | None = None
    judge: bool | float | None = None
    before: Side | None = None
    after: Side | None = None
    control: Side | None = None
    code_changed: bool = False
    output: str = ""


class Summary:
    def __init__(self, tally: Tally, changes: Sequence[str], spent: float | None, *, control: bool) -> None:
        self._tally, self._changes, self.spent = tally, changes, spent
        self.counts: Counter[str] = Counter()
        self.before, self.after, self.control = Totals(), Totals(), Totals() if control else None
        self._differences: dict[str, Difference] = {}
        self._examples: dict[str, Row] = {}
        # The sessions that have each reason for not being compared, under the words that open its line.
        self._reasons: defaultdict[str, list[Picked]] = defaultdict(list)
        self._others: Counter[str] = Counter()
        for row in self.rows():
            self._add(row)
        self.differences = sorted(self._differences.values(), key=lambda each: (-each.count, -each.control))
        for totals in filter(None, (self.after, self.control)):
            totals.judge = totals.judge and round(totals.judge, 10)

    def rows(self) -> Iterator[Row]:
        for session, result in self._tally.results():
            if result.extra is None:
                status = msgspec.convert(result.status, Status)
                yield Row(id=session.id, name=session.name, status=status, reason=result.reason)
                continue
            sides = msgspec.convert(result.extra, Sides)
            after = sides.after
            yield Row(
                id=session.id,
                name=session.name,
                fork=after.id,
                output=result.output,
                **{key: getattr(after, key) for key in ("status", "reason", "same_tools", "difference", "judge")},
                **msgspec.structs.asdict(sides),
            )

    def _add(self, row: Row) -> None:
        self.counts[row.status] += 1
        self._others["code changed"] += row.code_changed
        self._others["unaltered"] += row.status == "finished" and row.after is not None and not row.after.live_calls
        self._note_reason(row, row.status, row.reason, "")
        if row.before is not None and row.status in RAN_TO_END:
            self.before.add(row.before)
        for side, totals in ((row.after, self.after), (row.control, self.control)):
            if side is None or totals is None:
                continue
            totals.add(side, with_figures=row.status in RAN_TO_END)
            self._others.update(reused=side.reused, missed=side.missed, scores=type(side.judge) is float)
            if side.judge_error:
                self._others["error"] += 1
                self._reasons[f"Not judged: {side.judge_error}"].append(Picked(row.id, row.name))
            if side is row.control:
                self._others[side.status] += 1
                self._note_reason(row, side.status, side.reason, "Control ")
            if side.difference is not None:
                found = self._differences.setdefault(side.difference, Difference(side.difference))
                if side is row.control:
                    found.control += 1
                else:
                    found.count += 1
                    found.sessions.append(row.id)
                    self._examples.setdefault(side.difference, row)

    def _note_reason(self, row: Row, status: Status, reason: str | None, prefix: str) -> None:
        if status not in (*RAN_TO_END, "stopped"):
            opening = f"{prefix}{_WORDS.get(status, status)}".capitalize()
            self._reasons[f"{opening}: {one_line(reason or '', 600)}"].append(Picked(row.id, row.name))

    @property
    def exit_code(self) -> int:
        """That a fork differs, or is judged worse, is a result and no failure."""
        counts = self.counts + self._others
        if counts["error"] or self._tally.counts["unfinished"] or self.counts["skipped"] == self.counts.total():
            return 2
        return int(any((self.counts["failed"], self.counts["stopped"], counts["timeout"], counts["unfinished"])))

    def head(self) -> dict[str, Any]:
        """The report, but for its rows."""
        counts = {status: self.counts[status] for status in get_args(Status)}
        return {
            "ok": not self.exit_code,
            "stopped": self._tally.stopped,
            "changes": self._changes,
            "counts": {"sessions": self.counts.total(), **counts},
            "spent_usd": self.spent,
            "before": self.before,
            "after": self.after,
            "control": self.control,
        }

    def causes(self, diff: Callable[[str, str], str]) -> Iterator[str]:
        """`diff` gives the command that compares two sessions."""
        own = [each for each in self.differences if each.count]
        for found in own[:_MOST_CAUSES]:
            example = self._examples[found.cause]
            controls = f" (and {counted(found.control, 'control')})" if self.control else ""
            lines = [f"In {counted(found.count, 'session')}{controls}, {found.cause}."]
            if example.after is not None and example.fork is not None:
                lines += filter(None, [example.after.detail, diff(example.id, example.fork)])
            yield "\n  ".join(lines)
        if own[_MOST_CAUSES:]:
            yield f"Causes not shown: {len(own) - _MOST_CAUSES:,}. --report FILE lists them all."

    def table(self) -> Iterator[str]:
        if not self.after.sessions:
            return
        given = {"before": self.before, "after": self.after, "control": self.control}
        sides = {name: totals for name, totals in given.items() if totals is not None}
        figures: dict[str, Callable[[Totals], str]] = {
            "sessions": lambda side: f"{side.sessions:,}",
            "same tools": lambda side: f"{side.same_tools:,} of {side.compared:,}" * bool(side.compared),
            "model calls": lambda side: f"{side.model_calls:,}",
            "tokens in": lambda side: f"{side.input_tokens:,}",
            "tokens out": lambda side: f"{side.output_tokens:,}",
            "cost": lambda side: dollars(side.cost_usd),
            "model time": lambda side: f"{side.model_seconds:,.1f} s",
            "judge": self._verdict,
        }
        rows = [["", *sides], *([name, *map(cell, sides.values())] for name, cell in figures.items())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *cells in rows:
            if any(cells):
                yield "   ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()

    def _verdict(self, side: Totals) -> str:
        if side.judge is None:
            return ""
        return (
            f"mean {side.judge:.3g}"
            if self._others["scores"]
            else f"{side.judge * side.judged:,.0f} of {side.judged:,}"
        )

    def remarks(self) -> Iterator[str]:
        reasons = sorted(self._reasons.items(), key=lambda pair: -len(pair[1]))
        for reason, sessions in reasons[:_MOST_REASONS]:
            yield f"{reason}\n  {names(sessions, len(sessions))}"
        if reasons[_MOST_REASONS:]:
            yield f"Reasons not shown: {len(reasons) - _MOST_REASONS:,}. --report FILE lists them all."
        if count := self.counts["stopped"]:
            yield (
                f"{counted(count, 'fork')} stopped at a call that the session does not hold, so the figures leave "
                f"{'it' if count == 1 else 'them'} out. For tools, see --on-miss."
            )
        if count := self._others["unaltered"]:
            yield f"In {counted(count, 'session')}, no request to a model changed, so the fork asked none."
        if count := self._others["missed"]:
            yield f"--on-miss answered {counted(count, 'call')} that the sessions do not hold."
        if count := self._others["code changed"]:
            yield f"The code has changed too, so {counted(count, 'control')} cannot show the model's noise alone."
        if self.counts["unfinished"] or self._others["unfinished"]:
            yield "To go on, run the command again. It keeps the forks that have finished."

    def last_line(self) -> str:
        if not self.counts:
            return "No session was picked, so nothing was forked."
        counts = (f"{self.counts[one]:,} {_WORDS.get(one, one)}" for one in get_args(Status) if self.counts[one])
        reused = f" Kept {counted(count, 'fork')} from an earlier run." if (count := self._others["reused"]) else ""
        spent = "What this run cost is unknown." if self.spent is None else f"This run cost {dollars(self.spent)}."
        text = f"{counted(self.counts.total(), 'session')}: {', '.join(counts)}.{reused} {spent}"
        return text + describe_unsealed(self._tally.unsealed)
