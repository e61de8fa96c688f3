"""A session as one JSON Lines file that people can read and git can diff.

The first line is `{"retape": VERSION, "manifest": …}`. Each event is a line, after a line `{"piece": N, "value": …}`
for each piece that it is the first to hold. The last line, `{"sha256": …}`, hashes the lines before it without
their endings, so a byte-order mark, CRLF and blank lines do no harm. `shorthand` keeps lines from repeating others.

From format 2 on, that line also holds what `varying` has taken out of the others. A long bundle has one such line
after each batch of lines, so that neither a writer nor a reader has to keep them all.

A compressed bundle ends in a frame that zstd skips, with a hash of the bytes before it, since some of a frame's own
bits can change without changing what it holds. A bundle that another program has compressed lacks it, and is good.
"""

import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest, sha256
from io import BufferedRandom, BufferedReader
from threading import get_ident
from typing import Any

import msgspec

from retape.model import hashes
from retape.model.errors import Damaged, InvalidInput, RetapeError
from retape.model.event import Event
from retape.model.frozen import Payload, encode, freeze, is_record_list
from retape.model.items import MOST_ITEMS, ItemLimit
from retape.model.manifest import FORMAT_VERSION, Manifest, Session, as_written
from retape.model.payloads import fault_in
from retape.store.compression import zstd
from retape.store.database import newer_format
from retape.store.pieces import Packer, map_parts, restore
from retape.store.shorthand import Quoter, Unquoter, changed, changes
from retape.store.varying import Giver, Taker

# Both count what a line quotes or names as if it were written out. Pieces in lists count towards the first alone.
MAX_LINE_BYTES = 256 * 2**20
MAX_BYTES = 2 * 2**30
# How often its events may name a piece, in all.
MAX_USES = 100_000_000
# The most that a packed payload may hold if it is `like` another.
_LIKE_BYTES = 8192
# A batch ends at whichever it reaches first.
_BATCH_LINES, _BATCH_BYTES = 5000, 16 * 2**20

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_SEAL_HEAD, _SEAL_NAME = b"\x50\x2a\x4d\x18\x28\0\0\0", b"retape:1"
_SEAL_BYTES = 48
_REMEDY = "Restore it from a copy, or export it again."

StrPath = str | os.PathLike[str]


class _Head(msgspec.Struct, forbid_unknown_fields=True):
    retape: int
    manifest: Manifest


class _BatchEnd(msgspec.Struct, forbid_unknown_fields=True):
    sha256: str
    varying: msgspec.Raw


