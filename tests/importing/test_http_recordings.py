"""Cassettes and HAR files, which real SDKs replay against."""

import base64
import gzip
import json
import zlib

import anthropic
import brotli
import openai
import pytest
import vcr
import yaml
from support.transcripts import KEY, Result

import retape
from retape.importers import limits
from retape.importers.source import Source
from retape.importers.storing import import_file
from retape.model.conversation import ToolCall
from retape.model.errors import InvalidInput
from retape.model.frozen import encode
from retape.model.manifest import Redaction
from retape.server.mock import MockProvider, Reply
from retape.store.compression import zstd
from retape.store.store import Store

URL = "https://provider.invalid/v1/chat/completions"
ASKED = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
ANSWER = {"choices": [{"index": 0, "message": {"role": "assistant", "content": "héllo"}, "finish_reason": "stop"}]}
BODY = json.dumps(ANSWER).encode()


def interaction(encoding=None, **response):
    headers = {
        "Content-Type": ["application/json"],
        "Content-Length": ["3"],
        "Set-Cookie": ["id=fake0cookie0value0123"],
    }
    request = {"method": "POST", "uri": URL, "body": json.dumps(ASKED), "headers": {"Authorization": [f"Bearer {KEY}"]}}
    headers |= {"Content-Encoding": [encoding]} if encoding else {}
    status = {} if "status_code" in response else {"status": {"code": 200, "message": "OK"}}
    return {"request": request, "response": {"headers": headers, **status, **response}}


def cassette(*interactions):
    return yaml.safe_dump({"interactions": list(interactions), "version": 1})


def har(packed=None, **content):
    headers = [{"name": "content-encoding", "value": packed}] * bool(packed)
    sent = [{"name": ":authority", "value": "provider.invalid"}, {"name": "Authorization", "value": f"Bearer {KEY}"}]
    request = {"method": "POST", "url": URL, "headers": sent, "postData": {"text": json.dumps(ASKED)}}
    response = {"status": 200, "headers": headers, "content": {"mimeType": "application/json", **content}}
    entry = {"startedDateTime": "2030-01-01T00:00:00Z", "time": 1200, "request": request, "response": response}
    others = [{"request": {"method": "GET", "url": url}, "response": {"status": 0}} for url in ("data:,", URL)]
    return json.dumps({"log": {"entries": [entry, *others]}}, indent=1)


def in_base64(data):
    return base64.b64encode(data).decode()


PACKED = gzip.compress(BODY)
RECORDINGS = {
    "text": cassette(interaction(body={"string": BODY.decode()})),
    "gzip": cassette(interaction("gzip", body={"string": PACKED})),
    "gzip undone": cassette(interaction("gzip", body={"string": BODY.decode()})),
    "deflate": cassette(interaction("deflate", body={"string": zlib.compress(BODY)})),
    "brotli": cassette(interaction("br", body={"string": brotli.compress(BODY)})),
    "zstd": cassette(interaction("zstd", body={"string": zstd.compress(BODY)})),
    "parsed": cassette(interaction(parsed_body=ANSWER)),
    "old httpx": cassette(interaction("gzip", content=BODY.decode(), status_code=200)),
    "python tags": cassette(interaction(body={"string": BODY.decode()})).replace("POST", "!!python/unicode POST"),
    "json cassette": json.dumps({"version": 1, "interactions": [interaction(body={"string": BODY.decode()})]}),
    "har": har("gzip", text=BODY.decode()),
    "har base64": har(text=in_base64(BODY), encoding="base64"),
    "polly": har("gzip", text=json.dumps([in_base64(PACKED[:10]), in_base64(PACKED[10:])]), encoding="base64"),
}


def stored(path):
    with Store(str(path.parent / "store.db")) as store:
        return import_file(Source(str(path)), lambda: store, Redaction()).added[0].id, store.path


@pytest.fixture(scope="module")
def client():
    return openai.OpenAI(base_url=URL.removesuffix("/chat/completions"), api_key="another", max_retries=0)


