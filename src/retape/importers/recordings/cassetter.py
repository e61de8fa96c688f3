"""cassetter's cassettes, in YAML, TOML or JSON. They are vcrpy's, but each body says what kind it is."""

from collections.abc import Iterator

from retape.importers.base import Format, Found
from retape.importers.recordings import vcr
from retape.importers.recordings.exchanges import Exchange, Unusable, session_of
from retape.importers.source import Source
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object, mapping, objects, string

_OTHER_CALLS = {"grpc_interactions": "gRPC calls", "ws_interactions": "WebSocket connections"}


def _is_typed(message: Object) -> bool:
    body = mapping(message.get("body"))
    return "body_type" in message or ("type" in body and body.keys() <= {"type", "content"})


def _as_vcr(message: Object) -> Object:
    if not _is_typed(message):
        return message
    # TOML has no null, so there a JSON body is kept as its text.
    body = mapping(message.get("body")) or {"type": message["body_type"], "content": message.get("body_content")}
    kind, content = body["type"], body.get("content")
    if kind == "json" and "body_type" not in message:
        return {**message, "parsed_body": content}
    if kind not in ("json", "text", "binary", "none"):
        raise Unusable(f"its body is of the unknown type {str(kind)[:40]!r}")
    try:
        return {**message, "body": bytes.fromhex(content) if kind == "binary" and isinstance(content, str) else content}
    except ValueError:
        raise Unusable("its binary body is not hexadecimal") from None


def _read(source: Source, redactor: Redactor) -> Iterator[Found]:
    def read(interaction: Object) -> Exchange:
        found = vcr.exchange(
            source, {side: _as_vcr(mapping(interaction.get(side))) for side in ("request", "response")}
        )
        return found._replace(started=source.time(string(interaction.get("recorded_at"))) or found.started)

    cassette = source.only_record()
    for key, what in _OTHER_CALLS.items():
        if cassette.get(key):
            source.warn(f"its {what} were not read")
    yield session_of(source.items(cassette.get("interactions"), "interaction"), read, source, redactor)


def _recognises(record: Object) -> bool:
    responses = (mapping(each.get("response")) for each in objects(record.get("interactions")))
    return any(map(_is_typed, responses)) or not record.keys().isdisjoint(_OTHER_CALLS)


# It keeps its bodies decompressed, so there is nothing to unpack.
FORMAT = Format("cassetter cassettes", _recognises, _read, unpack=lambda cassette, source: None)
