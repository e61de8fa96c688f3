"""An HTTP request as a payload: parsed, redacted and frozen, with nothing in it that differs by chance.

An agent sends its whole conversation again in every request. A body that extends a recent one is parsed from where
that one ended, and a message seen before is never redacted twice, so a call costs what is new in it.
"""

import re
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from retape.model.errors import InvalidInput
from retape.model.frozen import FrozenDict, FrozenList, Payload, freeze, from_bytes, printable
from retape.model.redaction import Redactor, binary

Headers = Sequence[tuple[str, str]]

# These are compared in every session, also where the other headers are not.
SIGNIFICANT_HEADERS = ("anthropic-beta", "openai-beta", "range", "x-amz-target")
_RECENT_BODIES = 16
_CACHE_BYTES = 16 * 2**20
# A replay only compares an upload, so a binary one that is larger than this is stored as its digest.
_LARGEST_HELD = 8 * 2**20
_MOST_INFLATED = 256 * 2**20
# Stands for the items that are known, so that the parser still checks the commas around them.
_KNOWN_ITEMS = b'"retape: known items"'

# urllib labels any body as a form.
_FORM = re.compile(rb"[^\s=]+=\S*")
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _Recent(NamedTuple):
    """A body up to the end of the last item of its longest list."""

    start: bytes
    opening: int
    field: str
    items: list[Any]


def header(headers: Headers, name: str) -> str:
    return next((value for key, value in headers if key.lower() == name), "")


