"""What a trial does when the program gets nowhere: it lets time pass, and then says whether the program has hung."""

import time
from collections.abc import Callable
from itertools import pairwise
from typing import cast

from retape.base import frames, system
from retape.engine import timing
from retape.engine.core.swaps import listens
from retape.engine.core.trial_order import TrialOrder
from retape.engine.replay.replayer import Replayer
from retape.engine.runtime.gate import Wait
from retape.engine.runtime.lanes import unrecorded
from retape.model import effects
from retape.model.trials import Kind


class HangCheck:
    def __init__(self, replayer: Replayer, order: TrialOrder, end: Callable[[Kind, str, str], None]) -> None:
        self._replayer = replayer
        self._run = replayer.run
        self._order = order
        self._end = end
        manifest = replayer.manifest
        times = [manifest.started, *(step.timestamp for step in replayer.index.steps), manifest.ended or 0.0]
        # The longest that the recorded program took between two steps.
        self._longest = max(later - earlier for earlier, later in pairwise(times))
        # The replay's progress when it was last seen, and the CPU time at which it got there.
        self._since = (-1, 0.0)

    def is_calm(self) -> bool:
        gate = self._run.gate
        scheduler = gate.scheduler
        unseen = scheduler.stalled or self._run.has_children or any(is_on() for is_on in list(gate.expected.values()))
        return not unseen and all(turn.available for turn in scheduler.waiting)

    def watch(self) -> None:
        """Look every second for a program that computes without end."""
        with unrecorded():
            used = time.process_time()
        if self._since[0] != self._replayer.progress:
            self._since = (self._replayer.progress, used)
        if used - self._since[1] > timing.MOST_COMPUTING + 3 * self._longest:
            self._end("hung", "the program computed without end", self._places())
        else:
            self._run.watchdog.set_alarm(1.0, self.watch)

    def check(self, seconds: float) -> None:
        """Nothing has run for this long."""
        order, gate = self._order, self._run.gate
        scheduler = gate.scheduler
        if turn := order.choose(patient=seconds < timing.PATIENCE / 2):
            return gate.carry_out(scheduler.grant(turn))
        if order.has_choice():
            return None
        waiting = cast("list[Wait]", list(scheduler.waiting))
        # What the gate cannot see, such as a child process, may take as long as anything did in the recording.
        slack = 2 * self._longest if scheduler.stalled or self._run.has_children else 0.0
        if seconds < (0.0 if order.idle else timing.GRACE) + slack:
            return None
        calls = [turn for turn in waiting if turn.kind == "effect" and not turn.background]
        # A timeout on such a call would be one that the trial has made up.
        lacking = [turn for turn in calls if not self._may_last(turn)]
        if not lacking and order.idle < timing.MOST_IDLE_SLEEPS and (turn := order.time_out()):
            return gate.carry_out(scheduler.grant(turn))
        if seconds < (timing.GRACE if lacking else timing.PATIENCE + slack):
            return None
        if calls:
            return self._end("unanswered", "it waited for an answer that the recording did not get", self._places())
        how = "kept polling" if order.idle >= timing.MOST_IDLE_SLEEPS else "waited"
        return self._end("hung", f"the program {how} for something that never comes", self._places())

    def _may_last(self, turn: Wait) -> bool:
        recorded = self._replayer.index.by_start[turn.key[0]] if turn.key else None
        return recorded is not None and (listens(recorded) or effects.family_of(recorded.start) == effects.PROCESS.name)

    def _places(self) -> str:
        """Where the program's threads are, and where its waiting tasks began."""
        places = [found[0] for top in system.top_frames().values() if (found := frames.user_frames(top))]
        places += [origin for turn in self._run.gate.scheduler.waiting if (origin := cast("Wait", turn).lane.origin)]
        return "\n".join(f"at {place}" for place in list(dict.fromkeys(places))[:4])
