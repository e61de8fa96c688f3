"""The outline of a session: its steps, its calls as spans of time, and its failures.

It is made from skimmed events and reads no conversation, so it is ready long before the rows are.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from retape.analysis.failures import failure_of
from retape.analysis.timing import ReplyTimes
from retape.model import conversation, effects
from retape.model.event import Event
from retape.wire.dialects.loose import mapping, objects, string

_TITLE = 60


class _Start(NamedTuple):
    seq: int
    lane: str
    time: float
    category: str
    title: str


class Outline(msgspec.Struct):
    """Numbers are seqs, unless they are times."""

    steps: list[int] = []
    # All the events of each type, and the steps of each lane.
    types: dict[str, list[int]] = {}
    lanes: dict[str, list[int]] = {}
    # Each is a _Start, and then the last seq and the end time.
    spans: list[tuple[int, str, float, str, str, int, float]] = []
    # Each event that fails by its own account, with its time. Rows know of more: those that a model is told of.
    errors: list[tuple[int, float]] = []
    # The last chunk of each reply that never ended.
    cut: list[int] = []


def is_step(event: Event) -> bool:
    """Stepping passes over bookkeeping and the pieces of a stream. A WebSocket's messages are whole."""
    is_piece = effects.is_effect(event) and effects.step_of(event) in effects.PARTIAL
    return event.type == "websocket:chunk" or not (is_piece or event.type in effects.BOOKKEEPING)


class _Outliner:
    def __init__(self) -> None:
        self._outline = Outline(types=defaultdict(list), lanes=defaultdict(list))
        self._replies = ReplyTimes()
        self._open: dict[int | None, _Start] = {}
        # For each open effect: its HTTP status, and its latest chunk.
        self._statuses: dict[int | None, object] = {}
        self._chunks: dict[int | None, int] = {}
        self._end = 0.0

    def add(self, event: Event) -> None:
        self._outline.types[event.type].append(event.seq)
        self._end = max(self._end, event.timestamp)
        if is_step(event):
            self._add_step(event)
        elif event.type == "llm:chunk":
            self._chunks[event.caused_by] = event.seq
        elif "status" in event.payload:
            self._statuses[event.caused_by] = event.payload["status"]

    def _add_step(self, event: Event) -> None:
        outline, estimate = self._outline, self._replies.estimate(event)
        outline.steps.append(event.seq)
        outline.lanes[event.lane].append(event.seq)
        if effects.is_start(event) or (event.type == conversation.CALL and not effects.is_effect(event)):
            self._open[event.seq] = _start(event, event.timestamp)
        elif not effects.is_effect(event) or effects.step_of(event) not in (*effects.OUTGOING, "chunk"):
            if failure_of(event, self._statuses.pop(event.caused_by, None)) is not None:
                outline.errors.append((event.seq, event.timestamp))
            self._chunks.pop(event.caused_by, None)
            began = event.timestamp - (event.duration or estimate or 0)
            start = self._open.pop(event.caused_by, None) or _start(event, began)
            # A transcript may write a call down only when its result has come.
            outline.spans.append(
                (start.seq, start.lane, min(start.time, began), *start[3:], event.seq, event.timestamp)
            )

    def finish(self, *, is_imported: bool, is_recording: bool) -> Outline:
        outline, note = self._outline, "running" if is_recording else "never ended"
        for start in self._open.values():
            # An effect runs on to the session's end. A transcript's call with no result was given up.
            until, last = start.time if is_imported else self._end, self._chunks.get(start.seq, start.seq)
            outline.spans.append((*start._replace(title=f"{start.title} ({note})"), last, until))
            if last != start.seq:
                outline.cut.append(last)
                outline.lanes[start.lane] = sorted([*outline.lanes[start.lane], last])
        outline.steps = sorted(outline.steps + outline.cut)
        return outline


def outline_of(events: Iterable[Event], *, is_imported: bool = False, is_recording: bool = False) -> Outline:
    outliner = _Outliner()
    for event in events:
        outliner.add(event)
    return outliner.finish(is_imported=is_imported, is_recording=is_recording)


def _start(event: Event, time: float) -> _Start:
    payload = event.payload
    title = string(payload.get("model")) or (effects.title(payload) if effects.is_start(event) else _words(event))
    return _Start(event.seq, event.lane, time, event.category, (title or event.type)[:_TITLE])


def _words(event: Event) -> str:
    parts = objects(mapping(event.payload.get("message")).get("parts"))
    return string(event.payload.get("name")) or string((parts[0] if parts else event.payload).get("text"))
