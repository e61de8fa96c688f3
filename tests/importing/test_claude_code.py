"""Claude Code's session files."""

import pytest
from support.transcripts import Claude, Result, result, text, use, write

from retape.importers.files import files_under
from retape.model.conversation import Image, Reasoning, Usage

USAGE = {"input_tokens": 4, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 6, "output_tokens": 9}


@pytest.fixture
def log():
    return Claude()


def test_a_reply_on_three_lines_is_one_call_counted_once(log, imported):
    log.user("go")
    log.assistant({"type": "thinking", "thinking": "hm"}, id="m", usage={**USAGE, "output_tokens": 1})
    log.assistant(text("Looking."), id="m", usage=USAGE)
    log.assistant(use("a"), id="m", usage=USAGE)
    found = imported(log.records)
    [reply] = [entry.reply for entry in found.entries if entry.reply]
    assert reply.message.parts[0] == Reasoning("hm")
    assert (reply.model, reply.message.text, len(reply.message.tool_calls)) == ("claude-x", "Looking.", 1)
    assert found.turns[0].usage == Usage(110, 9, 100, cache_write_tokens=6)
    assert (found.sessions[0].manifest.input_tokens, found.sessions[0].manifest.output_tokens) == (110, 9)


def test_usage_counts_once_when_a_replys_lines_are_far_apart(log, imported):
    log.user("go")
    log.assistant(use("a"), id="m", usage=USAGE)
    for _ in range(300):
        log.add("system", content="a hook ran")
    log.assistant(use("b"), id="m", usage=USAGE)
    found = imported(log.records)
    assert (found.turns[0].usage.output_tokens, len(found.tools)) == (9, 2)


def test_parallel_results_fork_the_chain_and_are_no_rewind(log, imported):
    log.user("go")
    first, second = log.assistant(use("a", "Read"), id="m"), log.assistant(use("b", "Glob"), id="m")
    log.user([result("b", "two", is_error=True)], second)
    log.user([result("a", [text("one")])], first)
    log.assistant(text("Done."))
    log.user("thanks")
    found = imported(log.records)
    assert (found.prompts, found.tools) == (["go", "thanks"], [("Read", "one"), ("Glob", "two")])
    assert found.tally.warnings == []
    failed = found.of("tool:result")[0]
    assert (found.events[failed.caused_by].payload["name"], failed.payload["is_error"]) == ("Glob", True)
    assert failed.duration > 0


def test_what_is_no_turn(log, imported):
    log.user("Caveat: local commands follow", isMeta=True)
    log.user("<command-name>/clear</command-name>\n<command-args></command-args>")
    log.user("<local-command-stdout></local-command-stdout>")
    log.user("<command-name>/model</command-name>")
    log.add("system", subtype="local_command", content="<local-command-stdout>Set</local-command-stdout>")
    log.user(
        "<command-message>plan</command-message><command-name>/plan</command-name><command-args>a trip</command-args>"
    )
    log.user([text("Plan carefully.")], isMeta=True)
    log.assistant(use("a"))
    log.user([result("a", "ok"), text("a hook says so")])
    log.user([text("[Request interrupted by user for tool use]")])
    for content in ("<bash-input>ls</bash-input>", "<task-notification>done</task-notification>", "", " \n", []):
        log.user(content)
    log.user("<system-reminder>be brief</system-reminder>")
    log.add("attachment", attachment={"type": "queued_command", "prompt": "and hurry"})
    log.add("system", None, subtype="compact_boundary", logicalParentUuid=log.records[-1]["uuid"], content="Compacted")
    log.user("The story so far", isCompactSummary=True)
    log.user([text("<ide_opened_file>a.py</ide_opened_file>"), text("<b>bold</b> is broken")])
    found = imported(log.records)
    assert found.prompts == ["/plan a trip", "<b>bold</b> is broken"]
    assert [turn.interrupted for turn in found.turns] == [True, False]
    assert {"and hurry", "The story so far", "a hook says so"} <= set(found.texts("main"))
    assert (len(found.of("system:compaction")), found.tally.skipped, found.tally.warnings) == (1, {"empty": 3}, [])


