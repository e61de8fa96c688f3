"""Answers the calls of a trial that has departed from the recording.

A call gets the recorded effect that is the same as it, whichever lane makes it and whenever. If that has been used, it
gets the same answer again, and counts as repeated if it has side effects.
"""

from collections import Counter
from collections.abc import Callable

from retape.engine.core.matching import Call
from retape.engine.core.session_index import RecordedEffect
from retape.engine.replay.replayer import Replayer
from retape.engine.replay.source import RecordedSource
from retape.engine.runtime.answers import END, Answer, Receipt
from retape.engine.runtime.lanes import Lane
from retape.model import effects
from retape.model.compare import Comparer
from retape.model.event import Event
from retape.model.frozen import Payload

_ONLY_READ = ("GET", "HEAD", "OPTIONS", "QUERY")
# These are asked with POST, and change nothing.
_QUESTIONS = ("/count_tokens", "/input_tokens", ":countTokens", "/moderations", "/rerank", "/search", "/query")


def has_side_effects(start: Event) -> bool:
    """Nothing shows what a tool or a child does, so each is taken to change something."""
    family, request = effects.family_of(start), start.payload
    if family == effects.HTTP.name:
        return request.get("method") not in _ONLY_READ and not str(request.get("url")).endswith(_QUESTIONS)
    return family in (effects.TOOL.name, effects.PROCESS.name)


def _idempotency_key(request: Payload) -> object:
    return next((value for name, value in request.get("headers", {}).items() if name.endswith("idempotency-key")), None)


class Calls:
    def __init__(self, replayer: Replayer, comparer: Comparer) -> None:
        self._replayer = replayer
        self._comparer = comparer
        # The call that met the fault. Its recorded answer is kept for the retry.
        self.faulted: RecordedEffect | None = None
        # How often each has been answered again, and the keys with which it was sent.
        self.again: Counter[RecordedEffect] = Counter()
        self._keys: dict[RecordedEffect, set[object]] = {}

    def find(self, call: Call) -> list[RecordedEffect]:
        """The recorded effects that are the same as this call. The one to answer it with comes first."""
        matcher = self._replayer.matcher
        expected = matcher.expected(call.lane)
        if expected is not None and matcher.same(expected, call):
            return [expected]
        found = matcher.identical(call) or [
            recorded
            for recorded in self._replayer.index.by_start.values()
            if self._is_like(recorded, call, strictly=recorded.taken_by is not None)
        ]
        return sorted(found, key=lambda one: self._preference(one, call.lane))

    def _preference(self, recorded: RecordedEffect, lane: str) -> tuple[int, ...]:
        if recorded.taken_by is None:
            return 0, recorded is not self.faulted, recorded.start.lane != lane, recorded.start.seq
        # Of several answers to one question, the last is the one that ended the polling.
        return 1, self.again[recorded], recorded.taken_by != lane, -recorded.start.seq

    def _is_like(self, recorded: RecordedEffect, call: Call, *, strictly: bool) -> bool:
        """A retry may count its attempts in a header, or in the data that a tool is bound to."""
        if recorded.start.type != call.type:
            return False
        old, new = effects.compared(recorded.start.payload), effects.compared(call.payload)
        if not strictly:
            old["bound"] = new["bound"] = None
        return self._comparer.same(old, new)

    def is_new_to_the_server(self, recorded: RecordedEffect, call: Call) -> bool:
        """Note a request. A server does nothing for one whose idempotency key it has had before."""
        key = _idempotency_key(call.payload)
        if recorded not in self._keys:
            is_first = recorded.taken_by is None
            self._keys[recorded] = set() if is_first else {_idempotency_key(recorded.start.payload)}
        known = key in self._keys[recorded]
        self._keys[recorded].add(key)
        return key is None or not known


class TrialSource(RecordedSource):
    """A child that has failed, or that the program stops early, takes whatever it is sent and says no more."""

    # The exit code of such a child.
    returncode: int | None = None
    has_departed: Callable[[], bool] = bool

    def answers_cancel(self) -> bool:
        """The recording may have cancelled the call too, but only after more of its answer."""
        return super().answers_cancel() and all(
            queue[0].seq > self._outgoing[0].seq for queue in self._answers.values() if queue
        )

    def compare(self, lane: Lane, type: str, payload: Payload) -> None:
        as_recorded = bool(self._outgoing) and self._outgoing[0].payload == payload
        if self.returncode is None and "signal" in payload and not as_recorded and self.has_departed():
            self._kill(payload["signal"])
        elif self.returncode is None:
            super().compare(lane, type, payload)

    def _kill(self, signal: int) -> None:
        order = self._replayer.order
        order.finish(self.recorded.events if self.recorded and self.ordered else ())
        self.returncode, self.ordered = -signal, False
        self._answers.clear()
        self._outgoing.clear()
        # Those that wait are answered next, outside the recorded order.
        for receipt in self.pending:
            if not receipt.turn.over:
                order.remove(receipt.turn)
                receipt.turn.key, receipt.turn.event, receipt.turn.ready = None, None, False

    def _without_answer(self, receipt: Receipt, cancel: Event | None) -> None:
        """A call that the recording never answered is left waiting, where a plain replay would make up an error."""
        if self.returncode is not None and self.recorded is not None:
            ending: Payload = {"returncode": self.returncode, "eof": True}
            if receipt.channel == "wait":
                status = -self.returncode if self.returncode < 0 else self.returncode << 8
                ending["result"] = [self.recorded.events[0].payload["pid"], status]
            receipt.answer, receipt.turn.ready = Answer(END, ending), True
        elif receipt.turn.may_end or self.recorded is None:
            super()._without_answer(receipt, cancel)
