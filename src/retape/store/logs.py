"""Reads the events of a log, which may begin in the logs of its ancestors."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from retape.model.errors import Damaged, InvalidInput
from retape.model.event import Event
from retape.model.frozen import printable
from retape.store.compression import zstd
from retape.store.database import ENDLESS, Database
from retape.store.rows import Lookups, Row, RowReader

_COLUMNS = ", ".join(Row._fields)
_ALL = "FROM events WHERE log = ? AND seq >= ? AND seq < ?"
_PAGE = 1000

# A type of event, its count, and its first and last timestamp.
Span = tuple[str, int, float, float]


class Filter(NamedTuple):
    """Which events are wanted. Type patterns use `*`; `since` and `until` are both included."""

    types: Sequence[str] = ()
    categories: Sequence[str] = ()
    since: float | None = None
    until: float | None = None


class _Segment(NamedTuple):
    log: int
    start: int
    end: int


class LogReader:
    def __init__(self, database: Database, log: int) -> None:
        self._database = database
        self._segments: list[_Segment] = []
        self.rows = RowReader(Lookups(self._frame, self._blob, self._holder))
        key, end = log, ENDLESS
        while key is not None:
            found = database.rows("SELECT parent, prefix FROM logs WHERE key = ?", key)
            if not found or {type(found[0][0] or 0), type(found[0][1])} != {int} or (found[0][0] or 0) >= key:
                raise Damaged("the record of where its events begin is missing")
            parent, prefix = found[0]
            self._segments.insert(0, _Segment(key, prefix, end))
            key, end = parent, min(end, prefix)

    def events(
        self, wanted: Filter, *, offset: int = 0, limit: int | None = None, skim: bool = False
    ) -> Iterator[Event]:
        """Stream events a page at a time, so that no read holds the store for long."""
        where, values = self._where(wanted)
        start, offset, left = 0, min(offset, ENDLESS), ENDLESS if limit is None else limit
        if where == _ALL:
            # With none left out, an event's place is its seq, which the index finds without counting.
            start, offset = offset, 0
        for log, first, end in self._segments:
            first = max(first, start)
            while left:
                page, size = f"SELECT {_COLUMNS} {where} ORDER BY seq LIMIT ? OFFSET ?", min(left, _PAGE)
                rows = self._database.rows(page, log, first, end, *values, size, offset)
                if not rows:
                    offset -= offset and self._database.value(f"SELECT count(*) {where}", log, first, end, *values)
                    break
                yield from self._events(rows, self.rows.skimmed if skim else self.rows.event)
                if rows[-1][0] < first:
                    raise Damaged("its events are out of order")
                first, offset, left = rows[-1][0] + 1, 0, left - len(rows)

    def summary(self, wanted: Filter) -> list[Span]:
        where, values = self._where(wanted)
        sql = f"SELECT type, count(*), min(timestamp), max(timestamp) {where} GROUP BY type"
        return [span for segment in self._segments for span in sorted(self._database.rows(sql, *segment, *values))]

    def _where(self, wanted: Filter) -> tuple[str, list[Any]]:
        """SQL whose first parameters are a segment's, and the rest of its parameters."""
        types, categories = ([names] if isinstance(names, str) else names for names in wanted[:2])
        tests: list[tuple[str, Sequence[Any]]] = []
        if types:
            tests.append(self._database.type_test([*map(printable, types)], [each.log for each in self._segments]))
        if categories:
            tests.append((" OR ".join(["category = ?"] * len(categories)), [*map(printable, categories)]))
        if wanted.since is not None:
            tests.append(("timestamp >= ?", [float(wanted.since)]))
        if wanted.until is not None:
            tests.append(("timestamp <= ?", [float(wanted.until)]))
        return _ALL + "".join(f" AND ({sql})" for sql, _ in tests), [value for _, some in tests for value in some]

    def _events(self, rows: Sequence[Sequence[Any]], read: Callable[[Row], Event]) -> Iterator[Event]:
        for columns in rows:
            try:
                event = read(Row(*columns))
            except (zstd.ZstdError, msgspec.MsgspecError, InvalidInput, LookupError, TypeError, ValueError, EOFError):
                raise Damaged(f"event {columns[0]} cannot be read") from None
            yield event

    def _frame(self, frame: int) -> list[tuple[int, bytes]]:
        log, _, end = [segment for segment in self._segments if segment.start <= max(frame, 0)][-1]
        # Bounded by the next frame's first row, or the search would run on to the end of the log.
        following = f"SELECT seq {_ALL} AND frame > ? ORDER BY seq LIMIT 1"
        return self._database.rows(
            f"SELECT seq, data FROM events WHERE log = ? AND seq >= ? AND seq < coalesce(({following}), ?)"
            " AND frame = ? ORDER BY seq",
            *(log, frame, *(log, frame, end, frame), end, frame),
        )

    def _blob(self, blob: bytes) -> bytes:
        data: bytes = self._database.rows("SELECT data FROM blobs WHERE hash = ?", blob)[0][0]
        return data

    def _holder(self, piece: int) -> Row:
        for log, _, end in self._segments:
            sql = f"SELECT {_COLUMNS} FROM events WHERE log = ? AND pieces > ? ORDER BY pieces LIMIT 1"
            for columns in self._database.rows(sql, log, piece):
                if columns[0] < end:
                    return Row(*columns)
        raise KeyError(piece)
