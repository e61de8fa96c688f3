"""One session, read a page at a time.

What is new in a request depends on all that came before, so pages are read in order and kept. Once it has the outline,
the browser asks for stretch after stretch, which drives that reading in short steps. A page that the reading has not
come to is sketched from the events just before it, so that any position opens at once; the browser asks for it again
later.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec

from retape.analysis.timing import ReplyTimes
from retape.model import effects
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.manifest import Manifest
from retape.store.store import Store
from retape.viewer.outline import Outline, is_step, outline_of
from retape.viewer.rows import Row, Rows

PAGE = 100
PAGES_IN_STRETCH = 5
_LEAD_IN = 300


class Stretch(msgspec.Struct):
    """What the rows of some pages add to the outline."""

    # How many of the session's events have been read with this stretch.
    read: int = 0
    # The chunks that are steps after all, since they add to the conversation, as those of a child agent do.
    steps: list[int] = []
    # Each event that tells of failures, as (seq, time, how many).
    errors: list[tuple[int, float, int]] = []
    # The seqs of the events that add to the conversation.
    said: list[int] = []
    # Each model reply, as (seq, input tokens, output tokens, seconds).
    replies: list[tuple[int, int, int, float | None]] = []


class Reading:
    """It sees the events that the session had when `manifest` was read, even if it is still being recorded."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.manifest = manifest
        self.page_count = -(-manifest.event_count // PAGE)
        self.stretch_count = -(-self.page_count // PAGES_IN_STRETCH)
        self._store = store
        self._rows = Rows()
        self._reply_times = ReplyTimes()
        self._pages: list[bytes] = []
        self._stretches: list[Stretch] = []

    def events(self, first: int = 0, stop: int | None = None) -> Iterator[Event]:
        count = self.manifest.event_count
        return self._store.events(self.manifest.id, offset=first, limit=min(count, stop or count) - first)

    @cached_property
    def outline(self) -> Outline:
        manifest = self.manifest
        events = self._store.skim(manifest.id, manifest.event_count)
        return outline_of(events, is_imported=bool(manifest.source), is_recording=manifest.state == "recording")

    def page(self, number: int) -> dict[str, Any]:
        self._check(number, self.page_count, "page")
        if number < len(self._pages):
            return {"rows": msgspec.Raw(self._pages[number]), "sketch": False}
        first = max(0, number * PAGE - _LEAD_IN)
        events = list(self.events(first, (number + 1) * PAGE))
        cut = outline_of(events).cut if number == self.page_count - 1 else ()
        return {"rows": Rows().of(events, cut)[number * PAGE - first :], "sketch": self.page_count > 1}

    def event(self, seq: int) -> Event:
        self._check(seq, self.manifest.event_count, "event")
        return next(self.events(seq, seq + 1))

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

    def _read_stretch(self) -> None:
        first = len(self._pages) * PAGE
        # All read before any is fed, so that a damaged event leaves the reading as it was.
        events = list(self.events(first, first + PAGES_IN_STRETCH * PAGE))
        cut = set(self.outline.cut)
        rows = self._rows.of(events, cut)
        stretch = Stretch(first + len(rows))
        for row, event in zip(rows, events, strict=True):
            if not row.quiet:
                self._add(stretch, row, self._reply_times.estimate(event))
                stretch.steps += [row.seq] * (not is_step(event) and row.seq not in cut)
        self._stretches.append(stretch)
        self._pages += (msgspec.json.encode(rows[at : at + PAGE]) for at in range(0, len(rows), PAGE))

    def _add(self, stretch: Stretch, row: Row, estimate: float | None) -> None:
        if row.errors:
            stretch.errors.append((row.seq, row.time, len(row.errors)))
        if row.messages or row.frame:
            stretch.said.append(row.seq)
        seconds = estimate or row.duration
        if row.category == "llm" and (row.usage or seconds is not None):
            tokens = (row.usage.input_tokens, row.usage.output_tokens) if row.usage else (0, 0)
            stretch.replies.append((row.seq, *tokens, seconds))