class Canonicaliser:
    def __init__(self, redactor: Redactor, match_headers: Iterable[str] = ()) -> None:
        self._redactor = redactor
        self._significant = {*SIGNIFICANT_HEADERS, *(name.lower() for name in match_headers)}
        self._recent: tuple[_Recent, ...] = ()
        self._cache: dict[tuple[str, bytes], Any] = {}
        self._cached_bytes = 0
        self._headers: dict[tuple[str, str], str] = {}

    def request(self, method: str, url: str, headers: Headers, body: bytes) -> Payload:
        # Headers first, since their secrets may turn up in the rest.
        pairs = [
            (name.lower(), self.header(name, value)) for name, value in headers if name.lower() != "content-length"
        ]
        shown = dict(pairs)
        parts = urlsplit(printable(url))
        if parts.password:
            self._redactor.learn("password", unquote(parts.password))
        host = parts.netloc.rpartition("@")[2].removesuffix(":443" if parts.scheme == "https" else ":80")
        payload: Payload = {"method": method.upper(), "url": f"{parts.scheme}://{host}{parts.path or '/'}"}
        if parts.query:
            payload["query"] = self._form(parts.query)
        if significant := {name: shown[name] for name in sorted(self._significant) if name in shown}:
            payload["significant_headers"] = FrozenDict(significant)
        if body:
            body, learned = inflated(body, shown.get("content-encoding")), self._redactor.learned
            recent, cache, cached = self._recent, self._cache, len(self._cache)
            payload["body"] = self._body(body, header(headers, "content-type"))
            if learned != self._redactor.learned:
                # One field has given away a secret that another may hold too. Earlier requests are stored already.
                self._recent, cached = recent, cached if cache is self._cache else 0
                self._forget_all_but(cached)
                payload["body"] = self._body(body, header(headers, "content-type"))
        if len(shown) < len(pairs) and self._redactor.joins_headers:
            shown = {name: _joined(name, values) for name, values in _grouped(pairs).items()}
        payload["headers"] = FrozenDict(shown)
        return payload

    def _forget_all_but(self, oldest: int) -> None:
        # Another thread may be forgetting too.
        with suppress(KeyError):
            while len(self._cache) > oldest:
                self._cache.popitem()

    def message(self, data: bytes) -> Any:
        """A WebSocket's message, in the form that a request's body has."""
        return self._body(data, "")

    def header(self, name: str, value: str) -> str:
        known = self._headers.get((name, value))
        if known is None:
            if len(self._headers) > 1000:
                self._headers = {}
            known = self._headers[name, value] = self._redactor.header(name, printable(value))
        return known

    def _form(self, query: str) -> Any:
        pairs = parse_qsl(query, keep_blank_values=True, errors="backslashreplace")
        return _grouped((self._redactor.text(name), self._redactor.parameter(name, value)) for name, value in pairs)

    def _body(self, body: bytes, content_type: str) -> Any:
        kind = content_type.lower()
        try:
            if body[:64].lstrip().startswith(b"{"):
                return self._object(body)
            if body[:64].lstrip().startswith(b"["):
                return self._value("", body)
            if kind.startswith("application/x-www-form-urlencoded") and _FORM.fullmatch(body):
                return self._form(body.decode())
        except (msgspec.DecodeError, InvalidInput, RecursionError, UnicodeDecodeError):
            pass
        if kind.startswith("multipart/") and (found := re.search(r'boundary="?([^";]+)', content_type, re.I)):
            *parts, ending = body.split(b"--" + found[1].encode())
            if len(parts) > 1 and ending.startswith(b"--"):
                return _grouped(map(self._part, parts[1:]))
        return self._opaque(body)

    def _opaque(self, body: bytes, name: str = "") -> Any:
        if len(body) > _LARGEST_HELD and self._redactor.digests_uploads and binary.is_binary(body):
            [redacted] = self._redactor.chunks([body])
            return FrozenDict(size=len(redacted), sha256=sha256(redacted).hexdigest())
        content = from_bytes(body)
        return freeze(self._redactor.data(content.get("text", content), name))

    def _part(self, part: bytes) -> tuple[str, Any]:
        head, _, content = part.removesuffix(b"\r\n").partition(b"\r\n\r\n")
        labels = dict(re.findall(r'\b(name|filename)="([^"]*)"', head.decode(errors="replace")))
        name = labels.get("name", "part")
        if "filename" not in labels:
            return name, self._opaque(content, name)
        return name, FrozenDict(filename=self._redactor.text(labels["filename"]), content=self._opaque(content))

    def _value(self, field: str, raw: bytes) -> Any:
        value = self._cache.get((field, raw))
        if value is None:
            value = freeze(self._redactor.data(msgspec.json.decode(raw), field))
            if self._cached_bytes > _CACHE_BYTES:
                self._cache, self._cached_bytes = {}, 0
            self._cache[field, raw] = value
            self._cached_bytes += len(raw) + 200
        return value

    def _object(self, body: bytes) -> FrozenDict:
        base = next((recent for recent in self._recent if body.startswith(recent.start)), None)
        rest = body if base is None else body[: base.opening] + _KNOWN_ITEMS + body[len(base.start) :]
        parsed = _fields(rest)
        if base is not None and not bytes(parsed[base.field]).startswith(b"[" + _KNOWN_ITEMS):
            # The body names that field twice, and the later one counts.
            base, rest, parsed = None, body, _fields(body)
        fields, longest = {}, ("", b"")
        for field, value in parsed.items():
            raw = bytes(value)
            extends = base is not None and field == base.field
            if extends or (raw[:1] == b"[" and raw[1:64].lstrip().startswith(b"{")):
                known = base.items if base is not None and extends else []
                new = _items(raw)[extends:]
                fields[field] = FrozenList([*known, *(self._value(field, bytes(item)) for item in new)])
                if extends or (base is None and field != "tools" and len(raw) > len(longest[1])):
                    longest = (field, raw)
            else:
                fields[field] = self._value(field, raw)
        self._remember(body, rest, base, longest, fields)
        return FrozenDict(fields)

    def _remember(
        self, body: bytes, rest: bytes, base: _Recent | None, longest: tuple[str, bytes], fields: Payload
    ) -> None:
        field, raw = longest
        opening = base.opening if base is not None else rest.find(raw) + 1
        if not raw or (base is None and rest.rfind(raw) + 1 != opening):
            return
        closing = opening - 2 + len(raw) + len(body) - len(rest)
        start = body[:closing].rstrip()
        # Only an object's end is sure to be an item's end: a number can go on.
        if start.endswith(b"}") and len(start) < _CACHE_BYTES:
            others = [recent for recent in self._recent if recent is not base]
            self._recent = (_Recent(start, opening, field, fields[field]), *others[: _RECENT_BODIES - 1])


def _grouped(pairs: Iterable[tuple[str, Any]]) -> FrozenDict:
    groups: dict[str, list[Any]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return FrozenDict({name: found[0] if len(found) == 1 else FrozenList(found) for name, found in groups.items()})


def _joined(name: str, values: str | list[str]) -> str:
    """A repeated header means the same as one with all its values."""
    return values if isinstance(values, str) else ("; " if name == "cookie" else ", ").join(values)


def inflated(body: bytes, encoding: str | None) -> bytes:
    """gzip stamps its output with the time."""
    if encoding not in ("gzip", "deflate"):
        return body
    try:
        stream = zlib.decompressobj(wbits=47)
        plain = stream.decompress(body, _MOST_INFLATED)
    except zlib.error:
        return body
    return plain if stream.eof else body
