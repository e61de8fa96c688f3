"""An effect, as a seam drives it. The seam makes the same calls whether it is live or replayed.

To get the next part of the answer, a seam passes a `fetch` that does the real work. Live, `fetch` runs in silence
and outside the gate, and its result is journalled when its turn comes. Replayed, `fetch` is never called.
"""

import sys
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from retape.base import machine
from retape.engine.core.session_index import RecordedEffect
from retape.engine.core.turns import Turn, Unwind
from retape.engine.record.journal import Entry
from retape.engine.runtime import lanes
from retape.engine.runtime.lanes import Lane, Unrecorded
from retape.model import effects, values
from retape.model.effects import Family
from retape.model.event import Event
from retape.model.frozen import Payload, freeze

if TYPE_CHECKING:
    from retape.engine.run import Run
    from retape.engine.runtime.awaiting import PendingAnswer

END = "end"
_SECONDS_TO_CANCEL = 2.0
_MARKS = ("ticks", "overlap", "size", "channel")


class Answer(NamedTuple):
    """One part of an answer. `step` is `open`, `chunk` or END. `value` is the real thing, if it is live."""

    step: str
    payload: Payload = {}  # noqa: RUF012 (never changed)
    data: bytes | None = None
    value: Any = None
    # No more bytes will come on this channel.
    last: bool = False


class Exchange:
    """One wait for one answer."""

    answer: Answer | None = None
    error: BaseException | None = None
    live = False
    overdue = False

    def __init__(self, turn: Turn, channel: str) -> None:
        self.turn = turn
        self.channel = channel


