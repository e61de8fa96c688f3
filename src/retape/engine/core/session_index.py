"""A recorded session, indexed for replay."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import accumulate, islice, pairwise

from retape.model import effects
from retape.model.errors import Damaged
from retape.model.event import Event
from retape.model.frozen import Payload, to_bytes

_BYTES = {"text", "base64"}


def channel_of(event: Event) -> str:
    return str(event.payload.get("channel", ""))


class RecordedEffect:
    """One recorded effect."""

    def __init__(self, start: Event) -> None:
        self.start = start
        # Its events, except for the start and any `closed`.
        self.events: list[Event] = []
        self.closed = False
        # The program itself closed it, and was not waiting for more.
        self.stopped_reading = False
        self.background = bool(start.payload.get("background"))
        # The lane that it has been given to.
        self.taken_by: str | None = None
        # Whether `rewrite` has changed its bytes. None until that is called.
        self.rewritten: bool | None = None
        self._data: dict[int, bytes] = {}
        # The lengths of the chunks in each event that lacks bytes.
        self._sizes: dict[int, list[int]] = {}
        self._owed: dict[str, list[Event]] = {}

    def add(self, event: Event) -> None:
        step = effects.step_of(event)
        if step == "closed":
            self.closed = True
            self.stopped_reading = event.duration is not None and "waiting" not in event.payload
        else:
            self.events.append(event)
        if step not in effects.OUTGOING:
            self._restore_borders(event, step)

    def _restore_borders(self, event: Event, step: str) -> None:
        """The end of a chunk is stored with a later event if it may be half a secret. Move those bytes back."""
        owed = self._owed.setdefault(channel_of(event), [])
        if not owed and "size" not in event.payload:
            return
        data = to_bytes(event.payload)
        changes = list(event.payload.get("resized", ()))
        for short in reversed(owed if changes else ()):
            sizes = self._sizes[short.seq]
            for number in reversed(range(len(sizes))):
                sizes[number] += changes.pop() if changes else 0
        while owed and data:
            short = owed[0]
            missing = sum(self._sizes[short.seq]) - len(self._data[short.seq])
            last = len(owed) == 1 and step != "chunk"
            cut = len(data) if last else max(missing, 0)
            self._data[short.seq] += data[:cut]
            if cut > len(data):
                data = b""
                break
            data = data[cut:]
            owed.pop(0)
        if step == "chunk":
            self._data[event.seq] = data
            if "size" in event.payload:
                self._sizes[event.seq] = list(event.payload.get("sizes") or [event.payload["size"]])
                owed.append(event)
                return
        owed.clear()

    def owes_past(self, seq: int) -> int:
        """The first chunk before `seq` that has bytes stored at `seq` or later. If there is none, `seq`."""
        first = seq
        for event in reversed(self.events if self._data else ()):
            if event.seq < seq and effects.step_of(event) == "chunk":
                if "size" not in event.payload:
                    break
                first = event.seq
        return first

    def data(self, event: Event) -> bytes:
        """The bytes of a chunk, as the program got them."""
        known = self._data.get(event.seq)
        return to_bytes(event.payload) if known is None else known

    def payload(self, event: Event) -> Payload:
        """An event's payload without its bytes, and as it would be if none had been held back."""
        payload = {k: v for k, v in event.payload.items() if k not in ("size", "resized", "text", "base64")}
        return (
            payload | {"sizes": self._sizes[event.seq]} if "sizes" in payload and event.seq in self._sizes else payload
        )

    def rewrite(self, change: Callable[[list[bytes]], list[bytes]]) -> None:
        """Change the bytes that the program will get. `change` gets a channel's chunks, and keeps their number."""
        if self.rewritten is not None:
            return
        self.rewritten = False
        for answers in self.queues()[0].values():
            events = [one for one in answers if effects.step_of(one) == "chunk" and one.payload.keys() & _BYTES]
            old = [self._chunks(event) for event in events]
            chunks = [chunk for some in old for chunk in some]
            if (changed := change(chunks)) != chunks:
                self.rewritten, new = True, iter(changed)
                for event, some in zip(events, old, strict=True):
                    own = list(islice(new, len(some)))
                    self._data[event.seq], self._sizes[event.seq] = b"".join(own), list(map(len, own))

    def _chunks(self, event: Event) -> list[bytes]:
        data = self.data(event)
        borders = [0, *accumulate(self.payload(event).get("sizes", [0])[:-1]), len(data)]
        return [data[start:end] for start, end in pairwise(borders)]

    @property
    def content_type(self) -> str:
        headers = self.events[0].payload.get("headers", ()) if self.events else ()
        return next((str(value).lower() for name, value in headers if name.lower() == "content-type"), "")

    @property
    def finished(self) -> bool:
        return self.closed or any(effects.step_of(e) not in effects.PARTIAL + effects.OUTGOING for e in self.events)

    def queues(self) -> tuple[dict[str, deque[Event]], deque[Event]]:
        """The answers by channel, and what the program sent."""
        answers: dict[str, deque[Event]] = defaultdict(deque)
        outgoing: deque[Event] = deque()
        for event in self.events:
            (outgoing if effects.step_of(event) in effects.OUTGOING else answers[channel_of(event)]).append(event)
        return answers, outgoing


class SessionIndex:
    def __init__(self, events: Sequence[Event]) -> None:
        self.events = events
        self.by_start: dict[int, RecordedEffect] = {}
        # The events whose order a replay keeps.
        self.steps: list[Event] = []
        # The starts of effects, and the engine's other events, by type.
        self.kept: dict[str, list[Event]] = defaultdict(list)
        for event in events:
            if effects.is_effect(event):
                self._add_effect(event)
            elif event.type == effects.TURN:
                self.steps.append(event)
            elif event.type in effects.BOOKKEEPING:
                self.kept[event.type].append(event)
        # Whether threads ever ran at the same time, so that the order of some calls was up to the system.
        self.overlapped = any("overlap" in step.payload for step in self.steps)

    def _add_effect(self, event: Event) -> None:
        if event.caused_by is None:
            self.by_start[event.seq] = RecordedEffect(event)
            self.kept[event.type].append(event)
        elif event.caused_by in self.by_start:
            self.by_start[event.caused_by].add(event)
        else:
            raise Damaged(f"event {event.seq} belongs to an effect that the session does not hold")
        if effects.step_of(event) != "closed":
            self.steps.append(event)

    def effect_of(self, event: Event) -> RecordedEffect | None:
        if not effects.is_effect(event):
            return None
        return self.by_start[event.seq if event.caused_by is None else event.caused_by]
