"""Functions that hear of events by pattern. One that raises is logged, and the rest still hear."""

import inspect
import logging
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from retape.model.errors import InvalidInput
from retape.model.event import matches
from retape.timeline.handlers import name_of
from retape.timeline.typed import kind_of

Patterns = str | type | Iterable[str | type]


def patterns_of(given: Patterns) -> tuple[str, ...]:
    """Type patterns, where an event class stands for its type."""
    several = given if isinstance(given, Iterable) and not isinstance(given, str | type) else [given]
    return tuple(each if isinstance(each, str) else kind_of(each).name for each in several)


def takes_two(function: Callable[..., Any]) -> bool:
    """Whether a callback insists on the optional second argument."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return False
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) >= 2


def log_failure(function: object, type: str) -> None:
    """Call while handling its exception. Not a warning, which `-W error` would turn into a failure of the run."""
    logging.getLogger("retape").exception("%s failed on a %s event", name_of(function), type)


class Listener(NamedTuple):
    patterns: tuple[str, ...]
    function: Callable[..., Any]
    takes_two: bool


class Listeners:
    """Any thread may subscribe or leave at any time, a listener included."""

    def __init__(self) -> None:
        self.subscribed: dict[object, Listener] = {}

    def add(self, patterns: Patterns, function: Callable[..., Any]) -> Callable[[], None]:
        if not callable(function):
            raise InvalidInput(f"a listener is a function, not {function!r}")
        key = object()
        self.subscribed[key] = Listener(patterns_of(patterns), function, takes_two(function))

        def unsubscribe() -> None:
            self.subscribed.pop(key, None)

        return unsubscribe

    def of(self, type: str) -> Iterable[Listener]:
        everyone = self.subscribed.copy().items()
        return (each for key, each in everyone if key in self.subscribed and matches(type, each.patterns))
