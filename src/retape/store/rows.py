"""Events as table rows, and back.

A row's data is the JSON `[packed payload, new pieces]`. Small data is kept plain. Large data goes to a blob,
named by its hash. The rest is written to a zstd stream that spans a few rows, a frame, so that a reply costs
almost nothing when the next request repeats it. Reading a row needs only the rows before it in its frame.
"""

from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from retape.model.event import Category, Event
from retape.model.frozen import FrozenDict, Payload, encode, freeze
from retape.store.compression import zstd
from retape.store.pieces import Packer, unpack

PLAIN_BYTES = 96
BLOB_BYTES = 64 * 1024
FRAME_ROWS = 64


class Row(NamedTuple):
    seq: int
    timestamp: float
    type: str
    category: Category
    lane: str
    caused_by: int | None
    correlation_id: str | None
    duration: float | None
    # The seq of the row that opens this row's frame.
    frame: int | None
    # How many pieces the session holds after this row, if the row adds any.
    pieces: int | None
    blob: bytes | None
    data: bytes


class RowWriter:
    def __init__(self, known_pieces: Iterable[Any] = ()) -> None:
        self._packer = Packer(known_pieces)
        self._stream: zstd.ZstdCompressor | None = None
        self._frame = 0
        self._room = 0

    def row(self, event: Event, blobs: dict[bytes, bytes]) -> Row:
        payload, new = self._packer.pack(event.payload)
        data, frame, blob = encode((payload, new)), None, None
        if len(data) >= BLOB_BYTES:
            blob = sha256(data).digest()
            blobs[blob], data = zstd.compress(data), b""
        elif len(data) > PLAIN_BYTES:
            if self._stream is None:
                self._stream = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 18})
            if not self._room:
                self._frame, self._room = event.seq, FRAME_ROWS
            self._room -= 1
            data = self._stream.compress(data, self._stream.FLUSH_BLOCK if self._room else self._stream.FLUSH_FRAME)
            frame = self._frame
        head = (event.seq, event.timestamp, event.type, event.category, event.lane, event.caused_by)
        return Row(*head, event.correlation_id, event.duration, frame, self._packer.count if new else None, blob, data)


class Lookups(NamedTuple):
    """What a reader asks of its store, for one session."""

    # The (seq, data) of a frame's rows, in order.
    frame: Callable[[int], list[tuple[int, bytes]]]
    blob: Callable[[bytes], bytes]
    # The row that added a piece.
    holder: Callable[[int], Row]


_decode = msgspec.json.Decoder(tuple[Payload, list[Any]]).decode
_decode_payload = msgspec.json.Decoder(tuple[Payload, msgspec.Raw]).decode


class RowReader:
    """Reads rows in any order, fetching only the frames and pieces that they need."""

    def __init__(self, lookups: Lookups) -> None:
        self._lookups = lookups
        self._frames: dict[int, dict[int, bytes]] = {}
        self.pieces: dict[int, Any] = {}
        self._groups: dict[int, list[Any]] = {}

    def event(self, row: Row) -> Event:
        return self._with(row, unpack(self._packed(row), self._fetch, self._groups))

    def skimmed(self, row: Row) -> Event:
        """Its payload is still packed, and a chunk's is left out."""
        return self._with(row, FrozenDict(() if row.type.endswith(":chunk") else _decode_payload(self._data(row))[0]))

    def _with(self, row: Row, payload: Payload) -> Event:
        return Event(
            seq=row.seq,
            timestamp=row.timestamp,
            type=row.type,
            category=row.category,
            lane=row.lane,
            caused_by=row.caused_by,
            correlation_id=row.correlation_id,
            duration=row.duration,
            payload=payload,
        )

    def _data(self, row: Row) -> bytes:
        data = row.data
        if row.blob is not None:
            data = zstd.decompress(self._lookups.blob(row.blob))
        elif row.frame is not None:
            if row.seq not in self._frames.get(row.frame, ()):
                if len(self._frames) > 4:
                    del self._frames[next(iter(self._frames))]
                stream = zstd.ZstdDecompressor()
                self._frames[row.frame] = {seq: stream.decompress(part) for seq, part in self._lookups.frame(row.frame)}
            data = self._frames[row.frame][row.seq]
        return data

    def _packed(self, row: Row) -> Payload:
        payload, new = _decode(self._data(row))
        if row.pieces is not None:
            for number, piece in enumerate(new, row.pieces - len(new)):
                if number not in self.pieces:
                    self.pieces[number] = freeze(piece)
        return payload

    def _fetch(self, first: int, last: int) -> list[Any]:
        try:
            return list(map(self.pieces.__getitem__, range(first, last + 1)))
        except KeyError:
            for number in range(first, last + 1):
                if number not in self.pieces:
                    self._packed(self._lookups.holder(number))
            return [self.pieces[number] for number in range(first, last + 1)]
