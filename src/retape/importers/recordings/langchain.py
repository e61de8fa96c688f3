"""LangChain's cassettes: vcrpy's requests and responses as two lists, with the headers and often the URLs masked.

What a client needs of those is worked out from the bodies.
"""

import re
from collections.abc import Iterator

from retape.importers.base import Format, Found
from retape.importers.recordings import vcr
from retape.importers.recordings.exchanges import Exchange, Unusable, decoded, session_of
from retape.importers.source import GZIP_MAGIC, Source
from retape.model.errors import InvalidInput
from retape.model.redaction import Redactor
from retape.wire.dialects.frames import read_frames
from retape.wire.dialects.loose import Object, mapping, objects
from retape.wire.request import Headers, header

_MASK = "**REDACTED**"
_URLS = {
    rb'"object": ?"chat\.completion': "https://api.openai.com/v1/chat/completions",
    rb'"object": ?"response\.compaction"': "https://api.openai.com/v1/responses/compact",
    rb'"object": ?"response"': "https://api.openai.com/v1/responses",
    rb'"object": ?"embedding"': "https://api.openai.com/v1/embeddings",
    rb'"type": ?"message"': "https://api.anthropic.com/v1/messages",
}


def _interactions(cassette: Object, source: Source) -> list[Object]:
    requests, responses = cassette["requests"], cassette["responses"]
    if len(requests) != len(responses):
        raise InvalidInput(f"{source.path} holds {len(requests)} requests but {len(responses)} responses")
    pairs = [{"request": one, "response": other} for one, other in zip(requests, responses, strict=True)]
    for message in objects(requests + responses):
        message["headers"] = {k: v for k, v in mapping(message.get("headers")).items() if v not in (_MASK, [_MASK])}
        body = mapping(message.get("body")).get("string")
        if isinstance(body, bytes) and body.startswith(GZIP_MAGIC):
            message["headers"] = {k: v for k, v in message["headers"].items() if str(k).lower() != "content-encoding"}
            message["headers"]["Content-Encoding"] = ["gzip"]
    return pairs


def _with_type(headers: Headers, body: bytes) -> Headers:
    if not body or header(headers, "content-type"):
        return headers
    if body.lstrip().startswith((b"{", b"[")):
        return [*headers, ("Content-Type", "application/json")]
    if body.lstrip().startswith((b"data:", b"event:", b":")):
        return [*headers, ("Content-Type", "text/event-stream")]
    return [*headers, ("Content-Type", "application/vnd.amazon.eventstream")] if any(read_frames(body)) else headers


def _exchange(source: Source, interaction: Object) -> Exchange:
    found = vcr.exchange(source, interaction)
    url, body = found.url, decoded(found.body, found.headers, source)
    if url == _MASK:
        url = next((url for pattern, url in _URLS.items() if re.search(pattern, body)), "")
        if not url:
            raise Unusable("its URL is masked, and its response is no model's reply")
        source.warn_once(url, f"its URL is masked, and is taken to be {url}")
    request_headers = _with_type(found.request_headers, found.request_body)
    return found._replace(url=url, request_headers=request_headers, headers=_with_type(found.headers, body))


def _read(source: Source, redactor: Redactor) -> Iterator[Found]:
    interactions = source.items(_interactions(source.only_record(), source), "interaction")
    yield session_of(interactions, lambda each: _exchange(source, each), source, redactor)


def _unpack(cassette: Object, source: Source) -> None:
    vcr.unpack({"interactions": _interactions(cassette, source)}, source)


def _recognises(record: Object) -> bool:
    listed = isinstance(record.get("requests"), list) and isinstance(record.get("responses"), list)
    return listed and all("uri" in request for request in objects(record["requests"]))


FORMAT = Format("LangChain cassettes", _recognises, _read, unpack=_unpack)
