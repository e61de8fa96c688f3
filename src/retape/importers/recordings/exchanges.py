"""HTTP exchanges from another tool's recording, written as the effects that the engine would have recorded."""

import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from http import HTTPStatus
from importlib import import_module
from typing import NamedTuple

from retape.importers import limits, unread
from retape.importers.base import Found
from retape.importers.source import GZIP_MAGIC, Account
from retape.model import effects
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.frozen import FrozenList, Payload, from_bytes
from retape.model.items import ItemLimit
from retape.model.manifest import Capture
from retape.model.redaction import Redactor
from retape.store.bundle import ZSTD_MAGIC
from retape.store.compression import zstd
from retape.wire import dialects
from retape.wire.dialects.base import path_of
from retape.wire.dialects.loose import Object
from retape.wire.encodings import gzip_header
from retape.wire.request import Canonicaliser, Headers, header
from retape.wire.summary import reply_summary


class Exchange(NamedTuple):
    """`body` may still be compressed. The times are seconds: since the epoch, to the head, and to the end."""

    method: str
    url: str
    request_headers: Headers
    request_body: bytes
    status: int
    reason: str
    version: str
    headers: Headers
    body: bytes
    started: float | None = None
    waited: float = 0.0
    took: float | None = None
    gzip_header: str = ""


class Unusable(Exception):
    """An entry that lacks what a replay needs. The message completes "skipped, since"."""


def status_code(value: object) -> int:
    """A status, however it is spelled, or 0."""
    found = re.fullmatch(r"([1-9][0-9][0-9])(?:\.0)?", str(value).strip())
    return int(found[1]) if found else 0


def without_encoding(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in ("content-encoding", "content-length")]


def decoded(body: bytes, headers: Headers, source: Account) -> bytes:
    """Recorders keep `Content-Encoding` whether or not they decompress, so the body has the last word."""
    most = limits.BODY_BYTES + 1
    for encoding in reversed(header(headers, "content-encoding").lower().replace(" ", "").split(",")):
        try:
            if encoding in ("gzip", "x-gzip") and body.startswith(GZIP_MAGIC):
                body = _inflated(body, 31)
            elif encoding == "zstd" and body.startswith(ZSTD_MAGIC):
                body = zstd.ZstdDecompressor().decompress(body, most)
            elif encoding == "deflate" and "text" not in from_bytes(body):
                body = _inflated(body, 15 if body[0] & 15 == 8 else -15)
            elif encoding == "br" and "text" not in from_bytes(body):
                body = _unbrotli(body, source)
        except (zlib.error, zstd.ZstdError) as error:
            raise Unusable(f"its {encoding} body is damaged ({error})") from None
        if len(body) >= most:
            raise limits.past(source.place(), "its decompressed body", limits.BODY_BYTES)
    return body


def _inflated(body: bytes, bits: int) -> bytes:
    stream = zlib.decompressobj(bits)
    plain = stream.decompress(body, limits.BODY_BYTES + 1)
    if not stream.eof and len(plain) <= limits.BODY_BYTES:
        raise zlib.error("it is cut short")
    return plain


def _unbrotli(body: bytes, source: Account) -> bytes:
    try:
        brotli = import_module("brotli")

        plain: bytes = brotli.Decompressor().process(body, output_buffer_limit=limits.BODY_BYTES + 1)
    except (ImportError, TypeError):
        raise InvalidInput(f"{source.place()}: its body needs Brotli. Run: pip install 'brotli>=1.2'") from None
    except brotli.error:
        # A binary body that the recorder had already decompressed.
        return body
    return plain


def session_of(
    entries: Iterator[Object], read: Callable[[Object], Exchange | str], source: Account, redactor: Redactor
) -> Found:
    """`read` gives an entry's exchange, or the rule that skips it."""
    return Found(_events(entries, read, source, redactor), {"capture": Capture(by_content=True)})


