"""The order of a replay, which is that of the session.

A cursor moves over the recorded steps. At an answer or a turn, it waits for the lane that the step belongs to. At a
start or a send, it waits for the program to make it. So an answer never overtakes what was recorded before it.

Turns are only hints, since edited code may gain or lose a sleep, a thread or a lock and still make the same calls.
When nothing is running and the next step cannot happen, `relax` tries such explanations, the mildest first.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable

from retape.engine import timing
from retape.engine.core.session_index import SessionIndex, channel_of
from retape.engine.core.turns import LoopState, Turn
from retape.model import effects
from retape.model.event import Event


def is_answer(event: Event) -> bool:
    return event.caused_by is not None and effects.step_of(event) not in effects.OUTGOING


class RecordedOrder:
    live = False

    def __init__(self, index: SessionIndex) -> None:
        self.done: set[int] = set()
        # The first answer that had to be given out of order.
        self.reordered: int | None = None
        self._index = index
        self._cursor = 0
        self._answers: dict[Hashable, deque[Turn]] = defaultdict(deque)
        self._others: dict[str, list[Turn]] = {}
        self._unrecorded: dict[Turn, None] = {}
        self._turns_left = Counter((s.lane, s.payload.get("kind")) for s in index.steps if s.type == effects.TURN)
        self._by_lane: dict[str, deque[Event]] = defaultdict(deque)
        for step in index.steps:
            self._by_lane[step.lane].append(step)
        self._extra_sleeps = (-1, 0)

    @property
    def head(self) -> Event | None:
        """The next recorded step that has not happened."""
        steps = self._index.steps
        while self._cursor < len(steps) and steps[self._cursor].seq in self.done:
            self._cursor += 1
        return steps[self._cursor] if self._cursor < len(steps) else None

    def gap(self) -> float:
        """How long the recording took to get from the last step to the head."""
        head, events = self.head, self._index.events
        if not events:
            return 0.0
        before = self._index.steps[self._cursor - 1] if self._cursor else events[0]
        return max(0.0, (head or events[-1]).timestamp - before.timestamp)

    def finish(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.type == effects.TURN and event.seq not in self.done:
                self._turns_left[event.lane, event.payload.get("kind")] -= 1
            self.done.add(event.seq)

    def add(self, turn: Turn) -> None:
        if turn.key is not None:
            if turn not in self._answers[turn.key]:
                self._answers[turn.key].append(turn)
            return
        if turn.kind != "effect" and turn not in (others := self._others.setdefault(turn.lane_name, [])):
            others.append(turn)
        if turn.ready and not self._turns_left[turn.lane_name, turn.kind]:
            self._unrecorded[turn] = None

    def remove(self, turn: Turn) -> None:
        self._unrecorded.pop(turn, None)
        turns = self._answers.get(turn.key) if turn.key is not None else self._others.get(turn.lane_name)
        if turns and turn in turns:
            turns.remove(turn)
            if not turns:
                self._answers.pop(turn.key) if turn.key is not None else self._others.pop(turn.lane_name)

    def next(self) -> Turn | None:
        turn = self._for_head()
        if turn is not None and turn.available:
            return self._answered(turn, self.head)
        return next((turn for turn in self._unrecorded if turn.available), None)

    def overdue(self, loop: LoopState, now: float) -> Turn | None:
        turn, head = self._for_head(), self.head
        if head is not None and turn is not None and turn.loop is loop:
            due = loop.ticks >= head.payload.get("ticks", timing.TICKS_TO_SETTLE)
            return self._answered(turn, head) if due else None
        if self._unrecorded and loop.is_overdue(now):
            return next((turn for turn in self._unrecorded if turn.loop is loop), None)
        return None

    def granted(self, turn: Turn) -> None:
        self.remove(turn)
        if turn.event is not None and (turn.key is not None or turn.kind != "effect"):
            self.finish([turn.event])

    def _for_head(self) -> Turn | None:
        """The waiting turn that the next step is for."""
        head = self.head
        if head is None:
            return None
        if head.type != effects.TURN:
            return self._waiting_for(head) if is_answer(head) else None
        fitting = [turn for turn in self._others.get(head.lane, ()) if fits(turn, head)]
        return min(fitting, key=lambda turn: abs(turn.value - head.payload.get("value", 0.0)), default=None)

    def _waiting_for(self, answer: Event) -> Turn | None:
        """Two threads may wait for one child, and each gets its own answer."""
        turns = self._answers.get((answer.caused_by, channel_of(answer)))
        return next((turn for turn in turns if turn.lane_name == answer.lane), turns[0]) if turns else None

    def _answered(self, turn: Turn, event: Event | None) -> Turn:
        turn.event = event
        if event is not None and event.type == effects.TURN:
            turn.timed_out = not turn.ready
        return turn

    def relax(self, *, any_order: bool) -> Turn | bool:
        """Return a turn to grant out of order, True if a step was skipped, or False if nothing can be done."""
        head = self.head
        turns = [turn for turns in self._others.values() for turn in turns if turn.available]
        unforeseen = [turn for turn in turns if not self._is_next_in_lane(turn)]
        if turn := next((turn for turn in unforeseen if turn.ready), None):
            return turn
        cursor, count = self._extra_sleeps
        count = count + 1 if cursor == self._cursor else 0
        self._extra_sleeps = (self._cursor, count)
        if count < timing.SLEEPS_BEFORE_SKIPPING and (turn := soonest(t for t in unforeseen if t.kind == "sleep")):
            return turn
        if head is not None:
            recorded = self._index.effect_of(head)
            if recorded is None or recorded.background:
                self.finish([head] if recorded is None else [recorded.start, *recorded.events])
                return True
        waiting = [turns[0] for turns in self._answers.values() if turns and turns[0].available]
        if turn := next((turn for turn in waiting if turn.may_end), None):
            return turn
        if any_order and (found := self._out_of_order(waiting)):
            return found
        # A timeout that did not fire in the recording must not fire now on a call that is only waiting its turn.
        may_time_out = all(turn.background for turn in waiting) or (head and effects.step_of(head) == "cancel")
        return (
            next((turn for turn in turns if turn.ready), None)
            or soonest(turn for turn in turns if turn.kind == "sleep" or may_time_out)
            or False
        )

    def _is_next_in_lane(self, turn: Turn) -> bool:
        steps = self._by_lane.get(turn.lane_name)
        while steps and steps[0].seq in self.done:
            steps.popleft()
        return bool(steps and steps[0].type == effects.TURN and steps[0].payload.get("kind") == turn.kind)

    def _out_of_order(self, waiting: list[Turn]) -> Turn | None:
        """The earliest answer that somebody waits for and that follows nothing unsent."""
        best: tuple[Turn, Event] | None = None
        for turn in waiting:
            assert turn.key is not None
            start, channel = turn.key
            for event in self._index.by_start[start].events:
                if event.seq in self.done or (is_answer(event) and channel_of(event) != channel):
                    continue
                if is_answer(event) and (best is None or event.seq < best[1].seq):
                    best = (turn, event)
                break
        if best is None:
            return None
        self.reordered = best[1].seq if self.reordered is None else self.reordered
        return self._answered(*best)


def fits(turn: Turn, event: Event) -> bool:
    payload = event.payload
    if turn.kind != payload.get("kind") or turn.name != payload.get("name", ""):
        return False
    return turn.ready or "error" in payload or (turn.delay is not None and bool(payload.get("timed_out")))


def soonest(turns: Iterable[Turn]) -> Turn | None:
    """Time out the turn whose deadline comes first."""
    turn = min((turn for turn in turns if turn.delay is not None), key=lambda turn: turn.deadline, default=None)
    if turn is not None:
        turn.timed_out = not turn.ready
    return turn
