"""Files as people really have them, and the command."""

import codecs
import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.transcripts import KEY, Claude, Result, result, text, use, write

from retape.importers import ahead, limits
from retape.importers.agents import claude_code
from retape.importers.files import sessions
from retape.importers.source import Source
from retape.model.errors import InvalidInput
from retape.model.manifest import Redaction
from retape.store.compression import zstd
from retape.store.store import Store
from retape.wire.rendering import lines_of


def conversation():
    log = Claude()
    log.user(f"my key is {KEY}")
    log.assistant({"type": "thinking", "thinking": KEY}, use("a", password="fake-hunter2", nested=[{"x": KEY}]))
    log.user([result("a", f"OPENAI_API_KEY={KEY}")])
    log.assistant(text("Done."))
    return [*log.records, {"type": "novel", "key": KEY}, {"type": "summary", "summary": KEY}]


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
        lambda data: data.rstrip(),
        gzip.compress,
        zstd.compress,
    ],
)
def test_how_a_file_was_saved_changes_nothing(tmp_path, imported, saved):
    clean = imported(conversation())
    again = imported([saved((tmp_path / "session.jsonl").read_bytes())], strict=True)
    assert again.sessions == clean.sessions


def test_odd_characters_stay_and_a_torn_last_line_is_a_warning(imported):
    lines = [
        '{"role": "user", "content": "a\u2028b\x85c"}\n'.encode(),
        b'{"role": "user", "content": "half \\ud83d pair \\ud83d\\ude00", "score": NaN}\n',
        b'{"role": "user", "content": "torn \xc3',
    ]
    found = imported(lines)
    assert found.prompts == ["a\u2028b\x85c", "half \ufffd pair 😀"]
    [warning] = found.tally.warnings
    assert "line 3: skipped, since it is cut short" in warning


@pytest.mark.parametrize(("line", "cause"), [(b'{"a": \n', "not valid JSON"), (b'{"a": "\xe9"}\n', "not UTF-8")])
@pytest.mark.parametrize("place", [0, 1])
def test_a_broken_line_is_named(imported, line, cause, place):
    lines = [{"role": "user", "content": "hi"}]
    lines.insert(place, line)
    assert f"line {place + 1}: skipped, since it is {cause}" in imported(lines).tally.warnings[0]
    with pytest.raises(InvalidInput, match=f"line {place + 1}: it is {cause}"):
        imported(lines, strict=True)


def nested(depth):
    arguments = b"[" * depth + b"]" * depth
    return b'{"role": "assistant", "content": [{"type": "tool_use", "input": %s}]}\n' % arguments


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"plain words\n", "no known format. retape reads: Claude Code, Codex, .*HAR"),
        (b'{\n "log": {\n  "entries": [\n', "line 3: it is not valid JSON"),
        ('{"role": "user", "content": "hi"}'.encode("utf-16"), "UTF-16"),
        (nested(1).replace(b"\n", b"\r") * 2, "CR alone"),
        (nested(101), "line 1: it is nested past the limit of 100"),
        (nested(1) + nested(100_000), "line 2: it is nested past"),
        (b"x" * (2**20 + 1), "line 1: its size is past the limit of 1 MB"),
        (gzip.compress(nested(1) + (b" " * 1000 + b"\n") * 4000), "decompressed size is past"),
        (gzip.compress(nested(1) * 99)[:-20], "cannot read"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_what_is_refused(imported, monkeypatch, data, cause):
    monkeypatch.setattr(limits, "LINE_BYTES", 2**20)
    monkeypatch.setattr(limits, "inflated", lambda size: 2**21)
    with pytest.raises(InvalidInput, match=cause):
        imported([data])


def test_the_deepest_data_that_is_allowed_can_be_read_back(imported):
    assert len(imported([nested(100)]).events) == 2


WORDS = st.sampled_from(
    """type message role content user assistant tool text tool_use tool_result id name input uuid parentUuid payload
    response_item event_msg function_call function_call_output call_id output user_message token_count info item usage
    timestamp system progress data toolCall toolResult parentId messages tool_calls source agent steps observation
    results request response method uri url headers body status code metadata sessionId seq ts image""".split()  # noqa: SIM905
)
SCRAPS = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=8,
)
REQUEST = {"method": "GET", "url": "http://a.invalid/", "uri": "http://a.invalid/", "headers": {}, "body": ""}
SAMPLES = [
    conversation(),
    [
        {"type": "session_meta", "payload": {}},
        {"type": "response_item", "payload": {"type": "message", "role": "user"}},
    ],
    [{"type": "session", "id": "s"}, {"type": "message", "id": "a", "message": {"role": "user", "content": "x"}}],
    [{"messages": [{"role": "assistant", "content": [use("a")], "usage": {"input": 1}}]}],
    [{"schema_version": "ATIF-v1.5", "steps": [{"source": "agent", "observation": {"results": [{}]}}]}],
    [{"type": "tool:call", "data": {"name": "x"}, "metadata": {"timestamp": 1, "sessionId": "s"}}],
    [{"interactions": [{"request": REQUEST, "response": {"status": {"code": 200}, "body": {"string": ""}}}]}],
    [{"log": {"entries": [{"request": REQUEST, "time": 1, "response": {"status": 200, "content": {"text": ""}}}]}}],
]


