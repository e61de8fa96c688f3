"""The run that replays a session up to some point, then goes live and records a new one.

The new session shares the parent's events up to the first that the replay has not used. Anything used beyond that
point is written again, renumbered. An effect that began before the fork keeps its recorded answers, so nothing
before that point runs again, unless the recording has no answer for it at all.
"""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakSet

from msgspec.structs import replace

from retape.base import permits
from retape.base.addresses import Address
from retape.base.settings import Settings
from retape.engine import timing
from retape.engine.core.fork_order import SlowLast, UntilSwap
from retape.engine.core.matching import Call
from retape.engine.core.order import ArrivalOrder
from retape.engine.core.recorded_order import RecordedOrder
from retape.engine.core.session_index import RecordedEffect
from retape.engine.core.swaps import Swaps
from retape.engine.record.journal import Entry
from retape.engine.replay import budget, faults, verdict
from retape.engine.replay.plan import SECRET, UNCHANGED, Plan, check_inherited, fork_point
from retape.engine.replay.replacing import replaced
from retape.engine.replay.replayer import Binding, named, where
from retape.engine.replay.run import Replay
from retape.engine.replay.source import RecordedSource
from retape.engine.run import Warn
from retape.engine.runtime.answers import Answer, Receipt, Source
from retape.engine.runtime.lanes import Lane, Unwind, unrecorded
from retape.engine.runtime.outcome import Code, Divergence, Outcome, divergence
from retape.model import effects, folders
from retape.model.errors import RetapeError
from retape.model.event import MAIN_LANE, Event
from retape.model.frozen import Payload, sorted_json, to_bytes
from retape.model.manifest import Manifest, Session
from retape.model.redaction import PLACEHOLDER, placeholder
from retape.store.store import Store
from retape.wire import changes
from retape.wire.prices import Prices

_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
# Of two requests that are compared to find the nearest.
_COMPARED_BYTES = 2000


class _ForkSource(RecordedSource):
    """Once the fork is live, an effect that the recording never answered is made for real, if it `may_go_live`."""

    may_go_live = True
    _given_time = False

    def begin(self, receipt: Receipt) -> None:
        receipt.live = self.live
        if not self.live:
            super().begin(receipt)

    def granted(self, receipt: Receipt) -> None:
        self.may_go_live = False
        super().granted(receipt)

    def _without_answer(self, receipt: Receipt, cancel: Event | None) -> None:
        if self._run.replaying:
            super()._without_answer(receipt, cancel)
        elif cancel is not None and self.recorded is not None and not self._given_time:
            # The recording gave up on this call. The program gets as long to do so, before the call is made again.
            self._given_time = True
            seconds = cancel.timestamp - self.recorded.start.timestamp + timing.PATIENCE
            with unrecorded():
                sys.modules["asyncio"].get_running_loop().call_later(seconds, self._offer, receipt)
        elif self.may_go_live:
            self.live = receipt.live = receipt.turn.ready = True
        else:
            super()._without_answer(receipt, cancel)

    def answers_cancel(self) -> bool:
        if not self._run.replaying and not super().answers_cancel():
            self._answers.clear()
        return not self._run.replaying or super().answers_cancel()

    def compare(self, lane: Lane, type: str, payload: Payload) -> None:
        if not self.live and (type.endswith(":send") or super().answers_cancel()):
            super().compare(lane, type, payload)


