"""An analysis as tables, for a terminal or in Markdown. Recorded text is made inert, and escaped where it is markup."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from retape.analysis.report import Findings, Latency
from retape.model.excerpt import one_line
from retape.wire.prices import dollars

_MOST_ROWS = 20
_MARKUP = re.compile(r"[\\`*_{}\[\]<>|~&!$#@]|:(?=//)|(?<=www)\.")
_NOTHING = "There are no events to analyze."


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    # How many rows there would be with none left out.
    total: int = 0


class _Seconds(float):
    def __str__(self) -> str:
        return f"{self * 1000:.1f} ms" if 0 < self < 1 else f"{self:,.2f} s"


def _when(timestamp: float | None) -> str:
    return datetime.fromtimestamp(min(max(timestamp or 0, 0), 2**37), UTC).strftime("%Y-%m-%d %H:%M:%SZ")


def _latencies(title: str, subject: str, found: dict[str, Latency]) -> Table:
    rows = [(name, at.count, *map(_Seconds, (at.p50, at.p90, at.p95, at.p99, at.max))) for name, at in found.items()]
    return Table(title, (subject, "Calls", "p50", "p90", "p95", "p99", "Max"), rows)


def _tables(analysis: Findings) -> Iterator[Table]:
    summary, patterns, performance, said = msgspec.structs.astuple(analysis)
    facts = {
        "Events": summary.total_events,
        "Sessions": len(summary.sessions_involved),
        "Most active session": patterns.most_active_session,
        "First event": _when(summary.first_event),
        "Time span": _Seconds(summary.time_span),
        "Events a second": f"{patterns.average_event_rate:,.2f}" if summary.time_span else "-",
        "User turns": said.user_turns,
        "Model calls": said.model_calls,
        "Tool calls": said.tool_calls,
        "HTTP calls": said.http_calls,
        "Tokens": said.token_usage.total_tokens,
        "Cost": dollars(said.cost_usd),
        "Errors": performance.error_count,
    }
    yield Table("Summary", ("Figure", "Value"), [(name, _cell(value)) for name, value in facts.items()])
    yield Table("Event types", ("Type", "Count"), list(summary.event_types.items()))
    sequences = [(" → ".join(each.sequence), each.count) for each in patterns.common_event_sequences]
    yield Table("Common sequences", ("Sequence", "Count"), sequences)
    yield Table("Tool calls", ("Tool", "Calls"), list(said.tool_names.items()))
    loops = [
        (" → ".join(map("{}({})".format, loop.tools, loop.arguments)), loop.count, loop.session, loop.seq)
        for loop in patterns.loops
    ]
    yield Table("Loops", ("Calls", "Times", "Session", "Seq"), loops)
    slowest = [(o.type, o.name, _Seconds(o.duration), o.session, o.seq) for o in performance.slowest_operations]
    title = f"Slowest operations (over {performance.slow_threshold:g} s)"
    yield Table(title, ("Type", "Name", "Duration", "Session", "Seq"), slowest, performance.slow_count)
    errors = [(each.type, each.error, each.session, each.seq) for each in performance.error_events]
    yield Table("Errors", ("Type", "Error", "Session", "Seq"), errors, performance.error_count)
    estimated = ", estimated from the event before each reply" * bool(performance.estimated_latencies)
    yield _latencies(f"Model latency{estimated}", "Model", performance.model_latency)
    yield _latencies("Time to first token", "Model", performance.time_to_first_token)
    yield _latencies("Tool latency", "Tool", performance.tool_latency)
    tokens = [
        (model, *msgspec.structs.astuple(used), dollars(said.cost_by_model.get(model)))
        for model, used in said.tokens_by_model.items()
    ]
    yield Table("Tokens", ("Model", "Input", "Output", "Cached", "Reasoning", "Total", "Cost"), tokens)


def _cell(value: object) -> str:
    return f"{value:,}" if type(value) is int else one_line(str(value), 90)


class _Laid(NamedTuple):
    title: str
    # The headings, then the rows.
    cells: list[list[str]]
    numeric: list[bool]
    more: str


def _laid_out(analysis: Findings) -> Iterator[_Laid]:
    for title, headings, rows, total in _tables(analysis):
        if rows:
            shown = rows[:_MOST_ROWS]
            cells = [list(headings), *([_cell(value) for value in row] for row in shown)]
            left = max(total, len(rows)) - len(shown)
            numeric = [isinstance(value, int | float) for value in rows[0]]
            yield _Laid(title, cells, numeric, f"… and {left:,} more" if left else "")


def as_text(analysis: Findings) -> str:
    if not analysis.summary.total_events:
        return _NOTHING
    blocks = []
    for title, cells, numeric, more in _laid_out(analysis):
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        headings, *rows = cells
        # The summary's rows name themselves.
        if title != "Summary":
            rows = [headings, ["─" * width for width in widths], *rows]
        lines = [
            "  ".join(c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric, strict=True))
            for row in rows
        ]
        blocks.append("\n".join([title, *(f"  {line}".rstrip() for line in [*lines, more] if line)]))
    return "\n\n".join(blocks)


def as_markdown(analysis: Findings) -> str:
    blocks = ["# Analysis"]
    if not analysis.summary.total_events:
        return "\n\n".join([*blocks, _NOTHING])
    for title, cells, numeric, more in _laid_out(analysis):
        rows = [[_MARKUP.sub(r"\\\g<0>", cell) for cell in row] for row in cells]
        rows.insert(1, ["---:" if right else "---" for right in numeric])
        blocks += filter(None, [f"## {title}", "\n".join(f"| {' | '.join(row)} |" for row in rows), more])
    return "\n\n".join(blocks)
