"""Copied history counts once, all that was billed counts, and what is not read is refused or named."""

import gzip
import json

import pytest
from support.transcripts import Result, result, text, use, write

import retape
from retape.importers.files import UnknownFormat, files_under
from retape.importers.source import Source
from retape.importers.storing import import_file
from retape.model import items
from retape.model.errors import InvalidInput
from retape.model.manifest import Redaction
from retape.store.bundle import read_bundle, write_bundle
from retape.store.compression import zstd
from retape.store.store import Store

WHEN = "2030-01-01T10:00:00Z"


def totals(*files):
    """Each is a path, or a path and the records to write there first."""
    with Store(":memory:") as store:
        for file in files:
            import_file(Source(str(write(*file) if isinstance(file, tuple) else file)), lambda: store, Redaction())
        found = retape.analyze(store)
    said = found.conversation
    return (
        said.user_turns,
        said.model_calls,
        said.tool_calls,
        said.token_usage.input_tokens,
        found.performance.error_count,
    )


# Each of these writes turns of one prompt, two model calls of 100 tokens, and one tool call that fails.


def claude(session, tags, **more):
    def reply(number, block, tokens):
        id = f"msg_{tag}{number}".ljust(28, "0")
        return {"id": id, "role": "assistant", "content": [block], "usage": {"input_tokens": tokens}}

    records = []
    for tag in tags:
        messages = [{"role": "user", "content": "Go"}, reply(1, text("Looking"), 90), reply(1, use("c"), 100)]
        messages += [{"role": "user", "content": [result("c", "no", is_error=True)]}, reply(2, text("Done"), 100)]
        for number, message in enumerate(messages):
            parent = records[-1]["uuid"] if records else None
            head = {"type": message["role"], "uuid": f"{tag}{number}", "parentUuid": parent, "sessionId": session}
            records.append({**head, "timestamp": WHEN, "message": message, **more})
    return records


def row(type, **payload):
    return {"timestamp": WHEN, "type": type, "payload": payload}


def item(type, **fields):
    return {"timestamp": WHEN, "type": "response_item", "payload": {"type": type, **fields}}


def event(type, **fields):
    return {**item(type, **fields), "type": "event_msg"}


def count(total):
    info = {"last_token_usage": {"input_tokens": 100}, "total_token_usage": {"input_tokens": total}}
    return event("token_count", info=info)


def codex(session, tags):
    forked = session == "fork"
    records = [row("session_meta", id=session, forked_from_id="first")] * forked
    records += [row("session_meta", id="first" if forked else session)]
    for number, tag in enumerate(tags):
        records += [event("task_started", turn_id=tag), item("message", role="user", content="Go")]
        records += [
            event("user_message", message="Go"),
            item("reasoning"),
            item("function_call", call_id="c", name="sh"),
        ]
        records += [item("function_call_output", call_id="c", output="Exit code: 1"), count(200 * number + 100)]
        records += [item("message", role="assistant", content="Done"), count(200 * number + 200)]
    return records


def messages_of_a_turn():
    reply = {"role": "assistant", "usage": {"input": 100}}
    failure = {"role": "toolResult", "toolCallId": "c", "content": "no", "isError": True}
    return [{"role": "user", "content": "Go"}, {**reply, "content": [use("c")]}, failure, {**reply, "content": "Done"}]


def pi(session, tags):
    entries = [
        {"type": "message", "id": f"{tag}{number}", "timestamp": WHEN, "message": message}
        for tag in tags
        for number, message in enumerate(messages_of_a_turn())
    ]
    return [{"type": "session", "id": session}, *entries]


def chat(session, tags):
    return messages_of_a_turn() * len(tags)


def of_turns(turns):
    return turns, 2 * turns, turns, 200 * turns, turns


@pytest.mark.parametrize("writer", [claude, codex, pi])
def test_a_fork_counts_once_beside_its_parent_and_whole_alone(tmp_path, writer):
    first = write(tmp_path / "first.jsonl", writer("first", "abc"))
    fork = write(tmp_path / "fork.jsonl", writer("fork", "abd"))
    other = write(tmp_path / "other.jsonl", writer("other", "xy"))
    assert totals(first, fork) == totals(fork, first) == of_turns(4)
    assert totals(fork) == of_turns(3)
    assert totals(first, other) == of_turns(5)


@pytest.mark.parametrize("writer", [claude, codex, pi, chat])
def test_a_transcript_imported_after_each_new_line_counts_once(tmp_path, writer):
    records = writer("first", "ab")
    versions = [(tmp_path / "s.jsonl", records[:size]) for size in range(1, len(records) + 1)]
    assert totals(*versions) == totals(*reversed(versions)) == of_turns(2)


def test_chats_that_say_the_same_in_two_files_are_two_runs(tmp_path):
    assert totals((tmp_path / "a.jsonl", chat("", "a")), (tmp_path / "b.jsonl", chat("", "ab"))) == of_turns(3)


