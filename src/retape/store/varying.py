"""Moves what differs in every recording out of a bundle's lines, so that a new recording changes few of them.

Times, readings, a provider's ids and token counts, and the numbers by which lines name each other go into a row for
each line, and `¤` marks where each was. Which values move is the writer's choice alone: a reader only puts them back.

An event's row begins with the fields in `_FIELDS`. Then come the line's own values. Text replaces the mark, and
anything else the mark with the quotes around it. `[]`, or nothing at the row's end, repeats the row above.
"""

import re
from itertools import zip_longest
from typing import Any

import msgspec
from msgspec import Raw

from retape.model import effects
from retape.model.frozen import encode

_MARK = "¤".encode()
_SAME = b"[]"
# A timestamp that is a whole number counts microseconds from the one before.
_FIELDS = ("timestamp", "caused_by", "correlation_id", "duration")
# These readings are the same each time, or are the program's own data.
_STEADY_READINGS = ("value ", "machine ")

_IDS = rb"id|[\w-]{0,40}?(?:[_-]id|Id|ID|_fingerprint|[sS]ignature)|encrypted_content"
_TIMES = rb"created|(?:created|completed|updated|expires)_at|create(?:d?At|Time)"
_NUMBERS = (
    rb"%b|latencyMs|pid|ticks|after|effect|\$piece|\w{1,30}?TokenCount"
    rb"|(?:prompt|completion|total|input|output|cached|reasoning|queue|load|eval|prompt_eval|cache_\w{1,30}?)"
    rb"(?:_tokens|Tokens|_time|_duration|_count)" % _TIMES
)
_SPAN = rb"(?:\d+|\[\d+,\d+\])"
# A key's quotes are escaped where JSON is inside a text. The one group that matches is what moves.
_VARYING = re.compile(
    rb"\x01(?P<json>[^\x02]*)\x02"
    rb"|\xc2(?P<mark>\xa4(?:\xc2\xa4)*)"
    rb'|"(?=[\w$-]{2,60}+\\*":)(?:'
    rb'(?:%b)(?:":(?P<number>\d[\d.e+-]*)|\\(?:\\\\)*": ?(?P<digits>\d[\d.e+-]*))'
    rb'|(?:%b|%b)\\*": ?\\*"(?P<id>(?=[A-Za-z_-]*\d)[\w.:+/=-]{8,}|[\w+/=-]{16,})'
    rb'|obfuscation\\*": ?\\*"(?P<padding>\w*)'
    rb'|\$pieces":(?P<pieces>\[(?:%b,?)++\]|\{(?:"\d+":%b,?)++\})'
    rb'|\$quote":\["\w+",(?P<quote>\d[\d.e+-]*))'
    rb"|-(?<=[^\w\\][0-9a-f]{8}-)(?P<uuid>(?:[0-9a-f]{4}-){3}[0-9a-f]{12})\b"
    rb"|:(?:(?<=127\.0\.0\.1:)|(?<=localhost:)|(?<=\.py:))(?P<port_or_line>\d+)"
    % (_NUMBERS, _IDS, _TIMES, _SPAN, _SPAN)
)
# How many bytes of a value come before its group, since a search is quickest from a fixed byte.
_BEFORE = {"mark": 1, "uuid": 9}
_WHOLE = ("json", "number", "pieces", "quote")


def _moved(value: Any) -> Raw:
    """Has a whole value moved. It is set off by two bytes that JSON never holds."""
    return Raw(b"\x01" + encode(value) + b"\x02") if value and not isinstance(value, str) else value


def _marked(record: dict[str, Any]) -> dict[str, Any]:
    """The record, with the values that are known by their place set off."""
    record = {key: Raw(b"\x01%d\x02" % part) if key in ("piece", "like") else part for key, part in record.items()}
    type, payload = record.get("type", ""), record.get("payload", {})
    if isinstance(group := record.get("value"), list) and not encode(group).strip(b"[],0123456789"):
        record["value"] = _moved(group)
    elif type == effects.READINGS and isinstance(readings := payload.get("values"), dict):
        values = {key: each if key.startswith(_STEADY_READINGS) else _moved(each) for key, each in readings.items()}
        record["payload"] = {**payload, "values": values}
    elif type.endswith(":open") and "like" in record and payload.keys() <= {"headers"}:
        # Whether any header differs from the last response's is itself a matter of chance.
        record["payload"] = Raw(b"\x01" + encode(payload) + b"\x02")
    elif type.endswith(":open") and "headers" in payload:
        record["payload"] = {**payload, "headers": _moved(payload["headers"])}
    return record


class Taker:
    def __init__(self) -> None:
        self.rows: list[list[Raw]] = []
        self._above: list[bytes] = []
        self._micros = 0

    def line(self, record: dict[str, Any]) -> bytes:
        """The line for a piece or an event. Its row is added to `rows`."""
        record, row = _marked(record), [*self._above[: len(_FIELDS)]] or [b"null"] * len(_FIELDS)
        if record.pop("seq", None) is not None:
            time, *others = (record.pop(field, None) for field in _FIELDS)
            if (micros := round(time * 10**6)) / 10**6 == time and abs(micros) < 2**53:
                time, self._micros = micros - self._micros, micros
            row = [*map(encode, (time, *others))]
        whole, parts, done = encode(record), [], 0
        for found in _VARYING.finditer(whole):
            kind = found.lastgroup or ""
            start, end = found.span() if kind == "json" else found.span(kind)
            start = max(start - _BEFORE.get(kind, 0), done)
            parts += [whole[done:start], b'"%b"' % _MARK if kind in _WHOLE else _MARK]
            row.append(found[kind] if kind in _WHOLE else b'"%b"' % whole[start:end])
            done = end
        written = [_SAME if value == above else value for value, above in zip_longest(row, self._above[: len(row)])]
        while written and written[-1] is _SAME:
            written.pop()
        self.rows.append([*map(Raw, written)])
        self._above = row
        return b"".join([*parts, whole[done:]])


class Giver:
    """Undoes `Taker`: give it each line with its row, and then each event's record."""

    def __init__(self) -> None:
        self._above: list[bytes] = []
        self._micros = 0

    def line(self, line: bytes, written: list[Raw]) -> bytes:
        first, *parts = line.split(_MARK)
        size, row = len(_FIELDS) + len(parts), [*map(bytes, written)]
        if len(row) > size or len(row) < size > len(self._above) or _SAME in row[len(self._above) :]:
            raise ValueError("its row under `varying` does not fit it")
        row = [self._above[at] if value == _SAME else value for at, value in enumerate(row)]
        self._above = row = row + self._above[len(row) : size]
        whole = [first]
        for value, part in zip(row[len(_FIELDS) :], parts, strict=True):
            if value.startswith(b'"'):
                whole += [value[1:-1], part]
            else:
                whole[-1:] = [whole[-1][:-1], value, part[1:]]
        return b"".join(whole)

    def event(self, record: dict[str, Any], seq: int) -> dict[str, Any]:
        time, *others = msgspec.json.decode(b"[%b]" % b",".join(self._above[: len(_FIELDS)]))
        if type(time) is int and abs(time) < 2**63:
            self._micros += time
            time = self._micros / 10**6
        return {"seq": seq, **dict(zip(_FIELDS, (time, *others), strict=True)), **record}
