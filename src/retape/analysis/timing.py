"""Latency percentiles, how long a transcript's replies took, and when a streamed reply began to say something."""

from array import array
from collections import defaultdict
from math import ceil, fsum

from retape.analysis.report import Latency
from retape.model import conversation
from retape.model.event import Event
from retape.model.frozen import to_bytes
from retape.wire.transcript import dialect_of

# A stream is read from its start for each chunk, until it has said something or has sent this many.
_MOST_SILENT_CHUNKS = 64


class Latencies:
    """Keeps 8 bytes for each duration, so that percentiles are exact. They are by nearest rank."""

    def __init__(self) -> None:
        self._durations: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))

    def add(self, name: str, duration: float) -> None:
        self._durations[name].append(duration)

    def percentiles(self) -> dict[str, Latency]:
        return {name: _latency(sorted(self._durations[name])) for name in sorted(self._durations)}


def _latency(ordered: list[float]) -> Latency:
    ranks = {f"p{share}": ordered[ceil(len(ordered) * share / 100) - 1] for share in (50, 90, 95, 99)}
    return Latency(count=len(ordered), mean=round(fsum(ordered) / len(ordered), 6), max=ordered[-1], **ranks)


class ReplyTimes:
    """A transcript does not time its replies. Each is taken to have begun when its lane last did something."""

    def __init__(self) -> None:
        self._latest: dict[str, float] = {}

    def estimate(self, event: Event) -> float | None:
        """Given each event in order. None for any but such a reply, and where the file's times tell nothing."""
        before, self._latest[event.lane] = self._latest.get(event.lane), event.timestamp
        if event.type != conversation.REPLY or event.duration is not None or before is None:
            return None
        return round(event.timestamp - before, 6) if event.timestamp > before else None


class FirstToken:
    """Watches one model call. Openings and keep-alives come first in most streams, and are no token."""

    def __init__(self, start: Event) -> None:
        self._at: float | None = None
        self._start = start
        self._dialect = dialect_of(start)
        self._chunks: list[bytes] = []

    def add(self, chunk: Event) -> None:
        if self._dialect is None or self._at is not None or len(self._chunks) >= _MOST_SILENT_CHUNKS:
            return
        self._chunks.append(to_bytes(chunk.payload))
        body = b"".join(self._chunks)
        if body.lstrip().startswith(b"{"):
            # A whole reply, which has a latency and no first token.
            self._dialect = None
        elif self._dialect.read_reply(body).message.parts:
            self._at = chunk.timestamp

    def seconds(self, end: Event) -> float | None:
        # An imported stream is given the time of its end, since its file kept no other.
        if self._at is None or self._at == end.timestamp:
            return None
        return round(max(0.0, self._at - self._start.timestamp), 6)
