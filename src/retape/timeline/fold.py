"""The state after any event, from the nearest checkpoint before it.

Checkpoints are laid down as the fold first passes, at an even spacing. When they outgrow their budget every other one
goes, so memory is bounded and a seek costs the same anywhere. They are detached both ways: neither a handler that
mutates its state nor a caller that changes an answer can alter what a later seek gives.
"""

import warnings
from collections.abc import Iterator, Sequence
from threading import RLock
from typing import Any, Protocol

from retape.model.errors import RetapeWarning
from retape.timeline.handlers import Handlers, describe, name_of
from retape.timeline.packed import between
from retape.timeline.states import detached, weight

_FIRST_SPACING = 8
_BUDGET = 64 * 2**20
_WEIGH_EVERY = 8


class States(Protocol):
    def at(self, position: int) -> Any:
        """The state after the events up to `position`, which is -1 or that of an event. It is the caller's own."""

    def walk(self, start: int, stop: int) -> Iterator[tuple[Any, Any]]:
        """Each event of a range and the state after it, which lasts only until the next."""


class Fold:
    """A handler that raises leaves the state alone. `quiet` is for events that already tell of such failures."""

    def __init__(self, events: Sequence[Any], handlers: Handlers, initial: Any, *, quiet: bool = False) -> None:
        self.handlers = handlers
        self._events = events
        self._lock = RLock()
        # The state before event `i * spacing`.
        self._saved = [detached(initial)]
        self._spacing = _FIRST_SPACING
        self._weight = 0
        # How many events the working state has had. Stepping forwards goes on from it.
        self._applied = -1
        self._state: Any = None
        self._reported = set(handlers.functions) if quiet else set()

    def at(self, position: int) -> Any:
        goal = position + 1
        with self._lock:
            applied, state = self._applied, self._state
            index = min(goal // self._spacing, len(self._saved) - 1)
            if not index * self._spacing <= applied <= goal:
                applied, state = index * self._spacing, detached(self._saved[index])
            # Ctrl-C may leave the working state half way.
            self._applied = -1
            due = len(self._saved) * self._spacing
            for event in between(self._events, applied, goal):
                state = self._step(event, state)
                applied += 1
                if applied == due:
                    due = self._save(state)
            self._applied, self._state = applied, state
            return detached(state)

    def walk(self, start: int, stop: int) -> Iterator[tuple[Any, Any]]:
        state = self.at(start - 1)
        for event in between(self._events, start, stop):
            state = self._step(event, state)
            yield event, state

    def _step(self, event: Any, state: Any) -> Any:
        try:
            return self.handlers.apply(event, state)[0]
        except Exception as error:
            if event.type not in self._reported:
                self._reported.add(event.type)
                name = name_of(self.handlers.functions[event.type])
                message = f"the handler {name} failed on a {event.type} event, which was skipped: {describe(error)}"
                warnings.warn(message, RetapeWarning, stacklevel=4)
            return state

    def _save(self, state: Any) -> int:
        """Returns how many events the next checkpoint comes after."""
        self._saved.append(detached(state))
        if len(self._saved) % _WEIGH_EVERY == 0:
            self._weight += _WEIGH_EVERY * weight(state)
            if self._weight > _BUDGET:
                self._saved, self._spacing, self._weight = self._saved[::2], self._spacing * 2, self._weight // 2
        return len(self._saved) * self._spacing
