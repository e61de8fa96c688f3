"""The tape: an immutable cursor over events and the state that they fold into.

Position p is the state after events 0 to p. Every move returns a new tape, which shares the events and checkpoints of
the old. A tape holds its own copy of the events, so it outlives the store that it came from.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, Literal, NoReturn, TypeVar

from retape.model.conversation import Message
from retape.model.errors import InvalidInput
from retape.store.store import Store
from retape.timeline import determinism, sources
from retape.timeline.determinism import Determinism
from retape.timeline.fold import Fold, States
from retape.timeline.handlers import Handler, Handlers
from retape.timeline.listeners import takes_two
from retape.timeline.playhead import Playhead, sleep
from retape.timeline.states import Change, changes, detached, same

S = TypeVar("S")
Status = Literal["idle", "playing", "paused", "recording"]

# A backward search goes forwards through one stretch after another, each twice as long as the last.
_FIRST_STRETCH = 64


class Tape(Generic[S]):
    """`handlers` maps event classes or type names to handlers. `events` are events, or just their payloads."""

    __slots__ = ("_states", "events", "position", "status")
    _states: States
    events: Sequence[Any]
    position: int
    status: Status

    def __init__(self, events: Iterable[Any], handlers: Mapping[Any, Handler], initial_state: S) -> None:
        table = Handlers(validating=False)
        for type, handler in handlers.items():
            table.add(type, handler)
        packed = sources.given(events, table.kinds)
        sources.warn_of_unhandled(packed.types, table.functions.__contains__)
        _fill(self, packed, Fold(packed, table, initial_state), 0, "idle")

    @staticmethod
    def open(
        session: str | os.PathLike[str] | None = None, *, store: Store | None = None
    ) -> "Tape[tuple[Message, ...]]":
        """A session of a store, or with no store a bundle. Its state is the conversation so far."""
        if isinstance(store, Store):
            manifest = store.manifest(None if session is None else os.fspath(session))
            conversation = sources.Conversation(sources.stored(store, manifest))
        elif store is not None or session is None:
            raise InvalidInput("Tape.open takes a bundle's path, or an open store, as in store=retape.open_store(path)")
        elif os.path.isfile(session):
            from retape.store.bundle import read_bundle

            manifest, events = read_bundle(os.fspath(session))
            conversation = sources.Conversation(events)
        else:
            raise InvalidInput(f"there is no bundle at {session}. For a stored session, add store=retape.open_store().")
        return tape_of(conversation.events, conversation, recording=manifest.state == "recording")

    def __setattr__(self, *_: object) -> NoReturn:
        raise AttributeError("a tape is immutable; each move returns a new one")

    __delattr__ = __setattr__

    def __repr__(self) -> str:
        return f"<Tape at {self.position} of {self.length:,} events, {self.status}>"

    # Where it is

    @property
    def length(self) -> int:
        return len(self.events)

    @property
    def state(self) -> S:
        return self.state_at(self.position)

    @property
    def current(self) -> Any:
        """The event that was applied last, or None if the tape is empty."""
        return self.event_at(self.position)

    def state_at(self, position: int) -> S:
        """-1 gives the initial state, and a position past either end gives the state at that end."""
        state: S = self._states.at(max(-1, min(position, len(self.events) - 1)))
        return state

    def event_at(self, position: int) -> Any:
        """The event at a position, or None if there is none."""
        return self.events[position] if 0 <= position < len(self.events) else None

    # Moves

    def _clamped(self, position: int) -> int:
        if not isinstance(position, int):
            raise InvalidInput(f"a position is a whole number, not {position!r}")
        return max(0, min(position, len(self.events) - 1))

    def _moved(self, position: int, status: Status) -> "Tape[S]":
        return _fill(object.__new__(Tape), self.events, self._states, self._clamped(position), status)

    def step_to(self, position: int) -> "Tape[S]":
        return self._moved(position, self.status)

    def step(self, count: int = 1) -> "Tape[S]":
        return self.step_to(self.position + count)

    def step_back(self, count: int = 1) -> "Tape[S]":
        return self.step_to(self.position - count)

    def rewind(self) -> "Tape[S]":
        return self._moved(0, "recording" if self.status == "recording" else "idle")

    def pause(self) -> "Tape[S]":
        return self._moved(self.position, "paused")

    def play(self, on_step: Callable[["Tape[S]"], object] | None = None, *, speed: float | None = None) -> "Tape[S]":
        """Play to the last event. See `play_to`."""
        return self.play_to(self.length - 1, on_step, speed=speed)

    def play_to(
        self, position: int, on_step: Callable[["Tape[S]"], object] | None = None, *, speed: float | None = None
    ) -> "Tape[S]":
        """Move a step at a time, and return the tape, paused. With a `speed`, keep the recorded gaps.

        `on_step` gets the playing tape after each step. If it returns a paused one, playing ends there.
        """
        goal, head = self._clamped(position), Playhead(speed)
        if goal != self.position and (on_step is not None or speed is not None):
            direction = 1 if goal > self.position else -1
            head.move_to(direction * self.current.timestamp)
            for at in range(self.position + direction, goal + direction, direction):
                tape = self._moved(at, "playing")
                if speed is not None and (wait := head.until(direction * tape.current.timestamp)) > 0:
                    sleep(wait)
                answer = None if on_step is None else on_step(tape)
                if isinstance(answer, Tape) and answer.status == "paused":
                    return answer
        return self._moved(goal, "paused")

    # Questions

    def find(
        self, condition: Callable[..., object], *, backwards: bool = False, start: int | None = None
    ) -> int | None:
        """The nearest position at which `condition(state)` or `condition(state, event)` holds, or None.

        The search begins at `start`, by default the tape's own position, and includes it.
        """
        with_event = takes_two(condition)

        def hits(first: int, stop: int) -> Iterator[int]:
            for position, (event, state) in enumerate(self._states.walk(first, stop), first):
                if condition(state, event) if with_event else condition(state):
                    yield position

        return self._nearest(hits, backwards, start)

    def find_change(
        self, part: Callable[[S], object], *, backwards: bool = False, start: int | None = None
    ) -> int | None:
        """Like `find`, for the nearest position whose event changed `part(state)`."""

        def hits(first: int, stop: int) -> Iterator[int]:
            before = part(self.state_at(first - 1))
            for position, (_, state) in enumerate(self._states.walk(first, stop), first):
                if not same(before, now := part(state)):
                    before = detached(now)
                    yield position

        return self._nearest(hits, backwards, start)

    def _nearest(self, hits: Callable[[int, int], Iterator[int]], backwards: bool, start: int | None) -> int | None:
        start = self.position if start is None else start
        if not backwards:
            return next(hits(min(max(start, 0), self.length), self.length), None)
        stop, stretch = min(start + 1, self.length), _FIRST_STRETCH
        while stop > 0:
            first = max(0, stop - stretch)
            if (found := max(hits(first, stop), default=None)) is not None:
                return found
            stop, stretch = first, stretch * 2
        return None

    def diff(self, before: int, after: int | None = None) -> list[Change]:
        """What differs between the states at two positions. The second is by default the tape's own."""
        return list(changes(self.state_at(before), self.state_at(self.position if after is None else after)))

    def check_determinism(self, folds: int = 10) -> Determinism:
        """Fold the events again and again, comparing the state and the new events at every position."""
        if folds < 2:
            raise InvalidInput(f"it takes at least 2 folds to compare, not {folds}")
        if not isinstance(self._states, Fold):
            raise InvalidInput("this tape has no handlers to check. Load the session with its workflow: flow.load(id).")
        return determinism.check(self.events, self._states.handlers, self.state_at(-1), folds)


def _fill(tape: Tape[S], events: Sequence[Any], states: States, position: int, status: Status) -> Tape[S]:
    for name, value in (("events", events), ("_states", states), ("position", position), ("status", status)):
        object.__setattr__(tape, name, value)
    return tape


def tape_of(events: Sequence[Any], states: States, *, recording: bool = False) -> Tape[Any]:
    return _fill(object.__new__(Tape), events, states, 0, "recording" if recording else "idle")
