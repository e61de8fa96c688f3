"""Readings: values that the program looks at, such as the clock and entropy.

A reading is stored under its lane, the last effect that the lane started, its source and its caller. So a reading that
is added to the code can disturb only those that the same function takes before the lane's next effect. An unused
reading never matters. A missing one is made up, and remembered in case the run diverges later.
"""

from _thread import RLock
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from hashlib import shake_128
from typing import Any, cast

from retape.base import frames
from retape.engine.runtime.renames import Index, RenamedReadings
from retape.model.event import Event
from retape.model.frozen import FrozenDict, FrozenList, Payload

WALL = "clock"
# The lane of readings that libraries take as they are imported, since any lane may be the first to import one.
IMPORTS = "imports"
MISSING: Any = object()

MOST_PENDING = 10_000
_OFTEN = 8

# A lane's name, and the seq of the last effect that it started.
Place = tuple[str, int]


class Readings:
    def __init__(self, recorded: Iterable[Event], started: float, lock: RLock, on_full: Callable[[], None]) -> None:
        self.live = False
        # Seconds that the replay has skipped, counting sleeps that overlap once.
        self.slept = 0.0
        # What had to be made up, with where it was first asked for.
        self.made_up: dict[str, str | None] = {}
        # Held while readings are drained, when a thread that the gate no longer waits for may be taking one.
        self._lock = lock
        self._on_full = on_full
        self._recorded: dict[Index, deque[tuple[int, Any]]] = defaultdict(deque)
        self._pending: dict[Place, dict[str, list[Any]]] = {}
        self._count = 0
        # The tables of the lanes that have been given shortcuts since the last `drain`.
        self._shortcuts: list[dict[Any, list[Any]]] = []
        # The readings given out so far, each with the seq that it came from, for a fork or an accepted replay to keep.
        self._served: list[tuple[int | None, Place, str, Any]] | None = None
        self._clocks: dict[str, tuple[int, float, int]] = {WALL: (int(started * 1e9), 0.0, 0)}
        self._offsets: dict[str, int] = {}
        self._draws = 0
        self._renames: RenamedReadings | None = None
        for event in recorded:
            place = (event.lane, event.payload.get("after", -1))
            for key, taken in event.payload["values"].items():
                self._recorded[index_of(place, key)].extend((event.seq, value) for value in taken)

    def remember_served(self) -> None:
        self._served = []

    def take(self, place: Place, key: str, fits: Callable[[Any], bool] | None = None) -> Any:
        """The next recorded value, or the next one that `fits`, or MISSING."""
        index = index_of(place, key)
        queue = self._recorded.get(index)
        if queue is None and not self.live and place[0] != IMPORTS and not key.startswith("value "):
            queue = self._renamed(index)
        if not queue:
            return MISSING
        at = 0 if fits is None else next((at for at, (_, value) in enumerate(queue) if fits(value)), None)
        if at is None:
            return MISSING
        seq, value = queue[at]
        del queue[at]
        if self._served is not None:
            self._served.append((seq, place, key, value))
        return value

    def _renamed(self, index: Index) -> deque[tuple[int, Any]] | None:
        with self._lock:
            self._renames = self._renames or RenamedReadings(self._recorded)
            if (old := self._renames.claim(index)) is None:
                return None
            queue = self._recorded[index] = self._recorded.pop(old)
            return queue

    def keep(self, place: Place, key: str, value: Any) -> None:
        """Note a value that did not come from the recording."""
        if not self.live:
            if self._served is not None:
                self._served.append((None, place, key, value))
            return
        with self._lock:
            self._pending.setdefault(place, {}).setdefault(key, []).append(value)
            self._count += 1
        if self._count >= MOST_PENDING:
            self._on_full()

    def shortcut(self, place: Place, key: str, table: dict[Any, list[Any]], name: object) -> None:
        """If a recording takes this reading often, put its list in the table, so that a seam can add to it directly."""
        with self._lock:
            taken = self._pending.get(place, {}).get(key, ())
            if len(taken) >= _OFTEN and self.live and not self._recorded and len(self._clocks) <= 1:
                if len(taken) >= MOST_PENDING:
                    self._count = MOST_PENDING
                    table.pop(name, None)
                else:
                    self._shortcuts += [] if table else [table]
                    table[name] = cast("list[Any]", taken)

    def read(self, place: Place, key: str, real: Callable[[], Any], make_up: Callable[[], Any] | None = None) -> Any:
        """A reading that is JSON data. With no `make_up`, the real value is as good as any."""
        value = self.take(place, key) if self._recorded else MISSING
        if value is MISSING:
            if self.live or make_up is None or place[0] == IMPORTS:
                value = real()
            else:
                value = make_up()
                if key not in self.made_up:
                    self.made_up[key] = frames.location()
            self.keep(place, key, value)
        return value

    def clock(self, place: Place, source: str, caller: str, real: Callable[[], int]) -> int:
        """A clock's reading in nanoseconds."""
        key = f"{source} {caller}"
        if self.live and not self._recorded:
            now = self.peek(source, real)
            self.keep(place, key, now)
            return now
        before = self._clocks.get(source)
        now = self.read(
            place, key, lambda: self.peek(source, real), lambda: self._make_up_time(place, key, source, real)
        )
        if self._clocks.get(source) is before:
            self._clocks[source] = (now, self.slept, 0)
        return int(now)

    def peek(self, source: str, real: Callable[[], int]) -> int:
        """The time as the program would see it now, without taking a reading."""
        last = self._clocks.get(source)
        if last is None or (self.live and source == WALL):
            return real()
        replayed = last[0] + int((self.slept - last[1]) * 1e9)
        if not self.live:
            return replayed
        # After a fork, a monotonic clock carries on from where the recording left it.
        if source not in self._offsets:
            self._offsets[source] = replayed - real()
        return real() + self._offsets[source]

    def _make_up_time(self, place: Place, key: str, source: str, real: Callable[[], int]) -> int:
        streak = self._clocks[source][2] if source in self._clocks else 0
        # A new reading may have taken this one's recorded value, so the wall clock first repeats it. After that
        # the steps grow to a millisecond, so that a loop that waits for the clock ends.
        repeats = source == WALL and not streak and index_of(place, key) in self._recorded
        now = self.peek(source, real) + (0 if repeats else 1000 << min(streak, 10))
        self._clocks[source] = (now, self.slept, streak + 1)
        return now

    def seeded(self, size: int) -> bytes:
        """Entropy that is the same in every replay."""
        self._draws += 1
        return shake_128(self._draws.to_bytes(8)).digest(size)

    def skip_to(self, deadline: float) -> None:
        self.slept = max(self.slept, deadline)

    def drain(self) -> Iterator[tuple[str, Payload]]:
        """The lane and payload of an event for each place with new readings."""
        while self._shortcuts:
            self._shortcuts.pop().clear()
        pending, self._pending, self._count = self._pending, {}, 0
        for (lane, after), taken in pending.items():
            # Frozen values skip redaction, which would mangle entropy. Those of `retape.value` are not frozen.
            lists = {key: found if key.startswith("value ") else FrozenList(found) for key, found in taken.items()}
            plain = any(type(found) is list for found in lists.values())
            yield (
                lane,
                {"values": lists if plain else FrozenDict(lists)} | ({"after": after} if after >= 0 else {}),
            )

    def made_up_events(self) -> Iterator[tuple[str, Payload]]:
        """As `drain`, for the readings that a replay had to make up."""
        self.live = True
        for seq, place, key, value in self._served or ():
            if seq is None:
                self.keep(place, key, value)
        return self.drain()

    def go_live(self, prefix: int, renumber: Callable[[int], int]) -> None:
        """Start recording, in a session that begins with the first `prefix` events of the replayed one."""
        served, self._served, self.live = self._served or [], None, True
        # Unused readings in the shared events are kept, since a replay of the new session will give them first.
        kept = {index: deque(e for e in queue if e[0] < prefix) for index, queue in self._recorded.items()}
        self._recorded = {index: queue for index, queue in kept.items() if queue}
        if not served:
            self._clocks.clear()
        for seq, (lane, after), key, value in served:
            if seq is None or seq >= prefix:
                self.keep((lane, renumber(after)), key, value)


def index_of(place: Place, key: str) -> Index:
    # An effect's seq is enough, and lets readings follow a call that has moved to another lane.
    return (place[0] if place[1] < 0 else place[1], key)
