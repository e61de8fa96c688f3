"""The run that replays a session."""

from collections.abc import Callable, Sequence
from typing import Any

from retape.base.settings import Settings
from retape.engine import timing
from retape.engine.core.matching import Call
from retape.engine.core.recorded_order import RecordedOrder
from retape.engine.core.session_index import SessionIndex
from retape.engine.replay import verdict
from retape.engine.replay.output import RecordedOutput
from retape.engine.replay.replayer import Replayer
from retape.engine.replay.source import RecordedSource
from retape.engine.replay.stuck import StuckCheck
from retape.engine.run import Run, Warn
from retape.engine.runtime.answers import Answer, Source
from retape.engine.runtime.gate import Wait
from retape.engine.runtime.lanes import Lane, unrecorded
from retape.engine.runtime.outcome import Code, Mode, Outcome, child_divergence
from retape.engine.runtime.readings import MISSING
from retape.engine.runtime.renames import RenamedLanes
from retape.engine.runtime.watchdog import Bounds
from retape.model import effects, values
from retape.model.compare import Difference
from retape.model.event import Event
from retape.model.frozen import Payload, to_bytes
from retape.model.manifest import Session
from retape.wire import changes


class Replay(Run):
    replaying = True
    _goes_live = False

    def __init__(
        self, session: Session, settings: Settings, warn: Warn, mode: Mode = "strict", *, bundle: bool = False
    ) -> None:
        self.index = SessionIndex(session.events)
        order = self._make_order()
        super().__init__(session.manifest, settings, warn, order, bundle=bundle)
        self.replayer = Replayer(self, self.index, order, mode, self._reach_end, goes_live=self._goes_live)
        self.printed = RecordedOutput(self.recorded(effects.OUTPUT))
        # Called when the program comes to a recorded event, with its own frames on the stack.
        self.on_event: Callable[[Event], None] = lambda event: None
        # Called with the words for a divergence or a trial's finding, in the frame that caused it.
        self.on_trouble: Callable[[str], None] = lambda words: None
        self._stuck = StuckCheck(self.replayer)
        self._renamed = RenamedLanes(session.events)
        self._at_end = False
        self.changes = [*map(changes.parse, session.manifest.capture.changes)]
        self.accepts = mode == "accept"
        if self.accepts:
            self.readings.remember_served()

    def _make_order(self) -> RecordedOrder:
        return RecordedOrder(self.index)

    def begin(self, main: Lane) -> None:
        super().begin(main)
        self.replayer.watch_for_end()

    def recorded(self, type: str) -> Sequence[Event]:
        return self.index.kept[type]

    def recorded_name(self, parent: str, function: str) -> str:
        return self._renamed.recorded_name(parent, function)

    def recorded_calls(self) -> Sequence[Event]:
        return [recorded.start for recorded in self.index.by_start.values()]

    def source_for(self, lane: Lane, family: effects.Family, request: Payload, blank: Sequence[Answer]) -> Source:
        binding = self.replayer.bind(lane, Call(lane.name, f"{family.name}:{family.start}", request, self.manifest))
        return Source() if binding is None else RecordedSource(self.replayer, family, binding, blank)

    def expected(self, lane: Lane) -> Payload:
        with self.gate.lock:
            recorded = self.replayer.matcher.expected(lane.name) if self.replaying else None
        return recorded.start.payload if recorded else {}

    def reached(self, event: Event | None) -> None:
        if event is not None:
            self.on_event(event)

    def refuse(self, lane: Lane, code: Code, detail: str) -> None:
        with self.gate.lock:
            if self.replaying:
                self.replayer.refuse(lane, code, detail)

    def altered(self, lane: Lane, change: changes.Change) -> None:
        self.notices[f"The session was forked with --set {change.path}, and this run's requests got that too."] = None

    def take_reading(self, lane: Lane, name: str, arguments: Payload) -> Any:
        place, key, comparer = (lane.name, -1), f"value {name}", self.replayer.comparer
        differences: list[Difference] = []

        def fits(reading: Payload) -> bool:
            found = next(comparer.differences(reading.get("arguments", {}), arguments, "arguments"), None)
            differences.extend([found] if found else [])
            return found is None

        taken = self.readings.take(place, key, fits)
        if taken is not MISSING or not differences or not self.replaying:
            return taken
        with self.gate.lock:
            self.replayer.other_reading(lane, name, differences[0])
        return self.readings.take(place, key) if self.replaying and not self.stopped else MISSING

    def child_reached_outside(self, location: str) -> None:
        if not self.replaying:
            return super().child_reached_outside(location)
        return self.replayer.divergences.append(child_divergence(location))

    def printing(self, data: bytes) -> None:
        if not self.replaying:
            return super().printing(data)
        self._echo(writes=self.output.writes)
        self.output.writes += 1
        return self.printed.own.append(data)

    def _echo(self, *, writes: int = -1, before: float = -1) -> None:
        """Print what effects had printed by the time of the program's next write, or of the event `before`."""
        if self.replaying and not self.stopped:
            for event in self.printed.due(writes, before, self.replayer.order.done.__contains__):
                with unrecorded():
                    self.output.print(to_bytes(event.payload), "direct" in event.payload)

    def _granted(self, turn: Wait, marks: Payload) -> None:
        if not self.gate.scheduler.order.live:
            if turn.timed_out and turn.delay:
                turn.lane.skipped += turn.delay
                self.readings.skip_to(turn.deadline)
            if turn.event is not None and (turn.key is not None or turn.kind != "effect"):
                if turn.kind != "effect" and "error" in turn.event.payload:
                    turn.error = values.load(turn.event.payload["error"])
                self._echo(before=turn.event.seq)
                self.replayer.advanced()
        super()._granted(turn, marks)

    def _bounds(self) -> Bounds:
        settled_when_recorded = self.replaying and self.replayer.order.head is not None and not self.index.overlapped
        return timing.LONG_BOUNDS if settled_when_recorded and self.gate.scheduler.waiting else super()._bounds()

    def _quiet(self, seconds: float) -> None:
        self._stuck.check(seconds)

    def _reach_end(self) -> None:
        """The program has used up a session that was cut short."""
        self._echo(before=float("inf"))
        self._at_end = True
        self.stop()

    def _judge(self, ending: str | None, *, compare_ending: bool) -> Outcome:
        if not self.stopped:
            self._echo(before=float("inf"))
            self.replayer.check_unused()
            if compare_ending:
                verdict.check_ending(self.replayer, ending)
            verdict.check_other_endings(self.replayer)
        outcome = verdict.outcome_of(self.replayer)
        outcome.stopped_at_end = self._at_end
        if outcome.ok:
            outcome.notices = list(verdict.notices(self.replayer, self.printed))
        else:
            verdict.explain(self.replayer, outcome)
        return outcome
