"""Events that the program declares and that a replay compares, as a workflow's are.

They come in series, each with a correlation id of its own. They need no turn, since code that repeats its effects
repeats them too. They are still compared, or a fork would share events that its code no longer produces.
"""

from collections import deque

from retape.engine.port import Local, Port, Unwind
from retape.engine.record.journal import Entry
from retape.engine.replay.fork import Fork
from retape.engine.replay.replayer import Replayer, where
from retape.engine.replay.run import Replay
from retape.engine.run import run_of
from retape.engine.runtime.outcome import divergence
from retape.model.compare import ABSENT, Difference
from retape.model.event import Category, Event
from retape.model.frozen import Payload, freeze


class _AllSeries(Local):
    """The ids that a run's series use, and the recorded events that they have yet to repeat."""

    def __init__(self, main: Port) -> None:
        self.left: dict[str, deque[Event]] = {}
        self._taken: set[str] = set()
        self._families: set[str] = set()
        self._run = run = run_of(main)
        if isinstance(run, Fork):
            end = len(run.index.events)
            run.limits.append(lambda: min((events[0].seq for events in self.left.values() if events), default=end))

    def take(self, prefix: str, name: str, lane: str) -> str:
        run, family = self._run, prefix.partition(":")[0] + ":"
        if isinstance(run, Replay) and family not in self._families:
            self._families.add(family)
            for event in run.index.events:
                if event.correlation_id is not None and event.correlation_id.startswith(family):
                    self.left.setdefault(event.correlation_id, deque()).append(event)
        if run.replaying:
            free = [key for key in self.left if key.startswith(prefix) and key not in self._taken]
            found = next((key for key in free if self.left[key][0].lane == lane), free[0] if free else None)
            name = name if found is None else found.removeprefix(prefix)
        key = prefix + name
        while key in self._taken:
            key += "'"
        self._taken.add(key)
        return key

    def finish(self) -> None:
        if type(run := self._run) is Replay and not run.stopped:
            for event in (events[0] for events in self.left.values() if events):
                detail = f"the recording has a {event.type} event here, and the program gave none"
                run.replayer.divergences.append(
                    divergence("event_missing", [], seq=event.seq, type=event.type, expected=event.type, detail=detail)
                )


class Series:
    """Its correlation id is `prefix + name`. A replay takes the name of the next recorded series with that prefix."""

    def __init__(self, lane: Port, prefix: str, name: str) -> None:
        self._lane = lane
        self._run = run_of(lane)
        with self._run.gate.lock:
            self._key = lane.local(_AllSeries).take(prefix, name, lane.name)
        self.name = self._key.removeprefix(prefix)
        self._left = lane.local(_AllSeries).left.get(self._key, deque())
        # The seq of each event so far. The first `_repeated` are the recording's, which a fork may renumber.
        self._seqs: list[int | None] = []
        self._repeated = 0

    def declare(
        self, type: str, category: Category, payload: Payload, cause: int | None, duration: float | None
    ) -> float:
        """Commit an event, or compare it. `cause` counts this series' events. Returns its time, as recorded."""
        run = self._run
        entry = Entry(type, category, self._lane.name, payload)
        recorded = None
        with run.gate.lock:
            if isinstance(run, Replay) and run.replaying and not run.stopped and not run.replayer.by_content:
                recorded = self._repeat(run.replayer, type, freeze(run.redactor.data(payload)))
            if run.stopped:
                raise Unwind
            if run.replaying:
                self._seqs.append(recorded.seq if recorded else None)
                self._repeated += 1
            else:
                # What was read on the way to this event comes before it.
                run.commits.commit()
                entry.caused_by, entry.correlation, entry.duration = self._seq_of(cause), self._key, duration
                self._seqs.append(run.commits.journal.next_seq)
                run.commits.add(entry)
                run.commits.commit()
        if recorded is None:
            return entry.time
        run.reached(recorded)
        return recorded.timestamp

    def _seq_of(self, number: int | None) -> int | None:
        seq = None if number is None else self._seqs[number]
        if seq is None or number is None or not isinstance(self._run, Fork) or number >= self._repeated:
            return seq
        return self._run.renumber(seq)

    def _repeat(self, replayer: Replayer, type: str, payload: Payload) -> Event | None:
        if not self._left:
            if not replayer.cut_short or replayer.goes_live:
                detail = f"the recording has no {type} event here"
                end = replayer.manifest.event_count
                replayer.diverge(
                    divergence("event_unexpected", where(self._lane), seq=end, type=type, observed=type, detail=detail)
                )
            return None
        event = self._left[0]
        fields: Payload = {"seq": event.seq, "type": event.type, "lane": self._lane.name}
        if event.type != type:
            detail = f"the recording has a {event.type} event, and the program gave {type}"
            difference = Difference("type", event.type, type)
            replayer.diverge(divergence("event_type_mismatch", where(self._lane), difference, detail=detail, **fields))
        elif changed := next(replayer.comparer.differences(event.payload, payload), None):
            if replayer.mode == "accept":
                replayer.accepted[event.seq] = payload
            else:
                detail = f"the program gave another {type} event"
                # A new error says more than the value that it has taken the place of.
                if changed.observed is ABSENT and "error" in payload and "error" not in event.payload:
                    changed = Difference("error", ABSENT, payload["error"])
                replayer.diverge(
                    divergence("event_payload_mismatch", where(self._lane), changed, detail=detail, **fields)
                )
        if not self._run.replaying:
            return None
        replayer.order.finish([self._left.popleft()])
        return event
