"""Secrets go wherever they are, and nothing else does."""

import gzip
import json
import zlib
from base64 import b64decode, b64encode
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.planted import planted
from support.sessions import quick

import retape
from retape.model import redaction
from retape.model.errors import InvalidInput
from retape.model.manifest import Redaction
from retape.model.redaction import Redactor
from retape.server.mock import MockProvider, Reply

RANDOM = "q7Zr2Lm9Xw4Tb8Vn3Kd6"
# Joined here, so that no scanner takes this file for a leak.
SHAPED = [
    "sk-" + "proj-" + RANDOM,
    "AIza" + RANDOM * 2,
    "AKIA" + RANDOM[:16].upper(),
    "ghp_" + RANDOM,
    "xoxb-" + RANDOM,
    "hf_" + RANDOM,
    f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
    f"-----BEGIN RSA PRIVATE {'KEY'}-----\n{RANDOM}\n{RANDOM}\n-----END RSA PRIVATE KEY-----",
]


def redactor(profile="default", **rules):
    made = Redactor(Redaction(profile=profile, **rules))
    made.learn_environment({"OPENAI_API_KEY": "sk-test-123", "PGPASSWORD": "pä ss/w0rd", "MAX_TOKENS": "40961234"})
    return made


@pytest.mark.parametrize("secret", [*SHAPED, "sk-test-123"], ids=lambda secret: secret[:7])
@pytest.mark.parametrize("around", ["{}", "the key is {}.", "a\\n{}\\n", "\\u003c{}>", "x%3D{}&y"])
def test_a_key_goes_wherever_it_stands(secret, around):
    assert redaction.PLACEHOLDER.sub("{}", redactor().text(around.format(secret))) == around


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("xsk-test-123x", "x__redacted_OPENAI_API_KEY__x"),
        ("p%C3%A4+ss%2Fw0rd p\\u00e4 ss/w0rd", "__redacted_PGPASSWORD__ __redacted_PGPASSWORD__"),
        ("postgres://me:tiger@db/x", "postgres://me:__redacted_password__@db/x"),
        (f"--url=http://h/?q=1&key={RANDOM}", "--url=http://h/?q=1&key=__redacted_key__"),
        ("DB_PASSWORD=hunter22\n", "DB_PASSWORD=__redacted_DB_PASSWORD__\n"),
        ("db:\n  password: hunter22\n", "db:\n  password: __redacted_password__\n"),
        ('"a: 1\\napi-key: \\"abc123def\\""', '"a: 1\\napi-key: \\"__redacted_api_key__\\""'),
        ('Client(api_key="abc123def")', 'Client(api_key="__redacted_api_key__")'),
        ("{'client_secret': 'a\"b'}", "{'client_secret': '__redacted_client_secret__'}"),
        ('{"accessToken": "a\\"b", "n": 1}', '{"accessToken": "__redacted_accessToken__", "n": 1}'),
        (f'use {RANDOM}: {{"token": "{RANDOM}"}}', 'use __redacted_token__: {"token": "__redacted_token__"}'),
    ],
)
def test_values_and_fields(text, expected):
    assert redactor().text(text) == expected


@pytest.mark.parametrize("part", ['{"password": "hun', "{'password': 'hun", '{"password": "hunter"}'])
def test_json_stays_json_when_a_stream_cuts_a_field_short(part):
    redacted = redactor().text(json.dumps({"delta": {"partial_json": part}, "index": 0}))
    assert "hun" not in redacted
    assert json.loads(redacted)["index"] == 0


@pytest.mark.parametrize(
    "text",
    [
        "The bearer of the token told a secret: the key = a password. Bearer tokens expire after 40961234 seconds.",
        "Use sk-learn-compatible-estimators for task-1234567890123456789 and risk-ASSESSMENT-2030-FINAL.",
        "client = OpenAI(api_key=settings.key, token=oauth2_token, password=b64decode(raw))",
        'headers = {"Authorization": "Bearer " + token, "x-api-key": "${API_KEY}", "password": "<password>"}',
        'url = f"https://example.com/?key={key}"; rows.sort(key=md5sum)',
        '{"max_tokens": 5, "token": " the", "key": "reports/2030/q1-summary.pdf", "page_token": "' + RANDOM + '"}',
        '{"token": "0000000000000000", "logprob": -0.1}',
        '{"signature": "Eq/sk-' + RANDOM + '"}',
        '{"type":"redacted_thinking","data":"Eq/AKIA' + RANDOM[:16].upper() + '"}',
        "def log_in(password: str, key: item_42, token: 123456): ...",
        "Write to ada@example.com from 10.1.2.3.",
    ],
    ids=range(11),
)
def test_prose_code_and_ordinary_fields_stay(text):
    assert redactor().text(text) == text


