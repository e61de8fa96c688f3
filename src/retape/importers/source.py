"""A file as numbered JSON records, with an account of what became of each.

JSON Lines are streamed, and only a line feed ends one. A JSON or YAML document is one record, or one for each item if
it is a list. Compression, a byte-order mark, CRLF and blank lines change neither the records nor the digest.
"""

import gzip
import json
import os
import re
import zlib
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from hashlib import sha256
from itertools import islice
from typing import IO, Any, Literal, TypeVar

import msgspec

from retape.importers import limits
from retape.model.errors import InvalidInput
from retape.model.frozen import encode, printable
from retape.model.items import MOST_ITEMS, ItemLimit
from retape.store.bundle import ZSTD_MAGIC
from retape.store.compression import zstd
from retape.wire.dialects.loose import Object

GZIP_MAGIC = b"\x1f\x8b"

_ZIP_MAGIC = b"PK\x03\x04"
_MOST_WARNINGS = 1000
_PROGRESS_BYTES = 2**20
_LAST_SECOND = 253_402_214_400
_UNREADABLE = (msgspec.MsgspecError, ValueError, RecursionError)
_Shape = TypeVar("_Shape")
_decode = msgspec.json.Decoder().decode


class Tally:
    """Each record counts once: as mapped, as skipped by a rule, or as kept in an unknown event."""

    def __init__(self) -> None:
        self.mapped = 0
        self.skipped: Counter[str] = Counter()
        self.unknown = 0
        self.warnings: list[str] = []
        self.more_warnings = 0


def parse(text: bytes) -> Any:
    """JSON as programs write it, with lone surrogates and NaN. Raises ValueError, or RecursionError."""
    try:
        return _decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        plain = json.dumps(
            json.loads(text.rstrip().decode(errors="surrogatepass"), parse_constant=str), ensure_ascii=False
        )
        try:
            return _decode(re.sub("[\ud800-\udfff]", "\ufffd", plain))
        except msgspec.DecodeError:
            raise ValueError("a number is out of range") from None


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8"
    if isinstance(error, json.JSONDecodeError):
        return f"it is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return str(error)


class Account:
    """Where the reading of some records has got to, and what has become of them. `path` names them in messages."""

    def __init__(self, path: str, *, strict: bool = False, tally: Tally | None = None) -> None:
        self.path = path
        self.strict = strict
        self.tally = tally or Tally()
        # The record being read, and how many bytes lie before its end.
        self.number = 0
        self.offset = 0
        # Called now and then with the share of the file that `records` has read.
        self.progress: Callable[[float], None] | None = None
        self.unit = "line"
        self._noticed: set[str] = set()
        # The time of a record that has none, if no other has.
        self.modified = 0.0
        self.size = 0

    def warn(self, text: str, number: int | None = None) -> None:
        if len(self.tally.warnings) < _MOST_WARNINGS:
            self.tally.warnings.append(f"{self.place(number)}: {text}")
        else:
            self.tally.more_warnings += 1

    def warn_once(self, kind: str, text: str) -> None:
        if kind not in self._noticed:
            self._noticed.add(kind)
            self.warn(text)

    def broken(self, cause: str) -> None:
        if self.strict:
            raise InvalidInput(f"{self.place()}: {cause}. Mend it, or leave out --strict to skip it.")
        self.warn(f"skipped, since {cause}")
        self.tally.skipped["broken"] += 1

    def count(self, rule: str | None) -> None:
        """Count a record as skipped by this rule or, with none, as mapped."""
        if rule is None:
            self.tally.mapped += 1
        else:
            self.tally.skipped[rule] += 1

    def place(self, number: int | None = None) -> str:
        number = number or self.number
        return f"{self.path}, {self.unit} {number}" if number else self.path

    def items(self, values: object, unit: str) -> Iterator[Object]:
        """The objects of a list inside a document, which then take the place of lines in the account."""
        if not isinstance(values, list):
            raise InvalidInput(f"{self.path} holds no list of {unit} objects")
        self.unit = unit
        for self.number, value in enumerate(values, 1):
            if self.progress:
                self.progress(self.number / len(values))
            if isinstance(value, dict):
                yield value
            else:
                self.broken("it is not an object")

    def time(self, value: object) -> float | None:
        """Seconds since the epoch, from ISO 8601, an HTTP date, or a number of seconds or milliseconds."""
        if isinstance(value, str) and value:
            try:
                moment = datetime.fromisoformat(value)
            except ValueError:
                return self._other_time(value.strip())
            if moment.tzinfo is None:
                self.warn_once("zone", f"the time {value!r} has no zone, so it and others like it are read as UTC")
                moment = moment.replace(tzinfo=UTC)
            return min(max(moment.timestamp(), 0.0), _LAST_SECOND)
        if isinstance(value, int | float) and 0 <= value < _LAST_SECOND * 1000:
            return value / 1000 if value > 1e11 else float(value)
        return None

    def _other_time(self, text: str) -> float | None:
        readers: tuple[Callable[[], object], ...] = (
            lambda: float(text),
            lambda: datetime.fromisoformat(text.upper().replace(" UTC", "Z")).isoformat(),
            lambda: parsedate_to_datetime(text).isoformat(),
        )
        for read in readers:
            with suppress(ValueError, OverflowError):
                return self.time(read())
        self.warn_once("time", f"{text[:40]!r} is not a time like 2030-01-31T09:00:00Z, so it is not used")
        return None


