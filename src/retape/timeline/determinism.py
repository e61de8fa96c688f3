"""Finds the first handler that is impure or mutates its state.

The folds advance together, each with a state of its own, so they can be compared at every position in constant memory.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec

from retape.model.excerpt import one_line
from retape.timeline.handlers import Handlers, describe, name_of
from retape.timeline.packed import between
from retape.timeline.states import Change, changes, detached
from retape.timeline.typed import Emitted


class Determinism(msgspec.Struct, frozen=True, kw_only=True):
    """True if every fold agreed. Otherwise it names the first handler at fault, and what differed."""

    problem: Literal["impure", "mutates"] | None = None
    handler: str | None = None
    event_type: str | None = None
    position: int | None = None
    change: Change | None = None

    @property
    def ok(self) -> bool:
        return self.problem is None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.change is None:
            return "Every fold gave the same state at every position."
        path, before, after = self.change.path, one_line(repr(self.change.before)), one_line(repr(self.change.after))
        where = f"at position {self.position} ({self.event_type})"
        if self.problem == "mutates":
            return f"The handler {self.handler} mutates its state {where}: {path} was {before} and became {after}."
        return f"The handler {self.handler} is impure {where}: {path} was {before} in one fold and {after} in another."


def _outcome(handlers: Handlers, event: Any, state: Any) -> dict[str, Any]:
    try:
        state, emitted = handlers.apply(event, state)
    except Exception as error:
        return {"error": describe(error), "state": state, "events": []}
    # The events may share an object with the other folds' events, such as a global list.
    payloads = detached([each.payload if type(each) is Emitted else each for each in emitted])
    return {"error": None, "state": state, "events": payloads}


def _first(found: Iterable[Change]) -> Change | None:
    return next(iter(found), None)


def check(events: Sequence[Any], handlers: Handlers, initial: Any, folds: int) -> Determinism:
    states = [detached(initial) for _ in range(folds)]
    before = detached(initial)
    for position, copies in enumerate(zip(*(between(events, 0, len(events)) for _ in states), strict=True)):
        type = copies[0].type
        if type not in handlers.functions:
            continue
        expected = None
        for number, event in enumerate(copies):
            outcome = _outcome(handlers, event, states[number])
            problem: Literal["impure", "mutates"] = "mutates"
            change = _first(changes(before, states[number], "state"))
            if expected is None:
                expected = detached(outcome)
            elif change is None:
                problem, change = "impure", _first(changes(expected, outcome))
            if change is not None:
                handler = name_of(handlers.functions[type])
                return Determinism(problem=problem, handler=handler, event_type=type, position=position, change=change)
            states[number] = outcome["state"]
        before = expected["state"] if expected else before
    return Determinism()
