"""Pairs up the equal items of two sequences, in order, so that one insertion is one difference.

The pairing is the longest there is (Myers's algorithm) unless the sequences are far apart. Then it is a good one
that costs n log n.
"""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence

Pair = tuple[int, int]

_MOST_EDITS = 400


def align(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Pair]:
    shared = set(old).intersection(new)
    left, right = ([at for at, item in enumerate(side) if item in shared] for side in (old, new))
    a, b = [old[at] for at in left], [new[at] for at in right]
    pairs = _fewest_edits(a, b)
    return [(left[x], right[y]) for x, y in (_rising(a, b) if pairs is None else pairs)]


def gaps(pairs: Sequence[Pair], old: int, new: int) -> Iterator[tuple[range, range]]:
    """What lies between the pairs of two sequences of these lengths."""
    x = y = 0
    for next_x, next_y in (*pairs, (old, new)):
        if x < next_x or y < next_y:
            yield range(x, next_x), range(y, next_y)
        x, y = next_x + 1, next_y + 1


def _fewest_edits(a: list[Hashable], b: list[Hashable]) -> list[Pair] | None:
    # For each diagonal, how far along `a` it has come, and the runs of pairs on the way as a linked list.
    reach: dict[int, tuple[int, tuple[object, int, int, int] | None]] = {1: (0, None)}
    for edits in range(_MOST_EDITS):
        for diagonal in range(-edits, edits + 1, 2):
            inserts = diagonal == -edits or (diagonal != edits and reach[diagonal - 1][0] < reach[diagonal + 1][0])
            x, runs = reach[diagonal + 1 if inserts else diagonal - 1]
            x = start = x + (not inserts)
            while x < len(a) and x - diagonal < len(b) and a[x] == b[x - diagonal]:
                x += 1
            runs = (runs, start, x, diagonal) if x > start else runs
            reach[diagonal] = (x, runs)
            if x >= len(a) and x - diagonal >= len(b):
                pairs: list[Pair] = []
                while runs is not None:
                    runs, start, x, offset = runs  # type: ignore[assignment]
                    pairs += ((at, at - offset) for at in reversed(range(start, x)))
                return pairs[::-1]
    return None


def _rising(a: list[Hashable], b: list[Hashable]) -> list[Pair]:
    """Pair the nth of each item with its nth on the other side, and keep the most pairs that are in order."""
    places: dict[Hashable, deque[int]] = defaultdict(deque)
    for y, item in enumerate(b):
        places[item].append(y)
    ends: list[Pair] = []
    before: dict[Pair, Pair | None] = {}
    for x, item in enumerate(a):
        if places[item]:
            pair = (x, places[item].popleft())
            length = bisect_left(ends, pair[1], key=lambda end: end[1])
            before[pair] = ends[length - 1] if length else None
            ends[length : length + 1] = [pair]
    pairs, last = [], ends[-1] if ends else None
    while last is not None:
        pairs.append(last)
        last = before[last]
    return pairs[::-1]
