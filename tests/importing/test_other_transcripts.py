"""Pi, plain chat messages and ATIF."""

import json

import pytest
from support.transcripts import Result, result, text, use

from retape.model.conversation import Usage

HEADER = {"type": "session", "version": 3, "id": "s", "timestamp": "2031-01-01T00:00:00Z"}


def entry(id, parent, role, content, **fields):
    message = {"role": role, "content": content, "timestamp": 1_900_000_000_000, **fields}
    return {"type": "message", "id": id, "parentId": parent, "message": message}


def test_pi_keeps_calls_errors_and_usage(imported):
    call = {"type": "toolCall", "id": "c|fc", "name": "bash", "arguments": {"command": "ls"}}
    found = imported(
        [
            HEADER,
            entry("0", None, "system", "rules"),
            entry("1", "0", "user", [text("/them")]),
            entry("2", "1", "assistant", [], stopReason="error", errorMessage="overloaded"),
            entry("3", "2", "assistant", [call], usage={"input": 1, "output": 2, "cacheRead": 10, "cacheWrite": 5}),
            entry("4", "3", "toolResult", [text("a.py")], toolCallId="c|fc", toolName="bash"),
            entry("5", "4", "bashExecution", None, command="pwd", output="/work"),
            {"type": "custom_message", "id": "6", "parentId": "5", "content": "injected"},
            entry("7", "6", "assistant", [{**call, "id": "never"}], stopReason="aborted"),
        ]
    )
    [turn] = found.turns
    assert (turn.errors, turn.usage, turn.interrupted) == (["overloaded"], Usage(16, 2, 10, 0, 5), True)
    assert found.tools == [("bash", "a.py"), ("bash", None)]
    assert found.sessions[0].manifest.started == 1_900_000_000


def test_pi_follows_the_live_branch_through_entries_of_any_kind(imported):
    found = imported(
        [
            HEADER,
            entry("1", None, "user", "one"),
            {"type": "custom", "id": "2", "parentId": "1"},
            entry("3", "2", "user", "regretted"),
            entry("4", "2", "user", "two"),
            {"type": "label", "id": "5", "parentId": "3"},
        ]
    )
    assert (found.prompts, found.texts("abandoned")) == (["one", "two"], ["regretted"])


MESSAGES = [
    {"role": "system", "content": "rules"},
    {"role": "tool", "content": "before any turn"},
    {"role": "user", "content": "go"},
    {"role": "assistant", "content": [use("a", "read"), use("b", "list")]},
    {"role": "tool", "toolName": "list", "content": "listed"},
    {"role": "tool", "content": "was read"},
    {"role": "user", "content": "  "},
    {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "edit", "arguments": "{}"}}]},
    {"role": "user", "content": [result("a", "edited")]},
    {"role": "user", "content": [text("and?"), result("", "stray")]},
    {"role": "assistant", "function_call": {"name": "old", "arguments": "not json"}},
    {"role": "function", "name": "old", "content": "legacy"},
    {"role": "user", "content": "unanswered"},
]


@pytest.mark.parametrize(
    "records",
    [
        MESSAGES,
        [{"message": message} for message in MESSAGES],
        [{"messages": MESSAGES}],
        [json.dumps({"messages": MESSAGES}, indent=1).encode()],
        [json.dumps(MESSAGES, indent=2).encode()],
        [json.dumps(MESSAGES).encode()],
    ],
)
def test_plain_messages_in_any_wrapping(imported, records):
    found = imported(records)
    assert found.prompts == ["go", "and?", "unanswered"]
    assert found.tools == [("read", "was read"), ("list", "listed"), ("edit", "edited"), ("old", "legacy")]


def test_each_chat_line_is_a_session_even_if_two_are_the_same(imported):
    found = imported([{"messages": MESSAGES[2:4]}] * 2)
    assert [session.manifest.name for session in found.sessions] == ["session-1", "session-2"]


def test_a_block_of_no_known_kind_is_kept(imported):
    assert '"hologram"' in imported([{"role": "user", "content": [{"type": "hologram"}]}]).prompts[0]


def test_atif(tmp_path):
    calls = [{"tool_call_id": name, "function_name": name, "arguments": {}} for name in ("ask", "ls", "finish")]
    results = [{"content": "asked", "subagent_trajectory_ref": [{"trajectory_id": "c"}]}, {"content": "a.py"}]
    child = {"trajectory_id": "c", "steps": [{"source": "user", "message": "the job"}]}
    metrics = {"prompt_tokens": 7.0, "completion_tokens": "2"}
    steps = [
        {"source": "system", "message": "rules"},
        {"source": "user", "message": [text("go"), {"type": "image", "source": {"path": "a.png"}}]},
        {"source": "agent", "message": "before", "metrics": metrics, "is_copied_context": True},
        {
            "source": "agent",
            "message": "",
            "tool_calls": calls,
            "observation": {"results": results},
            "metrics": metrics,
        },
    ]
    document = {"schema_version": "ATIF-v1.7", "agent": {"name": "bot", "model_name": "m"}, "steps": steps}
    path = tmp_path / "trajectory.json"
    path.write_text(json.dumps({**document, "subagent_trajectories": [child]}, indent=2))
    found = Result(path)
    assert (found.prompts, found.tools) == (["go"], [("ask", "asked"), ("ls", "a.py"), ("finish", None)])
    assert (found.texts("main/agent-1"), found.turns[0].usage) == (["the job"], Usage(7, 2))
    assert (found.sessions[0].manifest.agent, found.sessions[0].manifest.models) == ("bot", ("m",))


def test_a_block_whose_text_is_null_says_nothing(imported):
    assert imported([{"role": "user", "content": [{"type": "text", "text": None}]}]).prompts == []
