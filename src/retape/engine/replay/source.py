"""Gives one effect its answers from a session."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from retape.engine.core.session_index import RecordedEffect
from retape.engine.replay.replayer import Binding, Replayer
from retape.engine.runtime.answers import BROKEN, END, Answer, Receipt, RecordedError, Source
from retape.engine.runtime.lanes import Lane, Unwind
from retape.model import effects
from retape.model.event import Event
from retape.model.frozen import Payload, freeze

# What the engine added to an answer's payload.
_ADDED = ("ticks", "overlap", "channel", "at_once")
# Their answers may name the machine's folders. In another server's, `/app/login` is more likely part of a link.
_TRANSLATED = (effects.TOOL, effects.PROCESS, effects.INPUT, effects.LLM)


class RecordedSource(Source):
    live = False

    def __init__(self, replayer: Replayer, family: effects.Family, binding: Binding, blank: Sequence[Answer]) -> None:
        super().__init__()
        self.recorded, self.ordered = binding
        self._replayer = replayer
        self._run = replayer.run
        self._family = family
        self._blank = deque(blank)
        self._answers, self._outgoing = self.recorded.queues() if self.recorded else ({}, deque[Event]())
        # A provider refuses reasoning that has been changed, and a fork will send it back.
        is_signed = family is effects.LLM and replayer.goes_live
        self._translates = bool(self._run.translation) and family in _TRANSLATED and not is_signed
        if self._translates and self.recorded:
            self.recorded.rewrite(self._run.translation.chunks)

    @property
    def _in_order(self) -> bool:
        """Whether the recorded order decides when its answers come. Otherwise they come as soon as they are wanted."""
        return self.ordered and self._run.replaying

    def begin(self, receipt: Receipt) -> None:
        receipt.turn.on_live = lambda: self._offer(receipt)
        recorded = self.recorded
        if self.is_whole and recorded and not self._answers.get(receipt.channel):
            receipt.answer, receipt.turn.may_end = Answer(END), True
            # A client that reads ahead was waiting here when it was closed, and may be closed here again.
            if recorded.stopped_reading or not self._in_order:
                receipt.turn.ready = True
                return
        elif self._in_order and recorded and recorded.stopped_reading and not self._answers.get(receipt.channel):
            self._read_too_far(receipt.turn.lane, recorded)
        if not self._in_order:
            self._prepare(receipt)
        elif recorded is not None:
            receipt.turn.key = (recorded.start.seq, receipt.channel)

    def at_once(self) -> Event | None:
        queue = self._answers.get("")
        if queue and "at_once" in queue[0].payload and (not self._in_order or self._replayer.order.head is queue[0]):
            return queue[0]
        return None

    def _read_too_far(self, lane: Lane, recorded: RecordedEffect) -> None:
        detail = f"the program reads on where the recording stopped reading (event {recorded.start.seq})"
        self._run.refuse(lane, "event_unexpected", detail)
        # Not even a lenient replay has anything to give it. A fork has gone live, and gives it an error.
        if self._run.offline:
            self._run.stop()
            raise Unwind

    def _offer(self, receipt: Receipt) -> None:
        """Give a lane that is already waiting its answer, if there is one outside the recorded order."""
        gate, turn = self._run.gate, receipt.turn
        with gate.lock:
            if not (turn.ready or turn.over or gate.open):
                self._prepare(receipt)
                if turn.ready:
                    gate.make_ready(turn)

    def _prepare(self, receipt: Receipt) -> None:
        """An answer has to wait for whatever the program sent before it."""
        queue, unsent = self._answers.get(receipt.channel), self._outgoing[0] if self._outgoing else None
        if queue and (unsent is None or queue[0].seq < unsent.seq):
            receipt.turn.event, receipt.turn.ready = queue[0], True
        elif unsent is None or effects.step_of(unsent) != "send":
            self._without_answer(receipt, unsent)

    def _without_answer(self, receipt: Receipt, cancel: Event | None) -> None:
        if receipt.turn.may_end:
            receipt.turn.ready = True
        elif self.recorded is None and self._blank:
            receipt.answer, receipt.turn.ready = self._blank.popleft(), True
        # A child that was still running when the recording ended is left waiting.
        elif self.recorded is None or cancel or self.recorded.closed or self._family is not effects.PROCESS:
            receipt.error, receipt.turn.ready = (
                ConnectionError("retape: the recording holds no more of this answer"),
                True,
            )

    def granted(self, receipt: Receipt) -> None:
        event = receipt.turn.event
        if event is None or self.recorded is None:
            return
        self._answers[receipt.channel].remove(event)
        step = effects.step_of(event)
        if step == "cancelled":
            from asyncio import CancelledError

            receipt.error = CancelledError()
        elif step == BROKEN:
            receipt.error = self.broken(event.payload["how"])
        elif step == "error":
            receipt.error = RecordedError(self._translated(event.payload["error"]))
        else:
            binary = step == "chunk" and ("text" in event.payload or "base64" in event.payload)
            payload = {key: value for key, value in self.recorded.payload(event).items() if key not in _ADDED}
            data = self.recorded.data(event) if binary else None
            receipt.answer = Answer(END if step == self._family.end else step, self._translated(payload), data)

    def _translated(self, value: Any) -> Any:
        return self._run.translation.data(value) if self._translates else value

    def answers_cancel(self) -> bool:
        return bool(self._outgoing) and effects.step_of(self._outgoing[0]) == "cancel"

    def compare(self, lane: Lane, type: str, payload: Payload) -> None:
        run, expected = self._run, self._outgoing[0] if self._outgoing else None
        if self.recorded is None:
            return
        if self._replayer.check_outgoing(lane, self.recorded, expected, type, freeze(run.redactor.data(payload))):
            sent = self._outgoing.popleft()
            if self._in_order:
                self._replayer.order.finish([sent])
                run.gate.dispatch()
            run.reached(sent)

    def sent(self) -> None:
        if not self.live and not self._in_order:
            for receipt in list(self.pending):
                self._offer(receipt)

    def dropped(self, how: str) -> None:
        if self._in_order and self.recorded is not None:
            self._replayer.give_up(self.recorded, [], f": {how}")
            self._run.gate.dispatch()
