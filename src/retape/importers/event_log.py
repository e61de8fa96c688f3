"""Event logs: each line becomes one event, and no other event is added.

Lines may come in any order, so they are sorted in a temporary database, which takes little memory and holds them
only once they are redacted. Lines of equal time keep the file's order.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import msgspec

from retape.importers.base import Format, Found, cleaned
from retape.importers.content import number_of
from retape.importers.source import Source
from retape.model import effects
from retape.model.errors import StoreError
from retape.model.event import CATEGORIES, Event, category_of
from retape.model.frozen import encode
from retape.model.payloads import fault_in
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object, as_text, mapping, string


def _time(record: Object, source: Source) -> float | None:
    if "ts" in record:
        return source.time(record["ts"])
    value = mapping(record.get("metadata")).get("timestamp")
    milliseconds = number_of(value)
    if milliseconds is not None and 1e9 < milliseconds < 1e10:
        source.warn_once(
            "seconds", "its timestamp looks like seconds. It is read as milliseconds, which puts it in 1970"
        )
    return source.time(value) if milliseconds is None else milliseconds / 1000


def _rows(source: Source, redactor: Redactor) -> Iterator[tuple[str, float, bytes]]:
    place = 0.0
    for record in source.records():
        kind, time = string(record.get("type")), _time(record, source)
        if not kind or time is None:
            source.broken("it has no readable time" if kind else "it has no type")
            continue
        metadata, data = dict(mapping(record.get("metadata"))), record.get("data")
        session = as_text(metadata.pop("sessionId", record.get("sessionId")))
        correlation = as_text(metadata.pop("correlationId", record.get("correlationId")) or record.get("id"))
        metadata.pop("timestamp", None)
        payload = data if isinstance(data, dict) else {} if data is None else {"value": data}
        took = number_of(record.get("durationMs", payload.get("duration")))
        category = record.get("category")
        fields = {
            "timestamp": time,
            "type": redactor.text(kind),
            "category": category if category in CATEGORIES else category_of(kind),
            # That prefix would make the event pass for part of an effect.
            "correlation_id": "log-" * correlation.startswith(effects.PREFIX) + redactor.text(correlation) or None,
            "duration": None if took is None else took / 1000,
            "payload": cleaned({"metadata": metadata, **payload} if metadata else payload, source, redactor),
        }
        if "ts" not in record:
            place = time
        elif (seq := number_of(record.get("seq"))) is not None:
            place = seq
        else:
            source.warn("it has no seq, so it stays after the line before")
        source.count(None)
        yield session, place, encode(fields)


def _events(rows: sqlite3.Cursor) -> Iterator[Event]:
    for seq, (fields,) in enumerate(rows):
        values: dict[str, Any] = msgspec.json.decode(fields)
        event = Event(seq=seq, **values)
        # A log may use one of retape's own types for data of another shape.
        yield msgspec.structs.replace(event, type=f"log-{event.type}") if fault_in(event) else event


def _read(source: Source, redactor: Redactor) -> Iterator[Found]:
    with closing(sqlite3.connect("")) as spool:
        try:
            spool.execute("CREATE TABLE lines (session TEXT, place REAL, fields BLOB)")
            spool.executemany("INSERT INTO lines VALUES (?, ?, ?)", _rows(source, redactor))
            spool.execute("CREATE INDEX in_order ON lines (session, place)")
        except sqlite3.Error as error:
            raise StoreError(f"cannot sort {source.path} in the temporary folder: {error}") from None
        numbered = "seq" in next(filter(_recognises, source.peek()))
        for (session,) in spool.execute("SELECT session FROM lines GROUP BY session ORDER BY min(place)").fetchall():
            rows = spool.execute("SELECT fields FROM lines WHERE session = ? ORDER BY place, rowid", (session,))
            if session:
                yield Found(_events(rows), {"name": None}, id=session)
            elif numbered:
                yield Found(_events(rows), {})
            else:
                yield Found(_events(rows), {"name": "service"}, id=f"service-{source.digest[:8]}")


def _recognises(record: Object) -> bool:
    timed = "timestamp" in mapping(record.get("metadata")) or ("seq" in record and "ts" in record)
    return timed and isinstance(record.get("type"), str) and "role" not in record


FORMAT = Format("event logs", _recognises, _read, keeps_all=True)