class Source(Account):
    def __init__(self, path: str, *, strict: bool = False, tally: Tally | None = None) -> None:
        super().__init__(path, strict=strict, tally=tally)
        try:
            status = os.stat(path)
        except OSError as error:
            raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
        if not os.path.isfile(path):
            raise InvalidInput(f"{path} is not a regular file, and has to be read twice. Save it to a file first.")
        self.size, self.modified = status.st_size, status.st_mtime
        # All that tells a grown file from another, if its records have no ids.
        self.real_path = printable(os.path.realpath(path))

    def lines(self, *, tell: bool = False) -> Iterator[tuple[int, bytes]]:
        """Every line with its ending, blank ones too. `tell` reports progress."""
        try:
            with open(self.path, "rb", buffering=2**18) as file:
                stream, most = self._opened(file)
                size, due, read = 0, _PROGRESS_BYTES, stream.readline
                items = ItemLimit(self.path, self.size)
                for number, line in enumerate(iter(lambda: read(limits.LINE_BYTES + 1), b""), 1):
                    size += len(line)
                    if size > due:
                        due = size + _PROGRESS_BYTES
                        if size > most:
                            raise limits.past(self.path, "its decompressed size", most)
                        if tell and self.progress:
                            self.progress(file.tell() / self.size)
                    if len(line) > limits.LINE_BYTES:
                        raise limits.past(f"{self.path}, line {number}", "its size", limits.LINE_BYTES)
                    if stream is not file or len(line) > MOST_ITEMS:
                        items.spend(line)
                    yield number, line.removeprefix(BOM_UTF8)
        except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
            raise InvalidInput(f"cannot read {self.path}: {getattr(error, 'strerror', None) or error}") from None

    def _opened(self, file: IO[bytes]) -> tuple[Any, float]:
        start = file.read(4)
        file.seek(0)
        if start.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise InvalidInput(f"{self.path} is saved as UTF-16. Save it as UTF-8.")
        if start == _ZIP_MAGIC:
            from retape.importers.archives import Archive

            return Archive(file, self.path), limits.inflated(self.size)
        if start.startswith(GZIP_MAGIC):
            return gzip.GzipFile(fileobj=file), limits.inflated(self.size)
        return (zstd.ZstdFile(file), limits.inflated(self.size)) if start == ZSTD_MAGIC else (file, float("inf"))

    @cached_property
    def digest(self) -> str:
        whole = sha256()
        if self.syntax != "lines":
            whole.update(self._text.replace(b"\r\n", b"\n").strip())
            return whole.hexdigest()
        for _, line in self.lines():
            whole.update(line.strip())
        return whole.hexdigest()

    @cached_property
    def syntax(self) -> Literal["lines", "json", "yaml", "toml"]:
        head = list(islice((line for _, line in self.lines() if line.strip()), 20))
        if (
            any(re.match(rb"[\"']?(interactions|requests|responses)[\"']?\s*:", line) for line in head)
            and head[0][:1] != b"{"
        ):
            return "yaml"
        if any(line.strip() == b"[[interactions]]" for line in head):
            return "toml"
        if not head or head[0].lstrip()[:1] not in (b"{", b"["):
            return "lines"
        for number, line in enumerate(head[:3]):
            with suppress(ValueError, RecursionError):
                # A line inside a document can be an object too, but it is indented, or a list's.
                if (not number or (line[:1] == b"{" and head[0].strip() != b"[")) and isinstance(parse(line), dict):
                    return "lines"
        return "json"

    @cached_property
    def _text(self) -> bytes:
        text = bytearray()
        for _, line in self.lines():
            text += line
            if len(text) > limits.DOCUMENT_BYTES:
                raise limits.past(self.path, "its size as one JSON or YAML document", limits.DOCUMENT_BYTES)
        return bytes(text)

    @cached_property
    def document(self) -> Any:
        if self.syntax == "yaml":
            from retape.importers.bounded_yaml import load

            return load(self._text, self.path, ItemLimit(self.path, self.size).most)
        ItemLimit(self.path, self.size).spend(self._text)
        try:
            if self.syntax == "toml":
                return msgspec.to_builtins(msgspec.toml.decode(self._text))
            # An exporter that prints to a console writes one indented object after another.
            text, joints = re.subn(rb"(?m)^\}\s*^\{", b"},\n{", self._text)
            return parse(b"[%s]" % text if joints else text)
        except RecursionError:
            raise limits.too_deep(self.path) from None
        except (ValueError, msgspec.DecodeError) as error:
            if b"\r" in self._text and b"\n" not in self._text:
                raise InvalidInput(f"{self.path} ends its lines with CR alone. Save it with LF or CRLF.") from None
            line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            raise UnreadableDocument(f"{self.path}{line}: {_cause(error)}") from None

    def texts(self) -> Iterator[tuple[int, bytes]]:
        """The records unparsed, for a quick first pass."""
        if self.syntax == "lines":
            return self.lines()
        return enumerate(map(encode, self.document if isinstance(self.document, list) else [self.document]), 1)

    def skim(self, shape: type[_Shape]) -> Iterator[tuple[int, _Shape]]:
        """A few fields of each record that can be read, outside the account."""
        decode = msgspec.json.Decoder(shape).decode
        for number, line in self.texts():
            try:
                fields = decode(line)
            except _UNREADABLE:
                try:
                    fields = decode(encode(parse(line)))
                except _UNREADABLE:
                    continue
            yield number, fields

    def peek(self) -> Iterator[Object]:
        """The records, outside the account."""
        if self.syntax != "lines":
            values = self.document if isinstance(self.document, list) else [self.document]
            yield from (value for value in values if isinstance(value, dict))
            return
        for number, line in self.lines():
            try:
                value = parse(line)
            except RecursionError:
                raise limits.too_deep(self.place(number)) from None
            except ValueError:
                continue
            if isinstance(value, dict):
                yield value

    def only_record(self) -> Object:
        records = list(islice(self.records(), 2))
        if len(records) != 1:
            raise InvalidInput(f"{self.path} holds more than one recording. Give each a file of its own.")
        return records[0]

    def records(self) -> Iterator[Object]:
        if self.syntax != "lines":
            yield from self.items(self.document if isinstance(self.document, list) else [self.document], "record")
            return
        for number, line in self.lines(tell=True):
            self.unit, self.number = "line", number
            self.offset += len(line)
            try:
                value = parse(line)
            except RecursionError:
                raise limits.too_deep(self.place()) from None
            except ValueError as error:
                if line.strip():
                    self.broken(_cause(error) if line.endswith(b"\n") else "it is cut short, or is not valid JSON")
                continue
            if type(value) is dict:
                yield value
            else:
                self.broken("it is not a JSON object")


class UnreadableDocument(InvalidInput):
    """A file that begins like one JSON document and is not one."""
