"""An effect, as a seam drives it. The seam makes the same calls whether the effect is live or replayed.

To get the next part of the answer, a seam passes a `fetch` function that does the real work. When live, `fetch` runs
unrecorded and outside the gate, and its result is recorded when its turn comes. When replayed, it is never called.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from retape.base import frames, machine
from retape.engine.core.session_index import RecordedEffect
from retape.engine.record.journal import Entry
from retape.engine.run import run_of
from retape.engine.runtime import lanes
from retape.engine.runtime.answers import END, Answer, Receipt, RecordedError, Source
from retape.engine.runtime.gate import ThreadWait, Wait
from retape.engine.runtime.lanes import Lane, Unrecorded, Unwind
from retape.model import effects, values
from retape.model.frozen import Payload, freeze

if TYPE_CHECKING:
    from retape.engine.runtime.awaiting import PendingAnswer


class _NoWait(Wait):
    def resume(self, *, ordered: bool) -> None:
        """Its lane has not stopped."""


class Effect:
    source: Source

    def __init__(self, lane: Lane, family: effects.Family, request: Payload, blank: Sequence[Answer]) -> None:
        self.family, self.request = family, request
        # Gives what to add to the event that ends it.
        self.summary: Callable[[], Payload] = dict
        self.ended = False
        self._run = run = run_of(lane)
        self._lane = lane
        self._began = machine.monotonic()
        self._inside: Unrecorded | None = None
        self._context: Any = None
        if location := lane.waiting_at[0] if lane.waiting_at else frames.location() or lane.origin:
            request = {**request, "location": location}
        self._start(freeze(run.redactor.data(request)), blank)
        if self.recorded is not None:
            run.reached(self.recorded.start)
        for before, _ in run.effect_watchers:
            before(self, True)

    def _start(self, request: Payload, blank: Sequence[Answer]) -> None:
        run, lane, family = self._run, self._lane, self.family
        with run.gate.lock:
            if not run.stopped:
                self.source = run.source_for(lane, family, request, blank)
            if run.stopped:
                raise Unwind
            lane.skipped = 0.0
            if not run.replaying:
                run.commits.drain()
                self.source.seq = run.commits.journal.next_seq
                if not request.get("background"):
                    lane.last_effect = self.source.seq
                entry = self._entry(lane, family.start, request)
                entry.caused_by = None
                run.commits.add(entry)
                # If the program dies in a call that may have changed the world, the session has to show that it began.
                if family is not effects.LLM:
                    run.commits.make_due()
            run.gate.dispatch()

    @property
    def live(self) -> bool:
        """Whether its answers come from the real world."""
        return self.source.live

    @property
    def recorded(self) -> RecordedEffect | None:
        return self.source.recorded

    @property
    def inside(self) -> Unrecorded:
        """Where its real work runs."""
        if self._inside is None or self._inside.seq != self.source.seq:
            self._inside = Unrecorded(self._lane, self.source.seq)
        return self._inside

    def acting_lane(self) -> Lane:
        """One lane may start an effect, and another read it."""
        lane = lanes.here()
        return lane if lane is not None and lane.status is self._run else self._lane

    # Answers

    def receive(self, fetch: Callable[[], Answer], channel: str = "") -> Answer:
        """Block for the next part of the answer. If `fetch` raises, or did when recorded, so does this."""
        gate = self._run.gate
        receipt = self.begin(turn := ThreadWait(self.acting_lane(), "effect"), channel)
        if not receipt.live:
            gate.wait(turn)
            if not receipt.live:
                return self.conclude(receipt)
            # A fork went live while it waited, and the recording has no answer.
            self.source.pending.pop(receipt, None)
            return self.receive(fetch, channel)
        gate.settle(gate.thread())
        token = lanes.current.set(self.inside)
        try:
            receipt.answer = fetch()
        except BaseException as error:
            receipt.error = error
        finally:
            lanes.current.reset(token)
        turn.ready = True
        gate.wait(turn)
        return self.conclude(receipt)

    def pull(self, fetch: Callable[[], Awaitable[Answer]], channel: str = "") -> "PendingAnswer":
        """Like `receive`, as a future on the running asyncio loop."""
        from retape.engine.runtime.awaiting import PendingAnswer

        if self._context is None:
            self._context = lanes.context_for(self.inside)
        return PendingAnswer(self, self._run.loops, channel, fetch, self._context)

    async def areceive(self, fetch: Callable[[], Awaitable[Answer]], channel: str = "") -> Answer:
        if lanes.is_asyncio():
            pending = self.pull(fetch, channel)
            try:
                return await pending
            finally:
                self._run.reached(pending.receipt.turn.event)
        # Another event loop, such as trio's. Its calls are recorded, though not the order of its tasks.
        receipt = self.begin(turn := ThreadWait(self.acting_lane(), "effect"), channel)
        if receipt.live:
            try:
                with lanes.within(self.inside):
                    receipt.answer = await fetch()
            except BaseException as error:
                receipt.error = error
            turn.ready = True
        self._run.gate.wait(turn)
        return self.conclude(receipt)

    def receive_at_once(self, fetch: Callable[[], Answer] | None) -> Answer | None:
        """Give a task a part that has arrived already, within the turn that it has. None if it has to wait for one.

        The seam passes `fetch` only if that is sure not to wait. A replay goes by what the session says.
        """
        gate, event = self._run.gate, None if self.source.live else self.source.at_once()
        if self._context is None or gate.open or not (fetch if self.source.live else event):
            return None
        receipt = self.begin(turn := _NoWait(self.acting_lane(), "effect"), "")
        turn.event = event
        try:
            receipt.answer = self._context.run(fetch) if receipt.live else None
        except BaseException as error:
            receipt.error = error
        with gate.lock:
            gate.carry_out(gate.scheduler.grant(turn, at_once=True))
        return self.conclude(receipt)

    def share_context(self) -> None:
        """Give the calling task the context variables that the live work set, as if it had run there."""
        for variable, value in (self._context or {}).items():
            if variable is not lanes.current and variable.get(self) is not value:
                variable.set(value)

    def begin(self, turn: Wait, channel: str) -> Receipt:
        run, receipt = self._run, Receipt(turn, channel)
        turn.on_grant = partial(self._granted, receipt)
        with run.gate.lock:
            if run.stopped or (run.closed and not self.source.live):
                raise Unwind
            self.source.pending[receipt] = None
            self.source.begin(receipt)
        return receipt

    def _granted(self, receipt: Receipt, marks: Payload) -> None:
        self.source.granted(receipt)
        if receipt.answer is None and receipt.error is None:
            receipt.error = receipt.turn.error
        # With neither, it has only been woken to make its call for real.
        if not self._run.replaying and (receipt.answer is not None or receipt.error is not None):
            self._record(receipt, marks)

    def _record(self, receipt: Receipt, marks: Payload) -> None:
        answer, error = receipt.answer, receipt.error
        if receipt.channel:
            marks["channel"] = receipt.channel
        if answer is not None and error is None:
            step, payload = self.family.end if answer.step == END else answer.step, answer.payload
            if answer.step == END:
                payload = {**self._summed_up(), **payload}
        elif type(error).__name__ == "CancelledError":
            step, payload = "cancelled", {}
        else:
            step, payload = "error", {"error": error.data if isinstance(error, RecordedError) else self._dump(error)}
        entry = self._entry(receipt.turn.lane, step, {**payload, **marks} if marks else payload)
        if step != "open":
            entry.stream, entry.data = (self.source.seq, receipt.channel), answer.data if answer and not error else None
            entry.last = answer is not None and (answer.last or not answer.data)
        if step not in effects.PARTIAL:
            entry.duration = round(machine.monotonic() - self._began, 6)
        self._run.commits.add(entry)

    def _summed_up(self) -> Payload:
        self.source.summed_up(summary := self.summary())
        return summary

    def _dump(self, error: BaseException | None) -> Any:
        with lanes.unrecorded():
            data, lost = values.dump(error, "error", deep_errors=self.family is effects.TOOL)
        if self.family is effects.TOOL:
            self._run.hazards.lost(self._lane, lost)
        return data

    def _entry(self, lane: Lane, step: str, payload: Payload) -> Entry:
        entry = Entry(f"{self.family.name}:{step}", self.family.category, lane.name, payload, self.source.seq)
        entry.correlation = f"{effects.PREFIX}{self.source.seq}"
        return entry

    def conclude(self, receipt: Receipt) -> Answer:
        """Commit what has been granted, then hand it to the program."""
        run, turn = self._run, receipt.turn
        self.source.pending.pop(receipt, None)
        # Each refers back to the receipt, which would then have to wait for the garbage collector.
        turn.on_grant = turn.on_live = None
        answer, error = receipt.answer, turn.error or receipt.error
        if not receipt.channel and (error is not None or (answer and answer.step == END)):
            self.ended = True
        # A program that is told of a failure may act on it without ever reading to the end.
        final = answer is None or answer.step == END or answer.payload.get("status", 0) >= 300
        if error is not None or final or self.family is effects.PROCESS:
            run.commits.commit()
        elif answer is not None and answer.data and (not answer.last or self.family is effects.WEBSOCKET):
            run.commits.commit_soon()
        for _, after in run.effect_watchers:
            after(self)
        if turn.loop is None:
            run.reached(turn.event)
        if error is not None:
            raise values.load(error.data) if isinstance(error, RecordedError) else error
        assert answer is not None
        return answer

    # What the program does to it

    def send(self, payload: Payload) -> None:
        """Record or compare something that the program writes. If the effect is live, the seam then writes it."""
        self._outgoing("send", payload)
        if self._run.stopped:
            raise Unwind
        for before, _ in self._run.effect_watchers:
            before(self, False)

    def cancel(self) -> bool:
        """Note that the program gives up waiting. Returns whether an answer to that will come."""
        if self._run.gate.open or not self.source.answers_cancel():
            self.close("it cancelled the call")
            return False
        self._outgoing("cancel", {})
        return True

    def _outgoing(self, step: str, payload: Payload) -> None:
        run, lane = self._run, self.acting_lane()
        with run.gate.lock:
            if not run.closed:
                self.source.compare(lane, f"{self.family.name}:{step}", payload)
                run.commits.add(self._entry(lane, step, payload))
                run.commits.commit()
                self.source.sent()

    def close(self, how: str = "it closed the response") -> None:
        """The program has dropped the effect. The garbage collector may be the caller, so this takes no turn."""
        run, pending = self._run, self.source.pending
        # Checked before the lock too: as Python exits it freezes daemon threads, and one may be holding it.
        if run.closed:
            return
        with run.gate.lock:
            if self.ended or run.closed:
                return
            self.ended = True
            waiting = {"waiting": True} if pending else {}
            # Another lane may be in the middle of reading, and must still get what it got when recorded.
            if all(receipt.turn.over for receipt in pending):
                self.source.dropped(how)
            if not run.replaying:
                entry = self._entry(self.acting_lane(), "closed", self._summed_up() | waiting)
                entry.stream, entry.duration = (self.source.seq, ""), round(machine.monotonic() - self._began, 6)
                run.commits.add(entry)
                run.commits.commit()
