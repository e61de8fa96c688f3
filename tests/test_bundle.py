"""Bundles, and the commands that list, show, check, move and delete sessions."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sessions import conversation, event, exactly, json_data, quick, sealed

from retape.model.errors import Damaged, InvalidInput
from retape.store import bundle
from retape.store.bundle import read_bundle, write_bundle

SESSION = sealed([*conversation(2, size=0), event(4, "future:kind", payload={"text": "é\u2028"})], name="triage")


@pytest.fixture
def path(tmp_path):
    write_bundle(tmp_path / "run.jsonl", *SESSION)
    return tmp_path / "run.jsonl"


@quick
@given(st.lists(st.dictionaries(st.sampled_from(["body", "arguments", "headers", "a"]), json_data), max_size=4))
def test_any_payload_comes_back_exactly(path, payloads):
    session = sealed([event(seq, payload=payload) for seq, payload in enumerate(payloads)])
    path.write_bytes(b"".join(bundle._lines(*session)))
    assert exactly(read_bundle(path).events) == exactly(session.events)


def test_each_message_is_there_once_as_plain_text(path):
    write_bundle(path, *sealed(conversation(30, word="naïve")))
    assert [path.read_text().count(f'"naïve {number} ') for number in range(30)] == [1] * 30


@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b" \n\n"),
        bytes.rstrip,
    ],
)
def test_an_editors_habits_do_no_harm(path, save):
    path.write_bytes(save(path.read_bytes()))
    assert read_bundle(path) == SESSION


def test_every_altered_byte_and_every_lost_line_is_damage(path):
    content = path.read_bytes()
    lines = content.splitlines(keepends=True)
    altered = [content[:at] + bytes([content[at] ^ 1 << at % 3]) + content[at + 1 :] for at in range(len(content))]
    for data in [*altered, *(b"".join(lines[:at] + lines[at + 1 :]) for at in range(1, len(lines))), content * 2]:
        path.write_bytes(data)
        with pytest.raises(Damaged):
            read_bundle(path)


def test_a_compressed_bundle_is_read_and_its_damage_found(tmp_path):
    path = tmp_path / "run.jsonl.zst"
    write_bundle(path, *SESSION)
    assert read_bundle(path) == SESSION
    content = path.read_bytes()
    for data in (b"x" + content[1:], content[:-1], content[:99] + bytes([content[99] ^ 1]) + content[100:]):
        path.write_bytes(data)
        with pytest.raises(Damaged):
            read_bundle(path)


@pytest.mark.parametrize(
    ("old", "new", "error", "words"),
    [
        ('"seq":1,', '"seq":"1",', Damaged, "line 5: .*`seq`"),
        ('"category":"state"', '"category":"x"', Damaged, "line 9: .*`category`"),
        ('"paths":{}', '"paths":3', Damaged, r"line 1: .*`manifest\.environment\.paths`"),
        ("[[1,2]]", "[[1,99]]", Damaged, "line 7: pieces 1 to 99"),
        ('"text":', '"text":' + "[" * 100_000, Damaged, "line 9"),
        ('1,"manifest":{"format_version":1', '2,"manifest":{"format_version":2', InvalidInput, "format 2.*Upgrade"),
        ('"format_version":1', '"format_version":2', Damaged, "format 2.*Upgrade"),
    ],
    ids=range(7),
)
def test_an_error_names_its_line_and_field(path, old, new, error, words):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(error, match=words):
        read_bundle(path)


@pytest.mark.parametrize(("limit", "size"), [("MAX_LINE_BYTES", 100), ("MAX_BYTES", 1000), ("MAX_USES", 3)])
def test_input_past_a_limit_is_refused(path, monkeypatch, limit, size):
    monkeypatch.setattr(bundle, limit, size)
    with pytest.raises((InvalidInput, Damaged), match="limit"):
        read_bundle(path)


def test_a_write_that_fails_keeps_the_old_file(path):
    def failing():
        yield event(0)
        raise OSError(28, "No space left on device")

    with pytest.raises(InvalidInput, match="No space left"):
        write_bundle(path, SESSION.manifest, failing())
    assert (os.listdir(path.parent), read_bundle(path)) == (["run.jsonl"], SESSION)


def test_a_session_moves_between_stores_through_the_commands(project):
    project.write("agent.py", "import retape\nprint(retape.tool(lambda city: city + '\\x1b[2J', name='find')('Porto'))")
    assert "No sessions" in project.retape("ls").stderr
    assert not project.store.parent.exists()
    recorded = project.record("--name", "trip")
    shown = project.retape("show").stdout
    assert 'find(city="Porto")' in shown
    assert "\x1b" not in shown
    project.retape("export", "trip", "-o", "out/trip.jsonl")
    [manifest] = project.sessions()
    assert json.loads(project.retape("verify", "out/trip.jsonl", "--json").stdout)["integrity"] == manifest["integrity"]
    assert "trip" in project.retape("rm", "trip", "other", code=2).stderr
    project.retape("rm", "trip")
    assert project.sessions() == []
    project.retape("import", "out/trip.jsonl", "out/trip.jsonl", "--name", "back")
    assert project.retape("ls").stdout.splitlines()[1].split()[:2] == [manifest["id"], "back"]
    assert "is intact" in project.retape("verify", "back").stdout
    project.same_again(recorded, "back", "--", "python", "agent.py")


def test_verify_is_1_for_damage_and_2_for_bad_input(project, path):
    path.write_text(path.read_text().replace("turn 1", "turn 2"))
    assert "altered" in project.retape("verify", path, code=1).stdout
    project.write("empty.jsonl", "")
    for name, words in [("empty.jsonl", "is empty"), ("gone.jsonl", "No such file"), ("triage", "no store")]:
        assert words in project.retape("verify", name, code=2).stderr
    assert ".jsonl" in project.retape("export", path, "-o", "run.txt", code=2).stderr
