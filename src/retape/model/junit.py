"""JUnit XML, a case at a time. It is well formed whatever characters the text holds."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from retape.model.excerpt import inert

# XML has no way to write these two. `inert` sees to the other characters that it forbids.
_FORBIDDEN = {0xFFFE: "\ufffd", 0xFFFF: "\ufffd"}
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class Case(NamedTuple):
    """It has passed unless it has a `verdict`, which `type`, `message` and `text` explain."""

    name: str
    seconds: float = 0.0
    verdict: Literal["failure", "error", "skipped"] | None = None
    type: str = ""
    message: str = ""
    text: str = ""
    output: str = ""


class Suite(NamedTuple):
    """The totals come first in the file, so `cases` is called twice."""

    name: str
    cases: Callable[[], Iterable[Case]]


def document(name: str, suites: Sequence[Suite]) -> Iterator[bytes]:
    verdicts: list[Counter[str | None]] = [Counter(case.verdict for case in suite.cases()) for suite in suites]
    yield b'<?xml version="1.0" encoding="utf-8"?>\n'
    yield _opening("testsuites", name, sum(verdicts, Counter()))
    for suite, counts in zip(suites, verdicts, strict=True):
        yield _opening("testsuite", suite.name, counts)
        for case in suite.cases():
            yield _case(suite.name, case)
        yield b"</testsuite>\n"
    yield b"</testsuites>\n"


def _clean(text: str) -> str:
    return inert(text).translate(_FORBIDDEN)


def _opening(tag: str, name: str, verdicts: Counter[str | None]) -> bytes:
    counts = {attribute: str(verdicts[verdict]) for attribute, verdict in _COUNTED.items()}
    element = Element(tag, {"name": _clean(name), "tests": str(verdicts.total()), **counts})
    return (tostring(element, "unicode").removesuffix(" />") + ">\n").encode()


def _case(suite: str, case: Case) -> bytes:
    element = Element("testcase", classname=_clean(suite), name=_clean(case.name), time=f"{case.seconds:.3f}")
    if case.verdict:
        attributes = {"message": _clean(case.message)} | ({"type": case.type} if case.type else {})
        SubElement(element, case.verdict, attributes).text = _clean(case.text)
    if case.output:
        SubElement(element, "system-out").text = _clean(case.output)
    return f"  {tostring(element, 'unicode')}\n".encode()
