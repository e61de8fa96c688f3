"""Reads and deletes the events of a log, which may begin in the logs of its ancestors."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from retape.model.errors import Damaged, InvalidInput
from retape.model.event import Event
from retape.store.compression import zstd
from retape.store.database import Database
from retape.store.rows import Lookups, Row, RowReader

_COLUMNS = ", ".join(Row._fields)
_PAGE = 1000
_NO_END = 2**62

# A type of event, its count, and its first and last timestamp.
Span = tuple[str, int, float, float]


class Filter(NamedTuple):
    """Which events are wanted. Type patterns use `*`; `since` and `until` are both included."""

    types: Sequence[str] = ()
    categories: Sequence[str] = ()
    since: float | None = None
    until: float | None = None

    def sql(self) -> tuple[str, list[Any]]:
        types, categories = ([names] if isinstance(names, str) else names for names in (self.types, self.categories))
        tests = [
            " OR ".join(["type GLOB ?"] * len(types)),
            " OR ".join(["category = ?"] * len(categories)),
            "" if self.since is None else "timestamp >= ?",
            "" if self.until is None else "timestamp <= ?",
        ]
        times = [time for time in (self.since, self.until) if time is not None]
        globs = (pattern.replace("[!", "[^") for pattern in types)
        return "".join(f" AND ({test})" for test in tests if test), [*globs, *categories, *times]


class _Segment(NamedTuple):
    log: int
    start: int
    end: int


class LogReader:
    def __init__(self, database: Database, log: int) -> None:
        self._database = database
        self._segments: list[_Segment] = []
        self.rows = RowReader(Lookups(self._frame, self._blob, self._holder))
        key, end = log, _NO_END
        while key is not None:
            found = database.rows("SELECT parent, prefix FROM logs WHERE key = ?", key)
            if not found or {type(found[0][0] or 0), type(found[0][1])} != {int} or (found[0][0] or 0) >= key:
                raise Damaged("the record of where its events begin is missing")
            parent, prefix = found[0]
            self._segments.insert(0, _Segment(key, prefix, end))
            key, end = parent, min(end, prefix)

    def events(self, wanted: Filter, *, start: int = 0, offset: int = 0, limit: int | None = None) -> Iterator[Event]:
        """Stream events a page at a time, so that no read holds the store for long."""
        tests, values = wanted.sql()
        where = f"FROM events WHERE log = ? AND seq >= ? AND seq < ?{tests}"
        left = _NO_END if limit is None else limit
        for log, first, end in self._segments:
            first = max(first, start)
            while left:
                page = f"SELECT {_COLUMNS} {where} ORDER BY seq LIMIT ? OFFSET ?"
                rows = self._database.rows(page, log, first, end, *values, min(left, _PAGE), offset)
                if not rows:
                    offset -= offset and self._database.value(f"SELECT count(*) {where}", log, first, end, *values)
                    break
                yield from map(self._event, rows)
                if rows[-1][0] < first:
                    raise Damaged("its events are out of order")
                first, offset, left = rows[-1][0] + 1, 0, left - len(rows)

    def summary(self, wanted: Filter) -> list[Span]:
        tests, values = wanted.sql()
        columns = "type, count(*), min(timestamp), max(timestamp)"
        sql = f"SELECT {columns} FROM events WHERE log = ? AND seq >= ? AND seq < ?{tests} GROUP BY type"
        return [span for segment in self._segments for span in self._database.rows(sql, *segment, *values)]

    def _event(self, columns: Sequence[Any]) -> Event:
        try:
            return self.rows.event(Row(*columns))
        except (zstd.ZstdError, msgspec.MsgspecError, InvalidInput, LookupError, TypeError, ValueError, EOFError):
            raise Damaged(f"event {columns[0]} cannot be read") from None

    def _frame(self, frame: int) -> list[tuple[int, bytes]]:
        log, _, end = next(segment for segment in reversed(self._segments) if segment.start <= max(frame, 0))
        # Bounded by the next frame's first row, or the search would run on to the end of the log.
        following = "SELECT seq FROM events WHERE log = ?1 AND seq > ?2 AND frame > ?2 ORDER BY seq LIMIT 1"
        return self._database.rows(
            f"SELECT seq, data FROM events WHERE log = ?1 AND seq >= ?2 AND seq < min(?3, ifnull(({following}), ?3))"
            " AND frame = ?2 ORDER BY seq",
            *(log, frame, end),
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


def new_log(database: Database, parent: int | None, prefix: int) -> int:
    database.rows("INSERT INTO logs (parent, prefix) VALUES (?, ?)", parent, prefix)
    return int(database.value("SELECT last_insert_rowid()"))


def collect_abandoned(database: Database) -> None:
    """Delete what an import that was killed has left."""
    for (log,) in database.rows("SELECT key FROM logs EXCEPT SELECT log FROM sessions EXCEPT SELECT parent FROM logs"):
        if not database.is_claimed(log):
            collect(database, log)
            database.release(log)


def collect(database: Database, log: int | None) -> None:
    """Delete the events of a log that has lost its session, except those that a fork still begins with."""
    while log is not None and not database.value("SELECT 1 FROM sessions WHERE log = ?", log):
        needed = database.value("SELECT max(prefix) FROM logs WHERE parent = ?", log)
        unneeded = "FROM events WHERE log = ? AND seq >= ?"
        blobs = database.rows(f"SELECT DISTINCT blob {unneeded} AND blob IS NOT NULL", log, needed or 0)
        database.rows(f"DELETE {unneeded}", log, needed or 0)
        database.write_many(
            "DELETE FROM blobs WHERE hash = ?1 AND NOT EXISTS (SELECT 1 FROM events WHERE blob = ?1)", blobs
        )
        if needed is not None:
            return
        parent = database.value("SELECT parent FROM logs WHERE key = ?", log)
        database.rows("DELETE FROM logs WHERE key = ?", log)
        log = parent
