"""A run is one execution of a program. It is a `Recording`, a `Replay` or a `Fork`.

This base class connects the parts that all three have, and ends the run. Where they differ, it acts as a live run.
"""

import os
from _thread import get_ident
from collections.abc import Callable, Sequence
from typing import Any, cast

from retape.base import machine
from retape.base.settings import Settings
from retape.base.trust import Trust
from retape.engine import timing
from retape.engine.core.order import ArrivalOrder, Order
from retape.engine.record.commits import Commits
from retape.engine.record.hazards import Hazards
from retape.engine.record.journal import Entry, Journal
from retape.engine.record.output import Output
from retape.engine.runtime.answers import Answer, Source
from retape.engine.runtime.gate import Gate, Wait
from retape.engine.runtime.lanes import Lane, Status, unrecorded
from retape.engine.runtime.loops import Loops
from retape.engine.runtime.outcome import Code, Outcome, child_hazard
from retape.engine.runtime.readings import MISSING, Readings
from retape.engine.runtime.watchdog import Bounds, Watchdog
from retape.model import effects, values
from retape.model.event import MAIN_LANE, Event
from retape.model.folders import Translation
from retape.model.frozen import Payload, freeze
from retape.model.manifest import Manifest, State
from retape.model.redaction import Redactor, redactor_for
from retape.store.writer import Writer
from retape.wire.changes import Change

Warn = Callable[[str], None]


