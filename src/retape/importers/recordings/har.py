"""HAR, as browsers, proxies and Polly.JS write it."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from functools import partial
from urllib.parse import urlencode

from retape.importers.base import Format, Found
from retape.importers.content import number_of
from retape.importers.recordings.exchanges import Exchange, Unusable, decoded, session_of, status_code, without_encoding
from retape.importers.source import Source
from retape.model.frozen import from_bytes
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object, as_text, decode, mapping, objects, string
from retape.wire.request import Headers, header

_LONGEST_MILLISECONDS = 1e9


def _pairs(values: object) -> list[tuple[str, str]]:
    return [(string(each.get("name")), as_text(each.get("value"))) for each in objects(values)]


def _headers(message: Object, content: Object) -> Headers:
    # HTTP/2's pseudo-headers repeat the method, the URL and the status.
    headers = [(name, value) for name, value in _pairs(message.get("headers")) if name and name[0] != ":"]
    kind = string(content.get("mimeType"))
    return [*headers, ("content-type", kind)] if "/" in kind and not header(headers, "content-type") else headers


def _body(content: Object) -> bytes:
    text = string(content.get("text"))
    if content.get("encoding") != "base64" and not content.get("_isBinary"):
        return (text or urlencode(_pairs(content.get("params")))).encode()
    # Polly.JS writes a JSON list of chunks, which were in hex before they were in base64.
    chunks = decode(text) if text.startswith("[") else [text]
    try:
        return b"".join(map(b64decode if content.get("encoding") == "base64" else bytes.fromhex, chunks))
    except (ValueError, TypeError):
        raise Unusable("its body is not the base64 that it is said to be") from None


def _seconds(milliseconds: object) -> float:
    """HAR has -1 for a time that is not known."""
    number = number_of(milliseconds) or 0.0
    return number / 1000 if number < _LONGEST_MILLISECONDS else 0.0


def _exchange(source: Source, entry: Object) -> Exchange | str:
    request, response = mapping(entry.get("request")), mapping(entry.get("response"))
    method, url = string(request.get("method")).strip(), string(request.get("url"))
    if not method or not url:
        raise Unusable("its request has no method or no url")
    if not url.lower().startswith(("http://", "https://")):
        return "not HTTP"
    if response.get("status") in (0, -1):
        return "unanswered"
    sent, content, took = (
        mapping(request.get("postData")),
        mapping(response.get("content")),
        _seconds(entry.get("time")),
    )
    if "text" not in content and number_of(content.get("size")):
        source.warn("the file leaves out its response's body, so it replays with an empty one")
    return Exchange(
        *(method, url, _headers(request, sent), _body(sent)),
        status=status_code(response.get("status")),
        reason=string(response.get("statusText")),
        version=string(response.get("httpVersion")),
        headers=_headers(response, content),
        body=_body(content),
        started=source.time(entry.get("startedDateTime")),
        waited=max(took - _seconds(mapping(entry.get("timings")).get("receive")), 0.0),
        took=took or None,
    )


def _unpack(archive: Object, source: Source) -> None:
    for entry in objects(archive["log"]["entries"]):
        for side, field in (("request", "postData"), ("response", "content")):
            message = mapping(entry.get(side))
            content, headers = mapping(message.get(field)), _pairs(message.get("headers"))
            if content.get("text"):
                body = decoded(_body(content), headers, source)
                content.pop("encoding", None)
                content.pop("_isBinary", None)
                plain = from_bytes(body)
                content.update(plain if "text" in plain else {"text": b64encode(body).decode(), "encoding": "base64"})
                message["headers"] = [{"name": name, "value": value} for name, value in without_encoding(headers)]


def _recognises(record: Object) -> bool:
    return isinstance(mapping(record.get("log")).get("entries"), list)


def _read(source: Source, redactor: Redactor) -> Iterator[Found]:
    entries = source.items(mapping(source.only_record().get("log")).get("entries"), "entry")
    yield session_of(entries, partial(_exchange, source), source, redactor)


FORMAT = Format("HAR", _recognises, _read, unpack=_unpack)
