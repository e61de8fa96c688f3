"""The order of a trial: the recorded one until the trial departs from it, and from then on as near to it as can be.

Only turns that a lane is waiting for are granted, so a call never ends before it starts and a lane keeps its own order.
Of those, the first in this list goes:

1. What a fault has led to: its own answer, calls that are made again, and then back-offs. So a retry takes no time, and
   the other calls end as they were recorded.
2. What was recorded earliest.
3. The answer of a call that a swap has made slow.
4. What would be wrong to give early, such as a timeout while a slow call is waiting.

A sleep or a timeout that the recording lacks ends only through `time_out`, when nothing else can happen.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from retape.engine import timing
from retape.engine.core.recorded_order import RecordedOrder, fits, soonest
from retape.engine.core.session_index import RecordedEffect, SessionIndex
from retape.engine.core.swaps import Swap, listens
from retape.engine.core.turns import LoopState, Turn
from retape.model import effects
from retape.model.event import Event

_AT_ONCE, _BACK_OFF, _RECORDED, _SLOW, _LAST = range(5)


class _Choice(NamedTuple):
    rank: int
    turn: Turn
    event: Event | None = None


class TrialOrder(RecordedOrder):
    def __init__(self, index: SessionIndex, swaps: Iterable[Swap]) -> None:
        super().__init__(index)
        self.departed = False
        self.on_departure: Callable[[], None] = lambda: None
        # Whether every turn that is on its way has come, so that the choice does not depend on which came first.
        self.is_calm: Callable[[], bool] = lambda: True
        # How many sleeps and timeouts that the recording lacks have ended since a call got somewhere.
        self.idle = 0
        # While the program recovers from a fault, the turns that it has begun to wait for since.
        self._since_fault: set[Turn] | None = None
        # Each waiting turn, with how many answers had been given when it began to wait.
        self._waiting: dict[Turn, int] = {}
        self._given = 0
        self._until: dict[RecordedEffect, list[RecordedEffect | None]] = defaultdict(list)
        for slow, until in swaps:
            self._until[slow].append(until)
        self._listening = {recorded for recorded in index.by_start.values() if listens(recorded)}
        self._queues: dict[RecordedEffect, tuple[dict[str, deque[Event]], deque[Event]]] = {}
        self._asked = deque(step for step in index.steps if effects.is_start(step) or effects.step_of(step) == "send")
        self._turns: dict[tuple[str, object], deque[Event]] = defaultdict(deque)
        for step in index.steps:
            if step.type == effects.TURN:
                self._turns[step.lane, step.payload.get("kind")].append(step)
        # The latest recorded call that each lane has made. It will not come back to a turn from before that.
        self._reached: dict[str, int] = {}
        # The recorded lane that each has last taken a call from. A retry's new lane changes the names of later ones.
        self._stands_for: dict[str, str] = {}

    # What the trial reports

    def depart(self) -> None:
        if not self.departed:
            self.departed = True
            self.on_departure()

    def fault_given(self) -> None:
        self._since_fault = set()

    def call_made(self, lane: str, start: Event) -> None:
        """The program has made a recorded call for the first time, so it is past any back-off."""
        self._since_fault, self.idle = None, 0
        self._stands_for[lane] = start.lane
        self._reached[start.lane] = max(start.seq, self._reached.get(start.lane, -1))

    # What the scheduler asks

    def add(self, turn: Turn) -> None:
        super().add(turn)
        self._waiting.setdefault(turn, self._given)
        if self._since_fault is not None:
            self._since_fault.add(turn)

    def remove(self, turn: Turn) -> None:
        super().remove(turn)
        self._waiting.pop(turn, None)

    def granted(self, turn: Turn) -> None:
        super().granted(turn)
        if turn.kind == "effect":
            self._given += 1
            self.idle = 0 if turn.key is not None and not turn.background else self.idle
        elif turn.timed_out and turn.event is None:
            self.idle += 1

    def next(self) -> Turn | None:
        if not self.departed and not self._departs_at(turn := super().next()):
            return turn
        choice = self._best(turn for turn in self._waiting if turn.available)
        if choice is not None and (self._is_sure(choice) or (self.is_calm() and not self._comes_first(choice))):
            return self._take(choice)
        # A program that has only been polling for so long need not be waited for each time.
        polls = choice is None and timing.SLEEPS_BEFORE_SKIPPING <= self.idle < timing.MOST_IDLE_SLEEPS
        return self.time_out() if polls and self.is_calm() else None

    def overdue(self, loop: LoopState, now: float) -> Turn | None:
        if not self.departed and not self._departs_at(turn := super().overdue(loop, now)):
            return turn
        head = self.head
        as_recorded = head is not None and loop.ticks >= head.payload.get("ticks", timing.TICKS_TO_SETTLE)
        never_settles = loop.ticks > 0 and loop.ticks % timing.TICKS_IN_A_TRIAL == 0
        if not (as_recorded or never_settles):
            return None
        own = [turn for turn in self._waiting if turn.loop is loop]
        choice = self._best(own)
        if not never_settles:
            return self._take(choice) if choice and choice.rank == _RECORDED and choice.event is head else None
        return self._take(choice) if choice else self._time_out(turn for turn in own if turn.kind == "sleep")

    # What the trial asks when nothing has run for a while

    def choose(self, *, patient: bool) -> Turn | None:
        """While it is `patient`, this waits for what really happens on replay too, if that was recorded earlier."""
        choice = self._best(turn for turn in self._waiting if turn.available)
        if choice is None or ((late := self._comes_first(choice)) and patient):
            return None
        self.finish(late)
        return self._take(choice)

    def has_choice(self) -> bool:
        return any(turn.available and self._rank(turn) for turn in self._waiting)

    def time_out(self) -> Turn | None:
        return self._time_out(turn for turn in self._waiting if turn.available)

    def _time_out(self, turns: Iterable[Turn]) -> Turn | None:
        if (turn := soonest(turns)) is not None:
            turn.event = None
        return turn

    # Choosing

    def _departs_at(self, turn: Turn | None) -> bool:
        if turn is not None and turn.key is not None and turn.event is not None and self._is_slow(turn.event):
            turn.event = None
            self.depart()
        return self.departed

    def _is_slow(self, answer: Event) -> bool:
        until = self._until.get(self._index.by_start[answer.caused_by or 0], ())
        # A child's start is no part of its work.
        return answer.type != "process:open" and any(
            one is None or one.events[-1].seq not in self.done for one in until
        )

    def _is_sure(self, choice: _Choice) -> bool:
        if choice.rank == _AT_ONCE:
            return choice.turn.kind == "effect"
        return choice.rank == _RECORDED and choice.event is self.head

    def _comes_first(self, choice: _Choice) -> list[Event]:
        """The earlier steps at which a lane came back from something real, such as closing a loop's executor."""
        if choice.event is None:
            return []
        away = (turn.lane_name for turn in self._waiting if turn.kind == "resume" and not turn.ready)
        steps = [self.head, *(self._first_left(self._turns[lane, "resume"]) for lane in away)]
        return [one for one in steps if one and one.payload.get("kind") == "resume" and one.seq < choice.event.seq]

    def _take(self, choice: _Choice) -> Turn:
        _, turn, event = choice
        if turn.kind != "effect":
            turn.event, turn.timed_out = event, not turn.ready
        elif turn.key is not None:
            turn.event = event
        return turn

    def _best(self, turns: Iterable[Turn]) -> _Choice | None:
        choices = [choice for turn in turns if (choice := self._rank(turn))]
        if any(choice.rank == _SLOW for choice in choices):
            choices = [choice._replace(rank=_LAST) if self._would_outwait(choice) else choice for choice in choices]
        best = min(choices, key=_priority, default=None)
        if best is None or best.rank == _BACK_OFF or best.turn.kind != "sleep":
            return best
        # Without swaps, the recording shows that its sleeps could end in their order.
        known = {choice.turn: choice for choice in choices}
        sleeps = [turn for turn in self._due_before(best.turn) if turn.kind == "sleep" and turn.available]
        first = min((t for t in sleeps if self._until or t not in known), key=lambda t: t.deadline, default=None)
        return best if first is None else known.get(first, _Choice(best.rank, first))

    def _due_before(self, turn: Turn) -> list[Turn]:
        """The timers that have to end before this one, however long the calls between their starts took."""
        began = self._waiting[turn]
        return [
            other
            for other, since in self._waiting.items()
            if other.delay is not None and not other.ready and other.deadline < turn.deadline and since <= began
        ]

    def _would_outwait(self, choice: _Choice) -> bool:
        """Whether letting this turn pass a slow call would make that call slow enough to be given up."""
        turn = choice.turn
        if turn.delay is None or turn.ready:
            return False
        return turn.kind != "sleep" or any(
            other.delay is not None and other.deadline < turn.deadline and self._rank(other) is None
            for other in self._waiting
        )

    def _rank(self, turn: Turn) -> _Choice | None:
        recovers = self._since_fault is not None and turn in self._since_fault
        if turn.key is not None:
            return self._rank_answer(turn, *turn.key)
        if turn.kind == "effect":
            # A lane that keeps repeating a call must not keep the others waiting.
            return _Choice(_AT_ONCE if recovers or not self._until else _LAST, turn) if turn.ready else None
        if recovers and turn.kind == "sleep" and self.idle < timing.SLEEPS_BEFORE_SKIPPING:
            return _Choice(_BACK_OFF, turn)
        step = self._step_for(turn) if turn.kind == "start" or not recovers else None
        if step is not None:
            return _Choice(_RECORDED, turn, step)
        return _Choice(_AT_ONCE, turn) if turn.ready else None

    def _step_for(self, turn: Turn) -> Event | None:
        lane = self._stands_for.get(turn.lane_name, turn.lane_name)
        steps = self._turns.get((lane, turn.kind))
        while steps and (steps[0].seq in self.done or steps[0].seq < self._reached.get(lane, -1)):
            self.finish([steps.popleft()])
        return steps[0] if steps and fits(turn, steps[0]) else None

    def _rank_answer(self, turn: Turn, start: int, channel: str) -> _Choice | None:
        recorded = self._index.by_start[start]
        if recorded not in self._queues:
            self._queues[recorded] = recorded.queues()
        answers, outgoing = self._queues[recorded]
        answer, unsent = self._first_left(answers[channel]), self._first_left(outgoing)
        if answer is None:
            return _Choice(_LAST, turn) if turn.may_end else None
        if (unsent is not None and unsent.seq < answer.seq) or self._waiting_for(answer) is not turn:
            return None
        if recorded in self._listening and (asked := self._first_left(self._asked)) and asked.seq < answer.seq:
            return _Choice(_LAST, turn, answer)
        return _Choice(_SLOW if self._is_slow(answer) else _RECORDED, turn, answer)

    def _first_left(self, events: deque[Event]) -> Event | None:
        while events and events[0].seq in self.done:
            events.popleft()
        return events[0] if events else None


def _priority(choice: _Choice) -> tuple[int, float, float, str]:
    rank, turn, event = choice
    if event is None:
        return rank, turn.deadline, 0.0, turn.lane_name
    # Of a lane's timers, the recorded one is that with the nearest delay.
    distance = abs(turn.value - event.payload.get("value", 0.0)) if event.type == effects.TURN else 0.0
    return rank, event.seq, distance, turn.lane_name
