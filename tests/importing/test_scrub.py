"""`retape scrub`"""

import base64
import gzip
import json

import pytest
import yaml
from support.transcripts import KEY, Claude, Result, result, use, write

from retape.importers.scrubbing import Scrubber
from retape.importers.source import Source
from retape.importers.stand_ins import StandIns
from retape.model.manifest import Redaction


def scrubbed(text, *words):
    stand_ins = StandIns(Redaction(), words)
    stand_ins.text(text)
    stand_ins.start_again()
    return stand_ins.text(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{KEY} {KEY}x {KEY}", "__redacted_key_1__ __redacted_key_2__ __redacted_key_1__"),
        (
            "Ada@corp.test, ada@corp.test, bo@corp.test.",
            "person1@example.com, person1@example.com, person2@example.com.",
        ),
        (r"to:\nada@corp.test", r"to:\nperson1@example.com"),
        ("(415) 555-2671, 415.555.2671, +44 20 7946 0958", "+1-200-555-0101, +1-200-555-0101, +1-200-555-0102"),
        ("/home/lovelace/a -Users-lovelace-b owner lovelace", "/home/user1/a -Users-user1-b owner user1"),
        (
            r"C:\Users\Ada King\a C:\\Users\\bo\\a /mnt/c/Users/bo",
            r"C:\Users\user1\a C:\\Users\\user2\\a /mnt/c/Users/user2",
        ),
        ("10.1.2.3:80, 2a00:1450::8a and 10.1.2.3.", "192.0.2.1:80, 2001:db8::2 and 192.0.2.1."),
        ("(https://me:pw@wiki.corp.test/a?b=1).", "(https://example.com/1)."),
        ("AcmeClient of acme, by Tim in time", "word1Client of word1, by word2 in time"),
    ],
)
def test_stand_ins(text, expected):
    assert scrubbed(text, "Acme", "Tim") == expected


def test_what_only_looks_private_stays():
    text = "2030-01-31T09:00:00.123Z 12:30:45 v1.2.3.4.5 127.0.0.1 std::face 1900000000000 src/home/page @decorator"
    assert scrubbed(text) == text


def test_the_copy_is_the_same_conversation_without_the_details(project):
    log = Claude()
    log.user(f"Mail ada@corp.test the user list of Acme, with {KEY}", cwd="/Users/lovelace/work")
    log.assistant(use("a", "Write", path="/Users/lovelace/a", password="fake-hunter2", Acme=1))
    log.user([result("a", "sent to ada@corp.test")], toolUseResult={"/Users/lovelace/a": True})
    original = write(project.folder / "real.jsonl", [*log.records, b'{"torn": "ada@corp.test'])
    told = project.retape(
        "scrub", "real.jsonl", "-o", "copy.jsonl", "--word", "acme", "--word", "user", "--list"
    ).stdout
    copy = project.folder / "copy.jsonl"
    for detail in (KEY, "ada@", "lovelace", "Acme", "fake-hunter2"):
        assert detail not in copy.read_text()
    assert [event.type for event in Result(copy).events] == [event.type for event in Result(original).events]
    assert Result(copy).tools == [("Write", "sent to person1@example.com")]
    assert "e-mail address  1 value in 3 places" in told
    assert "ada@corp.test → person1@example.com" in told
    assert KEY not in told
    assert "would be lost" in project.retape("scrub", "real.jsonl", "-o", "./real.jsonl", code=2).stderr


@pytest.mark.parametrize("format", ["cassette", "har"])
def test_a_recordings_compressed_bodies_and_headers_are_scrubbed(tmp_path, format):
    url, token = f"https://provider.invalid/v1/chat/completions?key={KEY}", "fake0token0of0no0known0shape"
    body = gzip.compress(json.dumps({"choices": [{"message": {"content": "ask ada@corp.test"}}]}).encode())
    if format == "cassette":
        request = {"method": "POST", "uri": url, "body": "{}", "headers": {"X-Api-Key": [token]}}
        response = {"status": {"code": 200}, "headers": {"Content-Encoding": ["gzip"]}, "body": {"string": body}}
        text = yaml.safe_dump({"interactions": [{"request": request, "response": response}]})
    else:
        request = {"method": "POST", "url": url, "headers": [{"name": "X-Api-Key", "value": token}]}
        request["cookies"] = [{"name": "sid", "value": "crumb"}]
        content = {"encoding": "base64", "text": base64.b64encode(body).decode()}
        response = {"status": 200, "headers": [{"name": "Content-Encoding", "value": "gzip"}], "content": content}
        text = json.dumps({"log": {"entries": [{"request": request, "response": response}]}}, indent=1)
    (original := tmp_path / "real").write_text(text)
    Scrubber(Source(str(original)), StandIns(Redaction())).write(str(copy := tmp_path / "copy"))
    assert not any(secret in copy.read_text() for secret in (KEY, token, "crumb"))
    assert Result(copy).texts("main") == ["ask person1@example.com"]
