"""Posts spans to a collector over OTLP/HTTP, as the standard `OTEL_*` variables say."""

import gzip
import re
import ssl
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import httpx2

from retape.model.errors import InvalidInput, RetapeError
from retape.model.excerpt import one_line
from retape.model.frozen import encode
from retape.model.manifest import Manifest
from retape.otlp.spans import envelope
from retape.wire.dialects.loose import Object, as_text, decode, mapping

_PATH = "/v1/traces"
_TYPES = {"http/protobuf": "application/x-protobuf", "http/json": "application/json"}
# Collectors commonly refuse a request of more than 4 MB.
_BATCH_BYTES = 3 * 2**20
_BUSY = (429, 502, 503, 504)
_PAUSES = (0.5, 2.0, None)


def resource_of(manifest: Manifest, environ: Mapping[str, str]) -> Object:
    named = {"service.name": name} if (name := environ.get("OTEL_SERVICE_NAME")) else {}
    return {"service.name": manifest.agent or manifest.label, **_pairs(environ, "OTEL_RESOURCE_ATTRIBUTES"), **named}


def _pairs(environ: Mapping[str, str], variable: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in environ.get(variable, "").split(",") if pair.strip()]
    if not all(name.strip() and sign for name, sign, _ in pairs):
        raise InvalidInput(f"{variable} must look like name=value,name=value")
    return {unquote(name).strip(): unquote(value).strip() for name, _, value in pairs}


