"""Every request header counts, bar the noise that the manual lists."""

import pytest
from support.project import ROOT

from retape.model import headers


def counted(name, value):
    return headers.compared({"url": "https://example.com/a", "headers": {name: value}})


@pytest.mark.parametrize(
    "name", ["x-tenant", "x-amzn-bedrock-guardrailidentifier", "anthropic-version", "if-match", "accept", "host"]
)
def test_a_header_counts(name):
    assert counted(name, "one") == {name: "one"}


@pytest.mark.parametrize(
    "name", ["authorization", "x-api-key", "user-agent", "x-stainless-os", "traceparent", "x-amz-date", "connection"]
)
def test_noise_does_not(name):
    assert counted(name, "one") == {}


def test_only_part_of_a_cookie_or_a_content_type_counts():
    assert counted("cookie", "sid=__redacted_sid__; lang=en") == {"cookie": "lang=en"}
    assert counted("content-type", "multipart/form-data; boundary=x1") == {"content-type": "multipart/form-data"}


def test_the_manual_lists_the_noise():
    manual = (ROOT / "docs/replaying.md").read_text()
    assert [kind for kind, names in headers.NOISE.items() if f"| {kind} | `{names}` |" not in manual] == []
