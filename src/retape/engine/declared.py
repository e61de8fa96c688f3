"""Events that the program declares and that a replay compares, as a workflow's are.

They come in series, each with a correlation id of its own. They take no turn at the gate, since code that repeats its
effects repeats them too. They are compared all the same, or a fork would share events that its code no longer gives.
"""

from collections import deque

from retape.engine.core.turns import Unwind
from retape.engine.record.journal import Entry
from retape.engine.replay.replayer import Replayer, where
from retape.engine.run import Run
from retape.engine.runtime.lanes import Lane
from retape.engine.runtime.outcome import Divergence, divergence
from retape.model.compare import Difference
from retape.model.event import Category, Event
from retape.model.frozen import Payload, freeze


class _Book:
    """The series of one run: the recorded events that have yet to be repeated, and the ids in use."""

    def __init__(self, run: Run, family: str) -> None:
        self.left: dict[str, deque[Event]] = {}
        self.taken: set[str] = set()
        self._run = run
        if run.replayer is not None:
            for event in run.replayer.index.events:
                if event.correlation_id is not None and event.correlation_id.startswith(family):
                    self.left.setdefault(event.correlation_id, deque()).append(event)
            end = len(run.replayer.index.events)
            run.fork_limits.append(lambda: min((events[0].seq for events in self.left.values() if events), default=end))
            run.on_finish.append(self._check_unused)

    def take(self, prefix: str, name: str, lane: str) -> str:
        if self._run.replaying:
            free = [key for key in self.left if key.startswith(prefix) and key not in self.taken]
            found = next((key for key in free if self.left[key][0].lane == lane), free[0] if free else None)
            name = name if found is None else found.removeprefix(prefix)
        key = prefix + name
        while key in self.taken:
            key += "'"
        self.taken.add(key)
        return key

    def _check_unused(self) -> None:
        run = self._run
        if run.replayer is not None and run.fork is None and not run.stopped:
            for events in self.left.values():
                if events:
                    run.replayer.divergences.append(_missing(events[0], []))


def _missing(event: Event, at: list[str]) -> Divergence:
    detail = f"the recording has a {event.type} event here, and the program gave none"
    return divergence("event_missing", at, seq=event.seq, type=event.type, expected=event.type, detail=detail)


class Series:
    """Its correlation id is `prefix + name`. A replay takes the name of the next recorded series with that prefix."""

    def __init__(self, lane: Lane, prefix: str, name: str) -> None:
        self._lane = lane
        self._run = run = lane.run
        family = prefix.partition(":")[0] + ":"
        with run.gate.lock:
            if (_Book, family) not in run.state:
                run.state[_Book, family] = _Book(run, family)
            book: _Book = run.state[_Book, family]
            self._key = book.take(prefix, name, lane.name)
        self.name = self._key.removeprefix(prefix)
        self._left = book.left.get(self._key, deque())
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
            if run.replayer is not None and run.replaying and not run.stopped and not run.replayer.by_content:
                recorded = self._repeat(run.replayer, type, freeze(run.redactor.data(payload)))
            if run.stopped:
                raise Unwind
            if run.journal is None:
                self._seqs.append(recorded.seq if recorded else None)
                self._repeated += 1
            else:
                # What was read on the way to this event comes before it.
                run.commit()
                entry.caused_by, entry.correlation, entry.duration = self._seq_of(cause), self._key, duration
                self._seqs.append(run.journal.next_seq)
                run.add(entry)
                run.commit()
        if recorded is None:
            return entry.time
        run.reached(recorded)
        return recorded.timestamp

    def _seq_of(self, number: int | None) -> int | None:
        seq = None if number is None else self._seqs[number]
        if seq is None or number is None or self._run.fork is None or number >= self._repeated:
            return seq
        return self._run.fork.renumber(seq)

    def _repeat(self, replayer: Replayer, type: str, payload: Payload) -> Event | None:
        if not self._left:
            if not replayer.cut_short or self._run.can_go_live:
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
                replayer.diverge(
                    divergence("event_payload_mismatch", where(self._lane), changed, detail=detail, **fields)
                )
        if not self._run.replaying:
            return None
        replayer.order.finish([self._left.popleft()])
        return event
