"""Names the class of drift between two sides' cells for one turn, and the place where they differ."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import msgspec

from retape.drift.cells import Call, Cell
from retape.model.compare import ABSENT, Comparer
from retape.wire.dialects.loose import mapping, string

# Worst first.
CLASSES = ("failure-mode", "tool-call-shape", "tool-result-shape", "structural", "text-only", "none")
FAILURE, CALLS, RESULTS, STRUCTURAL, TEXT, NONE = CLASSES

_DIAGNOSTIC = re.compile(r"[\w./-]+: ")
_CAT = re.compile(r"cat (?:-- )?([\w./][\w./-]*|<workspace>[\w./-]*)")


class Difference(msgspec.Struct, frozen=True):
    kind: str
    path: str
    a: Any
    b: Any


class Verdict(NamedTuple):
    """`unstable` says of each side whether its runs differed among themselves."""

    difference: Difference | None
    unstable: tuple[bool, bool]


def judge(a: Sequence[Cell], b: Sequence[Cell]) -> Verdict:
    """Drift is what every run of one side differs in from every run of the other, and no side differs in by itself."""
    whole_a, whole_b = ([cell for cell in runs if not _failures(cell)] for runs in (a, b))
    own_a, own_b = (
        {each.path for pair in combinations(runs, 2) for each in _differences(*pair)} for runs in (whole_a, whole_b)
    )
    unstable = (bool(own_a) or 0 < len(whole_a) < len(a), bool(own_b) or 0 < len(whole_b) < len(b))
    if not whole_a or not whole_b:
        return Verdict(
            Difference(FAILURE, "errors", _failures((whole_a or a)[0]), _failures((whole_b or b)[0])), unstable
        )
    found = [list(_differences(*pair)) for pair in product(whole_a, whole_b)]
    steady = set.intersection(*({each.path for each in pair} for pair in found)) - own_a - own_b
    return Verdict(next((each for each in found[0] if each.path in steady), None), unstable)


def _failures(cell: Cell) -> list[str]:
    unanswered = [f"left a call to {call.native_name} unanswered" for call in cell.tool_calls if call.result is None]
    return cell.errors + unanswered


def _differences(a: Cell, b: Cell) -> Iterator[Difference]:
    """Every difference between two turns that both ended, worst first."""
    if len(a.tool_calls) != len(b.tool_calls):
        yield Difference(CALLS, "tool_calls", *([call.name for call in cell.tool_calls] for cell in (a, b)))
    pairs = list(enumerate(zip(a.tool_calls, b.tool_calls, strict=False)))
    for index, (one, other) in pairs:
        for each in Comparer().differences(_shape(one), _shape(other), f"tool_calls[{index}]"):
            yield Difference(CALLS, each.path, *(None if value is ABSENT else value for value in each[1:3]))
    for index, (one, other) in pairs:
        for field in ("is_error", "exit_code", "output"):
            values = getattr(one.result, field), getattr(other.result, field)
            raced = field == "output" and one.name == "shell" and _streams(values[0]) == _streams(values[1])
            if None not in values and values[0] != values[1] and not raced:
                yield Difference(RESULTS, f"tool_calls[{index}].result.{field}", *values)
    words_a, words_b = "".join(a.final_text.split()), "".join(b.final_text.split())
    if a.structure != b.structure:
        yield Difference(STRUCTURAL, "structure", a.structure, b.structure)
    if None not in (a.forgotten_turns, b.forgotten_turns) and a.forgotten_turns != b.forgotten_turns:
        yield Difference(STRUCTURAL, "forgotten_turns", a.forgotten_turns, b.forgotten_turns)
    if words_a != words_b:
        yield Difference(TEXT if words_a and words_b else STRUCTURAL, "final_text", a.final_text, b.final_text)


def _streams(output: str) -> list[str]:
    """Agents merge stdout and stderr as they arrive, so where a `program: message` line falls is chance."""
    return sorted(output.split("\n"), key=lambda line: _DIAGNOSTIC.match(line) is not None)


def _shape(call: Call) -> dict[str, Any]:
    """An agent with no tool for reading uses `cat`, and a path means the same with or without the workspace's."""
    name, arguments = call.name, call.arguments
    if name == "shell" and (found := _CAT.fullmatch(string(mapping(arguments).get("command")))) and len(arguments) == 1:
        name, arguments = "read", {"path": found[1]}
    if name in ("read", "write", "edit") and (path := string(mapping(arguments).get("path"))):
        arguments = arguments | {"path": posixpath.normpath(path.removeprefix("<workspace>/"))}
    return {"name": name, "arguments": arguments}
