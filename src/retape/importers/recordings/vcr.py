"""vcrpy's cassettes, in YAML or JSON. A body is text, binary, a parsed tree, or `content` in the old httpx shape."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from retape.importers.base import Format, Found
from retape.importers.recordings.exchanges import Exchange, Unusable, decoded, session_of, status_code, without_encoding
from retape.importers.source import Account, Source
from retape.model.event import Event
from retape.model.frozen import encode, from_bytes
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object, mapping, objects, string
from retape.wire.request import Headers, header


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _headers(message: Object) -> Headers:
    return [
        (_text(name), _text(value))
        for name, values in mapping(message.get("headers")).items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]


def _body(message: Object) -> bytes:
    body: Any = message.get("body", message.get("content"))
    if "parsed_body" in message:
        body = message["parsed_body"]
    else:
        if isinstance(body, dict) and "string" in body:
            body = body["string"]
        # A body that the program streamed is kept as its pieces.
        pieces = body if isinstance(body, list) else [body or b""]
        if all(isinstance(piece, str | bytes) for piece in pieces):
            return b"".join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)
    try:
        return encode(body)
    except (TypeError, ValueError) as error:
        raise Unusable(f"its body is not JSON data ({error})") from None


def exchange(source: Account, interaction: Object) -> Exchange:
    request, response = mapping(interaction.get("request")), mapping(interaction.get("response"))
    method, url, status = string(request.get("method")).strip(), string(request.get("uri")), response.get("status")
    if not method or not url:
        raise Unusable("its request has no method or no uri")
    code, headers = mapping(status).get("code", response.get("status_code", status)), _headers(response)
    return Exchange(
        *(method, url, _headers(request), _body(request)),
        status=status_code(code),
        reason=string(mapping(status).get("message")),
        version=string(response.get("http_version")),
        headers=headers,
        body=_body(response),
        started=source.time(header(headers, "date")),
    )


def unpack(cassette: Object, source: Source) -> None:
    for interaction in objects(cassette.get("interactions")):
        for side in ("request", "response"):
            message = mapping(interaction.get(side))
            if "parsed_body" in message or not (body := _body(message)):
                continue
            headers = _headers(message)
            body = decoded(body, headers, source)
            plain = from_bytes(body).get("text", body)
            wrapped = side == "response" and "content" not in message
            message["content" if "content" in message else "body"] = {"string": plain} if wrapped else plain
            kept = {name for name, _ in without_encoding(headers)}
            message["headers"] = {
                name: value for name, value in mapping(message.get("headers")).items() if name in kept
            }


def _read(source: Source, redactor: Redactor) -> Iterator[Found]:
    interactions = source.items(source.only_record().get("interactions"), "interaction")
    yield session_of(interactions, partial(exchange, source), source, redactor)


def _recognises(record: Object) -> bool:
    listed = record.get("interactions")
    # Pact's contracts have interactions too, whose requests have a path and no uri.
    return listed == [] or any("uri" in mapping(each.get("request")) for each in objects(listed))


def events_of(path: str, interactions: list[Object], redactor: Redactor) -> list[Event]:
    """The effects for a cassette that vcrpy has loaded: one for each interaction, or InvalidInput."""
    source = Account(path, strict=True)
    return [*session_of(source.items(interactions, "interaction"), partial(exchange, source), source, redactor).events]


FORMAT = Format("vcrpy cassettes", _recognises, _read, unpack=unpack)