class Effect:
    def __init__(self, lane: Lane, family: Family, blank: tuple[Answer, ...] = ()) -> None:
        self.run: Run = lane.run
        self.lane = lane
        self.family = family
        # In the session being written, if there is one.
        self.seq = -1
        self.recorded: RecordedEffect | None = None
        # Whether its answers come from the real world.
        self.live = False
        self.ordered = False
        # What to add to the event that ends it.
        self.summary: Callable[[], Payload] = dict
        self.ended = False
        self._answers: dict[str, deque[Event]] = {}
        self._outgoing: deque[Event] = deque()
        self._blank = deque(blank)
        self._answered = False
        self._began = machine.monotonic()
        self._inside: Unrecorded | None = None
        self._context: Any = None
        self.waits: dict[Exchange, None] = {}

    def replay(self, recorded: RecordedEffect | None, *, ordered: bool) -> None:
        self.recorded, self.ordered = recorded, ordered
        if recorded is not None:
            self._answers, self._outgoing = recorded.queues()

    @property
    def inside(self) -> Unrecorded:
        if self._inside is None or self._inside.seq != self.seq:
            self._inside = Unrecorded(self.run, self.seq)
        return self._inside

    def _acting(self) -> Lane:
        lane = lanes.here()
        return lane if lane is not None and lane.run is self.run else self.lane

    # Answers

    def receive(self, fetch: Callable[[], Answer], channel: str = "") -> Answer:
        gate = self.run.gate
        exchange = self.begin(channel)
        if not exchange.live:
            gate.wait(exchange.turn)
            if not exchange.live:
                return self.conclude(exchange)
            # A fork went live while it waited, and the recording has no answer.
            self.waits.pop(exchange, None)
            exchange = self.begin(channel)
        gate.leave(gate.actor())
        token = lanes.current.set(self.inside)
        try:
            exchange.answer = fetch()
        except BaseException as error:
            exchange.error = error
        finally:
            lanes.current.reset(token)
        exchange.turn.ready = True
        gate.wait(exchange.turn)
        return self.conclude(exchange)

    def pull(self, fetch: Callable[[], Awaitable[Answer]], channel: str = "") -> "PendingAnswer":
        """Like `receive`, as a future on the running asyncio loop."""
        from retape.engine.runtime.awaiting import PendingAnswer

        if self._context is None:
            self._context = lanes.context_for(self.inside)
        return PendingAnswer(self, self.begin(channel), fetch, self._context)

    def share_context(self) -> None:
        """Give the calling task the context variables that the live work set, as if it had run there."""
        for variable, value in (self._context or {}).items():
            if variable is not lanes.current and variable.get(self) is not value:
                variable.set(value)

    async def areceive(self, fetch: Callable[[], Awaitable[Answer]], channel: str = "") -> Answer:
        from retape.engine.runtime.awaiting import is_asyncio

        if is_asyncio():
            pending = self.pull(fetch, channel)
            try:
                return await pending
            finally:
                self.run.reached(pending.exchange.turn.event)
        # Another event loop, such as trio's. Its calls are recorded, though not the order of its tasks.
        exchange = self.begin(channel)
        if exchange.live:
            try:
                with lanes.within(self.inside):
                    exchange.answer = await fetch()
            except BaseException as error:
                exchange.error = error
            exchange.turn.ready = True
        self.run.gate.wait(exchange.turn)
        return self.conclude(exchange)

    def begin(self, channel: str) -> Exchange:
        run = self.run
        turn = Turn(self._acting(), "effect")
        exchange = Exchange(turn, channel)
        turn.record = partial(self._granted, exchange)
        with run.gate.lock:
            if run.stopped or (run.closed and not self.live):
                raise Unwind
            self.waits[exchange] = None
            exchange.live = self.live
            if self.live:
                return exchange
            turn.arm = partial(self.offer, exchange)
            recorded = self.recorded if self.ordered and run.replaying else None
            if recorded is not None and recorded.stopped_reading and not self._answers.get(channel):
                self._read_too_far(recorded)
            if not (self.ordered and run.replaying):
                self._prepare(exchange)
            elif recorded is not None:
                turn.key = (recorded.start.seq, channel)
        return exchange

    def offer(self, exchange: Exchange) -> None:
        """Give a waiting exchange its answer, if there is one for it outside the recorded order."""
        with self.run.gate.lock:
            if not exchange.turn.ready and not exchange.turn.granted and not self.run.gate.open:
                self._prepare(exchange)
                if exchange.turn.ready:
                    self.run.gate.make_ready(exchange.turn)

    def _prepare(self, exchange: Exchange) -> None:
        turn, queue = exchange.turn, self._answers.get(exchange.channel)
        unsent = self._outgoing[0] if self._outgoing else None
        if queue and (unsent is None or queue[0].seq < unsent.seq):
            turn.event, turn.ready = queue[0], True
        elif unsent is not None and effects.step_of(unsent) == "send":
            return
        elif unsent is not None and self.recorded is not None and self.run.journal is not None and not exchange.overdue:
            # The recording gave up on this call. A fork gives the program as long to do so before it calls again.
            exchange.overdue = True
            with lanes.unrecorded():
                seconds = unsent.timestamp - self.recorded.start.timestamp + _SECONDS_TO_CANCEL
                sys.modules["asyncio"].get_running_loop().call_later(seconds, self.offer, exchange)
        elif self.run.journal is not None and not self._answered and self.run.may_go_live(self):
            self.live = exchange.live = turn.ready = True
        elif self.recorded is None and self._blank:
            exchange.answer, turn.ready = self._blank.popleft(), True
        elif self.recorded is None or unsent is not None or self.recorded.closed or self.family is not effects.PROCESS:
            exchange.error = ConnectionError("retape: the recording holds no more of this answer")
            turn.ready = True

    def _read_too_far(self, recorded: RecordedEffect) -> None:
        assert self.run.replayer is not None
        detail = f"the program reads on where the recording stopped reading (event {recorded.start.seq})"
        self.run.replayer.refuse(self._acting(), "event_unexpected", detail)
        # Not even a lenient replay has anything to give it. A fork has gone live, and gives it an error.
        if self.run.offline:
            self.run.stop()
            raise Unwind

    def _granted(self, exchange: Exchange, marks: Payload) -> None:
        event = exchange.turn.event
        self._answered = True
        if event is not None and self.recorded is not None:
            self._answers[exchange.channel].remove(event)
            self._read(exchange, event, self.recorded)
        elif exchange.answer is None and exchange.error is None:
            exchange.error = exchange.turn.error
            if exchange.error is None:
                # It has only been woken to make its call for real.
                return
        if self.run.journal is not None:
            self._journal(exchange, marks)

    def _read(self, exchange: Exchange, event: Event, recorded: RecordedEffect) -> None:
        step = effects.step_of(event)
        if step == "cancelled":
            from asyncio import CancelledError

            exchange.error = CancelledError()
        elif step == "error":
            exchange.error = Recorded(event.payload["error"])
        else:
            binary = step == "chunk" and ("text" in event.payload or "base64" in event.payload)
            payload = {k: v for k, v in event.payload.items() if k not in (*_MARKS, "text", "base64")}
            exchange.answer = Answer(
                END if step == self.family.end else step, payload, recorded.data(event) if binary else None
            )

    def _journal(self, exchange: Exchange, marks: Payload) -> None:
        answer, error = exchange.answer, exchange.error
        if exchange.channel:
            marks["channel"] = exchange.channel
        if answer is not None and error is None:
            step, payload = self.family.end if answer.step == END else answer.step, answer.payload
            if answer.step == END:
                payload = {**self.summary(), **payload}
        elif type(error).__name__ == "CancelledError":
            step, payload = "cancelled", {}
        else:
            step, payload = "error", {"error": error.data if isinstance(error, Recorded) else self._dump(error)}
        entry = self._entry(exchange.turn.lane, step, {**payload, **marks} if marks else payload)
        if step != "open":
            entry.stream, entry.data = (self.seq, exchange.channel), answer.data if answer and not error else None
            entry.last = answer is not None and (answer.last or not answer.data)
        if step not in effects.PARTIAL:
            entry.duration = round(machine.monotonic() - self._began, 6)
        self.run.add(entry)

    def _dump(self, error: BaseException | None) -> Any:
        with lanes.unrecorded():
            data, lost = values.dump(error, "error", deep_errors=self.family is effects.TOOL)
        if self.family is effects.TOOL:
            self.run.lost(self.lane, lost)
        return data

    def _entry(self, lane: Lane, step: str, payload: Payload) -> Entry:
        entry = Entry(f"{self.family.name}:{step}", self.family.category, lane.name, payload, self.seq)
        entry.correlation = f"{effects.PREFIX}{self.seq}"
        return entry

    def conclude(self, exchange: Exchange) -> Answer:
        """Commit what has been granted, then hand it to the program."""
        self.waits.pop(exchange, None)
        # Each refers back to the exchange, which would then wait for the garbage collector.
        exchange.turn.record = exchange.turn.arm = None
        answer, error = exchange.answer, exchange.turn.error or exchange.error
        if not exchange.channel and (error is not None or (answer and answer.step == END)):
            self.ended = True
        # A program that is told of a failure may act on it without ever reading to the end.
        final = answer is None or answer.step == END or answer.payload.get("status", 0) >= 300
        if error is not None or final or self.family is effects.PROCESS:
            self.run.commit()
        elif answer is not None and answer.data and not answer.last:
            self.run.commit_soon()
        if exchange.turn.loop is None:
            self.run.reached(exchange.turn.event)
        if error is not None:
            raise values.load(error.data) if isinstance(error, Recorded) else error
        assert answer is not None
        return answer

    # What the program does to it

    def send(self, payload: Payload) -> None:
        """Note something that the program writes. The seam then really writes it, if the effect is live."""
        self._outgoing_step("send", payload)
        if self.run.stopped:
            raise Unwind

    def cancel(self) -> bool:
        """Note that the program gives up waiting. Returns whether an answer to that will come."""
        was_cancelled = bool(self._outgoing) and effects.step_of(self._outgoing[0]) == "cancel"
        if self.run.gate.open or not (self.live or was_cancelled or self.run.journal):
            self.close("it cancelled the call")
            return False
        if not self.live and not was_cancelled:
            self._answers = {}
        self._outgoing_step("cancel", {}, check=was_cancelled)
        return True

    def _outgoing_step(self, step: str, payload: Payload, *, check: bool = True) -> None:
        run, lane, type = self.run, self._acting(), f"{self.family.name}:{step}"
        with run.gate.lock:
            if run.closed:
                return
            if not self.live and self.recorded is not None and run.replayer is not None and check:
                expected = self._outgoing[0] if self._outgoing else None
                if run.replayer.check_outgoing(lane, self.recorded, expected, type, freeze(run.redactor.data(payload))):
                    sent = self._outgoing.popleft()
                    if self.ordered and run.replaying:
                        run.replayer.order.finish([sent])
                        run.gate.dispatch()
                    run.reached(sent)
            if run.journal is not None:
                run.add(self._entry(lane, step, payload))
                run.commit()
            if not self.live and not (self.ordered and run.replaying):
                for exchange in list(self.waits):
                    self.offer(exchange)

    def close(self, how: str = "it closed the response") -> None:
        """The program has dropped the effect. It may be the garbage collector's doing, so this has no turn."""
        run = self.run
        # Before the lock: as Python exits it freezes daemon threads, and one may be holding it.
        if run.closed:
            return
        with run.gate.lock:
            if self.ended or run.closed:
                return
            self.ended = True
            waiting = {"waiting": True} if self.waits else {}
            # Another lane may be in the middle of reading, and is still owed whatever it got.
            reading = any(not exchange.turn.granted for exchange in self.waits)
            if (
                run.replaying
                and run.replayer is not None
                and self.ordered
                and self.recorded is not None
                and not reading
            ):
                run.replayer.give_up(self.recorded, [], f": {how}")
                run.gate.dispatch()
            if run.journal is not None:
                entry = self._entry(self._acting(), "closed", self.summary() | waiting)
                entry.stream, entry.duration = (self.seq, ""), round(machine.monotonic() - self._began, 6)
                run.add(entry)
                run.commit()


class Recorded(BaseException):
    """A recorded exception, until it is rebuilt in the lane that raises it."""

    def __init__(self, data: Any) -> None:
        self.data = data
