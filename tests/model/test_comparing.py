"""What counts as a difference between two requests, how it is shown, and the parser that feeds both."""

import gzip
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sessions import json_data, quick

from retape.model.compare import ABSENT, Comparer
from retape.model.errors import InvalidInput
from retape.model.excerpt import excerpts, inert
from retape.model.frozen import encode, freeze
from retape.model.manifest import Redaction
from retape.model.redaction import Redactor
from retape.wire import request
from retape.wire.request import Canonicaliser

PATHS = [{"cwd": "/srv/old", "temp": "/tmp"}, {"cwd": "/home/me/new", "home": "/home/me", "temp": "/tmp"}]


def paths_of(old, new, ignore=()):
    return [found.path for found in Comparer(PATHS, ignore).differences(freeze(old), freeze(new))]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({"body": {"t": 1}}, {"body": {"t": 1.0}}),
        ("http://127.0.0.1:1/v1", "http://localhost:2/v1"),
        ("read /srv/old/a.txt", "read /home/me/new/a.txt"),
        ("/tmp/tmpab_12xyz/f /tmp/job-k2j3h4g5.txt", "/tmp/tmp9_8zzqqa/f /tmp/job-00aa11bb.txt"),
        ("/tmp/pytest-of-a/pytest-1/t0", "/tmp/pytest-of-b/pytest-22/popen-gw1/t0"),
        ("use __redacted_KEY__ now", "use abc now"),
        ({"query": {"key": "__redacted_key__"}}, {}),
        ({"query": {"key": "__redacted_key__", "q": "a"}}, {"query": {"q": "a"}}),
    ],
)
def test_what_does_not_count(old, new):
    assert paths_of(old, new) == paths_of(new, old) == []


@pytest.mark.parametrize(
    ("old", "new", "path"),
    [
        ({"body": {"m": [{"c": "a"}, {"c": "b"}]}}, {"body": {"m": [{"c": "a"}, {"c": "x"}]}}, "body.m[1].c"),
        ({"body": 1}, {"body": True}, "body"),
        ({"arguments": 1}, {"arguments": 1.0}, "arguments"),
        ({"a": None}, {}, "a"),
        ({"a": {}}, {}, "a"),
        ({"a": {"b": 1}}, {}, "a"),
        ([1], [1, 2], "[1]"),
        ("/srv/older/a", "/home/me/newer/a", ""),
        ("/tmp/invoices.csv", "/tmp/payments.csv", ""),
        ("use __redacted_KEY__ now", "use a b now", ""),
    ],
)
def test_what_counts(old, new, path):
    assert paths_of(old, new) == paths_of(new, old) == [path]


def test_ignored_paths():
    old, new = ({"body": {"m": [{"id": n, "x": {"at": n}}], "n": n}} for n in (1, 2))
    assert paths_of(old, new, ["body.m[*].id", "**.at"]) == ["body.n"]
    assert paths_of({"body": {}}, {"body": {"meta": {"run": 1}}}, ["$.body.meta.run"]) == []


@quick
@given(json_data, json_data)
def test_two_values_are_the_same_only_if_their_json_is(old, new):
    same = json.dumps(old, sort_keys=True) == json.dumps(new, sort_keys=True)
    assert Comparer().same(freeze(old), freeze(new)) == same or old == new
    assert Comparer().same(freeze(old), old)


def test_an_excerpt_finds_the_changed_word_in_a_long_prompt():
    old, new = (
        f"{'lorem ipsum ' * 9000}book the {word} flight{' dolor sit' * 9000}" for word in ("cheapest", "fastest")
    )
    was, now = excerpts(old, new)
    assert "book the cheapest flight" in was
    assert "book the fastest flight" in now
    assert was[0] == was[-1] == "…"
    assert len(was) < 80
    assert excerpts("1", 1) == ('"1"', "1")
    assert excerpts(ABSENT, None) == ("(absent)", "null")


@quick
@given(st.text("ab \n\x1b", max_size=300), st.text("ab \n\x1b", max_size=300))
def test_excerpts_of_different_texts_differ_and_are_one_harmless_line(old, new):
    was, now = excerpts(old, new)
    assert (was == now) == (old == new)
    assert (was + now).isprintable()


def test_a_terminal_obeys_nothing_that_is_inert():
    assert inert("a\x1b[2J\r\x9b\u202e\n\t") == "a\\x1b[2J\\r\\x9b\\u202e\n\t"


def canonicaliser(profile="default"):
    return Canonicaliser(Redactor(Redaction(profile=profile)))