def test_a_workflows_subagent_that_repeats_its_parent_adds_only_its_own_calls(tmp_path):
    parent = write(tmp_path / "s.jsonl", claude("s", "a"))
    folder = tmp_path / "s" / "subagents" / "workflows" / "w"
    copied = [{**each, "uuid": "new" + each["uuid"]} for each in claude("s", "ab", isSidechain=True, agentId="x")]
    write(folder / "agent-x.jsonl", copied)
    write(folder / "journal.jsonl", [{"type": "started", "agentId": "x"}])
    assert files_under(str(tmp_path)) == [str(parent)]
    assert totals(parent)[:4] == (1, 4, 1, 400)
    assert Result(parent).sessions[0].manifest.input_tokens == 400


def test_codex_records_count_a_compaction_and_not_the_totals_that_a_fork_inherits(tmp_path):
    def record(id, tokens):
        return row("token_usage_record", response_id=id, usage={"input_tokens": tokens})

    records = [row("session_meta", id="b", history_base={"thread_id": "a"}), event("task_started", turn_id="t")]
    records += [count(5000), record("compaction", 900), row("compacted"), event("user_message", message="Go")]
    records += [item("message", role="assistant", content="Done"), record("r", 100), record("r", 100), count(5100)]
    assert totals((tmp_path / "s.jsonl", records)) == (1, 2, 0, 1000, 0)


def test_pi_keeps_its_system_prompt_and_the_tokens_outside_replies(imported):
    system = {
        "role": "system",
        "content": "",
        "sections": {"a": "Be brief.", "b": None},
        "toolsAdded": [{"name": "sh"}],
    }
    more = [{"type": kind, "usage": {"input": 1000}} for kind in ("usage", "compaction", "branch_summary")]
    found = imported([*pi("s", "a"), {"type": "message", "message": system}, *more, {"type": "context_edit"}])
    assert "Be brief.\n\nSection removed: b\n\nTools added: sh" in found.texts("main")
    assert (found.sessions[0].manifest.input_tokens, found.tally.unknown) == (3200, 0)


GO = {"role": "user", "content": "Go"}
LOOK_ALIKES = {
    "Claude's outer fields": [
        {"uuid": "a", "parentUuid": None, "type": "user", "message": {"parts": [{"text": "Go"}]}}
    ],
    "Pi's event stream": [{"type": "session", "id": "s"}, *[{"type": "message_end", "message": GO}] * 3],
    "messages made of parts": [{"messages": [{"role": "user", "parts": [text("Go")]}]}],
    "a list of staff": [{"role": "engineer", "content": "Builds things"}],
    "a log with one message": [GO, *[{"level": "info"}] * 9],
}


@pytest.mark.parametrize("records", LOOK_ALIKES.values(), ids=LOOK_ALIKES)
def test_a_file_that_only_looks_like_a_format_is_refused(imported, records):
    with pytest.raises(UnknownFormat):
        imported(records)


@pytest.mark.parametrize(
    ("records", "warning"),
    [
        ([{"messages": [GO], "usage": {"prompt_tokens": 9}}], "the field 'usage'"),
        ([GO, {"role": "assistant", "content": "", "extra": {"choices": [1]}}], "the field 'extra'"),
        ([GO, {"role": "assistant", "content": [{"type": "tool-call", "toolName": "sh"}]}], "a block of an unknown"),
        ([GO, {"role": "assistant", "content": "Hi", "usage": {"inputTokens": 9}}], "line 2: it has token counts"),
        ([*claude("s", "a"), {"type": "new", "message": GO}], "line 6: a record of an unknown kind"),
        (
            [{"sessionId": "s", "projectHash": "p"}, {"type": "new", "content": "Go"}, {**GO, "type": "user"}],
            "line 2: a record of an unknown",
        ),
        (
            [*claude("s", "a"), {"type": "system", "subtype": "compact_boundary"}, {"type": "cost-state"}],
            "compactions'",
        ),
    ],
)
def test_what_was_not_read_is_named(imported, records, warning):
    assert warning in imported(records).tally.warnings[0]


def test_items_are_counted_outside_strings_only(monkeypatch):
    monkeypatch.setattr(items, "_PIECE_BYTES", 3)
    assert items.count_items(json.dumps([{"a,[": '\\",{\\'}, [], '",']).encode(), 99) == 5


def test_a_small_file_of_very_many_values_is_refused_before_it_is_parsed(tmp_path, imported, monkeypatch):
    monkeypatch.setattr(items, "_IN_ANY_FILE", 40_000)
    write_bundle(tmp_path / "b.jsonl", *imported([GO]).sessions[0])
    head, many = (tmp_path / "b.jsonl").read_bytes().splitlines(True)[0], b"[" + b"[]," * 5000 + b"[]]"
    pieces = b"".join(b'{"piece":%d,"value":%s}\n' % (number, many) for number in range(9))
    with pytest.raises(InvalidInput, match="past the limit of 40,000 items"):
        read_bundle(write(tmp_path / "b.jsonl.zst", [zstd.compress(head + pieces)]))
    for plain in (b'{"role":"user","content":%s}\n' % many * 9, b"interactions:\n" + b"- a\n" * 9000):
        with pytest.raises(InvalidInput, match="past the limit of"):
            imported([gzip.compress(plain)])
    assert imported([gzip.compress(json.dumps({**GO, "content": "[]," * 90_000}).encode())]).prompts
