"""A planted fault of each class is found at its turn, and what varies between any two runs is not."""

import pytest
from support.drift import FIXTURES, agent, installed, shell, transcript

from retape.drift import compare_runtimes

pytestmark = installed("bwrap")
LOOP = FIXTURES / "tool-loop.jsonl"


def compare(fault, turn=2, path=LOOP, **options):
    return compare_runtimes("a", "b", path, runtimes={"a": agent(), "b": agent(fault, turn)}, **options)


@pytest.mark.parametrize(
    ("fault", "kind", "path"),
    [
        ("crash", "failure-mode", "errors"),
        ("unanswered", "failure-mode", "errors"),
        ("give-up", "failure-mode", "errors"),
        ("arguments", "tool-call-shape", "tool_calls[0].arguments.command"),
        ("result", "tool-result-shape", "tool_calls[0].result.output"),
        ("status", "tool-result-shape", "tool_calls[0].result.is_error"),
        ("nudge", "structural", "structure"),
        ("silent", "structural", "final_text"),
        ("words", "text-only", "final_text"),
    ],
)
def test_a_fault_is_found_at_its_turn_and_later_turns_run(fault, kind, path):
    summary = compare(fault)
    [result] = summary.transcripts
    assert (result.drift, result.first_drift_at_turn) == (["none", kind, "none"], 2)
    assert result.differences[1].path == path
    assert summary.ok == (kind == "text-only")


def test_a_runtime_that_drops_its_history_is_structural():
    [result] = compare("forget", 3).transcripts
    assert (result.drift[2], result.differences[2].a, result.differences[2].b) == ("structural", 0, 2)


def test_white_space_is_no_drift():
    assert compare("spaces").transcripts[0].first_drift_at_turn is None


def test_a_hang_times_out():
    [result] = compare("hang", 1, timeout=0.5).transcripts
    assert result.drift[0] == "failure-mode"
    assert result.cells["b"][0].errors == ["timed out after 0.5 s"]


def test_a_faithful_runtime_matches_the_recording():
    for pair in (("recorded", "a"), ("recorded", "recorded")):
        summary = compare_runtimes(*pair, FIXTURES, runtimes={"a": agent()}, jobs=3)
        assert [each.first_drift_at_turn for each in summary.transcripts] == [None] * 5


def test_ids_times_and_scratch_paths_are_masked_and_other_dates_are_not(tmp_path):
    varying = "pwd; echo $HOME; mktemp; date; date +%s.%N; date +%FT%H_%M_%S_%3NZ; cat /proc/sys/kernel/random/uuid"
    path = transcript(tmp_path / "t.jsonl", [shell(f'{varying}; echo "took 0.$RANDOM s on 2001-02-03"')])
    [result] = compare("", 0, path, sandbox=False).transcripts
    assert result.differences == [None]
    assert result.cells["a"][0].tool_calls[0].result.output.endswith("took <duration> on 2001-02-03")


def test_repeating_tells_instability_from_drift():
    assert compare("unstable").transcripts[0].drift[1] == "text-only"
    [unsteady] = compare("unstable", repeat=2).transcripts
    assert (unsteady.drift, unsteady.unstable) == (["none"] * 3, [[], ["b"], []])
    [steady] = compare("result", repeat=2).transcripts
    assert (steady.drift[1], steady.unstable) == ("tool-result-shape", [[], [], []])