@pytest.mark.filterwarnings("ignore:.*matched by their content")
@pytest.mark.parametrize("kind", RECORDINGS)
def test_an_sdk_replays_every_body_encoding(tmp_path, client, kind):
    path = tmp_path / "recording"
    path.write_text(RECORDINGS[kind])
    session, store = stored(path)
    with retape.replay(session, store=store):
        assert client.chat.completions.create(**ASKED).choices[0].message.content == "héllo"
    kept = encode(Result(path).events).decode()
    assert KEY not in kept
    assert "fake0cookie" not in kept


def agent(url):
    chat = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)
    said = [chat.chat.completions.create(**ASKED).choices[0].message.content for _ in range(2)]
    with anthropic.Anthropic(base_url=url, api_key=KEY).messages.stream(max_tokens=9, **ASKED) as stream:
        return [*said, stream.get_final_message().content[-1].input]


@pytest.mark.filterwarnings("ignore:.*matched by their content")
def test_what_vcrpy_records_is_what_retape_would_have(project):
    replies = [Reply("first"), Reply("second"), Reply("", [ToolCall("c", "look", {"at": "sky"})])]
    path = project.folder / "cassette.yaml"
    with MockProvider(replies * 2) as provider:
        with vcr.use_cassette(str(path)):
            live = agent(provider.url)
        with retape.record("own", store=str(project.folder / "own.db")):
            agent(provider.url)
    session, store = stored(path)
    with retape.replay(session, store=store):
        assert agent(provider.url) == live == ["first", "second", {"at": "sky"}]
    with Store(str(project.folder / "own.db")) as own:
        recorded = [event for event in own.events() if event.type in ("llm:request", "llm:response")]
    found = [event for event in Result(path).events if event.type in ("llm:request", "llm:response")]

    def shape(event):
        return {key: value for key, value in event.payload.items() if key not in ("headers", "location", "ticks")}

    assert list(map(shape, found)) == list(map(shape, recorded))


def test_har_keeps_times_and_accounts_for_what_it_skips(tmp_path):
    (path := tmp_path / "a.har").write_text(RECORDINGS["har"])
    found = Result(path)
    assert (found.events[-1].duration, found.sessions[0].manifest.capture.by_content) == (1.2, True)
    assert (found.tally.mapped, found.tally.skipped) == (1, {"not HTTP": 1, "unanswered": 1})


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"request": {}}, "no method"),
        (interaction("gzip", body={"string": PACKED[:20]}), "gzip body is damaged"),
        (interaction(status_code="fine"), "no status"),
    ],
)
def test_an_unusable_interaction_is_a_warning(tmp_path, bad, cause):
    (path := tmp_path / "a.yaml").write_text(cassette(interaction(parsed_body=ANSWER), bad))
    [warning] = Result(path).tally.warnings
    assert "interaction 2" in warning
    assert cause in warning
    with pytest.raises(InvalidInput, match=cause):
        Result(path, strict=True)


ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("interactions: []\na0: &a0 x\n" + ALIASES, "aliases expand past"),
        ("interactions: &a [*a]", "holds itself"),
        ("interactions: " + "[" * 150 + "]" * 150, "nested past"),
        ("interactions: " + "[" * 100_000, "nest"),
        ("interactions: !!python/object/apply:os.getcwd []", "not plain YAML"),
        ("interactions:\n- a: 'open\n", "line 3"),
        (cassette(interaction("gzip", body={"string": gzip.compress(bytes(2**21))})), "decompressed body is past"),
    ],
    ids=lambda value: value[:20],
)
def test_a_cassette_past_a_limit_is_refused(tmp_path, monkeypatch, text, cause):
    monkeypatch.setattr(limits, "BODY_BYTES", 2**20)
    (path := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InvalidInput, match=cause):
        Result(path)


def test_a_har_whose_numbers_are_text_keeps_its_times(tmp_path):
    path = tmp_path / "calls.har"
    path.write_text(har(text=BODY.decode()).replace(": 1200", ': "1200"').replace('"POST"', '" POST "'))
    assert Result(path).of("llm:response")[0].duration == 1.2
