"""One session, read a page at a time.

What is new in a request depends on all that came before, so pages are read in order and kept. The browser asks for the
outline stretch by stretch, which drives that reading in short steps. A page that the reading has not come to is
sketched from the events just before it, so that any position opens at once; the browser asks for it again later.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from retape.model import conversation, effects
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.frozen import Payload
from retape.model.manifest import Manifest
from retape.store.store import Store
from retape.viewer.rows import Row, row_of
from retape.wire.dialects.loose import string
from retape.wire.transcript import Reader

PAGE = 100
PAGES_IN_STRETCH = 5
_LEAD_IN = 300


class _Start(NamedTuple):
    seq: int
    lane: str
    time: float
    category: str
    title: str


class Stretch(msgspec.Struct):
    """The outline of some pages: all that the timeline, the charts and the keys need. Numbers are seqs."""

    # How many of the session's events have been read with this stretch.
    read: int = 0
    steps: list[int] = []
    errors: list[int] = []
    # The events that add to the conversation.
    said: list[int] = []
    # Each is a _Start, and then the last seq, the end time and whether it failed.
    spans: list[tuple[int, str, float, str, str, int, float, bool]] = []
    # Each model reply, as (seq, input tokens, output tokens, seconds).
    replies: list[tuple[int, int, int, float | None]] = []


class Reading:
    """It sees the events that the session had when `manifest` was read, even if it is still being recorded."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.manifest = manifest
        self.page_count = -(-manifest.event_count // PAGE)
        self.stretch_count = -(-self.page_count // PAGES_IN_STRETCH)
        self._store = store
        self._reader = Reader()
        self._pages: list[bytes] = []
        self._stretches: list[Stretch] = []
        self._open: dict[int, _Start] = {}
        self._latest: dict[str, float] = {}

    def events(self, first: int = 0, stop: int | None = None) -> Iterator[Event]:
        count = self.manifest.event_count
        return self._store.events(self.manifest.id, offset=first, limit=min(count, stop or count) - first)

    def page(self, number: int) -> dict[str, Any]:
        self._check(number, self.page_count, "page")
        if number < len(self._pages):
            return {"rows": msgspec.Raw(self._pages[number]), "sketch": False}
        first, reader = max(0, number * PAGE - _LEAD_IN), Reader()
        rows = self._rows(reader, self.events(first, (number + 1) * PAGE))
        return {"rows": rows[number * PAGE - first :], "sketch": first > 0}

    def call(self, seq: int) -> Payload:
        self._check(seq, self.manifest.event_count, "event")
        return next(self.events(seq, seq + 1)).payload

    def last_step(self) -> int:
        count = self.manifest.event_count
        tail = self.events(max(0, count - PAGE))
        return max((event.seq for event in tail if event.type not in effects.BOOKKEEPING), default=max(0, count - 1))

    def stretch(self, number: int) -> Stretch:
        self._check(number, self.stretch_count, "stretch")
        while len(self._stretches) <= number:
            self._read_stretch()
        return self._stretches[number]

    def _check(self, number: int, count: int, what: str) -> None:
        if not 0 <= number < count:
            raise InvalidInput(f"session {self.manifest.label} has no {what} {number}")

    def _rows(self, reader: Reader, events: Iterable[Event]) -> list[Row]:
        rows = [row_of(event, reader.feed(event)) for event in events]
        if rows and rows[-1].seq == self.manifest.event_count - 1:
            # A reply that the session ends in the middle of has no event of its own to be shown at.
            cut_short = tuple(message for entry in reader.unfinished() for message in entry.messages)
            rows[-1].messages += cut_short
            rows[-1].quiet &= not cut_short
        return rows

    def _read_stretch(self) -> None:
        first = len(self._pages) * PAGE
        # All read before any is fed, so that a damaged event leaves the reading as it was.
        events = list(self.events(first, first + PAGES_IN_STRETCH * PAGE))
        rows = self._rows(self._reader, events)
        stretch = Stretch(first + len(rows))
        for row, event in zip(rows, events, strict=True):
            if not row.quiet:
                self._outline(stretch, row, event)
        if stretch.read == self.manifest.event_count:
            end = max(row.time for row in rows)
            for start in self._open.values():
                # An effect runs on to the session's end. A transcript's call with no result was given up.
                until = start.time if self.manifest.source else end
                stretch.spans.append((*start._replace(title=f"{start.title} (never ended)"), start.seq, until, False))
        self._stretches.append(stretch)
        self._pages += (msgspec.json.encode(rows[at : at + PAGE]) for at in range(0, len(rows), PAGE))

    def _outline(self, stretch: Stretch, row: Row, event: Event) -> None:
        stretch.steps.append(row.seq)
        if row.error is not None:
            stretch.errors.append(row.seq)
        if row.messages:
            stretch.said.append(row.seq)
        if row.category == "llm" and (row.usage or row.duration is not None):
            tokens = (row.usage.input_tokens, row.usage.output_tokens) if row.usage else (0, 0)
            stretch.replies.append((row.seq, *tokens, row.duration))
        title = string(event.payload.get("model")) or row.title or row.type
        if row.starts or conversation.is_imported_call(event):
            self._open[row.seq] = _Start(row.seq, row.lane, row.time, row.category, title[:60])
        elif not (row.effect and effects.step_of(event) in effects.OUTGOING):
            start = self._open.pop(row.cause, None) if row.cause is not None else None
            start = start or _Start(row.seq, row.lane, self._began(row), row.category, title[:60])
            stretch.spans.append((*start, row.seq, row.time, row.error is not None))
        self._latest[row.lane] = row.time

    def _began(self, row: Row) -> float:
        if row.duration is None and row.type == conversation.REPLY:
            # A transcript does not time its replies. The model was asked when its lane last did something.
            return min(row.time, self._latest.get(row.lane, row.time))
        return row.time - (row.duration or 0)
