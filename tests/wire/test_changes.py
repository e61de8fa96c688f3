"""What `--set` does to a request, and which paths and values it refuses."""

import copy

import pytest

from retape.model.errors import InvalidInput
from retape.wire import changes
from retape.wire.dialects import recognise

CHAT = "https://host/v1/chat/completions"
BODY = {"model": "big", "n": 1, "messages": [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]}


def applied(given, url=CHAT, body=BODY):
    kept = copy.deepcopy(body)
    changed = changes.apply(changes.parse(given), recognise("POST", url, body), url, body)
    assert body == kept
    return changed


@pytest.mark.parametrize(
    ("given", "fields"),
    [
        ("model=small", {"model": "small"}),
        ("body.model=4.10", {"model": "4.10"}),
        ("body.n=true", {"n": True}),
        ("body.reasoning.effort=low", {"reasoning": {"effort": "low"}}),
        ('+body.own={"a": [1]}', {"own": {"a": [1]}}),
        (
            "body.messages[-1].content=[x] y=z",
            {"messages": [BODY["messages"][0], {"role": "user", "content": "[x] y=z"}]},
        ),
        ("body.messages[*].content=", {"messages": [{"role": role, "content": ""} for role in ("system", "user")]}),
    ],
)
def test_a_change(given, fields):
    changes.check([changes.parse(given)], [{"dialect": "openai-chat", "body": BODY}])
    assert repr(applied(given)) == repr((CHAT, BODY | fields))


@pytest.mark.parametrize("given", ["body.model=big", "body.messages[2].content=x", "body.own=1", "body.model.name=x"])
def test_what_is_not_altered_is_the_same_object(given):
    assert applied(given)[1] is BODY


@pytest.mark.parametrize(
    ("url", "old", "new"),
    [
        ("https://host/v1beta/models/{}:generateContent?alt=sse", "gemini-pro", "a%3A1"),
        ("https://host/model/{}/converse", "amazon.nova-v1%3A0", "a%3A1"),
        ("https://host/openai/deployments/{}/chat/completions", "host", "a%3A1"),
    ],
)
def test_a_model_that_is_named_in_the_url(url, old, new):
    body = {"messages": [], "contents": []}
    assert applied("body.model=a:1", url.format(old), body) == (url.format(new), body)


@pytest.mark.parametrize(
    "given",
    [
        *("body.model", "=1", "url=x", "headers.a=b", "body=1", "body..a=1", "body.a[=1", "body.a[x]=1", "body.model="),
        *("body.model=null", "body.model=\udc80", "body.messages[0].contnet=x", "body.n=many", "body.messages=[{"),
    ],
)
def test_a_bad_change_is_refused(given):
    with pytest.raises(InvalidInput):
        changes.check([changes.parse(given)], [{"dialect": "openai-chat", "body": BODY}])


@pytest.mark.parametrize("more", [{"dialect": "embeddings"}, {"headers": {"x-amz-date": "20300101T000000Z"}}])
def test_a_request_that_cannot_be_changed(more):
    with pytest.raises(InvalidInput, match=r"none is recorded|AWS"):
        changes.check([changes.parse("model=small")], [{"dialect": "bedrock", "body": BODY} | more])