def body_of(parser, body, **headers):
    pairs = [(name.replace("_", "-"), value) for name, value in headers.items()]
    return parser.request("POST", "http://localhost/", pairs, body)["body"]


def plainly(body):
    try:
        return msgspec.json.decode(body)
    except msgspec.DecodeError:
        return body.decode()


@quick
@given(
    st.lists(st.dictionaries(st.sampled_from("ab"), json_data, max_size=2) | json_data, max_size=5),
    st.lists(st.tuples(st.integers(0, 5), json_data, json_data), min_size=2, max_size=5),
    st.sampled_from([{}, {"indent": 1}, {"separators": (",", ":")}]),
)
def test_a_run_of_bodies_is_parsed_as_each_would_be_alone(items, calls, style):
    parser = canonicaliser("none")
    for count, before, after in calls:
        for first in (0, before):
            body = json.dumps({"a": first, "messages": [{"a": 0}, *items[:count]], "z": after}, **style).encode()
            assert encode(body_of(parser, body)) == encode(plainly(body))


@pytest.mark.parametrize(
    "ending", ["]}", " , 5 ] }", ",]}", '{"b":2}]}', "5]}", "", '],"m":[{"c":3}]}', '],"m":[]}', '],"m":1}', "]}x"]
)
def test_whatever_follows_a_known_start(ending):
    parser = canonicaliser()
    body_of(parser, b'{"m":[{"a":1}]}')
    for body in (b'{"m":[{"a":1}' + ending.encode(), b'{"m":[{"a":1},{"d":4}]}'):
        assert body_of(parser, body) == plainly(body)


@pytest.mark.parametrize("threads", [1, 4])
def test_a_growing_conversation_is_parsed_once(threads, monkeypatch):
    parsed, real = [], request._fields
    monkeypatch.setattr(request, "_fields", lambda text: parsed.append(len(text)) or real(text))
    parser, talks = canonicaliser(), [[] for _ in range(threads)]
    for turn in range(100):
        for number, talk in enumerate(talks):
            talk.append({"role": "user", "content": f"{number} {turn} " + "word " * 200})
            assert body_of(parser, json.dumps({"model": "m", "messages": talk}).encode())["messages"] == talk
    assert sum(parsed) < 1.2 * len(json.dumps(talks))


def test_a_secret_that_one_field_gives_away_goes_from_the_others():
    body = json.dumps({"messages": [{"content": "use q7Zr2Lm9Xw4Tb8Vn3Kd6"}], "api_key": "q7Zr2Lm9Xw4Tb8Vn3Kd6"})
    assert body_of(canonicaliser(), body.encode())["messages"] == [{"content": "use __redacted_api_key__"}]


def test_the_url_is_split_and_loses_its_secrets():
    payload = canonicaliser().request(
        "get", "https://me:tiger-99@example.com:443?b=1&b=2&key=abc123de&c=tiger-99", [], b""
    )
    assert (payload["method"], payload["url"]) == ("GET", "https://example.com/")
    assert payload["query"] == {"b": ["1", "2"], "key": "__redacted_key__", "c": "__redacted_password__"}


def test_boundaries_and_compression_do_not_count():
    def upload(boundary, content):
        part = b'\r\nContent-Disposition: form-data; name="file"; filename="a.bin"\r\n\r\n' + content + b"\r\n"
        body = b"--%s%s--%s--\r\n" % (boundary, part, boundary)
        return body_of(canonicaliser(), body, content_type=f"multipart/form-data; boundary={boundary.decode()}")

    assert upload(b"one", b"\xff1") == upload(b"two", b"\xff1")
    assert paths_of(upload(b"one", b"\xff1"), upload(b"two", b"\xff2")) == ["file.content.base64"]
    assert body_of(canonicaliser(), b"no parts", content_type="multipart/mixed; boundary=x") == "no parts"
    assert body_of(canonicaliser(), gzip.compress(b'{"a":1}', mtime=5), content_encoding="gzip") == {"a": 1}


@pytest.mark.parametrize(
    "body", ['{"a":' + "[" * 100_000, '{"a":' + "[" * 300 + "]" * 300 + "}", '{"a":NaN}'], ids=range(3)
)
def test_what_is_not_plain_json_is_kept_as_text(body):
    assert body_of(canonicaliser(), body.encode()) == body


@pytest.mark.parametrize("path", ["", "body..user", "body.messages[0", "body.", "body.a]", ".body"])
def test_a_malformed_path_to_ignore_is_refused(path):
    with pytest.raises(InvalidInput, match="path to ignore"):
        Comparer(ignore=[path])
