"""A trial's readings. Once it has departed from the recording, the program takes them in another order, or again."""

import sys
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

from retape.base import frames
from retape.engine.runtime.readings import MISSING, WALL, Place, Readings, index_of
from retape.engine.runtime.renames import Index

_CLOCKS = (WALL, "monotonic", "perf_counter")
_IDS = ("entropy", "uuid")


class TrialReadings(Readings):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.departed = False
        # Seconds of sleep that the recording lacks, in all and as of each clock's last reading.
        self.extra_sleep = 0.0
        self._extra_when_read: dict[str, float] = {}
        # By how many nanoseconds each clock is ahead of its recorded readings. That never shrinks.
        self._ahead: dict[str, int] = defaultdict(int)
        # The random bytes and ids that the program has been given, in hex.
        self.entropy: list[str] = []
        # The clock readings that the program has been given, by their keys.
        self._given: dict[str, list[int]] = defaultdict(list)
        self._whole: dict[str | int, dict[Index, list[tuple[int, Any]]]] = defaultdict(dict)
        for index, queue in self._recorded.items():
            self._whole[index[0]][index] = list(queue)

    def rewind(self, place: Place, *, ids: bool) -> None:
        """A lane is back at this place, and gets its random numbers again. It gets the same `ids` only if told to."""
        for index, taken in self._whole[index_of(place, "")[0]].items():
            if index[1].startswith("random") or (ids and index[1].startswith(_IDS)):
                self._recorded[index] = deque(taken)

    def any_recorded(self, key: str, fits: Callable[[Any], bool]) -> Any:
        """The last reading with this key that fits, from any lane, or MISSING."""
        found = (taken for place in self._whole.values() for index, taken in place.items() if index[1] == key)
        fitting = [(seq, value) for taken in found for seq, value in taken if fits(value)]
        return sorted(fitting, key=lambda pair: pair[0])[-1][1] if fitting else MISSING

    def take(self, place: Place, key: str, fits: Callable[[Any], bool] | None = None) -> Any:
        value, source = super().take(place, key, fits), key.partition(" ")[0]
        if value is MISSING or not self.departed or source not in _CLOCKS or source not in self._clocks:
            return value
        slept = self.extra_sleep - self._extra_when_read.get(source, 0.0)
        self._ahead[source] = max(self._ahead[source], self._clocks[source][0] + int(slept * 1e9) - value)
        return value + self._ahead[source]

    def read(self, place: Place, key: str, real: Callable[[], Any], make_up: Callable[[], Any] | None = None) -> Any:
        value = super().read(place, key, real, make_up)
        if key.startswith(_IDS):
            self.entropy.append(value)
        return value

    def clock(self, place: Place, source: str, caller: str, real: Callable[[], int]) -> int:
        now = super().clock(place, source, caller, real)
        self._extra_when_read[source] = self.extra_sleep
        self._given[f"{source} {caller}"].append(now)
        return now

    @property
    def user_read_a_clock(self) -> bool:
        return any(_is_users(key, source) for key in list(self._given) for source in _CLOCKS)

    def elapsed(self) -> float:
        """The seconds that have passed so far, as the program sees it."""
        clocks: dict[str, list[int]] = defaultdict(list)
        for key, given in list(self._given.items()):
            clocks[key.partition(" ")[0]] += given
        return max(self.slept, *((max(given) - min(given)) / 1e9 for given in clocks.values()), 0.0)

    def was_timed(self, old: float, new: float, error: float) -> bool:
        """Whether the user's code could have measured `old` seconds in the recording, and `new` in this trial."""
        return any(_any_apart(was, old, error) and _any_apart(now, new, error) for was, now in self._users_clocks())

    def is_share_of_time(self, old: float, new: float, error: float) -> bool:
        """Whether both are one fraction of all the time that the user's code measured, as an average is."""
        for was, now in self._users_clocks():
            spans = [(max(readings) - min(readings)) / 1e9 for readings in (was, now)]
            if all(spans):
                least = max((old - error) / spans[0], (new - error) / spans[1])
                if least <= min((old + error) / spans[0], (new + error) / spans[1], 1):
                    return True
        return False

    def _users_clocks(self) -> Iterator[tuple[list[int], list[int]]]:
        """For each clock that the user's code reads, its readings in the recording and in this trial."""
        for source in _CLOCKS:
            keys = {key for key in list(self._given) if _is_users(key, source)}
            given = [now for key in keys for now in self._given[key]]
            taken = (taken for place in self._whole.values() for index, taken in place.items() if index[1] in keys)
            recorded = [now for readings in taken for _, now in readings]
            if recorded and given:
                yield recorded, given


def _is_users(key: str, source: str) -> bool:
    module = sys.modules.get(key.removeprefix(f"{source} ").partition(":")[0])
    return module is not None and frames.is_user_module(vars(module))


def _any_apart(readings: list[int], seconds: float, error: float) -> bool:
    """Whether two of these readings, in nanoseconds, are so many seconds apart."""
    readings, least, most = sorted(readings), int((seconds - error) * 1e9), int((seconds + error) * 1e9)
    ends = ((start, bisect_left(readings, start + least, at + 1)) for at, start in enumerate(readings))
    return any(end < len(readings) and readings[end] <= start + most for start, end in ends)