class Fork(Replay):
    _goes_live = True

    def __init__(
        self,
        session: Session,
        settings: Settings,
        warn: Warn,
        plan: Plan,
        store: Store,
        manifest: Manifest,
        *,
        bundle: bool = False,
    ) -> None:
        """`manifest` is the new session's. It is captured and redacted as its parent was."""
        self._plan = plan
        super().__init__(session, settings, warn, bundle=bundle)
        parent = session.manifest
        check_inherited(parent, self.trust)
        self._own_changes = [*map(changes.parse, plan.changes)]
        self.changes, self.sealed = [*self.changes, *self._own_changes], plan.sealed
        every = (*parent.capture.changes, *map(self._redacted, self._own_changes))
        capture = replace(parent.capture, foreign=self.trust.foreign, changes=every)
        paths = folders.joined(manifest.environment.paths, parent.environment.paths)
        self._new = manifest.with_(
            format_version=parent.format_version,
            capture=capture,
            environment=replace(manifest.environment, paths=paths),
            redaction=parent.redaction,
            agent=parent.agent,
            entry=parent.entry,
            hidden=parent.hidden,
        )
        self._store = store
        self._point = point = fork_point(session, plan)
        changed = point is not None and plan.result is not UNCHANGED
        self._replacement = (
            replaced(self.index.by_start[point.seq], plan.result, plan.at) if point and changed else None
        )
        if point is not None and plan.variation.fault is not None:
            self._replacement = faults.faulted(self.index.by_start[point.seq], plan.variation.fault)
        self._missed: list[str] = []
        self._prices = Prices(settings.prices)
        self._ledger = plan.budget and budget.Ledger(plan.budget, self._prices)
        if self._ledger is not None:
            # Later, the import could wait for one of the program's own.
            import genai_prices  # noqa: F401
        self._reachable: set[str] = set()
        # Each gives a seq beyond which the parent's events must not be shared.
        self.limits: list[Callable[[], int]] = []
        self._sources: WeakSet[_ForkSource] = WeakSet()
        self._lanes: WeakSet[Lane] = WeakSet()
        self._numbers: dict[int, int] = {}
        self._dropped: set[int] = set()
        self._not_restored: set[str] = set()
        self._cause: Divergence | None = None
        self.readings.remember_served()
        self.replayer.on_divergence = self._on_divergence
        for recorded in self.index.by_start.values():
            if self.replayer.cut_short and not recorded.finished and recorded.start.type != "process:spawn":
                # The crash cut this answer short, so the program gets none of it, and asks again when it resumes.
                self._dropped.update(event.seq for event in recorded.events)
                self.replayer.order.finish(recorded.events)
                recorded.events = []

    def _make_order(self) -> RecordedOrder:
        seed = self._plan.variation.order
        self._swaps = Swaps(self.index).of(seed) if seed else []
        return UntilSwap(self.index, self._swaps) if self._swaps else super()._make_order()

    def _quiet(self, seconds: float) -> None:
        order = self.replayer.order
        return self._go_live() if isinstance(order, UntilSwap) and order.departed else super()._quiet(seconds)

    def _redacted(self, change: changes.Change) -> str:
        value = self.redactor.data(change.value, str(change.steps[-1]))
        text = change.text if value == change.value else sorted_json(value).decode()
        return f"{'+' * change.adds}{change.path}={text}"

    def renumber(self, seq: int) -> int:
        """An event's seq in the new session, given its seq in the parent."""
        return self._numbers.get(seq, seq)

    def source_for(self, lane: Lane, family: effects.Family, request: Payload, blank: Sequence[Answer]) -> Source:
        call = Call(lane.name, f"{family.name}:{family.start}", request, self.manifest)
        binding = self._bind(lane, call) if self.replaying else None
        if binding is None and self._plan.keep_tools and family is not effects.LLM and not self.stopped:
            binding = self._keep(lane, family, call)
        if self.sealed and family is effects.LLM:
            self._allow_host_of(request["url"])
        if binding is None:
            return self._paid(lane, request) if family is effects.LLM else Source()
        source = _ForkSource(self.replayer, family, binding, blank)
        source.may_go_live = not self._plan.keep_tools or family in (effects.LLM, effects.INPUT)
        if self.replaying:
            self._sources.add(source)
            self._lanes.add(lane)
        return source

    def _allow_host_of(self, url: str) -> None:
        if url not in self._reachable:
            self._reachable.add(url)
            with unrecorded():
                for one in (url, *(value for name, value in os.environ.items() if name.lower() in _PROXIES and value)):
                    with suppress(ValueError):
                        parts = urlsplit(one if "://" in one else f"http://{one}")
                        host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
                        permits.allow_host(str(Address(host, port)))

    def _paid(self, lane: Lane, request: Payload) -> Source:
        if self._ledger is None or self.stopped:
            return Source()
        with unrecorded():
            model, why = request.get("model"), self._ledger.refusal()
            if why is None and model and not self._prices.knows(model, request["url"]):
                why = budget.unpriced(model)
        if why is not None:
            self._halt(divergence("event_unexpected", where(lane), type=budget.SPENT, detail=why))
        return budget.PaidSource(self._ledger, request)

    def altered(self, lane: Lane, change: changes.Change) -> None:
        """The fork goes live here, even if the path is one that a replay ignores."""
        with self.gate.lock:
            if self.replaying and any(change is own for own in self._own_changes):
                expected = self.replayer.matcher.expected(lane.name)
                place: Payload = {"seq": expected and expected.start.seq, "type": "llm:request", "path": change.path}
                self.replayer.diverge(divergence("event_payload_mismatch", where(lane), detail="--set", **place))

    def refuse(self, lane: Lane, code: Code, detail: str) -> None:
        with self.gate.lock:
            if not self.sealed or code != "event_unexpected":
                super().refuse(lane, code, detail)
            elif not self.stopped:
                detail = detail.replace("a replay is offline", "these forks reach only the model's host")
                self._halt(divergence(code, where(lane), detail=detail))

    def _bind(self, lane: Lane, call: Call) -> Binding | None:
        """As a replay does, but go live at the point that the plan names."""
        matcher, head = self.replayer.matcher, self.replayer.order.head
        recorded = matcher.find(call, self.index.by_start.get(head.seq) if head else None)
        recorded = recorded or matcher.expected(lane.name)
        if recorded is not None and recorded.start is self._point:
            if self._replacement is None:
                self._go_live()
            elif matcher.alike(recorded, call):
                recorded.taken_by = lane.name
                self._go_live()
                return Binding(self._replacement)
        return self.replayer.bind(lane, call) if self.replaying else None

    def _keep(self, lane: Lane, family: effects.Family, call: Call) -> Binding | None:
        """With `keep_tools`, the live part too gets its answers from the recording, except from the model."""
        same = self.replayer.matcher.identical(call)
        recorded = next((one for one in same if one.taken_by is None), same[-1] if same else None)
        if recorded is not None and (family is not effects.INPUT or recorded.taken_by is None):
            recorded.taken_by = lane.name
            return Binding(recorded)
        if call.payload.get("background"):
            return Binding(None)
        if family is effects.INPUT:
            return None
        name, on_miss = named(call.type, call.payload), self._plan.on_miss
        if on_miss == "live":
            self._missed.append(name)
            # Nothing says where a tool needs to connect to.
            with unrecorded():
                permits.allow_everything()
            return None
        if on_miss == "nearest" and (recorded := self._nearest(call)) is not None:
            self._missed.append(name)
            recorded.taken_by = lane.name
            return Binding(recorded)
        lack = " at all" if on_miss == "nearest" else " with these arguments"
        detail = f"the recording does not hold {name}{lack}, and nothing but the model is live without --on-miss live"
        self._halt(divergence("event_unexpected", where(lane), type=call.type, observed=call.compared, detail=detail))
        return None

    def _nearest(self, call: Call) -> RecordedEffect | None:
        """Of the calls to the same tool, program or address, the one most like it. An unused one wins a tie."""
        matcher = self.replayer.matcher

        def likeness(recorded: RecordedEffect) -> tuple[float, bool]:
            sides = (effects.compared(payload) for payload in (recorded.start.payload, call.payload))
            old, new = (sorted_json(side.get("arguments", side))[:_COMPARED_BYTES] for side in sides)
            return SequenceMatcher(None, old, new).ratio(), recorded.taken_by is None

        return max(
            (one for one in self.index.by_start.values() if matcher.alike(one, call)), key=likeness, default=None
        )

    def _reach_end(self) -> None:
        if self.replaying:
            self._go_live()
        else:
            super()._reach_end()

    def _judge(self, ending: str | None, *, compare_ending: bool) -> Outcome:
        if self.replaying and not self.stopped:
            self._go_live(at_exit=True)
        outcome = verdict.outcome_of(self.replayer)
        outcome.parted, outcome.missed = self._cause, self._missed
        return outcome

    def with_secrets(self, lane: Lane, value: Any, *, required: bool = True) -> Any:
        if type(value) is str:
            return self._restore(lane, value, required)
        if type(value) is bytes:
            return self._restore(lane, value.decode(errors="surrogateescape"), required).encode(
                errors="surrogateescape"
            )
        if type(value) not in (list, tuple, dict):
            return value
        old = list(value.values() if type(value) is dict else value)
        new = [self.with_secrets(lane, item, required=required) for item in old]
        # The program's own containers are kept, unless one held a placeholder.
        if all(a is b or (type(a) in (str, bytes) and a == b) for a, b in zip(old, new, strict=True)):
            return value
        return dict(zip(value, new, strict=True)) if type(value) is dict else type(value)(new)

    def _on_divergence(self, found: Divergence) -> bool:
        if not self.replaying or (found.type or "").endswith(":send"):
            return False
        if self._replacement is not None and self._point is not None:
            self.warn(f"The run parted from the recording before event {self._point.seq}, whose result was to change.")
            return False
        self._cause = found
        self._go_live()
        return True

    def _halt(self, found: Divergence) -> None:
        self.replayer.divergences.append(found)
        self.stop()

    def _restore(self, lane: Lane, text: str, required: bool) -> str:
        """Put secrets from the environment in place of placeholders, or stop the run rather than send one."""
        for name in {found[1] for found in PLACEHOLDER.finditer(text)}:
            if not required and name not in os.environ:
                if name not in self._not_restored:
                    self._not_restored.add(name)
                    self.warn(f"The fork goes on without the secret {name}, which the session does not hold.")
                continue
            value = os.environ.get(name) or os.environ.get(name.upper())
            if not value or PLACEHOLDER.search(value):
                detail = f"the fork would send the placeholder for the secret {name}. Set {name.upper()} to its value."
                with self.gate.lock:
                    self._halt(divergence("event_unexpected", where(lane), type=SECRET, lane=lane.name, detail=detail))
                raise Unwind
            self.redactor.learn(name, value)
            text = text.replace(placeholder(name), value)
        return text

    def _go_live(self, *, at_exit: bool = False) -> None:
        replayer = self.replayer
        index, done = replayer.index, replayer.order.done - self._dropped
        prefix = next((step.seq for step in index.steps if step.seq not in done), len(index.events))
        prefix = min([prefix, *(limit() for limit in self.limits)])
        # Some of a chunk's bytes may be stored with a later event, and the shared part must not lose them.
        prefix = min([prefix, *(recorded.owes_past(prefix) for recorded in index.by_start.values())])
        manifest = self._new.with_(parent=replayer.manifest.id, forked_at=prefix)
        try:
            shared = replayer.manifest.id in self._store and self._is_stored_parent()
            writer = self._store.create(manifest, parent=replayer.manifest.id if shared else None, prefix=prefix)
            if not shared:
                writer.append(index.events[:prefix])
        except RetapeError as error:
            self.warn(f"The fork cannot be stored: {error}")
            self._halt(divergence("event_unexpected", [], detail=f"the fork cannot be stored: {error}"))
            return
        self.hazards.found = {(hazard.kind, hazard.what): hazard for hazard in manifest.hazards}
        self._write_to(writer)
        journal, numbers, renumber = self.commits.journal, self._numbers, self.renumber
        echoed = {event.seq for event in self.printed.echoed}
        for event in index.events[prefix:]:
            if event.seq in done or event.seq in echoed or event.type in (effects.ENVIRONMENT, effects.FILE_HASH):
                numbers[event.seq] = journal.next_seq
                journal.add(self._copy(event))
        restart = Entry(effects.OUTPUT, "system", MAIN_LANE, {"restart": True})
        restart.stream, restart.data = "output", b"".join(self.printed.own)
        journal.add(restart)
        for source in self._sources:
            if source.recorded is not None and source.ordered:
                source.seq = renumber(source.recorded.start.seq)
        for lane in self._lanes:
            lane.last_effect = renumber(lane.last_effect)
        self.readings.go_live(prefix, renumber)
        for went_live in list(self.on_live):
            went_live(prefix)
        if not at_exit:
            self.gate.switch(SlowLast(index, self._swaps) if self._swaps else ArrivalOrder())

    def _is_stored_parent(self) -> bool:
        return self._store.manifest(self.replayer.manifest.id).integrity == self.replayer.manifest.integrity

    def _copy(self, event: Event) -> Entry:
        renumber = self.renumber
        payload = {key: value for key, value in event.payload.items() if key not in ("size", "text", "base64")}
        caused_by = None if event.caused_by is None else renumber(event.caused_by)
        entry = Entry(event.type, event.category, event.lane, event.payload, caused_by)
        entry.time, entry.duration, entry.correlation = event.timestamp, event.duration, event.correlation_id
        if recorded := self.replayer.index.effect_of(event):
            entry.correlation = f"{effects.PREFIX}{renumber(recorded.start.seq)}"
            step, binary = effects.step_of(event), len(payload) < len(event.payload)
            if binary and caused_by is not None and step not in effects.OUTGOING:
                entry.payload, entry.data = recorded.payload(event), recorded.data(event) if step == "chunk" else None
        elif "effect" in payload:
            entry.payload, entry.data = {**payload, "effect": renumber(payload["effect"])}, to_bytes(event.payload)
        return entry
