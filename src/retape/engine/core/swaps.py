"""The ways in which a session's calls could have ended in another order, and the seeds that name them.

A swap makes one call slow: it is answered only after another has ended. A session's swaps are numbered from 1, and a
seed is read as a number whose digits are swaps. So 0 is the recorded order, the small seeds are the single swaps, and
leaving out a digit gives an order that differs in fewer places.
"""

from bisect import bisect_right
from collections.abc import Iterable
from random import Random
from typing import NamedTuple

from retape.engine.core.session_index import RecordedEffect, SessionIndex
from retape.model import effects

# How many of the calls that end after a call it may be swapped with.
_NEAREST = 8
_MOST_IN_ONE_ORDER = 6
# A seed has to survive being read as a JSON number.
_LARGEST_SEED = 2**53


class Swap(NamedTuple):
    slow: RecordedEffect
    # With None, it waits for all that can happen without it.
    until: RecordedEffect | None


def listens(recorded: RecordedEffect) -> bool:
    """Whether it is a lasting connection, on which an answer may be the result of any earlier call."""
    start = recorded.start
    family = effects.family_of(start)
    if family == effects.PROCESS.name:
        sends = sum(effects.step_of(event) == "send" for event in recorded.events)
        return sends > 1 or not any(effects.step_of(event) == effects.PROCESS.end for event in recorded.events)
    if family == effects.HTTP.name:
        return start.payload.get("method") == "GET" and "event-stream" in recorded.content_type
    return family in (effects.WEBSOCKET.name, effects.INPUT.name)


def _can_move(recorded: RecordedEffect) -> bool:
    steps = {effects.step_of(event) for event in recorded.events}
    is_call = effects.family_of(recorded.start) in effects.CALLS
    return is_call and bool(steps) and "cancel" not in steps and not (recorded.background or listens(recorded))


def _end(recorded: RecordedEffect) -> int:
    return recorded.events[-1].seq


def _is_beside(call: RecordedEffect, other: RecordedEffect) -> bool:
    """A call's own lane, and the lanes that started it, probably wait for it."""
    return not f"{call.start.lane}/".startswith(f"{other.start.lane}/")


class Swaps:
    def __init__(self, index: SessionIndex) -> None:
        calls = sorted(filter(_can_move, index.by_start.values()), key=_end)
        ends, ranked = [*map(_end, calls)], []
        for call in calls:
            after = bisect_right(ends, _end(call))
            later = [other for other in calls[after : after + _NEAREST] if other.start.lane != call.start.lane]
            open_too = [other for other in later if other.start.seq < _end(call)]
            ranked += [(rank, Swap(call, other)) for rank, other in enumerate(open_too)]
            if any(_is_beside(call, other) for other in later if other not in open_too):
                ranked.append((1 if open_too else _NEAREST, Swap(call, None)))
        # Neighbours first.
        self.all = [swap for _, swap in sorted(ranked, key=lambda pair: pair[0])]
        self._base = len(self.all) + 1

    def numbers(self, seed: int) -> list[int]:
        found = []
        while seed and self.all:
            seed, digit = divmod(seed, self._base)
            found.append(digit)
        return sorted(set(found) - {0})

    def of(self, seed: int) -> list[Swap]:
        return [self.all[number - 1] for number in self.numbers(seed)]

    def seed(self, numbers: Iterable[int]) -> int:
        return sum(number * self._base**place for place, number in enumerate(sorted(numbers)))

    def smaller(self, seed: int) -> list[int]:
        """The seeds of parts of this order: each swap alone, and then all but one."""
        numbers = self.numbers(seed)
        parts = [[number] for number in numbers] + [[n for n in numbers if n != left_out] for left_out in numbers]
        return list(dict.fromkeys(self.seed(part) for part in parts if 0 < len(part) < len(numbers)))

    def seeds(self, count: int) -> list[int]:
        """Up to so many different seeds. If they are fewer than the swaps, the later half has several swaps each."""
        total = len(self.all)
        most = max(size for size in range(1, _MOST_IN_ONE_ORDER + 1) if self._base**size < _LARGEST_SEED)
        singles = total if total <= count else (count + 1) // 2
        found = dict.fromkeys(range(1, singles + 1))
        for place in range(count - singles if singles < total else 0):
            found[self.seed(range(singles + 1 + place, total + 1, count - singles)[:most])] = None
        random = Random(0)
        for _ in range(20 * min(count, 2**total) if total > 1 else 0):
            if len(found) >= count:
                break
            size = min(total, most, 2 + int(random.expovariate(1)))
            found[self.seed(random.sample(range(1, total + 1), size))] = None
        return list(found)