def test_pictures_are_kept_in_prompts_and_results(log, imported):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    log.user([picture])
    log.assistant(use("a"))
    log.user([result("a", [text("shot"), picture])])
    found = imported(log.records)
    assert len(found.turns) == 1
    assert found.entries[0].messages[0].parts[0] == found.entries[-1].messages[0].parts[1] == Image("image/png", "AAAA")


def test_a_rewind_leaves_the_live_branch(log, imported):
    log.user("one")
    fork = log.assistant(text("1"))
    log.user("regretted")
    log.assistant(use("a"), usage=USAGE)
    log.user("regretted too")
    log.user("two", fork)
    found = imported(log.records)
    assert (found.prompts, found.tools) == (["one", "two"], [])
    assert found.texts("abandoned") == ["regretted", "", "regretted too"]
    assert sum(entry.usage.output_tokens for entry in found.entries) == 9
    [warning] = found.tally.warnings
    assert "line 3: a rewind" in warning


def test_a_dangling_link_and_a_cycle_lose_nothing(log, imported):
    log.user("one")
    log.user("two", "gone")
    log.user("three", "u4")
    log.user("four", "u3")
    log.user("five", "u5")
    found = imported(log.records)
    assert found.prompts == ["one", "two", "three", "four", "five"]
    expected = ["line 2: its parent is not in", "line 3: its parent does not come", "line 5: its parent does not come"]
    assert all(words in warning for words, warning in zip(expected, found.tally.warnings, strict=True))


def test_records_written_again_count_once(log, imported):
    log.user("one")
    log.assistant(use("a"))
    found = imported(log.records * 2)
    assert (found.prompts, len(found.tools), found.tally.skipped) == (["one"], 1, {"repeated": 2})


def test_inline_and_nested_subagents_have_lanes(log, imported):
    log.user("go")
    call = log.assistant(use("t", "Task"))
    one, two = log.user("first job", None, isSidechain=True), log.user("second job", None, isSidechain=True)
    log.assistant(text("first done"), use("x"), parent=one, isSidechain=True)
    log.assistant(text("second done"), parent=two, isSidechain=True)
    inner = {"type": "user", "uuid": "n", "message": {"role": "user", "content": "third job"}}
    for _ in range(2):
        log.add("progress", call, data={"type": "agent_progress", "agentId": "c", "message": inner})
    log.user([result("t", "all done")], call)
    found = imported(log.records)
    assert (found.prompts, found.tools) == (["go"], [("Task", "all done")])
    assert [found.texts(f"main/agent-{number}") for number in (1, 2, 3)] == [
        ["first job", "first done"],
        ["second job", "second done"],
        ["third job"],
    ]


def test_a_subagents_file_is_a_lane_of_its_parent_or_a_session_alone(log, tmp_path):
    log.user("go")
    log.assistant(use("t", "Agent"))
    log.user([result("t", "done")], toolUseResult={"agentId": "a1"})
    child = Claude()
    child.user("the job", isSidechain=True, agentId="a1")
    child.assistant(use("x"), isSidechain=True, agentId="a1")
    parent = write(tmp_path / "s.jsonl", log.records)
    own = write(tmp_path / "s" / "subagents" / "agent-a1.jsonl", child.records)
    assert files_under(str(tmp_path)) == [str(parent)]
    found = Result(parent)
    assert (found.prompts, found.tools, found.tally.mapped) == (["go"], [("Agent", "done")], 5)
    assert [event.lane for event in found.events] == ["main"] * 3 + ["main/agent-1"] * 3 + ["main"]
    assert (Result(own).prompts, Result(own).tools) == (["the job"], [("Bash", None)])


def test_titles_errors_and_unknown_records(log, imported):
    log.user("go")
    log.assistant(text("API Error: 529"), model="<synthetic>", isApiErrorMessage=True)
    novel = {"type": "hologram", "size": 3}
    found = imported(
        [{"type": "summary", "summary": "A title", "leafUuid": "x"}, *log.records, novel, {"type": "mode"}]
    )
    manifest = found.sessions[0].manifest
    assert (manifest.notes, manifest.models, manifest.ended - manifest.started) == ("A title", (), 1)
    assert [event.payload for event in found.events[1:]] == [{"text": "API Error: 529"}, {"record": novel}]
    assert (found.tally.mapped, found.tally.skipped.total(), found.tally.unknown) == (3, 1, 1)