class Collector:
    """Checks its settings when it is made. With no `url`, the variables give one."""

    def __init__(self, url: str, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._url = self._address(url)
        # It may hold a password or a key.
        self.label = str(self._url.copy_with(username="", password="", query=None))
        self._type = _TYPES[self._choice("PROTOCOL", *_TYPES)]
        self._is_compressed = self._choice("COMPRESSION", "none", "gzip") == "gzip"
        self._headers = httpx2.Headers(self._own_headers())
        self._headers.update(
            {"Content-Type": self._type} | ({"Content-Encoding": "gzip"} if self._is_compressed else {})
        )
        if not re.fullmatch(r"\d{1,9}", timeout := self._setting("TIMEOUT") or "10000"):
            raise InvalidInput(f"{self._variable('TIMEOUT')} must be a whole number of milliseconds, not {timeout!r}")
        self._seconds = int(timeout) / 1000 or None
        self._tls = self._context()
        self._protobuf = None if self._type == _TYPES["http/json"] else _Protobuf()

    def _variable(self, name: str) -> str:
        own = f"OTEL_EXPORTER_OTLP_TRACES_{name}"
        return own if self._environ.get(own, "").strip() else f"OTEL_EXPORTER_OTLP_{name}"

    def _setting(self, name: str) -> str:
        return self._environ.get(self._variable(name), "").strip()

    def _choice(self, name: str, *choices: str) -> str:
        if (value := self._setting(name).lower() or choices[0]) not in choices:
            raise InvalidInput(f"{self._variable(name)} is {value!r}, and retape can use {' or '.join(choices)}")
        return value

    def _address(self, given: str) -> httpx2.URL:
        text = given or self._setting("ENDPOINT")
        if not text:
            raise InvalidInput("--otlp needs a URL, such as http://localhost:4318, or OTEL_EXPORTER_OTLP_ENDPOINT")
        try:
            url = httpx2.URL(text)
        except httpx2.InvalidURL:
            url = httpx2.URL()
        if url.scheme not in ("http", "https") or not url.host:
            name = "what follows --otlp" if given else self._variable("ENDPOINT")
            raise InvalidInput(f"{name} must be a URL, such as http://localhost:4318")
        is_whole = not given and "TRACES" in self._variable("ENDPOINT")
        return url if is_whole else url.copy_with(path=url.path.rstrip("/").removesuffix(_PATH) + _PATH)

    def _own_headers(self) -> dict[str, str]:
        headers = _pairs(self._environ, variable := self._variable("HEADERS"))
        if not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+=[ -~]*", f"{k}={v}", re.ASCII) for k, v in headers.items()):
            raise InvalidInput(f"{variable} has a character that a header cannot hold")
        return headers

    def _context(self) -> ssl.SSLContext | bool:
        authority, certificate, key = map(self._setting, ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"))
        if not (authority or certificate):
            return True
        try:
            context = ssl.create_default_context(cafile=authority or None)
            if certificate:
                context.load_cert_chain(certificate, key or None)
        except OSError as error:
            files = ", ".join(filter(None, (authority, certificate, key)))
            raise InvalidInput(f"cannot use the certificate in {files}: {error.strerror}") from None
        return context

    def send(self, spans: list[Object], resource: Object) -> None:
        sent = 0
        with httpx2.Client(headers=self._headers, timeout=self._seconds, verify=self._tls) as client:
            for batch in _batches(spans):
                if problem := self._post(client, batch, resource):
                    earlier = f" It had taken {sent:,} of the {len(spans):,} spans." * bool(sent)
                    raise RetapeError(f"cannot export to {self.label}: {one_line(problem, 300).rstrip('.')}.{earlier}")
                sent += len(batch)

    def _post(self, client: httpx2.Client, spans: list[Object], resource: Object) -> str:
        """Returns what went wrong, if anything did."""
        body = self._protobuf.request(spans, resource) if self._protobuf else encode(envelope(spans, resource))
        body = gzip.compress(body) if self._is_compressed else body
        for pause in _PAUSES:
            try:
                response = client.post(self._url, content=body)
            except httpx2.HTTPError as error:
                return f"{error or type(error).__name__}. It has to take OTLP over HTTP, usually on port 4318"
            if response.status_code not in _BUSY or pause is None:
                break
            asked = response.headers.get("retry-after", "")
            time.sleep(min(int(asked), 30) if asked.isdecimal() else pause)
        kind = response.headers.get("content-type", "")
        if not response.is_success:
            return f"it answered {response.status_code} {response.reason_phrase} {response.text}".strip()
        if "html" in kind:
            return "it answered with a web page, so this is not where it takes traces"
        answer = (
            self._protobuf.answer(response.content)
            if self._protobuf and "protobuf" in kind
            else decode(response.content)
        )
        partial = mapping(mapping(answer).get("partialSuccess"))
        rejected = as_text(partial.get("rejectedSpans"))
        return (
            f"it rejected {rejected} of the spans: {as_text(partial.get('errorMessage'))}"
            if rejected.strip("0")
            else ""
        )


def _batches(spans: list[Object]) -> Iterator[list[Object]]:
    batch: list[Object] = []
    size = 0
    for span in spans:
        size += (own := len(encode(span)))
        if batch and size > _BATCH_BYTES:
            yield batch
            batch, size = [], own
        batch.append(span)
    yield batch


class _Protobuf:
    def __init__(self) -> None:
        try:
            from google.protobuf import json_format, message
            from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
        except ImportError:
            raise InvalidInput("--otlp needs an extra. Run: pip install 'retape[otlp]'") from None
        self._json, self._service, self._damaged = json_format, trace_service_pb2, message.DecodeError

    def request(self, spans: list[Object], resource: Object) -> bytes:
        # OTLP's JSON has ids in hexadecimal, where protobuf's own has base64.
        ids = ("traceId", "spanId", "parentSpanId")
        spans = [
            span | {key: b64encode(bytes.fromhex(span[key])).decode() for key in ids if key in span} for span in spans
        ]
        request = self._json.ParseDict(envelope(spans, resource), self._service.ExportTraceServiceRequest())
        return bytes(request.SerializeToString())

    def answer(self, body: bytes) -> Any:
        try:
            return self._json.MessageToDict(self._service.ExportTraceServiceResponse.FromString(body))
        except self._damaged:
            return None
