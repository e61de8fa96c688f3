"""Numbers a session's events, redacts them and writes them. Every event of a run goes through here.

Events wait in a buffer until `commit`, and are redacted then, so that a secret that spans two chunks is found. If a
commit comes in the middle of a stream's line, that part of the line may hold half a secret. It is held back and stored
with the stream's next event. The chunks that lost bytes keep their `size`, from which a replay restores the borders.
If a secret then turns out to lie in them, the later event's `resized` says how much each chunk's length has changed.
Joining a stream's bytes in order always gives its body.

The caller holds the gate's lock. A failing store never fails the program: the journal warns once and writes no more.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import dropwhile
from operator import add, not_, sub
from typing import Any

from retape.base import machine
from retape.engine.record import late_secrets
from retape.model import effects
from retape.model.errors import RetapeError
from retape.model.event import Category, Event
from retape.model.frozen import FrozenDict, FrozenList, Payload, from_bytes
from retape.model.manifest import Hidden, Manifest, State
from retape.model.redaction import Redactor
from retape.store.writer import Writer

_MOST_BUFFERED = 512
_MOST_HELD = 4096


class Entry:
    """An event that has not been written. `data` is its part of `stream`, which ends with an entry that has none."""

    correlation: str | None = None
    duration: float | None = None
    stream: Hashable = None
    data: bytes | None = None
    # Nothing follows its data, so none of it need be held back.
    last = False

    def __init__(
        self, type: str, category: Category, lane: str, payload: Payload, caused_by: int | None = None
    ) -> None:
        self.type = type
        self.category = category
        self.lane = lane
        self.payload = payload
        self.caused_by = caused_by
        self.time = machine.wall()
        # Further chunks that came in a burst with `data`.
        self.more: list[bytes] = []


class Journal:
    def __init__(self, writer: Writer, redactor: Redactor, warn: Callable[[str], None]) -> None:
        self.next_seq = writer.count
        # Why the store failed, if it has.
        self.failure: Exception | None = None
        self._writer = writer
        self._redactor = redactor
        self._warn = warn
        self._buffer: list[Entry] = []
        self._held: dict[Hashable, tuple[list[bytes], Entry]] = {}
        # How many secrets the redactor knew at the last commit, and how many events are older than the newest.
        self._learned = redactor.learned
        self._before_learning: int | None = None
        self._committing = False
        self._stopped: State | None = None

    @property
    def manifest(self) -> Manifest:
        return self._writer.manifest

    @property
    def last(self) -> Entry | None:
        """The newest entry, while it can still be added to."""
        return self._buffer[-1] if self._buffer else None

    def add(self, entry: Entry) -> int:
        seq = self.next_seq
        self.next_seq += 1
        self._buffer.append(entry)
        if len(self._buffer) >= _MOST_BUFFERED:
            self.commit()
        return seq

    def commit(self, *, final: bool = False) -> None:
        # A finalizer can call in while a commit is under way. Its events go with the next one.
        if self._committing or not self._buffer:
            return
        entries, self._buffer = self._buffer, []
        if self._stopped:
            return
        self._committing = True
        try:
            self._redact_streams(entries, final)
            self._writer.append([self._event(seq, entry) for seq, entry in enumerate(entries, self._writer.count)])
            self._note_learning()
        except Exception as error:
            self._fail(error)
        except BaseException:
            # Ctrl-C in the middle of a write: what was committed before it is the session.
            self._stopped = "interrupted"
            raise
        finally:
            self._committing = False

    def _note_learning(self) -> None:
        if self._learned != self._redactor.learned:
            self._learned, self._before_learning = self._redactor.learned, self._writer.count

    def _hidden(self) -> Hidden:
        manifest, late = self.manifest, list(self.manifest.hidden.late)
        self._note_learning()
        if self._before_learning is not None and manifest.format_version > 1:
            late += late_secrets.find(self._redactor, manifest, self._writer.written(self._before_learning))
        return self._redactor.secrets.hidden(dict.fromkeys(late))

    def describe(self, **changes: Any) -> None:
        if not self._stopped:
            try:
                self._writer.describe(**changes)
            except RetapeError as error:
                self._fail(error)

    def close(self, state: State, **changes: Any) -> Manifest:
        self.commit()
        for stream, (_, last) in list(self._held.items()):
            # An event for the held bytes to go out with.
            closing = last.type.replace(":chunk", ":closed")
            entry = Entry(closing, last.category, last.lane, _channel(last), last.caused_by)
            entry.correlation, entry.stream = last.correlation, stream
            self.add(entry)
        self.commit(final=True)
        if not self._stopped:
            try:
                manifest = self._writer.close(state, hidden=self._hidden(), **changes)
            except RetapeError as error:
                self._fail(error)
            else:
                if manifest.hidden.late and not self._writer.in_memory:
                    self._warn(late_secrets.warning(manifest))
                return manifest
        with suppress(RetapeError):
            self._writer.abandon(self._stopped or "failed")
        return self.manifest

    def _fail(self, error: Exception) -> None:
        self._stopped, self.failure = "failed", error
        self._warn(f"Recording has failed, and session {self.manifest.id} ends here: {error}")

    def _event(self, seq: int, entry: Entry) -> Event:
        answer = entry.caused_by is not None and (entry.correlation or "").startswith(effects.PREFIX)
        payload = entry.payload and self._redactor.data(
            entry.payload, answer=answer and not entry.type.endswith(":send")
        )
        if entry.data is not None:
            # A chunk is mostly nothing but its bytes, which need no checking.
            payload = {**payload, **from_bytes(entry.data)} if payload else FrozenDict(from_bytes(entry.data))
        return Event(
            seq=seq,
            timestamp=entry.time,
            type=entry.type,
            category=entry.category,
            lane=entry.lane,
            caused_by=entry.caused_by,
            correlation_id=entry.correlation,
            duration=entry.duration,
            payload=payload,
        )

    def _redact_streams(self, entries: list[Entry], final: bool) -> None:
        streams: dict[Hashable, list[Entry]] = {}
        for entry in entries:
            if entry.stream is not None:
                streams.setdefault(entry.stream, []).append(entry)
        for stream, parts in streams.items():
            held, _ = self._held.pop(stream, ([], None))
            chunks = [*held, *(chunk for entry in parts for chunk in (entry.data or b"", *entry.more))]
            kept = [b""] * len(chunks)
            if self._redactor.is_active and parts[-1].data is not None and not (final or parts[-1].last):
                kept = _cut_tail(chunks)
                if any(kept):
                    self._held[stream] = (list(dropwhile(not_, kept)), parts[-1])
            chunks = self._redactor.chunks(chunks)
            sizes, end = [*map(add, map(len, chunks), map(len, kept))], len(held)
            if any(resized := FrozenList(map(sub, sizes, map(len, held)))):
                parts[0].payload = {**parts[0].payload, "resized": resized}
            chunks[end] = b"".join(chunks[: end + 1])
            for entry in parts:
                own = slice(end, end := end + 1 + len(entry.more))
                if any(kept[own]) and entry.data is not None:
                    entry.payload = {**entry.payload, "size": sum(sizes[own])}
                if entry.more:
                    entry.payload = {**entry.payload, "sizes": FrozenList(sizes[own])}
                if (data := b"".join(chunks[own])) or entry.data is not None:
                    entry.data = data


def _channel(entry: Entry) -> Payload:
    return {key: value for key, value in entry.payload.items() if key not in ("size", "sizes", "resized")}


def _cut_tail(chunks: list[bytes]) -> list[bytes]:
    """Take the unfinished last line out of the chunks, and return what each one lost."""
    kept, room = [b""] * len(chunks), _MOST_HELD
    for number in reversed(range(len(chunks))):
        chunk = chunks[number]
        cut = max(chunk.rfind(b"\n") + 1, len(chunk) - room)
        # Not in the middle of a character, or the text on both sides would be stored as base64.
        while 0 < cut < len(chunk) and chunk[cut] & 0xC0 == 0x80 and len(chunk) - cut < room + 3:
            cut -= 1
        chunks[number], kept[number] = chunk[:cut], chunk[cut:]
        room -= len(kept[number])
        if cut or room <= 0:
            break
    return kept
