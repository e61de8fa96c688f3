"""Calls keep their meaning from one agent's tools to another's, and results lose only their envelopes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retape.drift.cells import Call, Cell, Result
from retape.drift.classify import judge
from retape.drift.envelopes import unwrap
from retape.drift.patches import read_patch, write_patch
from retape.drift.tools import neutral, translate
from retape.model.conversation import ToolCall, ToolResult

LINES = st.lists(st.text("ab +-@*\r", max_size=5), min_size=1, max_size=6).map(lambda lines: "\n".join(lines) + "\n")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Bash", {"command": "ls -l", "description": "List"}),
        ("exec_command", '{"cmd": "ls -l", "workdir": "/w", "yield_time_ms": 5}'),
        ("shell", {"command": ["bash", "-lc", "ls -l"]}),
        ("local_shell", {"type": "exec", "command": ["ls", "-l"]}),
    ],
)
def test_shell_calls_read_alike(name, arguments):
    assert neutral(ToolCall("1", name, arguments), "/w") == [ToolCall("", "shell", {"command": "ls -l"})]


@pytest.mark.parametrize(
    "call", [ToolCall("", "search", {"q": 1}), ToolCall("", "bash", "{oops"), ToolCall("", "edit", [])]
)
def test_other_tools_and_malformed_calls_are_sent_as_they_are(call):
    assert translate(call, [{"name": "exec_command"}], "/w", str) == [(call, [call])]


@settings(derandomize=True, deadline=None)
@given(LINES)
def test_a_written_file_survives_a_patch(content):
    call = ToolCall("", "write", {"path": "a b.txt", "content": content})
    assert read_patch(write_patch(call, "")) == [call]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(LINES, LINES, st.text("ab\n", max_size=3), st.text("ab\n", max_size=3), st.text("xy\n", max_size=4))
def test_an_edit_within_lines_becomes_a_patch_of_whole_lines(before, after, left, right, new):
    text = f"{before}{left}OLD{right}.\n{after}"
    patch = write_patch(ToolCall("", "edit", {"path": "f", "edits": [{"old": "OLD", "new": new}]}), text)
    old, added = ("".join(line[1:] + "\n" for line in patch.split("\n") if line[:1] == sign) for sign in "-+")
    assert f"\n{old}" in f"\n{text}"
    assert text.replace(old, added) == text.replace("OLD", new)


@pytest.mark.parametrize(
    "content",
    [
        "no\n\n\nCommand exited with code 2",
        "Chunk ID: ab\nWall time: 0.1 seconds\nProcess exited with code 2\nOriginal token count: 1\nOutput:\nno\n",
        "Exit code: 2\nWall time: 1 seconds\nOutput:\nno\n",
        '{"output":"no\\n","metadata":{"exit_code":2,"duration_seconds":0.1}}',
    ],
)
def test_envelopes_come_off(content):
    assert unwrap("shell", ToolResult(content=content)) == Result("no", True, 2)


def test_a_commands_own_words_stay():
    assert unwrap("shell", ToolResult(content="ENOENT: x\nOutput:\ny")) == Result("ENOENT: x\nOutput:\ny")


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        ({}, {"command": "ls", "timeout": 5}),
        ({"properties": {"command": {}, "timeout": {}}, "required": ["timeout"]}, {"command": "ls", "timeout": 5}),
        ({"properties": {"command": {}, "timeout": {}}}, {"command": "ls"}),
        ({"properties": {"command": {"type": "array"}}}, {"command": ["bash", "-c", "ls"]}),
    ],
)
def test_a_call_fits_the_schema_that_is_declared(schema, sent):
    call = ToolCall("", "bash", {"command": "ls", "timeout": 5})
    [(native, _)] = translate(call, [{"name": "bash", "input_schema": schema}], "/w", str)
    assert native.arguments == sent


@pytest.mark.parametrize(("other", "drifts"), [("ls: no\na\nb", False), ("b\na\nls: no", True), ("a\nb", True)])
def test_only_the_place_of_a_diagnostic_is_chance(other, drifts):
    a, b = ([Cell(1, "", tool_calls=[Call("shell", {}, "bash", {}, Result(text))])] for text in ("a\nb\nls: no", other))
    assert (judge(a, b).difference is not None) == drifts
