"""A tally as text for a terminal, as JSON and as JUnit XML. None of them is ever whole in memory."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, get_args

import msgspec

from retape.base.terminal import counted, inert_json
from retape.batch.tally import Finding, Picked, Result, Status, Tally
from retape.engine.runtime.outcome import Divergence, Outcome, describe_unsealed
from retape.model import junit
from retape.model.excerpt import one_line

# The command that replays the session with this id alone.
Again = Callable[[str], str]

_MOST_FINDINGS = 20
_MOST_REASONS = 10
_MOST_NAMES = 4
_WORDS: dict[Status, str] = {"timeout": "timed out", "error": "could not be replayed"}
_VERDICTS: dict[Status, Literal["failure", "error", "skipped"]] = {
    "diverged": "failure",
    "timeout": "failure",
    "error": "error",
    "unfinished": "error",
    "skipped": "skipped",
}


def _label(session: Picked) -> str:
    return f"{session.name} ({session.id})" if session.name else session.id


def names(sessions: Iterable[Picked], count: int) -> str:
    shown = [one_line(_label(session), 80) for session, _ in zip(sessions, range(_MOST_NAMES), strict=False)]
    return ", ".join(shown) + (f" and {count - len(shown):,} more" if count > len(shown) else "")


def _described(divergences: list[Divergence]) -> str:
    return Outcome(divergences=divergences).report()


def totals(tally: Tally) -> str:
    if not tally.picked:
        return "No session was picked, so nothing was replayed."
    counts = [(tally.counts[status], _WORDS.get(status, status)) for status in get_args(Status)]
    text = (
        f"{counted(len(tally.picked), 'session')}: {', '.join(f'{count:,} {word}' for count, word in counts if count)}."
    )
    if found := len(tally.findings):
        text += f" {counted(found, 'finding')}."
    text += describe_unsealed(tally.unsealed)
    return text + " Nothing was replayed." * (tally.counts["skipped"] == len(tally.picked))


def findings(tally: Tally, again: Again) -> Iterator[str]:
    for finding in tally.findings[:_MOST_FINDINGS]:
        failure, example = tally.example(finding), tally.picked[finding.example]
        count = len(finding.sessions)
        lines = [f"Sessions: {names((tally.picked[index] for index in finding.sessions), count)}"]
        lines += [f"They differ in {finding.variants:,} ways that look like one edit."] * (finding.variants > 1)
        lines += ["", *_described([failure.divergence]).split("\n"), ""]
        lines += (one_line(line, 400) for hint in tally.result(finding.example).notices for line in hint.split("\n"))
        lines.append(f"To replay this example: {again(example.id)}")
        body = "".join(f"\n  {line}".rstrip(" ") for line in lines)
        yield f"Finding {finding.number}, in {counted(count, 'session')}: {failure.summary}{body}\n"
    if (hidden := len(tally.findings) - _MOST_FINDINGS) > 0:
        yield f"Findings not shown: {hidden:,}. --report FILE lists them all.\n"


def reasons(tally: Tally, status: Status) -> Iterator[str]:
    """Why sessions were skipped, or could not be replayed: each reason once."""
    counts: Counter[str] = Counter()
    first: dict[str, list[Picked]] = defaultdict(list)
    for session, result in tally.results() if tally.counts[status] else ():
        if result.status == status and result.reason and (result.reason in counts or len(counts) < _MOST_REASONS):
            counts[result.reason] += 1
            first[result.reason] = [*first[result.reason], session][:_MOST_NAMES]
    opening = "Skipped" if status == "skipped" else "Could not replay"
    for reason, count in counts.most_common():
        yield f"{opening} {counted(count, 'session')}: {one_line(reason, 600)}\n  {names(first[reason], count)}"
    if hidden := tally.counts[status] - counts.total():
        yield f"{opening} {hidden:,} more, for other reasons. --report FILE lists them all."


def remarks(tally: Tally) -> Iterator[str]:
    """What is worth knowing of the sessions that passed."""
    noticed, accepted, first = 0, 0, ""
    for session, result in tally.results():
        if result.status == "passed":
            noticed, accepted = noticed + bool(result.notices), accepted + bool(result.accepted)
            first = first or "".join(f"{one_line(_label(session))}: {each}" for each in result.notices[:1])
    if noticed:
        yield f"{counted(noticed, 'session')} passed with a notice, such as {first}"
    if accepted:
        yield f"Accepted the changes of {counted(accepted, 'session')}, and saved each as a new one, marked as edited."


def as_json(tally: Tally, again: Again) -> Iterator[bytes]:
    counts = {status: tally.counts[status] for status in get_args(Status)}
    head = {"ok": not tally.exit_code, "stopped": tally.stopped, "counts": {"sessions": len(tally.picked), **counts}}
    lists: dict[str, Iterable[object]] = {
        "findings": (_finding(tally, finding, again) for finding in tally.findings),
        "sessions": (_session(tally, *each) for each in tally.results()),
        "divergences": (
            as_reported(failure.divergence) | {"session": session.id, "finding": tally.finding_of(failure)}
            for session, result in tally.results()
            for failure in result.failures
        ),
    }
    return json_in_lines(head, lists)


def json_in_lines(head: Mapping[str, object], lists: Mapping[str, Iterable[object]]) -> Iterator[bytes]:
    """One object with the keys of both. An item of a list is one line."""
    yield inert_json(head).removesuffix(b"}")
    for key, items in lists.items():
        yield f',\n"{key}":['.encode()
        for number, item in enumerate(items):
            yield (b",\n" if number else b"\n") + inert_json(item)
        yield b"\n]"
    yield b"}\n"


def as_reported(found: Divergence) -> dict[str, Any]:
    return {key: value for key, value in msgspec.structs.asdict(found).items() if key != "excerpt"}


def _finding(tally: Tally, finding: Finding, again: Again) -> dict[str, Any]:
    failure, example = tally.example(finding), tally.picked[finding.example].id
    return {
        "number": finding.number,
        "summary": failure.summary,
        "count": len(finding.sessions),
        "variants": finding.variants,
        "replay": again(example),
        "example": as_reported(failure.divergence) | {"session": example},
        "sessions": [tally.picked[index].id for index in finding.sessions],
    }


def _session(tally: Tally, session: Picked, result: Result) -> dict[str, Any]:
    fields = {key: value for key, value in msgspec.structs.asdict(result).items() if key not in ("failures", "extra")}
    numbers = sorted(set(map(tally.finding_of, result.failures)))
    return {"id": session.id, "name": session.name, "ok": result.status == "passed", **fields, "findings": numbers}


def as_junit(tally: Tally, again: Again) -> Iterator[bytes]:
    """A case for each session. A run that replayed nothing has one more, which is an error."""

    def cases() -> Iterator[junit.Case]:
        for session, result in tally.results():
            message, text = result.reason or "", ""
            if result.failures:
                message = f"Finding {tally.finding_of(result.failures[0])}: {result.failures[0].summary}"
                described = _described([failure.divergence for failure in result.failures])
                text = "\n\n".join([described, *result.notices, f"To replay it: {again(session.id)}"])
            verdict = _VERDICTS.get(result.status)
            type = "" if verdict == "skipped" else result.status
            output = result.output if verdict else "\n".join(result.notices)
            yield junit.Case(_label(session), result.seconds, verdict, type, message, text, output)
        if tally.counts["skipped"] == len(tally.picked):
            yield junit.Case("any session", verdict="error", message=totals(tally))

    return junit.document("retape replay", [junit.Suite("retape replay", cases)])
