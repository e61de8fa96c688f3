"""Every file of the public corpus imports, with the counts that come with it."""

import json
from collections import Counter

import pytest
from support.project import ROOT
from support.transcripts import Result, counts, through_a_trace

import retape
from retape.importers.source import Source
from retape.importers.storing import import_file
from retape.model import effects
from retape.model.manifest import Redaction
from retape.store.store import Store
from retape.wire.transcript import entries

CORPUS = ROOT.parent / "shared" / "corpus"
EXPECTED = json.loads((CORPUS / "expected.json").read_text()) if CORPUS.exists() else {}


@pytest.mark.parametrize("name", EXPECTED)
def test_counts(name):
    with Store(":memory:") as store:
        report = import_file(Source(str(CORPUS / name)), lambda: store, Redaction())
        read = [entry for added in report.added for entry in entries(store.load(added.id).events)]
    expected, tally = EXPECTED[name], report.tally
    assert len(report.added) == expected.get("conversations", 1)
    if name.endswith(".jsonl"):
        lines = [line for line in (CORPUS / name).read_bytes().split(b"\n") if line.strip()]
        assert tally.mapped + tally.skipped.total() + tally.unknown == len(lines)
    if expected.get("ambiguous"):
        return
    found = {
        "user_turns": sum(len(entry.turns) for entry in read),
        "tool_calls": sum(len(entry.calls) for entry in read),
        "tool_names": Counter(call.name for entry in read for call in entry.calls),
        "http_calls": sum(effects.is_start(entry.event) for entry in read),
        "statuses": [entry.head.payload["status"] for entry in read if entry.head],
        "interruptions": sum(entry.event.type == "system:interruption" for entry in read),
        "sidechain_user_turns": sum(entry.aside and "turn" in entry.event.payload for entry in read),
    }
    assert {key: found[key] for key in found if key in expected} == {
        key: expected[key] for key in found if key in expected
    }
    assert (tally.unknown, tally.skipped["broken"]) == (0, 0)


MORE = CORPUS.with_name("more-formats")
MORE_EXPECTED = json.loads((MORE / "expected.json").read_text()) if MORE.exists() else {}


@pytest.mark.parametrize("name", MORE_EXPECTED)
def test_counts_of_the_other_formats(name):
    expected, paths = MORE_EXPECTED[name], [MORE / name]
    if "with_parent" in expected:
        expected, paths = expected["with_parent"], [*paths, MORE / name.replace("child", "parent")]
    with Store(":memory:") as store:
        tallies = [import_file(Source(str(path)), lambda: store, Redaction()).tally for path in paths]
        found = json.loads(retape.analyze(store).to_json())["conversation"]
    found |= found["token_usage"]
    assert {key: found[key] for key in expected if key in found} == {
        key: expected[key] for key in expected if key not in ("notes", "ambiguous")
    }
    assert (tallies[0].unknown, tallies[0].warnings) == (0, [])


FILES = [*(CORPUS / name for name in EXPECTED), *(MORE / name for name in MORE_EXPECTED)]


@pytest.mark.parametrize("path", [path for path in FILES if path.stat().st_size < 150_000], ids=lambda path: path.name)
def test_its_trace_imports_with_the_same_counts(path, tmp_path):
    for session in Result(path).sessions[:2]:
        if (before := counts(session))["model_calls"]:
            assert counts(through_a_trace(session, tmp_path)) == before
