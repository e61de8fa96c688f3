"""With a live provider nothing is translated, so calls are read from each runtime's own dialect."""

from support.drift import installed, outputs, transcript

from retape.drift import compare_runtimes
from retape.server.mock import MockProvider, Reply, ToolCall

PATCH = "*** Begin Patch\n*** Update File: a.txt\n@@\n-one\n+two\n*** End Patch\n"
CALLS = {
    "pi": [("edit", {"path": "a.txt", "edits": [{"oldText": "one", "newText": "two"}]}), ("read", {"path": "./a.txt"})],
    "codex": [("apply_patch", PATCH), ("exec_command", {"cmd": "cat a.txt"})],
}


def model(request):
    calls = CALLS["pi" if "bash" in request.tools else "codex"]
    done = sum(len(message.tool_results) for message in request.messages)
    return Reply(tool_calls=[ToolCall("", *calls[done])]) if done < len(calls) else Reply("Changed.")


@installed("bwrap", "pi", "codex")
def test_the_same_work_in_two_dialects_is_no_drift(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "a.txt").write_text("one\n")
    path = transcript(tmp_path / "t.jsonl", [])
    with MockProvider(model) as upstream:
        summary = compare_runtimes(
            "pi", "codex", path, workspace="work", provider_mode="live", provider_url=upstream.url
        )
    [result] = summary.transcripts
    assert result.differences == [None]
    assert outputs(result.cells["codex"][0]) == ["", "two"]
