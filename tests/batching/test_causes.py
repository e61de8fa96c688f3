"""One edit is one finding whatever its sessions hold, and two edits are two."""

import random
import tracemalloc
from contextlib import closing
from xml.etree import ElementTree

import pytest

from retape.batch import causes, report
from retape.batch.tally import Failure, Picked, Result, Tally
from retape.engine.runtime.outcome import divergence
from retape.model import junit
from retape.model.compare import Difference

WORDS = "the cheapest fastest flight very Lisbon Porto 北京 上海 to a , . 12 7 Ana Bo Cy day room by sea".split()  # noqa: SIM905
BEFORE = "Hello {a}. Book the cheapest flight to {b} for {n} adults."
EDITS = {
    "word": (BEFORE, BEFORE.replace("cheapest", "fastest")),
    "another word there": (BEFORE, BEFORE.replace("cheapest", "shortest")),
    "two places": (BEFORE, BEFORE.replace("Hello", "Hi").replace("adults", "people")),
    "beside the input": (BEFORE, BEFORE.replace("{b}", "very {b}")),
    "a sentence more": (BEFORE, BEFORE + " Be brief."),
    "white space": (BEFORE, BEFORE.replace(". ", ".\n")),
    "moved": ("{a}\nAnswer this: {b}", "Answer this: {b}\n{a}"),
    "no spaces": ("请预订去{c}的最便宜航班", "请预订去{c}的最快航班"),
    "for each item": ("{items}", "{starred}"),
    "inside a word": ("List the {c}s", "List the {c}es"),
    "new input": (BEFORE, BEFORE + " The customer is {c}."),
    "new input beside one": ("Fly to {a}.", "Fly to {a} for {c}."),
    "input dropped": (BEFORE, BEFORE.replace(" to {b}", "")),
    "input changed": ("Tell me all about {c}", "Tell me all about {upper}"),
    "nothing but input": ("{c}", "{upper}"),
}
FIXED = list(EDITS)[:9]


def failure(rng, old, new):
    a, b, *items = (" ".join(rng.choices(WORDS, k=rng.randint(1, 30))) for _ in range(rng.randint(3, 8)))
    c = "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(3, 9)))
    lists = {key: "".join(f"{sign} {item}\n" for item in items) for key, sign in (("items", "-"), ("starred", "*"))}
    n = rng.randrange(99)
    texts = (side.format(a=a, b=b, c=c, upper=c.upper(), n=n, **lists) for side in (old, new))
    difference = Difference(f"body.messages[{rng.randrange(40)}].content", *texts)
    found = divergence("event_payload_mismatch", ["agent.py:9"], difference, seq=rng.randrange(99), type="llm:request")
    return Failure(causes.of_divergence(found, str), "", found)


def findings(failures, order=None):
    with closing(Tally([Picked(str(index)) for index in range(len(failures))])) as tally:
        for index in order or range(len(failures)):
            tally.add(index, Result("diverged", failures=[failures[index]]))
        tally.conclude()
        return [finding.sessions for finding in tally.findings]


@pytest.mark.parametrize("edit", EDITS)
def test_400_sessions_broken_by_one_edit_are_one_finding(edit):
    rng = random.Random(edit)
    assert findings([failure(rng, *EDITS[edit]) for _ in range(400)]) == [list(range(400))]


@pytest.mark.parametrize("seed", range(30))
def test_two_edits_are_two_findings_in_whatever_order_they_finish(seed):
    rng = random.Random(seed)
    first, second = rng.sample(FIXED, 2)
    sizes = rng.choice([1, 2, 30]), rng.choice([1, 2, 30])
    failures = [
        failure(rng, *EDITS[edit]) for edit, size in zip((first, second), sizes, strict=True) for _ in range(size)
    ]
    found = findings(failures, rng.sample(range(len(failures)), len(failures)))
    assert sorted(found) == [list(range(sizes[0])), list(range(sizes[0], sum(sizes)))]
    assert found == findings(failures)


@pytest.mark.parametrize("varying", ["new input", "input dropped", "input changed", "nothing but input"])
@pytest.mark.parametrize("fixed", FIXED)
def test_an_edit_that_differs_by_session_does_not_swallow_another(varying, fixed):
    rng = random.Random(varying + fixed)
    failures = [failure(rng, *EDITS[edit]) for edit in (varying, fixed) for _ in range(40)]
    assert sorted(findings(failures)) == [list(range(40)), list(range(40, 80))]


@pytest.mark.parametrize("edit", [*FIXED, "new input", "new input beside one", "input changed"])
def test_three_sessions_are_enough_to_see_one_edit(edit):
    rng = random.Random(edit)
    assert findings([failure(rng, *EDITS[edit]) for _ in range(3)]) == [[0, 1, 2]]


def test_edits_of_several_prompts_sent_from_one_line_stay_apart():
    rng = random.Random(0)
    prompts = [f"{{a}} You are the {role}." for role in ("planner", "critic", "judge", "clerk")]
    endings = [" Be brief.", " Be polite.", " Be fair.", " Use French."]
    failures = [failure(rng, old, old + end) for old, end in zip(prompts, endings, strict=True) for _ in range(5)]
    assert [len(sessions) for sessions in findings(failures)] == [5] * 4


def test_results_are_not_kept_in_memory():
    rng, count = random.Random(0), 2000
    large = Result("diverged", failures=[failure(rng, *EDITS["word"])], output="x" * 8000)
    with closing(Tally([Picked(str(index)) for index in range(count)])) as tally:
        tracemalloc.start()
        try:
            for index in range(count):
                tally.add(index, large)
            tally.conclude()
            written = sum(map(len, report.as_json(tally, str)))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < written / 10


def test_junit_is_well_formed_whatever_the_text():
    rng = random.Random(0)
    codes = [*range(0x100), 0xD800, 0xDFFF, 0xFFFE, 0xFFFF, 0x10FFFF]
    texts = ["]]>", " />", *("".join(map(chr, rng.choices(codes, k=40))) for _ in range(100))]
    suites = [junit.Suite(t, lambda t=t: [junit.Case(t, 1, "failure", "x", t, t, t), junit.Case(t)]) for t in texts]
    root = ElementTree.fromstring(b"".join(junit.document("all", suites)))
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("204", "102", "0")
    assert [root[0].get("name"), root[1].get("name"), root[0][0][0].text] == ["]]>", " />", "]]>"]
