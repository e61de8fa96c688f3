"""The run of a trial. It is a strict replay until it departs from the recording, at its fault or its first swap.

From there nothing is a divergence. What the program does instead goes into the trial's outcome.
"""

import traceback
from bisect import bisect_right
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from typing import Any

from retape.base import frames
from retape.base.settings import Settings
from retape.engine import timing
from retape.engine.core.matching import Call
from retape.engine.core.recorded_order import is_answer
from retape.engine.core.session_index import RecordedEffect
from retape.engine.core.swaps import Swaps
from retape.engine.core.trial_order import TrialOrder
from retape.engine.replay import faults, verdict
from retape.engine.replay.replayer import Binding, where
from retape.engine.replay.run import Replay
from retape.engine.run import Warn
from retape.engine.runtime.answers import Answer, Source
from retape.engine.runtime.gate import Wait
from retape.engine.runtime.lanes import Lane, unrecorded
from retape.engine.runtime.outcome import Divergence, Outcome
from retape.engine.runtime.readings import MISSING
from retape.engine.runtime.watchdog import Bounds
from retape.engine.trial.calls import Calls, TrialSource, has_side_effects
from retape.engine.trial.hanging import HangCheck
from retape.engine.trial.likeness import TrialComparer, alike_but_for_numbers, first_difference
from retape.engine.trial.readings import TrialReadings
from retape.model import effects
from retape.model.event import Event
from retape.model.excerpt import excerpts, one_line
from retape.model.frozen import Payload
from retape.model.manifest import Session
from retape.model.trials import Baseline, Kind, Tried, Variation

# The families of events that only the session can answer. The others are declared by the program, as a workflow's are.
_ANSWERED = (*effects.CALLS, effects.WEBSOCKET.name, effects.SIGNAL.name, effects.FILE.name, effects.INPUT.name, "")
_LOGS = ("*.log", "*.log.*", "*log.txt", "*log.jsonl", "log/*", "logs/*", "*/log/*", "*/logs/*")


