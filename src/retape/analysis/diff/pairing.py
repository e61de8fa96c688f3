"""Decides which step of one session is which of the other.

Order counts within a lane and not between lanes. Equal steps are paired first, wherever they are; then, between
those, steps that kept their answer or their request; then any that go to the same place.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence

from retape.analysis.diff.steps import Step
from retape.model.alignment import align, gaps

Key = Callable[[Step], Hashable]
# Steps of each session that are still unpaired, and lie between the same two pairs.
Stretch = tuple[list[Step], list[Step]]


def _whole(step: Step) -> Hashable:
    return step.target, step.asked_key, step.answer_key


# A model call is known by its reply, since an inserted step changes the last message of the call after it.
def _main_half(step: Step) -> Hashable:
    return step.target, step.answer_key if step.is_model_call or not step.asked else step.asked_key


def _other_half(step: Step) -> Hashable:
    return step.target, step.asked_key if step.is_model_call else step.answer_key


def _target(step: Step) -> Hashable:
    return step.target


def _endpoint(step: Step) -> Hashable:
    """Another URL or model is a changed call, though another tool is not."""
    return step.type if "url" in step.asked else step.target


def pair(old: Sequence[Step], new: Sequence[Step], *, by_lane: bool = True) -> dict[Step, Step]:
    pairs: dict[Step, Step] = {}
    lanes: dict[str, Stretch] = defaultdict(lambda: ([], []))
    for side, steps in enumerate((old, new)):
        for step in steps:
            lanes[step.event.lane if by_lane else ""][side].append(step)
    stretches = list(lanes.values())
    for key in (_whole, _main_half, _other_half, _target, _endpoint):
        stretches = [gap for a, b in stretches for gap in _in_order(a, b, key, pairs)]
        if by_lane and key in (_whole, _main_half):
            stretches = _across_lanes(stretches, key, pairs)
    if by_lane:
        _across_lanes(stretches, _other_half, pairs)
    return pairs


def _in_order(a: list[Step], b: list[Step], key: Key, pairs: dict[Step, Step]) -> list[Stretch]:
    found = align(list(map(key, a)), list(map(key, b))) if a and b else []
    pairs.update((a[x], b[y]) for x, y in found)
    return [(a[xs.start : xs.stop], b[ys.start : ys.stop]) for xs, ys in gaps(found, len(a), len(b))]


def _across_lanes(stretches: list[Stretch], key: Key, pairs: dict[Step, Step]) -> list[Stretch]:
    """Queue workers move calls between lanes, and one more task renumbers the lanes after it."""
    waiting: dict[Hashable, deque[Step]] = defaultdict(deque)
    for _, b in stretches:
        for step in b:
            waiting[key(step)].append(step)
    for a, _ in stretches:
        for step in a:
            # Only the two ends are tried, or many equal steps would take quadratic time.
            queue = waiting.get(key(step))
            if queue and _may_move(step, queue[0]):
                pairs[step] = queue.popleft()
            elif queue and _may_move(step, queue[-1]):
                pairs[step] = queue.pop()
    taken = set(pairs.values())
    return [([s for s in a if s not in pairs], [s for s in b if s not in taken]) for a, b in stretches]


def _may_move(step: Step, other: Step) -> bool:
    return step.event.lane != other.event.lane or step.overlapped or other.overlapped
