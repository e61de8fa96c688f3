"""Sessions of every kind of turn and effect, as the release of format 1 recorded them. They are never made again."""

import json
import shutil
from pathlib import Path

import pytest

import retape

FOLDER = Path(__file__).parent / "1" / "kinds"
PRINTED = json.loads((FOLDER / "printed.json").read_text())

HTTP_STEPS = "request open chunk response cancel cancelled error closed"
STEPS = {
    "llm": HTTP_STEPS,
    "http": HTTP_STEPS,
    "tool": "call chunk result send cancel cancelled error closed",
    "process": "spawn open chunk send exit error",
    "file": "call result error",
    "user": "read line error",
    "system": "readings environment output file turn",
}
TURNS = ["start", "sleep", "wait", "timer", "handoff", "resume"]
MARKS = {
    "ticks": ["sleep", "tool:result"],
    "overlap": ["start", "tool:result"],
    "timed_out": ["sleep", "wait", "timer"],
    "error": ["sleep"],
    "sizes": ["http:chunk"],
    "size": ["http:chunk", "process:chunk"],
    "channel": ["process:chunk", "process:exit"],
}


def test_the_sessions_hold_every_kind(project):
    project.retape("import", *(FOLDER / f"{name}.jsonl" for name in PRINTED))
    with retape.open_store(project.store) as store:
        events = [event for name in PRINTED for event in store.load(name)[1]]
    assert {event.type for event in events} == {
        f"{family}:{step}" for family in STEPS for step in STEPS[family].split()
    }
    assert {event.payload["kind"] for event in events if event.type == "system:turn"} == set(TURNS)
    for mark, kinds in MARKS.items():
        assert {event.payload.get("kind", event.type) for event in events if mark in event.payload} >= set(kinds), mark


@pytest.mark.parametrize("name", PRINTED)
def test_a_session_replays_exactly(project, name):
    shutil.copytree(FOLDER, project.folder, dirs_exist_ok=True)
    replayed = project.replay(f"{name}.jsonl", "--trust", "--", "python", "agent.py", name)
    assert replayed.stdout == PRINTED[name]
    assert replayed.stderr.startswith("Replayed") and replayed.stderr.count("\n") == 1, replayed.stderr
    assert not (project.folder / "data").exists()