def damage(value, data):
    """The value with one part of it replaced, or added."""
    if isinstance(value, list) and value:
        at = data.draw(st.integers(0, len(value) - 1))
        return [*value[:at], damage(value[at], data), *value[at + 1 :]]
    if isinstance(value, dict) and value and data.draw(st.integers(0, 9)):
        key = data.draw(st.sampled_from(list(value)) | WORDS)
        return {**value, key: damage(value.get(key), data)}
    return data.draw(SCRAPS)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(SAMPLES), st.data())
def test_any_field_can_hold_anything(tmp_path_factory, records, data):
    path = write(tmp_path_factory.getbasetemp() / "damaged.jsonl", damage(damage(records, data), data))
    try:
        found = Result(path)
    except InvalidInput as error:
        assert str(path) in str(error)
    else:
        assert all(isinstance(text, str) for entry in found.entries for _, text in lines_of(entry))
        if found.report.unit == "line":
            assert found.tally.mapped + found.tally.skipped.total() + found.tally.unknown == len(records)


def test_a_folder_imports_once_and_without_its_secrets(project):
    write(project.folder / "history" / "a" / "trip.jsonl", [*conversation(), b"torn"])
    write(project.folder / "history" / "settings.json", [{"theme": "dark"}])
    first = project.retape("import", "history").stderr
    assert "trip.jsonl, line 7: skipped" in first
    assert "7 lines: 5 mapped, 1 skipped (1 broken), 1 unknown" in first
    assert "Passed over: history/settings.json" in first
    [report] = json.loads(project.retape("import", "history/a/trip.jsonl", "--json").stdout)
    [session] = project.sessions()
    assert (report["sessions"], report["already_imported"], session["name"]) == ([], [session["id"]], "trip")
    project.retape("export", "trip", "-o", "trip.jsonl")
    for secret in (KEY, "fake-hunter2"):
        assert secret not in (project.folder / "trip.jsonl").read_text()
    project.retape("import", "trip.jsonl", "--store", "other.db", "--name", "copy")
    assert project.events("copy", "--store", "other.db") == project.events("trip")


def test_a_failed_file_leaves_nothing_and_does_not_stop_the_next(project):
    chat = {"messages": [{"role": "user", "content": "hi"}]}
    write(project.folder / "long.jsonl", [*chat["messages"] * 3000, b"torn"])
    write(project.folder / "many.jsonl", [chat, chat, b"torn"])
    write(project.folder / "good.jsonl", [chat])
    told = project.retape("import", "--strict", "long.jsonl", "many.jsonl", "absent", "good.jsonl", code=2).stderr
    assert "long.jsonl, line 3001" in told
    assert "1 new session from 1 file. 3 files failed." in told
    assert [session["source"] for session in project.sessions()] == ["good.jsonl"]


def test_a_long_file_read_by_a_second_process_gives_the_same_session(project):
    log = Claude()
    for number in range(600):
        log.user(f"question {number}")
        log.assistant(use(f"c{number}", huge=10**30))
        log.user([result(f"c{number}", f"{KEY} " + "words " * 2500)])
    path = write(project.folder / "long.jsonl", [*log.records, {"type": "summary", "summary": KEY}, b"torn"])
    assert path.stat().st_size > ahead.SMALLEST_BYTES
    assert "line 1802: it is cut short" in project.retape("import", "--strict", path, code=2).stderr
    assert "1,801 mapped, 1 skipped" in project.retape("import", path).stderr
    with Store(str(project.store)) as store:
        [manifest] = store.sessions()
        [alone] = [[*session.events()] for session in sessions(Source(str(path)), claude_code.FORMAT, Redaction())]
        assert store.load().events == alone
    assert (manifest.notes, manifest.ended) == ("__redacted_api_key__", alone[-1].timestamp)
