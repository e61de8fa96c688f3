"""A run: one execution of a program, which is being recorded, replayed, or replayed until it forks.

A run with a journal writes a session. A run with a replayer reads one. A fork has both, and its journal opens when
it goes live.
"""

import os
from collections.abc import Callable, Sequence
from copy import deepcopy
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, TypeVar

from retape.base import frames, machine
from retape.base.settings import Settings
from retape.engine.core.matching import Call
from retape.engine.core.turns import ArrivalOrder, Turn, Unwind
from retape.engine.effect import Answer, Effect
from retape.engine.record.journal import Entry, Journal
from retape.engine.runtime import lanes, watchdog
from retape.engine.runtime.gate import Gate
from retape.engine.runtime.lanes import Lane
from retape.engine.runtime.outcome import Mode, Outcome
from retape.engine.runtime.readings import Readings
from retape.model import effects, values
from retape.model.effects import Family
from retape.model.event import MAIN_LANE, Category, Event
from retape.model.frozen import Payload, freeze, printable, to_bytes
from retape.model.manifest import Hazard, Manifest, Session, State
from retape.model.redaction import Redactor
from retape.store.writer import SessionWriter

if TYPE_CHECKING:
    from retape.engine.replay.fork import Fork
    from retape.engine.replay.replayer import Replayer

T = TypeVar("T")

_MOST_HAZARDS = 50
_SECONDS_UNCOMMITTED = 0.05