def test_data_keeps_its_shape_and_what_is_not_secret():
    kept = {
        "max_tokens": 5,
        "logprobs": [{"token": "Hello"}],
        "signature": "Eq/sk-" + RANDOM,
        "properties": {"password": {"type": "string"}},
        "required": ["password"],
    }
    assert redactor().data(kept) == kept


def test_data_hides_secrets_in_keys_tuples_bytes_and_earlier_texts():
    binary = b64encode(b"\xff sk-test-123").decode()
    given = {"said": f"is {RANDOM}", "sk-test-123": ("sk-test-123",), "api_key": RANDOM, "file": {"base64": binary}}
    redacted = redactor().data({**given, "signature": "f(sk-test-123)"})
    assert RANDOM not in str(redacted)
    assert "sk-test" not in str(redacted)
    assert b64decode(redacted["file"]["base64"]) == b"\xff __redacted_OPENAI_API_KEY__"


def test_headers_and_commands():
    made = redactor()
    assert made.header("Authorization", "Bearer sk-test-123") == "__redacted_OPENAI_API_KEY__"
    assert made.header("Authorization", "__redacted_OPENAI_API_KEY__") == "__redacted_OPENAI_API_KEY__"
    assert made.header("Authorization", "Basic " + b64encode(b"me:tiger-99").decode()) == "__redacted_authorization__"
    assert made.header("Set-Cookie", f"sid={RANDOM}; Path=/") == "sid=__redacted_sid__; Path=/"
    assert made.header("x-ratelimit-remaining-tokens", "99") == "99"
    assert made.text(f"tiger-99 {RANDOM}") == "__redacted_password__ __redacted_sid__"
    assert made.command(["run", "--password", "abc", "--name", "abc"]) == [
        "run",
        "--password",
        "__redacted_password_2__",
        "--name",
        "abc",
    ]


def test_profiles_and_a_users_own_rules():
    personal = "ada@example.com +44 20 7946 0958 123-45-6789 4111 1111 1111 1111 10.1.2.3"
    names = redaction.PLACEHOLDER.findall(redactor("strict").text(personal))
    assert names == ["email", "phone", "ssn", "card", "ip_address"]
    plain = "2030-01-31 at 127.0.0.1:80, version 1.2.3, 1e+100"
    assert redactor("strict").text(plain) == plain
    assert redactor("none").text(SHAPED[0] + " sk-test-123") == SHAPED[0] + " sk-test-123"
    own = redactor(fields=("pin",), patterns=(r"ACC-\d*", "z*"))
    assert own.data({"pin": "1", "a": "on ACC-17"}) == {"pin": "__redacted_pin__", "a": "on __redacted_pattern__"}
    with pytest.raises(InvalidInput, match="not a regular expression"):
        redactor(patterns=("(",))


FRAGMENTS = [
    *SHAPED,
    *[
        "sk-test-123",
        "sk-",
        "é",
        '"',
        "'",
        "\\",
        '\\"',
        ":",
        "=",
        "?",
        "&",
        "@",
        "://",
        "--",
        "password",
        "token",
        "key",
        "a1",
        "__",
        "a@b.co",
    ],
]
texts = st.lists(st.sampled_from([*FRAGMENTS, RANDOM, " ", "\n", "Bearer ", '"token":"', "__redacted_K1__"])).map(
    "".join
)


@quick
@given(texts, st.sampled_from(["default", "strict"]))
def test_a_second_redaction_changes_nothing(text, profile):
    made = redactor(profile)
    once = made.text(text)
    assert "sk-test-123" not in once
    assert made.text(once) == redactor(profile).text(once) == once


