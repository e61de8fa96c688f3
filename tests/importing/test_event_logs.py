"""Event logs, in both shapes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.transcripts import KEY, Result, write

from retape.store.bundle import read_bundle, write_bundle


def line(type, milliseconds, session=None, **data):
    metadata = {"timestamp": milliseconds, **({"sessionId": session} if session else {})}
    return {"id": f"e{milliseconds}", "type": type, "data": data, "metadata": metadata}


LOG = [
    line("service:started", 1000),
    line("message:user", 2000, "a", message={"free": "form"}),
    line("tool:call", 2500, "b", name="search"),
    line("tool:result", 3000, "a", duration=1500, error="timed out"),
    line("service:stopped", 4000),
]


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.permutations(LOG))
def test_lines_in_any_order_give_one_session_for_each_id(tmp_path_factory, lines):
    found = Result(write(tmp_path_factory.mktemp("log") / "log.jsonl", lines))
    service, a, b = found.sessions
    assert (service.manifest.name, a.manifest.id, b.manifest.id) == ("service", "a", "b")
    assert [event.type for event in service.events] == ["service:started", "service:stopped"]
    assert [(event.timestamp, event.category, event.duration) for event in a.events] == [
        (2.0, "message", None),
        (3.0, "tool", 1.5),
    ]
    assert a.events[1].payload == {"duration": 1500, "error": "timed out"}
    assert (len(found.events), a.manifest.ended) == (len(LOG), 3.0)


def test_numbered_lines_go_by_seq(imported):
    fields = {"category": "llm", "type": "request", "correlationId": "effect-1"}
    found = imported(
        [
            {**fields, "seq": 7, "ts": "2030-01-01T00:00:00Z", "data": [KEY], "durationMs": 250},
            {**fields, "seq": 3, "ts": "2030-01-01 02:00:01+02:00", "data": None, "category": "other"},
        ]
    )
    first, second = found.events
    assert (first.seq, first.category, first.timestamp - second.timestamp) == (0, "system", 1)
    assert (second.category, second.duration, second.payload) == ("llm", 0.25, {"value": ["__redacted_api_key__"]})
    assert len(found.entries) == 2


@pytest.mark.parametrize("bad", [{"type": "x", "metadata": {"timestamp": "soon"}}, {"metadata": {"timestamp": 1}}])
def test_a_line_with_no_time_or_type_adds_no_event(imported, bad):
    found = imported([LOG[0], bad])
    assert (len(found.events), found.tally.skipped) == (1, {"broken": 1})
    assert "line 2: skipped" in found.tally.warnings[-1]


def test_a_time_in_seconds_and_a_missing_seq_are_pointed_out(imported):
    assert "looks like seconds" in imported([line("a", 1_900_000_000)]).tally.warnings[0]
    found = imported([{"seq": seq, "ts": "2030-01-01T00:00:00Z", "type": f"t{seq}"} for seq in (1, None, 2, 0)])
    assert [event.type for event in found.events] == ["t0", "t1", "tNone", "t2"]
    assert "line 2: it has no seq" in found.tally.warnings[0]


def test_an_id_that_holds_other_events_refuses_the_whole_file(project):
    write(project.folder / "one.jsonl", LOG[2:3])
    write(project.folder / "two.jsonl", [*LOG, line("late", 5000, "b")])
    project.retape("import", "one.jsonl")
    assert "already" in project.retape("import", "one.jsonl").stderr
    assert "retape rm b" in project.retape("import", "two.jsonl", code=2).stderr
    assert [session["id"] for session in project.sessions()] == ["b"]


def test_a_log_that_uses_a_type_of_retapes_own_still_makes_a_good_bundle(tmp_path):
    [session] = Result(write(tmp_path / "log.jsonl", [line("system:turn", 1000, number=1)])).sessions
    write_bundle(tmp_path / "run.jsonl", *session)
    assert [event.type for event in read_bundle(tmp_path / "run.jsonl").events] == ["log-system:turn"]
