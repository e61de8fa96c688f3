"""A summary as text for a terminal, as Markdown, as JSON and as JUnit XML. Recorded text stays text in each."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby

from retape.base.terminal import counted, inert_json
from retape.drift.cells import Cell
from retape.drift.classify import CLASSES, NONE
from retape.drift.summary import Summary, TranscriptDrift
from retape.model import junit
from retape.model.errors import InvalidInput
from retape.model.excerpt import excerpts, inert, one_line, spell
from retape.store.bundle import replacing

_MOST_CALLS = 6
_WIDTH = 160


def make_folder(folder: str) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InvalidInput(f"cannot make the folder {folder}: {error.strerror}") from None


def write_reports(summary: Summary, folder: str) -> None:
    suites = [junit.Suite(result.name, partial(_cases, summary, result)) for result in summary.transcripts]
    contents = {
        "summary.json": inert_json(summary, indent=2) + b"\n",
        "report.md": "\n".join(_markdown(summary)).encode(),
        "junit.xml": b"".join(junit.document("retape drift", suites)),
    }
    for name, content in contents.items():
        with replacing(os.path.join(folder, name)) as file:
            file.write(content)


def headline(result: TranscriptDrift) -> str:
    if result.error:
        return f"not run: {one_line(result.error, 400)}"
    turn = result.first_drift_at_turn
    outcome = "no drift" if turn is None else f"first drift at turn {turn} ({result.drift[turn - 1]})"
    return f"{counted(result.user_turn_count, 'turn')}, {outcome}"


def totals(summary: Summary) -> str:
    counts = Counter(kind for result in summary.transcripts for kind in result.drift)
    classes = ", ".join(f"{counts[kind]:,} {kind}" for kind in reversed(CLASSES) if counts[kind])
    drifted = sum(result.first_drift_at_turn is not None for result in summary.transcripts)
    unstable = sum(bool(names) for result in summary.transcripts for names in result.unstable)
    broken = sum(result.error is not None for result in summary.transcripts)
    text = (
        f"Drift in {drifted} of {len(summary.transcripts)} transcripts. {counted(counts.total(), 'turn')}: {classes}."
    )
    return text + f" Unstable: {counted(unstable, 'turn')}." * bool(unstable) + f" Not run: {broken}." * bool(broken)


def details(summary: Summary, result: TranscriptDrift) -> Iterator[str]:
    """The class of each turn, the change in tokens, and both sides at the first drift and at the first that fails."""
    yield from (f"warning: {one_line(warning, 300)}" for warning in result.warnings[:5])
    if not result.cells:
        return
    spans = [(kind, [turn for turn, _ in run]) for kind, run in groupby(enumerate(result.drift, 1), lambda at: at[1])]
    yield "turns   " + ", ".join(f"{run[0]}{f'-{run[-1]}' * (len(run) > 1)} {kind}" for kind, run in spans)
    used = (f"{name} {sum(cell.usage.total_tokens for cell in cells):,}" for name, cells in result.cells.items())
    yield f"tokens  {', '.join(used)} ({result.token_change:+,})"
    for name in summary.runtimes:
        if turns := [str(turn) for turn, names in enumerate(result.unstable, 1) if name in names]:
            yield f"unstable  {name} differs from itself at turn {', '.join(turns)}"
    failing = next((turn for turn, kind in enumerate(result.drift, 1) if summary.fails(kind)), None)
    for turn in dict.fromkeys(filter(None, (result.first_drift_at_turn, failing))):
        yield ""
        yield from _at_turn(summary, result, turn)
    if result.first_drift_at_turn:
        yield ""
        yield f"To see it all: retape diff {' '.join(result.sessions.values())}"


def _at_turn(summary: Summary, result: TranscriptDrift, turn: int) -> Iterator[str]:
    difference, width = result.differences[turn - 1], max(map(len, summary.runtimes))
    assert difference is not None
    yield f"Turn {turn}: {one_line(result.cells[summary.runtimes[0]][turn - 1].prompt, _WIDTH)}"
    yield f"  {difference.kind} at {one_line(difference.path)}"
    for name, excerpt in zip(summary.runtimes, excerpts(difference.a, difference.b), strict=True):
        yield f"    {name:{width}}  {excerpt}"
    index = re.match(r"tool_calls\[(\d+)", difference.path)
    for name, cells in result.cells.items():
        yield f"  {name}"
        yield from (f"    {line}" for line in _side(cells[turn - 1], int(index[1]) if index else 0))


def _side(cell: Cell, around: int) -> Iterator[str]:
    first = max(0, around - _MOST_CALLS + 1)
    shown = cell.tool_calls[first : first + _MOST_CALLS]
    for index, call in enumerate(shown, first):
        yield one_line(f"[{index}] {call.native_name} {spell(call.native_arguments)}", _WIDTH)
        status = "no result" if call.result is None else "error" if call.result.is_error else "ok"
        yield f"    {status}" + (
            f": {one_line(call.result.output, _WIDTH)}" if call.result and call.result.output else ""
        )
    if hidden := len(cell.tool_calls) - len(shown):
        yield f"and {hidden:,} more"
    for error in cell.errors:
        first_line, *rest = error.split("\n")
        yield f"failed: {one_line(first_line, 2 * _WIDTH)}"
        yield from (f"    {one_line(line, _WIDTH)}" for line in rest[-8:])
    yield f"answer: {one_line(cell.final_text, _WIDTH)}" if cell.final_text else "no answer"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|#~$@]", r"\\\g<0>", one_line(text, 500)).replace("&", "&amp;").replace("<", "&lt;")


def _markdown(summary: Summary) -> Iterator[str]:
    a, b = map(_escaped, summary.runtimes)
    yield from (f"# Drift: {a} against {b}", "", f"{totals(summary)} Provider: {summary.provider_mode}.", "")
    yield "| transcript | turns | first drift at turn | class | change in tokens |"
    yield "| --- | ---: | ---: | --- | ---: |"
    for result in summary.transcripts:
        turn = result.first_drift_at_turn
        kind = "not run" if result.error else result.drift[turn - 1] if turn else NONE
        row = (_escaped(result.name), result.user_turn_count, turn or "-", kind, f"{result.token_change:+,}")
        yield f"| {' | '.join(map(str, row))} |"
    for result in summary.transcripts:
        yield from ("", f"## {_escaped(result.name)}", "", _escaped(headline(result)))
        if body := inert("\n".join(details(summary, result))):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
            yield from ("", f"{fence}text", body, fence)
    yield ""


def _cases(summary: Summary, result: TranscriptDrift) -> Iterator[junit.Case]:
    if result.error:
        yield junit.Case("transcript", verdict="error", message=result.error)
    for turn, kind in enumerate(result.drift if result.cells else (), 1):
        case = junit.Case(f"turn {turn}", max(cells[turn - 1].seconds for cells in result.cells.values()))
        text = "" if kind == NONE else "\n".join(_at_turn(summary, result, turn))
        if summary.fails(kind):
            yield case._replace(verdict="failure", type=kind, message=kind, text=text)
        else:
            yield case._replace(output=text)