@quick
@given(texts, st.lists(st.integers(0, 200)))
def test_chunk_borders_make_no_difference(text, cuts):
    whole = text.encode()
    chunks = [whole[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    redacted = redactor().chunks(chunks)
    assert len(redacted) == len(chunks)
    assert b"".join(redacted).decode() == redactor().text(text)


def test_a_text_full_of_secrets_is_searched_a_bounded_number_of_times():
    class Counting(str):
        searches = 0

        def find(self, *args):
            Counting.searches += 1
            return super().find(*args)

    counts = []
    for secrets in (1000, 4000):
        Counting.searches = 0
        text = Counting("".join(f'"api_key":"{RANDOM}{number:05}",' for number in range(secrets)))
        assert RANDOM not in redactor().text(text)
        counts.append(Counting.searches)
    assert counts[0] == counts[1] > 0


# At this length, a pattern that goes back over the text would take hours.
@pytest.mark.parametrize(
    "unit", ["eyJ-", "sk-", "a@b.", "token=(", "'key':'", '\\"secret\\":\\"', "://a:", "1-", "__redacted_a"]
)
def test_hostile_text_is_finished_with(unit):
    assert redactor("strict").text(unit * (200_000 // len(unit)) + "\nsk-test-123").endswith("OPENAI_API_KEY__")


def test_no_file_or_report_holds_a_secret(project):
    project.write(
        "agent.py",
        """
        import json, os, urllib.request, retape
        key = os.environ["SERVICE_TOKEN"]

        @retape.tool
        def log_in(name):
            raise PermissionError(f"{name} may not use {key}")

        try:
            log_in(key)
        except PermissionError as error:
            said = str(error)
        messages = [{"role": "user", "content": f"why {said}"}]
        url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions?key={key}"
        headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        request = urllib.request.Request(url, json.dumps({"messages": messages}).encode(), headers)
        print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
        """,
    )
    reply = Reply("Never share sk-test-123", headers={"set-cookie": f"sid={RANDOM}"})
    with MockProvider([reply]) as provider:
        env = {**provider.environ, "SERVICE_TOKEN": "sk-test-123"}
        assert project.record(args=["--token", "sk-test-123"], env=env).stdout == "Never share sk-test-123\n"
    project.retape("export", "-o", "run.jsonl")
    project.replay()
    project.replay(env={"SERVICE_TOKEN": "another-456"})
    project.edit("agent.py", "why", "how")
    report = str(project.diverges(env=env))
    files = [*project.store.parent.iterdir(), project.folder / "run.jsonl"]
    kept = b"".join(path.read_bytes() for path in files) + report.encode()
    assert b"may not use __redacted_SERVICE_TOKEN__" in kept
    for secret in ("sk-test-123", RANDOM, env["OPENAI_API_KEY"]):
        assert secret.encode() not in kept


@pytest.mark.parametrize("wrap", [str, lambda text: json.dumps({"output": text})], ids=["plain", "in JSON"])
def test_the_only_planted_secrets_that_stay_are_those_that_the_manual_names(wrap):
    missed = {name for name, text, secret in planted() if secret in redactor().text(wrap(text))}
    assert missed == {"csv column", "no name"}


def test_a_basic_login_goes_without_its_headers_name():
    said = "Basic configuration: it sent Basic YW5uOmh1bnRlcjIy"
    assert redactor().text(said) == "Basic configuration: it sent Basic __redacted_basic__"


def test_a_reading_is_a_secret_by_its_name():
    with retape.open_store(":memory:") as store:
        with retape.record(store=store) as session:
            assert retape.value("api_key", lambda: "Qz81LmwT5vbn") == "Qz81LmwT5vbn"
        assert "Qz81" not in repr(list(store.events(session.id)))
        with retape.replay(store=store):
            assert retape.value("api_key", str) == "__redacted_api_key__"


def test_a_plain_password_takes_no_ordinary_word_with_it():
    made = Redactor(Redaction())
    made.learn_environment({"POSTGRES_PASSWORD": "postgres"})
    assert made.text("use postgres://ann:postgres@db") == "use postgres://ann:__redacted_POSTGRES_PASSWORD__@db"


def test_each_value_has_its_own_placeholder_which_holds_nothing_of_it():
    for one, other in (("tiger-11", "tiger-22"), (RANDOM, RANDOM[::-1])):
        rows = redactor().data([{"password": value} for value in (one, other, one)])
        assert [row["password"] for row in rows] == [f"__redacted_password{number}__" for number in ("", "_2", "")]


@pytest.mark.parametrize("codec", [gzip, zlib])
def test_compressed_bytes_are_redacted_inside(codec):
    packed = codec.compress(b"DB_PASSWORD=hunter22\n")
    chunks = redactor().chunks([packed[:9], packed[9:]])
    assert len(chunks) == 2
    assert codec.decompress(b"".join(chunks)) == b"DB_PASSWORD=__redacted_DB_PASSWORD__\n"
