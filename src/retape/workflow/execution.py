"""One run of a workflow.

For each event, first in, first out: commit it, apply its handler, tell the observers, ask `until`, and run the agents
that it wakes, one after another. Nothing acts on an event before it is committed, and an agent's result is committed
before any of its events is handled, so a run that dies anywhere can be resumed.
"""

from array import array
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

import msgspec

from retape.base import machine
from retape.model.event import Event
from retape.timeline import typed
from retape.timeline.fold import Fold
from retape.timeline.handlers import Handlers, describe, name_of
from retape.timeline.listeners import Listeners, log_failure
from retape.timeline.packed import Packed
from retape.timeline.states import detached
from retape.timeline.tape import Tape, tape_of
from retape.timeline.typed import AgentError, Emitted, HandlerError, Kind, UserInput, WorkflowEvent, to_json, validated
from retape.workflow.agents import Agent
from retape.workflow.history import History
from retape.workflow.logs import Log
from retape.workflow.waiting import Waiter

S = TypeVar("S")
StopReason = Literal["until", "empty", "cancelled", "max_events"]


class Flag(Protocol):
    def is_set(self) -> bool: ...


class Definition(NamedTuple):
    initial_state: Any
    handlers: Handlers
    agents: Sequence[Agent]
    observers: Listeners
    until: Callable[[Any], object] | None
    max_events: int | None

    @property
    def kinds(self) -> dict[str, Kind]:
        """The class of each type that an agent emits or a handler takes."""
        return {name: kind for agent in self.agents for name, kind in agent.kinds.items()} | self.handlers.kinds

    def expects(self, type: str) -> bool:
        return type in self.handlers.functions or any(agent.listens_for(type) for agent in self.agents)

    def tape(self, events: Packed, *, recording: bool = False) -> Tape[Any]:
        # A session that tells of its own failed handlers needs no warning about them.
        quiet = typed.HANDLER_ERROR.name in events.types
        return tape_of(events, Fold(events, self.handlers, self.initial_state, quiet=quiet), recording=recording)


@dataclass(frozen=True)
class Result(Generic[S]):
    """`events` were handled, and `pending` were still in the queue. `tape` is at its first event."""

    state: S
    events: Sequence[WorkflowEvent[Any]]
    session_id: str
    tape: Tape[S] = field(compare=False)
    stop_reason: StopReason
    pending: tuple[WorkflowEvent[Any], ...]


class Execution:
    """With a `history`, it first goes through what that holds, unobserved. `only_history` makes it stop there."""

    def __init__(
        self,
        definition: Definition,
        text: str,
        waiter: Waiter,
        cancel: Flag | None = None,
        history: History | None = None,
        *,
        only_history: bool = False,
    ) -> None:
        self._definition = definition
        self._waiter = waiter
        self._cancel = cancel
        self._history = history
        self._past: deque[Event] = deque(history.records if history else ())
        self._only_history = only_history
        self._state = detached(definition.initial_state)
        self._queue: deque[tuple[Emitted, int | None]] = deque([(validated(UserInput(text)), None)])
        self._events = Packed()
        self._time = 0.0
        # The number of each event among the log's records, which also hold agents' results.
        self._numbers = array("q")
        self._records = 0
        self._stop: StopReason = "cancelled"

    def result(self, session_id: str) -> Result[Any]:
        pending = tuple(
            WorkflowEvent(seq, self._time, emitted.kind.name, cause, emitted.payload)
            for seq, (emitted, cause) in enumerate(self._queue, len(self._events))
        )
        return Result(self._state, self._events, session_id, self._definition.tape(self._events), self._stop, pending)

    async def run(self, log: Log, *, replays: bool = False) -> bool:
        """Whether it came to its own end. With `replays`, the engine answers the calls of the agents in its history."""
        definition, queue, past = self._definition, self._queue, self._past
        until, room = definition.until, definition.max_events
        while queue:
            is_new = not past
            if is_new:
                if self._is_halted():
                    return False
                if room is not None and (room := room - 1) < 0:
                    self._stop = "max_events"
                    return False
            event = self._take(log)
            self._handle(event)
            if is_new and definition.observers.subscribed:
                await self._notify(event)
            if until is not None and not past and until(self._state):
                self._stop = "until"
                return True
            for agent in definition.agents:
                if agent.listens_for(event.type) and not await self._wake(agent, event, log, replays):
                    return False
            if self._waiter.is_async:
                # Handlers never wait, and would keep the loop from every other task, and from cancelling this one.
                await self._waiter.give_way()
        if past and self._history is not None:
            raise self._history.mismatch(past[0], "nothing")
        self._stop = "empty"
        return True

    @property
    def cancelled(self) -> bool:
        return self._stop == "cancelled"

    def _is_halted(self) -> bool:
        return self._only_history or (self._cancel is not None and self._cancel.is_set())

    def _take(self, log: Log) -> WorkflowEvent[Any]:
        emitted, cause = self._queue[0]
        record = self._past.popleft() if self._past else None
        if record is not None and self._history is not None:
            emitted = self._history.event(record, emitted)
        kind, json, payload = emitted
        time = log.write(kind, json, None if cause is None else self._numbers[cause])
        if record is not None:
            time = record.timestamp
        self._time = time
        self._queue.popleft()
        seq = len(self._numbers)
        self._numbers.append(self._records)
        self._records += 1
        self._events.add(kind.name, to_json((seq, time, kind.name, cause, msgspec.Raw(json))), kind.read_event)
        return WorkflowEvent(seq, time, kind.name, cause, payload)

    def _handle(self, event: WorkflowEvent[Any]) -> None:
        handlers = self._definition.handlers
        try:
            self._state, emitted = handlers.apply(event, self._state)
        except Exception as error:
            handler = handlers.functions[event.type]
            if event.type == typed.HANDLER_ERROR.name:
                # An error event for this would bring the same handler another.
                log_failure(handler, event.type)
                return
            emitted = [validated(HandlerError(name_of(handler), event.type, describe(error)))]
        for each in emitted:
            self._queue.append((each, event.seq))

    async def _notify(self, event: WorkflowEvent[Any]) -> None:
        for observer in self._definition.observers.of(event.type):
            try:
                # Copies, so that nothing an observer does to them reaches the run.
                arguments = (self._events[-1], detached(self._state)) if observer.takes_two else (self._events[-1],)
                await self._waiter.value(observer.function(*arguments))
            except Exception:
                log_failure(observer.function, event.type)

    async def _wake(self, agent: Agent, event: WorkflowEvent[Any], log: Log, replays: bool) -> bool:
        """False if the run halts instead."""
        began, history = machine.monotonic(), self._history
        record = self._past[0] if self._past else None
        emitted: list[Emitted] = []
        try:
            if not agent.is_wanted(event, self._state):
                return True
            if record is None and self._is_halted():
                return False
            if record is None or (replays and history is not None and record.seq in history.with_effects):
                emitted = await agent.answer(event, self._state, self._waiter)
        except Exception as error:
            if record is None and self._only_history:
                return False
            emitted = [validated(AgentError(agent.name, event.type, describe(error)))]
        if log.has_parted:
            self._past.clear()
        elif record is not None and history is not None:
            emitted = history.result(self._past.popleft(), agent.name, agent.kinds)
        events = [{"type": each.kind.name, "payload": msgspec.Raw(each.json)} for each in emitted]
        duration = round(machine.monotonic() - began, 6)
        log.write(typed.AGENT_RESULT, to_json({"name": agent.name, "events": events}), self._numbers[-1], duration)
        self._records += 1
        self._queue.extend((each, event.seq) for each in emitted)
        return True