class Run:
    def __init__(
        self,
        manifest: Manifest,
        settings: Settings,
        warn: Callable[[str], None],
        session: Session | None = None,
        mode: Mode = "strict",
    ) -> None:
        self.capture = manifest.capture
        self.settings = settings
        self.warn = warn
        self.redactor = Redactor(manifest.redaction)
        self.redactor.learn_environment(os.environ)
        self.root = os.getcwd()
        self.main = Lane(self, MAIN_LANE)
        self.journal: Journal | None = None
        self.replayer: Replayer | None = None
        if session is not None:
            # Half of the engine, which a recording need not load.
            from retape.engine.replay import replayer, verdict

            self.replayer = replayer.Replayer(self, session, mode, settings.ignore)
            self._judge = verdict.judge
        self.fork: Fork | None = None
        self.gate = Gate(self.replayer.order if self.replayer else ArrivalOrder(), self._note_turn)
        recorded = self.replayer.index.kept[effects.READINGS] if self.replayer else []
        self.readings = Readings(recorded, manifest.started, self.gate.lock, self.commit)
        self.closed = False
        # It cannot go on, and its lanes are being unwound.
        self.stopped = False
        self.has_children = False
        self.hazards: dict[tuple[str, str], Hazard] = {}
        # The environment variables that the program has read, with the values that it got.
        self.variables: dict[str, str] = {}
        # What seams keep for the length of the run, each under its own key.
        self.state: dict[object, Any] = {}
        self.on_stop: list[Callable[[], object]] = []
        self.on_finish: list[Callable[[], None]] = []
        # Each gives a seq that a fork must not share its parent's events beyond.
        self.fork_limits: list[Callable[[], int]] = []
        self.on_event: Callable[[Event], None] | None = None
        # Prints for a replayed effect: through `sys.stdout`, or directly as a child process does.
        self.print: Callable[[bytes, bool], None] = lambda data, direct: None
        self._at_end = False
        self._began_effect = False
        self._commit_due = 0.0
        self._writes = 0
        self._unwritten: list[bytes] = []
        self.pass_through_names = (*manifest.capture.pass_through, *settings.pass_through)
        self.gate.watchdog.bounds, self.gate.on_idle = self._bounds, self._commit_if_due
        if self.replayer is not None:
            self.gate.watchdog.on_quiet = self.replayer.on_quiet

    def record_into(self, writer: SessionWriter) -> Journal:
        self.journal = Journal(writer, self.redactor, self.warn)
        if self.replayer is None:
            self.readings.go_live(0, int)
        return self.journal

    @property
    def replaying(self) -> bool:
        return self.journal is None

    @property
    def offline(self) -> bool:
        return self.journal is None or self.stopped

    @property
    def can_go_live(self) -> bool:
        return self.fork is not None and self.journal is None

    def may_go_live(self, effect: Effect) -> bool:
        return self.fork is not None and self.fork.allows_live(effect.family)

    def _bounds(self) -> tuple[float, float] | None:
        if self.replaying and self.replayer is not None:
            return self.replayer.bounds()
        return watchdog.SHORT if self.gate.waiting else None

    def passes_through(self, *names: str) -> bool:
        """Each pattern is a host, a program, a native client, or a tool with or without its module."""
        patterns = self.pass_through_names
        return any(
            fnmatchcase(name, p) or p.endswith(f":{name}") for p in patterns for name in names if not name.isdigit()
        )

    def with_secrets(self, lane: Lane, value: Any) -> Any:
        """What is about to leave the process, with a fork's placeholders turned back into secrets."""
        if self.fork is None:
            return value
        if type(value) is str:
            return self.fork.restore(lane, value)
        if type(value) is bytes:
            return self.fork.restore(lane, value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if type(value) not in (list, tuple, dict):
            return value
        old = list(value.values() if type(value) is dict else value)
        new = [self.with_secrets(lane, item) for item in old]
        # The program's own containers stay its own, unless one held a placeholder.
        if all(
            one is other or (type(one) in (str, bytes) and one == other) for one, other in zip(old, new, strict=True)
        ):
            return value
        return dict(zip(value, new, strict=True)) if type(value) is dict else type(value)(new)

    def pass_through(self, lane: Lane, call: Callable[[], T]) -> T:
        """Make a call for real in both modes, after any sleep that the replay skipped: its server may need the time."""
        seconds, lane.skipped = lane.skipped, 0.0
        with self.gate.outside(lane, busy=True), lanes.unrecorded():
            machine.sleep(seconds)
            return call()

    # Effects

    def start(self, lane: Lane, family: Family, payload: Payload, blank: tuple[Answer, ...] = ()) -> Effect:
        """Begin an effect. `blank` is what a lenient replay answers when the session has nothing like it."""
        effect = Effect(lane, family, blank)
        kind = f"{family.name}:{family.start}"
        if location := lane.waiting_at[0] if lane.waiting_at else frames.location() or lane.origin:
            payload = {**payload, "location": location}
        payload = freeze(self.redactor.data(payload))
        with self.gate.lock:
            if self.replayer is not None and not self.stopped:
                call = Call(lane.name, kind, payload)
                binding = self.fork.bind(lane, family, call) if self.fork else self.replayer.bind(lane, call)
                if binding is not None:
                    effect.replay(binding.recorded, ordered=binding.ordered)
                if self.fork is not None:
                    self.fork.track(effect)
                effect.live = binding is None
            else:
                effect.live = True
            if self.stopped:
                raise Unwind
            lane.skipped = 0.0
            if self.journal is not None:
                self._drain()
                effect.seq = self.journal.next_seq
                if not payload.get("background"):
                    lane.last_effect = effect.seq
                entry = Entry(kind, family.category, lane.name, payload)
                entry.correlation = f"{effects.PREFIX}{effect.seq}"
                self.journal.add(entry)
                # If the program dies in a call that may have changed the world, the session has to show that it began.
                self._began_effect |= family is not effects.LLM
            self.gate.dispatch()
        if effect.recorded is not None:
            self.reached(effect.recorded.start)
        return effect

    def reached(self, event: Event | None) -> None:
        """The program has come to a recorded event, and its own frames are on the stack."""
        if self.on_event is not None and event is not None:
            self.on_event(event)

    def add(self, entry: Entry) -> None:
        with self.gate.lock:
            if self.journal is not None and not self.closed:
                self.journal.add(entry)

    def note(self, lane: Lane, type: str, category: Category, payload: Payload, correlation: str | None = None) -> None:
        """Add an event that is no effect, and that a replay neither expects nor compares."""
        entry = Entry(type, category, lane.name, payload)
        entry.correlation = correlation
        self.add(entry)

    def note_custom(self, event: Event, recorder: int) -> None:
        """Add an event of the program's own. It is renumbered, and so is its cause."""
        with self.gate.lock:
            if self.journal is not None:
                numbers = self.state.setdefault((Event, recorder), {})
                numbers[event.seq] = self.journal.next_seq
                # Thawed, since what is frozen counts as redacted.
                entry = Entry(
                    event.type, event.category, event.lane, deepcopy(event.payload), numbers.get(event.caused_by)
                )
                entry.correlation, entry.duration = event.correlation_id, event.duration
                self.add(entry)
                self.commit()

    def commit(self) -> None:
        if self.journal is not None:
            with self.gate.lock:
                if not self.closed:
                    self._began_effect, self._commit_due = False, machine.monotonic() + _SECONDS_UNCOMMITTED
                    self._drain()
                    self.journal.commit()

    def commit_soon(self) -> None:
        """In case nothing more comes. Whoever kills a program whose stream has stalled wants to see how far it got."""
        if self.journal is not None:
            self.gate.watchdog.set_alarm(2 * _SECONDS_UNCOMMITTED, self.commit)

    def _commit_if_due(self) -> None:
        """Only a finished effect has to be committed at once. The rest goes in when the program has to wait anyway.

        So a burst of calls costs one commit, and a fast stream a few.
        """
        if self.journal is not None and (self._began_effect or machine.monotonic() > self._commit_due):
            self.commit()

    def _drain(self) -> None:
        for lane, payload in self.readings.drain():
            self.add(Entry(effects.READINGS, "system", lane, payload))
        if self._unwritten:
            entry = Entry(effects.OUTPUT, "system", MAIN_LANE, {})
            entry.stream, entry.data, self._unwritten = "output", b"".join(self._unwritten), []
            self.add(entry)

    def _note_turn(self, turn: Turn, marks: Payload) -> None:
        if self.journal is None:
            return
        payload: Payload = {"kind": turn.kind, **marks}
        if turn.name:
            payload["name"] = turn.name
        if turn.value:
            payload["value"] = turn.value
        if turn.timed_out:
            payload["timed_out"] = True
        if turn.error is not None:
            payload["error"] = values.dump(turn.error, deep_errors=False)[0]
        self.add(Entry(effects.TURN, "system", turn.lane.name, freeze(payload) if turn.error is None else payload))

    # Output

    def printing(self, data: bytes) -> None:
        """The program is about to write this to standard output."""
        with self.gate.lock:
            self.echo(before=-1)
            self._writes += 1
            if self.journal is not None:
                self._unwritten.append(data)
                if len(self._unwritten) >= 4096:
                    self.commit()
            elif self.replayer is not None:
                self.replayer.output.own.append(data)

    def printed_inside(self, seq: int, data: bytes, *, direct: bool = False) -> None:
        """The effect that started at `seq` has written this to standard output."""
        with self.gate.lock:
            payload = {"effect": seq, "at": self._writes} | ({"direct": True} if direct else {})
            last = self.journal.last if self.journal else None
            if last is not None and last.type == effects.OUTPUT and last.payload == payload:
                last.data = (last.data or b"") + data
            else:
                entry = Entry(effects.OUTPUT, "system", MAIN_LANE, payload)
                entry.stream, entry.data = ("output", *payload.values()), data
                # Bytes held back would lose their place among the program's own writes.
                entry.last = True
                self.add(entry)

    def echo(self, *, before: float) -> None:
        """Print what replayed effects had printed by now."""
        replayer = self.replayer
        if replayer is None or self.journal is not None or self.stopped:
            return
        writes = self._writes if before < 0 else -1
        for event in replayer.output.due(writes, before, replayer.order.done.__contains__):
            with lanes.unrecorded():
                self.print(to_bytes(event.payload), "direct" in event.payload)

    # What cannot be replayed

    def hazard(self, lane: Lane, kind: Any, what: str, remedy: str) -> None:
        key = (kind, what := self.redactor.text(printable(what)))
        if self.journal is not None and key not in self.hazards and len(self.hazards) < _MOST_HAZARDS:
            self.hazards[key] = Hazard(kind=kind, what=what, location=frames.location() or lane.origin, remedy=remedy)
            with self.gate.lock, lanes.unrecorded():
                self.journal.describe(hazards=tuple(self.hazards.values()))

    def lost(self, lane: Lane, problems: Sequence[str]) -> None:
        for problem in problems[:3]:
            self.hazard(lane, "value", problem, "A replay gets a stand-in. Return plain data or a dataclass instead.")

    def refuse_on_replay(self, lane: Lane, kind: Any, what: str, remedy: str) -> None:
        """The program reaches outside in a way that no seam understands: named when live, refused on replay."""
        with self.gate.lock:
            if self.replaying and self.replayer is not None and not lane.background:
                detail = f"the program {self.redactor.text(printable(what))}, and a replay is offline\n{remedy}"
                self.replayer.refuse(lane, "event_unexpected", detail)
        if self.stopped:
            raise Unwind
        if self.replaying:
            raise ConnectionRefusedError("retape: a replay is offline")
        if not lane.background:
            self.hazard(lane, kind, what, f"A replay refuses this. {remedy}")

    # The end

    def stop(self) -> None:
        if not self.stopped:
            self.stopped = True
            self.gate.release(failed=True)
            for callback in self.on_stop:
                callback()

    def stop_at_end(self) -> None:
        """The replay has used up a session that was cut short."""
        if self.fork is not None and self.can_go_live:
            self.fork.go_live()
        else:
            self.echo(before=float("inf"))
            self._at_end = True
            self.stop()

    def finish(self, error: BaseException | None = None, *, compare_ending: bool = True) -> Outcome:
        """Close the run. `error` is the exception that ended the program, if one did."""
        with self.gate.lock, lanes.unrecorded():
            for callback in self.on_finish:
                callback()
            ending = None if error is None or self.stopped else self._ending(error)
            outcome = Outcome(stopped_at_end=self._at_end)
            if self.fork is not None and self.journal is None and not self.stopped:
                self.fork.go_live(at_exit=True)
            if self.replayer is not None:
                self._judge(self, self.replayer, outcome, ending, compare_ending=compare_ending)
            if self.journal is not None:
                self._drain()
                self.closed = True
                cut = self.stopped or isinstance(error, KeyboardInterrupt) or type(error).__name__ == "CancelledError"
                state: State = "interrupted" if cut else "complete"
                outcome.recorded = self.journal.close(
                    state, error=ending, ended=machine.wall(), hazards=tuple(self.hazards.values())
                )
            self.closed = True
            self.gate.release(failed=False)
        return outcome

    def _ending(self, error: BaseException) -> str | None:
        if isinstance(error, SystemExit):
            return None
        data = values.dump(error, deep_errors=False)[0]
        return self.redactor.text(f"{type(error).__qualname__}: {data['message']}".removesuffix(": "))[:2000]