@contextmanager
def replacing(path: StrPath) -> Iterator[BufferedRandom]:
    """Write a file, readable by its owner alone, that appears whole or not at all."""
    partial = f"{os.fspath(path)}.{os.getpid()}.{get_ident()}.partial"
    try:
        os.makedirs(os.path.dirname(partial) or ".", exist_ok=True)
        with suppress(FileNotFoundError):
            os.unlink(partial)
        with open(partial, "x+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            os.fchmod(file.fileno(), 0o600)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise InvalidInput(f"cannot write {os.fspath(path)}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            os.unlink(partial)


def write_bundle(path: StrPath, manifest: Manifest, events: Iterable[Event]) -> None:
    """Compressed if the name ends in `.zst`."""
    with replacing(path) as file:
        if os.fspath(path).endswith(".zst"):
            with zstd.ZstdFile(file, "w", options={zstd.CompressionParameter.checksum_flag: 1}) as packed:
                packed.writelines(_lines(manifest, events))
            file.seek(0)
            file.write(_SEAL_HEAD + _SEAL_NAME + file_digest(file, sha256).digest())
        else:
            file.writelines(_lines(manifest, events))


def _lines(manifest: Manifest, events: Iterable[Event]) -> Iterator[bytes]:
    head = encode({"retape": manifest.format_version, "manifest": as_written(manifest)}) + b"\n"
    whole, taker, size = sha256(head), Taker(), 0
    yield head

    def end_batch() -> bytes:
        rows, taker.rows = encode(taker.rows), []
        whole.update(rows)
        return encode(_BatchEnd(whole.hexdigest(), msgspec.Raw(rows))) + b"\n"

    for record in _records(events, manifest.format_version):
        if len(taker.rows) >= _BATCH_LINES or (taker.rows and size >= _BATCH_BYTES):
            yield end_batch()
            size = 0
        line = (taker.line(record) if manifest.format_version > 1 else encode(record)) + b"\n"
        whole.update(line)
        size += len(line) + sum(map(len, taker.rows[-1] if taker.rows else ()))
        yield line
    yield end_batch() if manifest.format_version > 1 else encode({"sha256": whole.hexdigest()}) + b"\n"


def _records(events: Iterable[Event], version: int) -> Iterator[dict[str, Any]]:
    packer, quoter = Packer(), Quoter()
    latest: dict[str, tuple[int, Payload]] = {}
    for event in events:
        payload, new = packer.pack(event.payload)
        for number, piece in enumerate(new, packer.count - len(new)):
            yield {"piece": number, "value": quoter.quoted(piece)}
            quoter.remember(piece, "piece", number)
        record = msgspec.to_builtins(msgspec.structs.replace(event, payload={}))
        record.pop("payload", None)
        written, size = payload, len(encode(payload))
        if event.type in latest and size <= _LIKE_BYTES:
            seq, earlier = latest[event.type]
            differing = changes(earlier, payload)
            # A response's headers differ by chance, which must not decide how its line is written.
            always = version > 1 and event.type.endswith(":open")
            if differing is not None and (always or len(encode({"like": seq, "": differing})) < size):
                record["like"], written = seq, differing
        if written:
            record["payload"] = quoter.quoted(written)
        yield record
        quoter.remember(payload, "event", event.seq)
        latest[event.type] = event.seq, payload


def is_bundle(path: StrPath) -> bool:
    """Whether a file begins as a bundle does."""
    with suppress(Damaged):
        for _, line in _read_lines(path, verify=False):
            start = line.lstrip(b"{ ")
            # A formatter may have sorted its keys, and then it is better refused as altered than as unknown.
            return start.startswith(b'"retape"') or (start.startswith(b'"manifest"') and b'"retape"' in line)
    return False


def _read_lines(path: StrPath, *, verify: bool) -> Iterator[tuple[int, bytes]]:
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            compressed = file.peek(4).startswith(ZSTD_MAGIC) or name.endswith(".zst")
            if compressed and verify and file.seekable():
                _check_seal(file)
                file.seek(0)
            source = zstd.ZstdFile(file) if compressed else file
            size, items = 0, ItemLimit(name, os.fstat(file.fileno()).st_size if file.seekable() else MAX_BYTES)
            for number, line in enumerate(iter(lambda: source.readline(MAX_LINE_BYTES + 1), b""), 1):
                size += len(line)
                if len(line) > MAX_LINE_BYTES or size > MAX_BYTES:
                    raise InvalidInput(f"{name}, line {number}: {_past_limit()}")
                if line := line.removeprefix(BOM_UTF8).strip(b" \t\r\n"):
                    if verify and (compressed or len(line) > MOST_ITEMS):
                        items.spend(line)
                    yield number, line
    except (zstd.ZstdError, EOFError, Damaged) as error:
        raise Damaged(f"{name} is damaged: {error}. {_REMEDY}") from None
    except OSError as error:
        raise InvalidInput(f"cannot read {name}: {error.strerror}") from None


def _past_limit() -> str:
    return f"past the limit of {MAX_LINE_BYTES >> 20} MB a line and {MAX_BYTES >> 20} MB in all"


def _check_seal(file: BufferedReader) -> None:
    """Check a compressed bundle's hash. This comes first, since damaged bytes can decompress to anything."""
    left = max(file.seek(0, os.SEEK_END) - _SEAL_BYTES, 0)
    whole = sha256()
    file.seek(0)
    while block := file.read(min(left, 2**20)):
        whole.update(block)
        left -= len(block)
    seal = file.read()
    if (seal.startswith(_SEAL_HEAD) or _SEAL_NAME in seal) and seal != _SEAL_HEAD + _SEAL_NAME + whole.digest():
        raise Damaged("its compressed bytes do not match their hash")


def read_bundle(path: StrPath) -> Session:
    """Raises Damaged unless the bundle is exactly what was written."""
    name, reader = os.fspath(path), _Reader()
    for number, line in _read_lines(path, verify=True):
        try:
            reader.add(name, number, line)
        except _Refused as refusal:
            raise refusal.error from None
        except (msgspec.MsgspecError, ValueError, LookupError, TypeError, RecursionError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).replace("`$.", "`")
            raise Damaged(f"{name}, line {reader.number}: {cause}. {_REMEDY}") from None
    if reader.manifest is None:
        raise InvalidInput(f"{name} is empty. A bundle is made with: retape export SESSION -o {name}")
    try:
        if not reader.ended:
            raise Damaged(f"it is cut short after line {reader.number}")
        hashes.check(reader.manifest, reader.chain, len(reader.events))
    except Damaged as error:
        raise Damaged(f"{name} is damaged: {error}. {_REMEDY}") from None
    return Session(reader.manifest, reader.events)


class _Refused(Exception):
    """Carries an error that has its own remedy past the handler for damaged lines."""

    def __init__(self, error: RetapeError) -> None:
        self.error = error


class _Reader:
    def __init__(self) -> None:
        self.manifest: Manifest | None = None
        self.events: list[Event] = []
        self.chain = b""
        self.ended = False
        # The number of the line that is being read.
        self.number = 0
        self._batch: list[tuple[int, bytes]] = []
        self._giver: Giver | None = None
        self._pieces: list[Any] = []
        self._groups: dict[int, list[Any]] = {}
        self._latest: dict[str, tuple[int, Payload]] = {}
        self._quotes = Unquoter(self._source, self._spend)
        # Each piece's size, by its identity.
        self._sizes: dict[int, int] = {}
        self._uses = self._line_bytes = self._bytes = 0
        self._whole = sha256()

    def add(self, name: str, number: int, line: bytes) -> None:
        self.number = number
        if self.manifest is None:
            self._add_head(name, line)
        elif self.ended and len(self.events) >= self.manifest.event_count:
            raise ValueError("there is more after the bundle's last line")
        elif self._giver is None:
            self._add_line(line)
        elif line.startswith(b'{"sha256"'):
            self._add_batch(self._giver, msgspec.json.decode(line, type=_BatchEnd))
            return
        elif len(self._batch) < _BATCH_LINES:
            # Only checked for now, so that a line that is cut or in conflict is the one named.
            msgspec.json.decode(line, type=msgspec.Raw)
            self._batch.append((number, line))
            self.ended = False
        else:
            raise ValueError(f"a line with a hash has to come after at most {_BATCH_LINES:,} others")
        self._whole.update(line + b"\n")

    def _add_batch(self, giver: Giver, end: _BatchEnd) -> None:
        self._whole.update(end.varying)
        self._check_hash(end.sha256)
        rows, last = msgspec.json.decode(end.varying, type=list[list[msgspec.Raw]]), self.number
        if len(rows) != len(self._batch):
            raise ValueError(f"`varying` has {len(rows)} rows for {len(self._batch)} lines")
        for (number, line), row in zip(self._batch, rows, strict=True):
            self.number = number
            self._add_line(giver.line(line, row))
        self._batch, self.number, self.ended = [], last, True

    def _check_hash(self, given: object) -> None:
        if given != self._whole.hexdigest():
            raise ValueError("the lines above do not match this hash, so one of them has been altered")

    def _add_line(self, line: bytes) -> None:
        self._line_bytes = 0
        self._spend(len(line))
        record = msgspec.json.decode(line, type=dict[str, Any])
        if b"$quote" in line:
            record = {key: self._quotes.unquoted(part) for key, part in record.items()}
        if "piece" in record:
            if record["piece"] != len(self._pieces):
                raise ValueError(f"expected piece {len(self._pieces)}")
            self._pieces.append(freeze(record["value"], "value"))
            self._sizes[id(self._pieces[-1])] = self._line_bytes
        elif "sha256" in record:
            self._check_hash(record["sha256"] if len(record) == 1 else None)
            self.ended = True
        else:
            like = record.pop("like", None)
            record = self._giver.event(record, len(self.events)) if self._giver else record
            self._add_event(msgspec.convert(record, Event), like)

    def _add_head(self, name: str, line: bytes) -> None:
        if b'"retape"' not in line[:4096] and b'"format_version"' not in line[:4096]:
            cause = "it does not begin with a manifest on one line of UTF-8"
            raise _Refused(InvalidInput(f"{name} is not a retape bundle: {cause}. Make one with: retape export"))
        if b"}\r{" in line:
            raise ValueError("it ends with CR alone, where LF or CRLF should be")
        head = msgspec.json.decode(line, type=dict[str, Any])
        inner = head["manifest"].get("format_version") if isinstance(head.get("manifest"), dict) else None
        for version in (head.get("retape"), inner):
            if type(version) is int and version > FORMAT_VERSION:
                refusal = newer_format(name, version)
                if inner is not None and inner != head.get("retape"):
                    raise _Refused(Damaged(f"{refusal} Its first line names two formats, so it may have been altered."))
                raise _Refused(refusal)
        self.manifest = msgspec.convert(head, _Head).manifest
        self._giver = Giver() if self.manifest.format_version > 1 else None

    def _add_event(self, event: Event, like: object) -> None:
        if event.seq != len(self.events):
            raise ValueError(f"seq is {event.seq}, where {len(self.events)} comes next")
        packed = event.payload
        if like is not None:
            seq, earlier = self._latest.get(event.type, (None, None))
            if like != seq:
                raise ValueError("`like` does not name the last event of this type")
            packed = changed(earlier, packed)
            if len(encode(packed)) > _LIKE_BYTES:
                raise ValueError(f"a payload that is like another is past the limit of {_LIKE_BYTES} bytes")
        self._latest[event.type] = event.seq, packed
        payload = map_parts(packed, self._restore)
        if "headers" in payload and is_record_list(payload["headers"]):
            # Unlike messages, they are hashed whole.
            self._bytes += self._line_bytes
        event = msgspec.structs.replace(event, payload=freeze(payload))
        if fault := fault_in(event):
            raise ValueError(fault)
        self.chain = hashes.extend(self.chain, event)
        self.events.append(event)

    def _source(self, kind: str, number: int) -> Any:
        return self._pieces[number] if kind == "piece" else self.events[number].payload

    def _fetch(self, first: int, last: int) -> list[Any]:
        if not 0 <= first <= last < len(self._pieces):
            raise ValueError(f"pieces {first} to {last} are not among the lines above")
        return self._pieces[first : last + 1]

    def _restore(self, reference: Any) -> Any:
        """Count what each part comes to, before anything writes it out."""
        part = restore(reference, self._fetch, self._groups)
        if part is not reference:
            pieces = [part] if "$piece" in reference else part
            self._uses += len(pieces)
            if self._uses > MAX_USES:
                raise ValueError(f"its events name pieces more than {MAX_USES:,} times, which is the limit")
            # A conversation's messages are shared and keep their hashes, so repeating them costs next to nothing.
            self._spend(sum(map(self._sizes.__getitem__, map(id, pieces))), in_all=not is_record_list(part))
        return part

    def _spend(self, size: int, *, in_all: bool = True) -> None:
        self._line_bytes += size
        self._bytes += size if in_all else 0
        if self._line_bytes > MAX_LINE_BYTES or self._bytes > MAX_BYTES:
            raise ValueError(f"with all that it repeats, it is {_past_limit()}")
