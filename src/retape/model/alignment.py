"""Pairs up the equal items of two sequences, in order, so that one insertion is one difference.

The pairing is the longest there is (Myers's algorithm) unless the sequences are far apart. Then it is the longest of
a few guesses, which cost n log n.
"""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence

Pair = tuple[int, int]

_MOST_EDITS = 400
_EDITS_AT_ONCE = 32


def align(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Pair]:
    shared = set(old).intersection(new)
    left, right = ([at for at, item in enumerate(side) if item in shared] for side in (old, new))
    a, b = [old[at] for at in left], [new[at] for at in right]
    pairs, rest = _fewest_edits(a, b, (0, 0), _MOST_EDITS)
    if rest is not None:
        pairs = max(_rising(a, b), _anchored(a, b), _piecemeal(a, b), key=len)
    return [(left[x], right[y]) for x, y in pairs]


def gaps(pairs: Sequence[Pair], old: int, new: int) -> Iterator[tuple[range, range]]:
    """What lies between the pairs of two sequences of these lengths."""
    x = y = 0
    for next_x, next_y in (*pairs, (old, new)):
        if x < next_x or y < next_y:
            yield range(x, next_x), range(y, next_y)
        x, y = next_x + 1, next_y + 1


def _fewest_edits(a: list[Hashable], b: list[Hashable], first: Pair, most: int) -> tuple[list[Pair], Pair | None]:
    """The pairs from `first` on. If `most` edits do not reach the end, those that go furthest, and where they stop."""
    middle = first[0] - first[1]
    # For each diagonal, how far along `a` it has come, and the runs of pairs on the way as a linked list.
    reach: dict[int, tuple[int, tuple[object, int, int, int] | None]] = {middle + 1: (first[0], None)}
    for edits in range(most):
        low, high = middle - edits, middle + edits
        for diagonal in range(low, high + 1, 2):
            inserts = diagonal == low or (diagonal != high and reach[diagonal - 1][0] < reach[diagonal + 1][0])
            x, runs = reach[diagonal + 1 if inserts else diagonal - 1]
            x = start = x + (not inserts)
            while x < len(a) and x - diagonal < len(b) and a[x] == b[x - diagonal]:
                x += 1
            runs = (runs, start, x, diagonal) if x > start else runs
            reach[diagonal] = (x, runs)
            if x >= len(a) and x - diagonal >= len(b):
                return _pairs_in(runs), None
    best = max(reach, key=lambda diagonal: (2 * reach[diagonal][0] - diagonal, -abs(diagonal - middle)))
    x, runs = reach[best]
    return _pairs_in(runs), (x, x - best)


def _pairs_in(runs: tuple[object, int, int, int] | None) -> list[Pair]:
    pairs: list[Pair] = []
    while runs is not None:
        runs, start, stop, diagonal = runs  # type: ignore[assignment]
        pairs += ((at, at - diagonal) for at in reversed(range(start, stop)))
    return pairs[::-1]


def _piecemeal(a: list[Hashable], b: list[Hashable]) -> list[Pair]:
    """Take a few edits at a time, and never go back. It suits many small changes, and is misled by a large one."""
    pairs: list[Pair] = []
    rest: Pair | None = (0, 0)
    while rest is not None and rest[0] < len(a) and rest[1] < len(b):
        more, rest = _fewest_edits(a, b, rest, _EDITS_AT_ONCE)
        pairs += more
    return pairs


def _anchored(a: list[Hashable], b: list[Hashable]) -> list[Pair]:
    """Pair the items that come once on each side, and then what lies between them."""
    counts, others = Counter(a), Counter(b)
    anchors = _rising([item if counts[item] == others[item] == 1 else object() for item in a], b)
    pairs = list(anchors)
    for xs, ys in gaps(anchors, len(a), len(b)) if anchors else ():
        pairs += ((xs[x], ys[y]) for x, y in _piecemeal(a[xs.start : xs.stop], b[ys.start : ys.stop]))
    return sorted(pairs)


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
