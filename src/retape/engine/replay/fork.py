"""A fork: a replay that goes live part-way, and from there records a new session.

The new session shares the parent's events up to the first that the replay has not used. Anything used beyond that
point is written again, renumbered. An effect that began before the fork keeps its recorded answers, so nothing
before that point runs again, unless the recording has no answer for it at all.
"""

import os
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

from retape.engine.core.matching import Call
from retape.engine.core.session_index import RecordedEffect, SessionIndex
from retape.engine.core.turns import ArrivalOrder, Unwind
from retape.engine.effect import Effect
from retape.engine.record.journal import Entry
from retape.engine.replay.replacing import replaced
from retape.engine.replay.replayer import Binding, Replayer, where
from retape.engine.runtime.lanes import Lane
from retape.engine.runtime.outcome import Divergence, divergence
from retape.model import effects
from retape.model.errors import InvalidInput, RetapeError
from retape.model.event import MAIN_LANE, Event
from retape.model.frozen import to_bytes
from retape.model.manifest import Manifest, Session
from retape.model.redaction import PLACEHOLDER, placeholder
from retape.store.store import Store

if TYPE_CHECKING:
    from retape.engine.run import Run

UNCHANGED: Any = ...


class Plan(NamedTuple):
    at: int | None = None
    result: Any = UNCHANGED
    keep_tools: bool = False


def fork_point(session: Session, plan: Plan) -> Event | None:
    """The start of the effect that `at` belongs to, or of the first one after it."""
    starts = [event for event in session.events if effects.is_start(event)]
    if plan.at is None:
        if plan.result is not UNCHANGED:
            raise InvalidInput(f"a result needs the event that it replaces: add --at. {_choices(starts)}")
        return None
    if not 0 <= plan.at < len(session.events):
        raise InvalidInput(f"the session has events 0 to {len(session.events) - 1}, not {plan.at}. {_choices(starts)}")
    event = session.events[plan.at]
    if effects.is_effect(event):
        return event if event.caused_by is None else session.events[event.caused_by]
    if plan.result is not UNCHANGED:
        raise InvalidInput(
            f"event {plan.at} ({event.type}) is not part of a call, so it has no result. {_choices(starts)}"
        )
    return next((start for start in starts if start.seq > plan.at), None)


def check_plan(session: Session, plan: Plan) -> None:
    """Raise InvalidInput if the fork could not follow this plan."""
    point = fork_point(session, plan)
    if point is not None and plan.result is not UNCHANGED:
        replaced(SessionIndex(session.events).by_start[point.seq], plan.result)


def _choices(starts: list[Event]) -> str:
    listed = ", ".join(f"{start.seq} ({start.type})" for start in starts[:12])
    return f"Calls start at {listed}{', …' * (len(starts) > 12)}" if starts else "It has no calls."


