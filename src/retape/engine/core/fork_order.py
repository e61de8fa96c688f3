"""The orders of a fork that repeats a trial's swaps: one up to the first swap, and one for the live part."""

from collections.abc import Sequence

from retape.engine.core.order import ArrivalOrder
from retape.engine.core.recorded_order import RecordedOrder
from retape.engine.core.session_index import SessionIndex
from retape.engine.core.swaps import Swap, listens
from retape.engine.core.trial_order import TrialOrder
from retape.engine.core.turns import LoopState, Turn


class UntilSwap(TrialOrder):
    """The recorded order, which stops before a slow call's answer. The fork then goes live."""

    def next(self) -> Turn | None:
        return None if self.departed or self._departs_at(turn := RecordedOrder.next(self)) else turn

    def overdue(self, loop: LoopState, now: float) -> Turn | None:
        return RecordedOrder.overdue(self, loop, now)


class SlowLast(ArrivalOrder):
    """A slow call's recorded answer waits while that of the call which is to pass it is still wanted."""

    def __init__(self, index: SessionIndex, swaps: Sequence[Swap]) -> None:
        super().__init__()
        self._index = index
        self._swaps = [(slow.start.seq, until and until.start.seq) for slow, until in swaps]
        self._answers: dict[Turn, None] = {}

    def add(self, turn: Turn) -> None:
        super().add(turn)
        if turn.kind == "effect":
            self._answers[turn] = None

    def remove(self, turn: Turn) -> None:
        super().remove(turn)
        self._answers.pop(turn, None)

    granted = remove

    def next(self) -> Turn | None:
        return next((turn for turn in self._ready if turn.available and not self._is_held(turn)), None)

    def _is_held(self, turn: Turn) -> bool:
        calls = map(_call_of, self._answers)
        wanted = {seq for seq in calls if seq is not None and not listens(self._index.by_start[seq])}
        others = wanted - {slow for slow, _ in self._swaps}
        call = _call_of(turn)
        return any(slow == call and (others if until is None else until in wanted) for slow, until in self._swaps)


def _call_of(turn: Turn) -> int | None:
    """The start of the recorded effect that a turn is for, if it is for one."""
    return turn.key[0] if turn.key else turn.event.caused_by if turn.event else None