class Run(Status):
    # Whether it takes changed requests for the recorded ones, and so has a session to save at its end.
    accepts = False
    # Whether it stays sealed after it has gone live.
    sealed = False
    # What it does to each model request.
    changes: Sequence[Change] = ()
    is_trial = False

    def __init__(
        self, manifest: Manifest, settings: Settings, warn: Warn, order: Order, *, bundle: bool = False
    ) -> None:
        self.trust = Trust.of(manifest, settings, bundle=bundle)
        self.manifest = manifest
        self.settings = settings
        self.warn = warn
        self.root = os.getcwd()
        # A session of format 1 keeps the paths that it has.
        self.translation = Translation(
            manifest.environment.paths if manifest.format_version > 1 else {}, machine.paths()
        )
        self.redactor = self._new_redactor()
        self.gate = gate = Gate(order, self._granted)
        self.loops = Loops(gate)
        self.watchdog = Watchdog(gate, self._bounds, self._quiet)
        self.commits = commits = Commits(self, gate, self.watchdog)
        self.readings = Readings(self.recorded(effects.READINGS), manifest.started, gate.lock, commits.commit)
        self.output = Output(commits)
        self.hazards = Hazards(gate, commits, self.redactor)
        commits.buffers += [self._new_readings, self.output.drain]
        gate.on_idle, gate.on_held_up = commits.commit_if_due, self.watchdog.start
        # The environment variables that the program has read, with the values that it got.
        self.variables: dict[str, str] = {}
        self.has_children = False
        # What differed, or could not be compared, without being a divergence. Only the keys are used.
        self.notices: dict[str, None] = {}
        # Why a part of a request could not be compared, by what was called and the part's path.
        self.not_compared: dict[tuple[str, str], str] = {}
        # The exceptions that ended threads, and the message that the program exited with.
        self.endings: list[str] = []
        # The objects that last as long as the run, by their class.
        self.locals: dict[type, Any] = {}
        self.on_stop: list[Callable[[], object]] = []
        self.on_finish: list[Callable[[], object]] = []
        self.on_live: list[Callable[[int], object]] = []
        self.on_verdict: list[Callable[[Outcome], object]] = []
        # Each pair is called with an effect: before it starts or is sent something, and after each of its answers.
        self.effect_watchers: list[tuple[Callable[[Any, bool], None], Callable[[Any], None]]] = []
        # Bookkeeping events that an accepted replay adds to its session.
        self.amendments: list[tuple[str, Payload]] = []

    def _new_redactor(self) -> Redactor:
        redactor = redactor_for(self.manifest)
        redactor.secrets.carry_on(self.manifest.id, self.manifest.hidden)
        redactor.learn_environment(os.environ)
        return redactor

    def _write_to(self, writer: Writer) -> None:
        self.commits.journal, self.replaying = Journal(writer, self.redactor, self.warn), False

    def _new_readings(self) -> list[Entry]:
        return [Entry(effects.READINGS, "system", lane, payload) for lane, payload in self.readings.drain()]

    # What a replay or a fork does differently

    def begin(self, main: Lane) -> None:
        """The calling thread is about to run the program, in this lane."""
        main.thread = get_ident()
        self.gate.adopt()

    def recorded(self, type: str) -> Sequence[Event]:
        """The replayed session's bookkeeping events of this type."""
        return ()

    def recorded_calls(self) -> Sequence[Event]:
        return ()

    def source_for(self, lane: Lane, family: effects.Family, request: Payload, blank: Sequence[Answer]) -> Source:
        return Source()

    def expected(self, lane: Lane) -> Payload:
        """The request that the lane made next when it was recorded."""
        return {}

    def reached(self, event: Event | None) -> None:
        """The program has come to a recorded event, and its own frames are on the stack."""

    def refuse(self, lane: Lane, code: Code, detail: str) -> None:
        """The program does something that a replay cannot answer."""

    def altered(self, lane: Lane, change: Change) -> None:
        """One of its `changes` has altered the request that the lane is about to make."""

    def take_reading(self, lane: Lane, name: str, arguments: Payload) -> Any:
        """The next reading of this name that was recorded with these arguments, or MISSING."""
        return MISSING

    def answers_of_others(self) -> int | None:
        """How many answers tools and children had given by this point of the recording, if not as many as now."""
        return None

    def child_reached_outside(self, location: str) -> None:
        self.hazards.found["child", location] = child_hazard(location)

    def with_secrets(self, lane: Lane, value: Any, *, required: bool = True) -> Any:
        return value

    def printing(self, data: bytes) -> None:
        self.output.add(data)

    def _granted(self, turn: Wait, marks: Payload) -> None:
        if turn.on_grant is not None:
            turn.on_grant(marks)
        elif turn.kind != "effect" and not self.replaying:
            given = {"name": turn.name, "value": turn.value, "timed_out": turn.timed_out}
            payload = {"kind": turn.kind, **marks} | {key: value for key, value in given.items() if value}
            if turn.error is None:
                payload = freeze(payload)
            else:
                payload["error"] = values.dump(turn.error, deep_errors=False)[0]
            self.commits.add(Entry(effects.TURN, "system", turn.lane_name, payload))

    def _bounds(self) -> Bounds:
        return timing.SHORT_BOUNDS if self.gate.scheduler.waiting else None

    def _quiet(self, seconds: float) -> None:
        """Nothing has run for this long, and the recorded order allows no turn."""

    def _judge(self, ending: str | None, *, compare_ending: bool) -> Outcome:
        return Outcome()

    # The end

    def stop(self) -> None:
        """Unwind the program, which cannot go on."""
        if not self.stopped:
            self.stopped = True
            self.gate.release(failed=True)
            for callback in self.on_stop:
                callback()

    def finish(self, error: BaseException | None = None, *, compare_ending: bool = True) -> Outcome:
        """Close the run. `error` is the exception that ended the program, if one did."""
        with self.gate.lock, unrecorded():
            for callback in self.on_finish:
                callback()
            ending = None if error is None or self.stopped else self._ending(error)
            outcome = self._judge(ending, compare_ending=compare_ending)
            for judged in self.on_verdict:
                judged(outcome)
            self.commits.drain()
            if self.manifest.format_version > 1 and (self.endings or self.recorded(effects.ENDINGS)):
                self.commits.add(Entry(effects.ENDINGS, "system", MAIN_LANE, {"endings": sorted(self.endings)}))
            self.closed = True
            if not self.replaying:
                cut = self.stopped or isinstance(error, KeyboardInterrupt) or type(error).__name__ == "CancelledError"
                state: State = "interrupted" if cut else "complete"
                hazards = tuple(self.hazards.found.values())
                outcome.recorded = self.commits.journal.close(
                    state, error=ending, ended=machine.wall(), hazards=hazards
                )
            self.gate.release(failed=False)
        return outcome

    def _ending(self, error: BaseException) -> str | None:
        if isinstance(error, SystemExit):
            return None
        return self.redactor.text(f"{type(error).__qualname__}: {values.message_of(error)}".removesuffix(": "))[:2000]


class Recording(Run):
    def __init__(self, manifest: Manifest, settings: Settings, warn: Warn, writer: Writer) -> None:
        super().__init__(manifest, settings, warn, ArrivalOrder())
        self._write_to(writer)
        self.readings.go_live(0, int)


def run_of(lane: Lane) -> Run:
    return cast("Run", lane.status)