class Fork:
    def __init__(self, run: "Run", session: Session, plan: Plan, store: Store, manifest: Manifest) -> None:
        assert run.replayer is not None
        self._run = run
        self._replayer: Replayer = run.replayer
        self._plan = plan
        self._store = store
        self._manifest = manifest
        self._point = fork_point(session, plan)
        self._replacement: RecordedEffect | None = None
        if self._point is not None and plan.result is not UNCHANGED:
            self._replacement = replaced(self._replayer.index.by_start[self._point.seq], plan.result)
        self._effects: WeakSet[Effect] = WeakSet()
        self._lanes: WeakSet[Lane] = WeakSet()
        self._numbers: dict[int, int] = {}
        self._dropped: set[int] = set()
        self.cause: Divergence | None = None
        run.fork = self
        run.readings.remember_served()
        self._replayer.on_divergence = self._on_divergence
        for recorded in self._replayer.index.by_start.values():
            if self._replayer.cut_short and not recorded.finished and recorded.start.type != "process:spawn":
                # The crash cut this answer short, so the program gets none of it, and asks again when it resumes.
                self._dropped.update(event.seq for event in recorded.events)
                self._replayer.order.finish(recorded.events)
                recorded.events = []

    def renumber(self, seq: int) -> int:
        """An event's seq in the new session, given its seq in the parent."""
        return self._numbers.get(seq, seq)

    def allows_live(self, family: effects.Family) -> bool:
        return not self._plan.keep_tools or family in (effects.LLM, effects.INPUT)

    def track(self, effect: Effect) -> None:
        if self._run.replaying:
            self._effects.add(effect)
            self._lanes.add(effect.lane)

    def bind(self, lane: Lane, family: effects.Family, call: Call) -> Binding | None:
        """None means that the call is to be made for real."""
        matcher = self._replayer.matcher
        if self._run.replaying:
            head = self._replayer.order.head
            recorded = matcher.find(call, self._replayer.index.by_start.get(head.seq) if head else None)
            recorded = recorded or matcher.expected(lane.name)
            if recorded is not None and recorded.start is self._point and self._replacement is not None:
                if matcher.alike(recorded, call):
                    recorded.taken_by = lane.name
                    self.go_live()
                    return Binding(self._replacement)
            elif recorded is not None and recorded.start is self._point:
                self.go_live()
            if self._run.replaying and (binding := self._replayer.bind(lane, call)) is not None:
                return binding
        if self._run.stopped or (family is effects.LLM or not self._plan.keep_tools):
            return None
        candidates = matcher.identical(call)
        recorded = next(
            (recorded for recorded in candidates if recorded.taken_by is None), candidates[-1] if candidates else None
        )
        if recorded is not None and (family is not effects.INPUT or recorded.taken_by is None):
            recorded.taken_by = lane.name
            return Binding(recorded)
        if call.payload.get("background"):
            return Binding(None)
        if not self.allows_live(family):
            name = f"{call.type} {effects.title(call.payload)}"
            detail = f"the recording does not hold {name} with these arguments, and --keep-tools runs nothing live"
            self._halt(
                divergence("event_unexpected", where(lane), type=call.type, observed=call.compared, detail=detail)
            )
        return None

    def _on_divergence(self, found: Divergence) -> bool:
        if not self._run.replaying or (found.type or "").endswith(":send"):
            return False
        if self._replacement is not None and self._point is not None:
            self._run.warn(
                f"The run parted from the recording before event {self._point.seq}, whose result was to change."
            )
            return False
        self.cause = found
        self.go_live()
        return True

    def _halt(self, found: Divergence) -> None:
        self._replayer.divergences.append(found)
        self._run.stop()

    def restore(self, lane: Lane, text: str) -> str:
        """Put secrets from the environment in place of placeholders, or stop the run rather than send one."""
        for name in {found[1] for found in PLACEHOLDER.finditer(text)}:
            value = os.environ.get(name) or os.environ.get(name.upper())
            if not value or PLACEHOLDER.search(value):
                detail = f"the fork would send the placeholder for the secret {name}. Set {name.upper()} to its value."
                with self._run.gate.lock:
                    self._halt(divergence("event_unexpected", where(lane), lane=lane.name, detail=detail))
                raise Unwind
            self._run.redactor.learn(name, value)
            text = text.replace(placeholder(name), value)
        return text

    def go_live(self, *, at_exit: bool = False) -> None:
        run, replayer = self._run, self._replayer
        index, done = replayer.index, replayer.order.done - self._dropped
        prefix = next((step.seq for step in index.steps if step.seq not in done), len(index.events))
        prefix = min([prefix, *(limit() for limit in run.fork_limits)])
        # A chunk may have handed bytes on to a later event, which the shared part must not lose.
        prefix = min([prefix, *(recorded.owes_past(prefix) for recorded in index.by_start.values())])
        manifest = self._manifest.with_(parent=replayer.manifest.id, forked_at=prefix)
        try:
            shared = replayer.manifest.id in self._store and self._is_stored_parent()
            writer = self._store.create(manifest, parent=replayer.manifest.id if shared else None, prefix=prefix)
            if not shared:
                writer.append(index.events[:prefix])
        except RetapeError as error:
            run.warn(f"The fork cannot be stored: {error}")
            self._halt(divergence("event_unexpected", [], detail=f"the fork cannot be stored: {error}"))
            return
        run.hazards = {(hazard.kind, hazard.what): hazard for hazard in manifest.hazards}
        journal = run.record_into(writer)
        numbers, renumber = self._numbers, self.renumber
        echoed = {event.seq for event in replayer.output.echoed}
        for event in index.events[prefix:]:
            if event.seq in done or event.seq in echoed or event.type in (effects.ENVIRONMENT, effects.FILE_HASH):
                numbers[event.seq] = journal.next_seq
                journal.add(self._copy(event))
        restart = Entry(effects.OUTPUT, "system", MAIN_LANE, {"restart": True})
        restart.stream, restart.data = "output", b"".join(replayer.output.own)
        journal.add(restart)
        for effect in self._effects:
            if effect.recorded is not None and effect.ordered:
                effect.seq = renumber(effect.recorded.start.seq)
        for lane in self._lanes:
            lane.last_effect = renumber(lane.last_effect)
        run.readings.go_live(prefix, renumber)
        if not at_exit:
            run.gate.switch(ArrivalOrder())

    def _is_stored_parent(self) -> bool:
        return self._store.manifest(self._replayer.manifest.id).integrity == self._replayer.manifest.integrity

    def _copy(self, event: Event) -> Entry:
        renumber = self.renumber
        payload = {key: value for key, value in event.payload.items() if key not in ("size", "text", "base64")}
        caused_by = None if event.caused_by is None else renumber(event.caused_by)
        entry = Entry(event.type, event.category, event.lane, event.payload, caused_by)
        entry.time, entry.duration, entry.correlation = event.timestamp, event.duration, event.correlation_id
        if recorded := self._replayer.index.effect_of(event):
            entry.correlation = f"{effects.PREFIX}{renumber(recorded.start.seq)}"
            step, binary = effects.step_of(event), len(payload) < len(event.payload)
            if binary and caused_by is not None and step not in effects.OUTGOING:
                entry.payload, entry.data = payload, recorded.data(event) if step == "chunk" else None
        elif "effect" in payload:
            entry.payload, entry.data = {**payload, "effect": renumber(payload["effect"])}, to_bytes(event.payload)
        return entry
