"""Two sessions, or two runtimes' turns, as lines with a side each."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from retape.analysis.diff import Difference
from retape.analysis.diff.compare import aligned, title_of
from retape.analysis.diff.steps import Step
from retape.model.alignment import align, gaps
from retape.model.excerpt import as_texts, spell, value_of
from retape.model.manifest import Session
from retape.viewer.rows import brief
from retape.viewer.words import Run, marked

LINES_IN_PAGE = 50


class Side(msgspec.Struct):
    seq: int | None
    type: str
    title: str


class Line(msgspec.Struct, omit_defaults=True):
    """`kind` is that of a Difference, or "same". A change is a path, and its value on each side."""

    kind: str
    a: Side | None
    b: Side | None
    changes: list[tuple[str, list[Run], list[Run]]] = []


class Comparison:
    """Words are marked only in the pages that are asked for."""

    def __init__(self, a: Session, b: Session, ignore: Iterable[str]) -> None:
        result, pairs = aligned(a, b, ignore)
        due = deque(result.differences)
        self._lines: list[tuple[Step | None, Step | None, Difference | None]] = []
        for old, new in pairs:
            differs = due and (due[0].seq_a, due[0].seq_b) == (old and old.event.seq, new and new.event.seq)
            self._lines.append((old, new, due.popleft() if differs else None))
        # How the runs ended belongs to no step.
        self._lines += ((None, None, found) for found in due)
        self.page_count = -(-len(self._lines) // LINES_IN_PAGE)
        self.summary = {
            "a": result.a,
            "b": result.b,
            "count": len(self._lines),
            "pageSize": LINES_IN_PAGE,
            "differences": [at for at, (*_, found) in enumerate(self._lines) if found],
        }

    def page(self, number: int) -> list[Line]:
        return [_line(*each) for each in self._lines[number * LINES_IN_PAGE : (number + 1) * LINES_IN_PAGE]]


def _line(old: Step | None, new: Step | None, found: Difference | None) -> Line:
    a, b = (Side(step.event.seq, step.type, brief(title_of(step))) if step else None for step in (old, new))
    if found is None:
        return Line("same", a, b)
    if a is None and b is None:
        a = b = Side(None, found.type, found.title)
    return Line(
        found.kind, a, b, [change(one.path, *map(value_of, (one.a, one.b), one.excerpt)) for one in found.changes]
    )


def change(path: str, old: Any, new: Any) -> tuple[str, list[Run], list[Run]]:
    texts = as_texts(old, new, indent=1)
    # Word by word, `1` would be left unmarked in `"1"`.
    is_whole = type(old) is not type(new) and not isinstance(old, dict | list) and not isinstance(new, dict | list)
    return (path, [(texts[0], True)], [(texts[1], True)]) if is_whole else (path, *marked(*texts))


def turn_lines(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[Line]:
    """`a` and `b` are cells of a drift summary."""
    old, new = list(_doings(a)), list(_doings(b))
    pairs = align([label for label, _ in old], [label for label, _ in new])
    lines: list[Line] = []
    lone = {(left.stop, right.stop): (left, right) for left, right in gaps(pairs, len(old), len(new))}
    for x, y in (*pairs, (len(old), len(new))):
        left, right = lone.get((x, y), ((), ()))
        lines += (Line("missing", Side(None, *old[at]), None) for at in left)
        lines += (Line("added", None, Side(None, *new[at])) for at in right)
        if x < len(old) and old[x] == new[y]:
            lines.append(Line("same", Side(None, *old[x]), Side(None, *new[y])))
        elif x < len(old):
            side = Side(None, old[x][0], "")
            lines.append(Line("changed", side, side, [("", *marked(old[x][1], new[y][1]))]))
    return lines


def _doings(cell: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for call in cell["tool_calls"]:
        yield f"call {call['name']}", spell(call["arguments"])
        if (result := call["result"]) is not None:
            failed = "failed: " if result["is_error"] else ""
            code = f"\n(exit {result['exit_code']})" if result.get("exit_code") else ""
            yield f"result of {call['name']}", failed + result["output"] + code
    if cell["final_text"]:
        yield "reply", cell["final_text"]
    yield from (("error", error) for error in cell["errors"])