def _events(
    entries: Iterator[Object], read: Callable[[Object], Exchange | str], source: Account, redactor: Redactor
) -> Iterator[Event]:
    writer, exchanges, size = _Writer(source, redactor), [], 0
    items = ItemLimit(source.path, source.size)
    for entry in entries:
        try:
            exchange = read(entry)
            if isinstance(exchange, Exchange):
                body = decoded(exchange.body, exchange.headers, source)
                items.spend(exchange.request_body)
                items.spend(body)
                exchange = exchange._replace(body=body, gzip_header=gzip_header(exchange.body))
                exchanges.append(writer.prepared(exchange))
                size += len(exchange.body)
        except Unusable as error:
            source.broken(str(error))
            continue
        source.count(exchange if isinstance(exchange, str) else None)
        if size > limits.inflated(source.size):
            raise limits.past(source.place(), "the decompressed size of the bodies", limits.inflated(source.size))
    source.number = 0
    time = next((exchange.started for exchange in exchanges if exchange.started is not None), source.modified)
    for exchange in exchanges:
        time = time if exchange.started is None else exchange.started
        yield from writer.events(exchange, time)


class _Writer:
    def __init__(self, source: Account, redactor: Redactor) -> None:
        self._source = source
        self._redactor = redactor
        self._canonical = Canonicaliser(redactor)
        self._seq = 0

    def prepared(self, exchange: Exchange) -> Exchange:
        """Checks an exchange, and learns its secrets so that they are found in earlier exchanges too."""
        try:
            self._canonical.request(exchange.method, exchange.url, exchange.request_headers, b"")
        except ValueError as error:
            raise Unusable(f"its URL cannot be read ({error})") from None
        if not exchange.status:
            raise Unusable("its response has no status code")
        for name, value in exchange.headers:
            self._canonical.header(name, value)
        return exchange

    def events(self, exchange: Exchange, time: float) -> Iterator[Event]:
        request = self._canonical.request(
            exchange.method, exchange.url, exchange.request_headers, exchange.request_body
        )
        [body] = self._redactor.chunks([exchange.body])
        dialect, summary = dialects.recognise(exchange.method, exchange.url, request.get("body")), {}
        if dialect is not None:
            model = dialect.model(exchange.url, request.get("body"))
            request = {"dialect": dialect.name, "model": model, **request}
            summary = reply_summary(dialect, body, model)
        if "usage" not in summary and unread.has_token_counts(body):
            path = self._redactor.text(path_of(exchange.url))
            if not path.endswith(("count_tokens", "count-tokens", "count-tokens:rawPredict", "input_tokens")):
                self._source.warn_once(path, f"the replies from {path} have token counts in a form that was not read")
        family, start = effects.LLM if dialect else effects.HTTP, self._seq
        steps: list[tuple[str, float, Payload]] = [
            (family.start, 0.0, self._redactor.data(request)),
            ("open", exchange.waited, self._head(exchange, len(body))),
            *[("chunk", exchange.waited, from_bytes(body))] * bool(body),
            (family.end, exchange.took or 0.0, self._redactor.data(summary)),
        ]
        for step, after, payload in steps:
            yield Event(
                seq=self._seq,
                timestamp=time + after,
                type=f"{family.name}:{step}",
                category=family.category,
                caused_by=None if self._seq == start else start,
                correlation_id=f"{effects.PREFIX}{start}",
                duration=exchange.took if step == family.end else None,
                payload=payload,
            )
            self._seq += 1

    def _head(self, exchange: Exchange, size: int) -> Payload:
        headers, reason = exchange.headers, exchange.reason
        packing = {}
        if encoding := header(headers, "content-encoding").strip().lower():
            headers, packing = without_encoding(headers), {"encoding": self._redactor.text(encoding)}
            if encoding == "gzip" and exchange.gzip_header:
                packing["gzip_header"] = exchange.gzip_header
        elif exchange.method.upper() != "HEAD":
            headers = [(name, str(size) if name.lower() == "content-length" else value) for name, value in headers]
        with suppress(ValueError):
            reason = reason or HTTPStatus(exchange.status).phrase
        shown = FrozenList(FrozenList((name, self._canonical.header(name, value))) for name, value in headers)
        version = "HTTP/2" if exchange.version.upper() in ("H2", "HTTP/2", "HTTP/2.0") else "HTTP/1.1"
        reason = self._redactor.text(reason)
        return {"status": exchange.status, "reason": reason, "version": version, "headers": shown, **packing}