class Trial(Replay):
    is_trial = True
    readings: TrialReadings

    def __init__(
        self,
        session: Session,
        settings: Settings,
        warn: Warn,
        variation: Variation,
        baseline: Baseline | None,
        *,
        bundle: bool = False,
    ) -> None:
        """With no `baseline`, it is for the caller to judge the program's results."""
        self._variation, self._baseline = variation, baseline
        super().__init__(session, settings, warn, bundle=bundle)
        self.tried = Tried()
        self.on_departure: Callable[[], None] = lambda: None
        recorded = self.recorded(effects.READINGS)
        self.readings = TrialReadings(recorded, self.manifest.started, self.gate.lock, self.commits.commit)
        self._comparer = TrialComparer(self.replayer.comparer, session.events, self.readings)
        self._calls = Calls(self.replayer, self._comparer)
        self._hang = HangCheck(self.replayer, self._order, self._end)
        self._order.is_calm, self._order.on_departure = self._hang.is_calm, self._depart
        self.replayer.on_divergence = self._on_divergence
        kind, seq = variation.fault, variation.seq or 0
        self._target = faults.target(self.index, kind, seq) if kind else None
        # The answer at which the program learns of the fault.
        self._fault_shows: Event | None = None
        # How many writes the program had printed at the fault, and at the retry.
        self._recovery: list[int] = []
        self._error: BaseException | None = None
        others = (effects.TOOL.name, effects.PROCESS.name)
        steps = self.index.steps
        self._others_answers = [one.seq for one in steps if is_answer(one) and effects.family_of(one) in others]
        self._furthest = -1

    def _make_order(self) -> TrialOrder:
        seed = self._variation.order
        self._order = TrialOrder(self.index, Swaps(self.index).of(seed) if seed else ())
        return self._order

    @property
    def departed(self) -> bool:
        return self._order.departed

    def _depart(self) -> None:
        self.readings.departed, self.replayer.comparer = True, self._comparer
        self._hang.watch()
        self.on_departure()

    def _note(self, outcome: Kind, what: str, detail: str = "") -> None:
        before = self.tried.outcome
        self.tried.add(outcome, one_line(what, 300), detail)
        if self.tried.outcome != before:
            self.on_trouble(f"{outcome}: {self.tried.what}")

    def _end(self, outcome: Kind, what: str, detail: str = "") -> None:
        if not self.stopped:
            self._note(outcome, what, detail)
            self.stop()

    # Calls

    def source_for(self, lane: Lane, family: effects.Family, request: Payload, blank: Sequence[Answer]) -> Source:
        call = Call(lane.name, f"{family.name}:{family.start}", request, self.manifest)
        if self.departed and not request.get("background"):
            binding = self._bind(lane, call)
        elif self._target and self._target is self._as_recorded(call):
            return self._fault(lane, family, self._target, blank)
        else:
            binding = self.replayer.bind(lane, call)
        if binding is None:
            return Source()
        source = TrialSource(self.replayer, family, binding, blank)
        source.has_departed = lambda: self.departed
        return source

    def _as_recorded(self, call: Call) -> RecordedEffect | None:
        head = self._order.head
        return self.replayer.matcher.find(call, self.index.by_start.get(head.seq) if head else None)

    def _fault(self, lane: Lane, family: effects.Family, target: RecordedEffect, blank: Sequence[Answer]) -> Source:
        """The lane stays where it was, so a request that it makes anew gets the same readings."""
        kind = self._variation.fault or ""
        fault = faults.faulted(target, kind)
        self._calls.faulted, self._target = target, None
        self._fault_shows = fault.events[-1 if kind == "cut" else 0]
        self._order.depart()
        self.readings.rewind((lane.name, lane.last_effect), ids=True)
        source = TrialSource(self.replayer, family, Binding(fault), blank)
        source.returncode = 1 if family is effects.PROCESS else None
        return source

    def _bind(self, lane: Lane, call: Call) -> Binding | None:
        same = self._calls.find(call)
        # The user's answer to a question that is asked again is not known.
        if not same or (same[0].taken_by and effects.family_of(same[0].start) == effects.INPUT.name):
            self._lacks(lane, call)
            return None
        recorded = same[0]
        is_new = self._calls.is_new_to_the_server(recorded, call)
        if recorded.taken_by is None:
            self._order.call_made(lane.name, recorded.start)
            if recorded is self._calls.faulted:
                self._recovery.append(len(self.printed.own))
            return self.replayer.give(recorded, lane)
        self._calls.again[recorded] += 1
        name = _name(recorded.start)
        if is_new and has_side_effects(recorded.start):
            times = "twice" if len(same) == 1 else f"more than the recorded {len(same)} times"
            self._note("repeated", f"{name} ran {times}", "".join(f"again at {at}" for at in where(lane)[:1]))
        if self._calls.again[recorded] > timing.MOST_REPEATS:
            self._end("hung", f"the program called {name} without end")
        lane.last_effect = recorded.start.seq
        # With the ids that it drew the first time, a second charge would look like a retry of the first.
        self.readings.rewind((lane.name, lane.last_effect), ids=False)
        return Binding(recorded)

    def _lacks(self, lane: Lane, call: Call) -> None:
        matcher = self.replayer.matcher
        calls = self.index.by_start.values()
        near = matcher.closest(call, (one for one in calls if one.taken_by is None)) or matcher.closest(call, calls)
        found = near and next(matcher.differences(near, call), None)
        lines = [" at ".join([one_line(effects.title(call.payload), 160), *where(lane)[:1]])]
        if found:
            lines += [one_line(found.path, 200), _sides(*excerpts(found.expected, found.observed))]
        self._end("unanswered", f"it made a call that the session lacks ({call.type})", "\n".join(lines))

    def take_reading(self, lane: Lane, name: str, arguments: Payload) -> Any:
        if not self.departed:
            return super().take_reading(lane, name, arguments)

        def fits(reading: Payload) -> bool:
            return self._comparer.same(reading.get("arguments", {}), arguments)

        taken = self.readings.take((lane.name, -1), f"value {name}", fits)
        return self.readings.any_recorded(f"value {name}", fits) if taken is MISSING else taken

    def _on_divergence(self, found: Divergence) -> bool:
        if not self.departed:
            self.on_trouble(Outcome(divergences=[found]).report())
            return False
        family, sides = (found.type or "").partition(":")[0], _sides(*found.excerpt) if found.excerpt else ""
        if family == "entry":
            self._note("different", "the result changed", sides)
        elif family in _ANSWERED and found.code != "event_missing":
            what = found.detail.partition("\n")[0]
            self._end("unanswered", what.replace("sent to ", "it sent something else to ", 1), sides)
        return True

    # Turns

    def answers_of_others(self) -> int | None:
        return bisect_right(self._others_answers, self._furthest) if self.departed else None

    def _granted(self, turn: Wait, marks: Payload) -> None:
        slept, event = self.readings.slept, turn.event
        super()._granted(turn, marks)
        if event is None:
            self.readings.extra_sleep += self.readings.slept - slept
        elif event is self._fault_shows:
            self._order.fault_given()
            self._recovery.append(len(self.printed.own))
        elif turn.key is not None:
            self._furthest = max(self._furthest, event.seq)

    def _bounds(self) -> Bounds:
        if not self.departed or (self.index.overlapped and self.gate.scheduler.waiting):
            return super()._bounds()
        return timing.LONG_BOUNDS

    def _quiet(self, seconds: float) -> None:
        return self._hang.check(seconds) if self.departed else super()._quiet(seconds)

    # The outcome

    def finish(self, error: BaseException | None = None, *, compare_ending: bool = True) -> Outcome:
        self._error, self.on_trouble = error, lambda words: None
        outcome = super().finish(error, compare_ending=compare_ending)
        files = [found for found in outcome.divergences if found.type == "file"]
        if self.departed or not self.manifest.capture.files:
            outcome.divergences = [found for found in outcome.divergences if found.type != "file"]
        with unrecorded():
            if not self.departed:
                output = self._lines(b"".join(self.printed.own))
                changed = output if output != self.printed.recorded_lines() else None
                self.tried.baseline = Baseline(changed, [found.path or found.detail for found in files])
            elif self._baseline is not None and not self.stopped:
                self._compare_output(self._baseline)
                self._compare_files(self._baseline, files)
                self._check_left_out()
        outcome.trial = self.tried
        return outcome

    def _judge(self, ending: str | None, *, compare_ending: bool) -> Outcome:
        if not self.departed:
            return super()._judge(ending, compare_ending=compare_ending)
        self._echo(before=float("inf"))
        same = self._comparer.same
        if compare_ending and not self.stopped and not same(self.manifest.error, ending):
            if ending is None:
                self._note("different", "the program did not fail as recorded")
            else:
                self._note("crashed", *self._crash(ending))
        recorded = [one for event in self.recorded(effects.ENDINGS) for one in event.payload["endings"]]
        for one in self.endings if self.manifest.format_version > 1 else ():
            if one.startswith("a thread") and not any(same(old, one) for old in recorded):
                self._note("crashed", "a thread ended with an exception", one_line(one, 300))
        outcome = verdict.outcome_of(self.replayer)
        outcome.stopped_at_end = self.stopped
        return outcome

    def _crash(self, ending: str) -> tuple[str, str]:
        error = self._error
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
            ending = self._ending(error) or ending
        return f"{ending.partition(':')[0]} was not caught", crash_lines(error, ending)

    def _lines(self, data: bytes) -> list[str]:
        return self.redactor.text(data.decode(errors="replace")).split("\n")

    def _compare_output(self, baseline: Baseline) -> None:
        """Whole lines that are printed between a fault and its retry are taken to be about that, and may be extra."""
        recorded, own = self.printed.recorded_lines(), self.printed.own
        stable = set(recorded)
        spare = range(0)
        if len(self._recovery) == 2:
            before, through = (b"".join(own[:writes]) for writes in self._recovery)
            spare = range(before.count(b"\n") + (before[-1:] not in b"\n"), through.count(b"\n"))

        def same(old: str, new: str) -> bool:
            return (
                old == new or self._comparer.same(old, new) or (old not in stable and alike_but_for_numbers(old, new))
            )

        if sides := first_difference(baseline.output or recorded, self._lines(b"".join(own)), same, spare):
            self._note("different", "the output changed", sides)

    def _compare_files(self, baseline: Baseline, files: list[Divergence]) -> None:
        for found in files:
            if (found.path or found.detail) in baseline.files or any(fnmatch(found.path or "", log) for log in _LOGS):
                continue
            if found.path is None:
                self._note("different", found.detail)
            elif sides := first_difference(found.expected.split("\n"), found.observed.split("\n"), self._comparer.same):
                self._note("different", f"the file {found.path} changed", sides)

    def _check_left_out(self) -> None:
        """A fault that is swallowed may leave work undone with no word of it."""
        for recorded in self.index.by_start.values() if self._calls.faulted else ():
            left_out = recorded.taken_by is None and not recorded.background and recorded is not self._calls.faulted
            if left_out and has_side_effects(recorded.start):
                self._note("different", f"{_name(recorded.start)} never ran")


def crash_lines(error: BaseException | None, words: str) -> str:
    """An exception's `words`, and the last of the user's lines that it came through."""
    walked = traceback.walk_tb(error.__traceback__ if error else None)
    own = [(frame.f_code.co_filename, line) for frame, line in walked if frames.is_user_module(frame.f_globals)]
    return "\n".join([one_line(words, 300), *(f"at {frames.short_path(file)}:{line}" for file, line in own[-1:])])


def _name(start: Event) -> str:
    return one_line(effects.title(start.payload), 80)


def _sides(was: str, now: str) -> str:
    return f"recorded  {was}\nnow       {now}"
