"""A session as one JSON Lines file that people can read and git can diff.

The first line is `{"retape": VERSION, "manifest": …}`. Each event is a line, after a line `{"piece": N, "value": …}`
for each piece that it is the first to hold. The last line, `{"sha256": …}`, hashes the lines before it without
their endings, so a byte-order mark, CRLF and blank lines do no harm.
"""

import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import IO, Any

import msgspec

from retape.model import hashes
from retape.model.errors import Damaged, InvalidInput, RetapeError
from retape.model.event import Event
from retape.model.frozen import encode, freeze
from retape.model.manifest import FORMAT_VERSION, Manifest, Session
from retape.store.compression import zstd
from retape.store.database import newer_format
from retape.store.pieces import Packer, unpack

MAX_LINE_BYTES = 256 * 2**20
MAX_BYTES = 2 * 2**30
# How often its events may name a piece, in all.
MAX_USES = 100_000_000

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

StrPath = str | os.PathLike[str]


class _Head(msgspec.Struct, forbid_unknown_fields=True):
    retape: int
    manifest: Manifest


@contextmanager
def replacing(path: StrPath) -> Iterator[IO[bytes]]:
    """Write a file, readable by its owner alone, that appears whole or not at all."""
    partial = f"{os.fspath(path)}.{os.getpid()}.partial"
    try:
        os.makedirs(os.path.dirname(partial) or ".", exist_ok=True)
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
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
        else:
            file.writelines(_lines(manifest, events))


def _lines(manifest: Manifest, events: Iterable[Event]) -> Iterator[bytes]:
    whole = sha256()
    for record in _records(manifest, events):
        line = encode(record) + b"\n"
        whole.update(line)
        yield line
    yield encode({"sha256": whole.hexdigest()}) + b"\n"


def _records(manifest: Manifest, events: Iterable[Event]) -> Iterator[object]:
    yield _Head(FORMAT_VERSION, manifest)
    packer = Packer()
    for event in events:
        payload, new = packer.pack(event.payload)
        for number, piece in enumerate(new, packer.count - len(new)):
            yield {"piece": number, "value": piece}
        yield msgspec.structs.replace(event, payload=payload)


def is_bundle(path: StrPath) -> bool:
    """Whether a file begins as a bundle does."""
    with suppress(Damaged):
        for _, line in _read_lines(path):
            return line.lstrip(b"{ ").startswith(b'"retape"')
    return False


def _read_lines(path: StrPath) -> Iterator[tuple[int, bytes]]:
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            source = zstd.ZstdFile(file) if file.peek(4).startswith(_ZSTD_MAGIC) or name.endswith(".zst") else file
            size = 0
            for number, line in enumerate(iter(lambda: source.readline(MAX_LINE_BYTES + 1), b""), 1):
                size += len(line)
                if len(line) > MAX_LINE_BYTES or size > MAX_BYTES:
                    limit = f"{MAX_LINE_BYTES >> 20} MB a line and {MAX_BYTES >> 20} MB in all"
                    raise InvalidInput(f"{name}, line {number}: past the limit of {limit}")
                if line := line.removeprefix(BOM_UTF8).strip(b" \t\r\n"):
                    yield number, line
    except (zstd.ZstdError, EOFError) as error:
        raise Damaged(f"{name} is damaged: {error}. Restore it from a copy, or export it again.") from None
    except OSError as error:
        raise InvalidInput(f"cannot read {name}: {error.strerror}") from None


def read_bundle(path: StrPath) -> Session:
    """Raises Damaged unless the bundle is exactly what was written."""
    name, reader = os.fspath(path), _Reader()
    for number, line in _read_lines(path):
        try:
            reader.add(name, line)
        except _Refused as refusal:
            raise refusal.error from None
        except (msgspec.MsgspecError, ValueError, LookupError, TypeError, RecursionError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).replace("`$.", "`")
            raise Damaged(f"{name}, line {number}: {cause}. Restore it from a copy, or export it again.") from None
    if reader.manifest is None:
        raise InvalidInput(f"{name} is empty. A bundle is made with: retape export SESSION -o {name}")
    try:
        if not reader.ended:
            raise Damaged(f"it is cut short after {len(reader.events)} of {reader.manifest.event_count} events")
        hashes.check(reader.manifest, reader.chain, len(reader.events))
    except Damaged as error:
        raise Damaged(f"{name} is damaged: {error}. Restore it from a copy, or export it again.") from None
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
        self._pieces: list[Any] = []
        self._uses = 0
        self._whole = sha256()

    def add(self, name: str, line: bytes) -> None:
        if self.ended:
            raise ValueError("there is more after the bundle's last line")
        if self.manifest is None:
            self._add_head(name, line)
        else:
            record = msgspec.json.decode(line, type=dict[str, Any])
            if "piece" in record:
                if record["piece"] != len(self._pieces):
                    raise ValueError(f"expected piece {len(self._pieces)}")
                self._pieces.append(freeze(record["value"], "value"))
            elif "sha256" in record:
                if record != {"sha256": self._whole.hexdigest()}:
                    raise ValueError("the lines above do not match this hash, so one of them has been altered")
                self.ended = True
            else:
                self._add_event(msgspec.convert(record, Event))
        self._whole.update(line + b"\n")

    def _add_head(self, name: str, line: bytes) -> None:
        if b'"retape"' not in line[:4096] and b'"format_version"' not in line[:4096]:
            cause = "it does not begin with a manifest on one line of UTF-8"
            raise _Refused(InvalidInput(f"{name} is not a retape bundle: {cause}. Make one with: retape export"))
        head = msgspec.json.decode(line, type=dict[str, Any])
        inner = head["manifest"].get("format_version") if isinstance(head.get("manifest"), dict) else None
        for version in (head.get("retape"), inner):
            if type(version) is int and version > FORMAT_VERSION:
                refusal = newer_format(name, version)
                if inner is not None and inner != head.get("retape"):
                    raise _Refused(Damaged(f"{refusal} Its first line names two formats, so it may have been altered."))
                raise _Refused(refusal)
        self.manifest = msgspec.convert(head, _Head).manifest

    def _add_event(self, event: Event) -> None:
        if event.seq != len(self.events):
            raise ValueError(f"seq is {event.seq}, where {len(self.events)} comes next")
        event = msgspec.structs.replace(event, payload=freeze(dict(unpack(event.payload, self._fetch))))
        self.chain = hashes.extend(self.chain, event)
        self.events.append(event)

    def _fetch(self, first: int, last: int) -> list[Any]:
        if not 0 <= first <= last < len(self._pieces):
            raise ValueError(f"pieces {first} to {last} are not among the lines above")
        self._uses += last + 1 - first
        if self._uses > MAX_USES:
            raise ValueError(f"its events name pieces more than {MAX_USES:,} times, which is the limit")
        return self._pieces[first : last + 1]
