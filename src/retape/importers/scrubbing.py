"""Writes a transcript or an HTTP recording again, in its own format, with stand-ins for what is private.

Only strings change, and not those that give a record its shape, so the copy imports with the same turns and calls.
"""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit
from zipfile import is_zipfile

from retape.importers import files, limits
from retape.importers.recordings.exchanges import Unusable
from retape.importers.source import Source, parse
from retape.importers.stand_ins import StandIns
from retape.model.errors import InvalidInput
from retape.model.frozen import encode
from retape.model.redaction import PLACEHOLDER
from retape.store.bundle import is_bundle, replacing
from retape.wire.dialects import DIALECTS
from retape.wire.dialects.base import path_of
from retape.wire.dialects.loose import Object, string

# Readers go by these fields, where they hold a plain word.
_SHAPE = {"type", "subtype", "role", "source", "method", "encoding", "schema_version", "stopReason"}
# A provider refuses these once they are altered, and they hold nothing that can be read.
_SEALED = {"signature", "thinkingSignature", "thoughtSignature", "thought_signature", "encrypted_content"}
_PLAIN_WORD = re.compile(r"[A-Za-z][\w-]{0,40}|ATIF-v[\d.]+")
_OPAQUE = re.compile(r"[\w+/=-]{40,}")
# Below these, the keys were chosen by a tool or a model.
_FREE = {"input", "arguments", "toolUseResult", "details", "extra", "tools", "parsed_body"}
_COOKIE_FIELDS = {"name", "path", "domain", "expires", "sameSite"}


class Scrubber:
    def __init__(self, source: Source, stand_ins: StandIns) -> None:
        if is_bundle(source.path):
            raise InvalidInput(f"{source.path} is a bundle, which its hashes keep from being changed")
        if source.syntax == "toml" or is_zipfile(source.path):
            raise InvalidInput(f"{source.path} is TOML or a zip archive, which retape cannot write. Convert it first.")
        self._source = source
        self._stand_ins = stand_ins
        self._format = files.recognise(source)
        # Pictures and other binary data, which no pattern can read.
        self.unread = 0

    def write(self, path: str) -> None:
        for _ in self._pieces():
            pass
        self._stand_ins.start_again()
        self.unread = 0
        self._source.tally.warnings.clear()
        with replacing(path) as file:
            file.writelines(self._pieces())

    def _pieces(self) -> Iterator[bytes]:
        source = self._source
        if source.syntax == "yaml":
            from retape.importers.bounded_yaml import dump

            yield dump(self._record(source.document))
        elif source.syntax == "json":
            yield json.dumps(self._record(source.document), indent=2, ensure_ascii=False).encode() + b"\n"
        else:
            for number, line in source.lines():
                source.number = number
                if line.strip():
                    yield self._line(line) + b"\n"

    def _line(self, line: bytes) -> bytes:
        try:
            record = parse(line)
        except RecursionError:
            raise limits.too_deep(self._source.place()) from None
        except ValueError:
            self._source.warn("it is not valid JSON, so it was scrubbed as plain text")
            return self._stand_ins.text(line.rstrip().decode(errors="replace")).encode()
        return encode(self._record(record))

    def _record(self, record: Any) -> Any:
        if limits.is_too_deep(record):
            raise limits.too_deep(self._source.place())
        if self._format.unpack is not None and isinstance(record, dict) and self._format.recognises(record):
            try:
                self._format.unpack(record, self._source)
            except Unusable as error:
                raise InvalidInput(f"{self._source.path} cannot be scrubbed: in one entry, {error}") from None
        return self._value(record, "")

    def _value(self, value: Any, name: str, free: bool = False) -> Any:
        if isinstance(value, str):
            return self._text(value, name)
        if isinstance(value, list):
            return [self._value(item, name, free) for item in value]
        if isinstance(value, dict):
            return self._object(value, name, free or name in _FREE)
        self.unread += isinstance(value, bytes)
        return value

    def _object(self, fields: Object, within: str, free: bool) -> Object:
        scrubbed: Object = {}
        for key, value in fields.items():
            name = str(key)
            if isinstance(value, str) and _is_binary(fields, name, value):
                self.unread += 1
            elif within in ("headers", "cookies", "queryString") and self._format.unpack is not None:
                label = string(fields.get("name")) if name == "value" and within != "cookies" else name
                value = self._credential(within, label, value)
            elif within in ("request", "requests") and name in ("uri", "url") and isinstance(value, str):
                value = self._address(string(fields.get("method")), value)
            else:
                value = self._value(value, name, free)
            # A key can be data too, as a file's path is.
            is_data = isinstance(key, str) and (free or not key.isidentifier())
            scrubbed[self._stand_ins.text(key) if is_data else key] = value
        return scrubbed

    def _text(self, text: str, name: str) -> str:
        redactor = self._stand_ins.redactor
        kept = (name in _SHAPE and _PLAIN_WORD.fullmatch(text)) or (name in _SEALED and _OPAQUE.fullmatch(text))
        if kept and (name in _SEALED or not redactor.spans(text)):
            return text
        if not PLACEHOLDER.fullmatch(text) and PLACEHOLDER.fullmatch(redactor.data(text, name)):
            return self._stand_ins.stand_in("key", text)
        return self._stand_ins.text(text)

    def _credential(self, within: str, name: str, value: Any) -> Any:
        """The value of a header, a cookie or a query's parameter."""
        if isinstance(value, list):
            return [self._credential(within, name, each) for each in value]
        if not isinstance(value, str):
            return self._value(value, name)
        redactor = self._stand_ins.redactor
        hidden = redactor.parameter(name, value) if within == "queryString" else redactor.header(name, value)
        secret = hidden != redactor.text(value) or (within == "cookies" and name not in _COOKIE_FIELDS)
        return self._stand_ins.stand_in("key", value) if secret else self._stand_ins.text(value)

    def _address(self, method: str, url: str) -> str:
        """A model call is known by its path, so its URL keeps that and its host, bar the details inside them."""
        try:
            parts = urlsplit(url)
        except ValueError:
            return self._stand_ins.text(url)
        if not any(dialect.matches(method.upper(), path_of(url)) for dialect in DIALECTS):
            return self._stand_ins.text(url)
        rest = parts.path + f"?{parts.query}" * bool(parts.query)
        return f"{parts.scheme}://{self._stand_ins.text(parts.netloc.rpartition('@')[2])}{self._stand_ins.text(rest)}"


def _is_binary(fields: Object, name: str, value: str) -> bool:
    if name == "content" and fields.get("type") == "binary":
        return True
    if name == "data":
        return fields.get("type") in ("base64", "image") or "mimeType" in fields
    return (name == "text" and fields.get("encoding") == "base64") or (
        value[:5] == "data:" and ";base64," in value[:99]
    )
