"""The table of handlers: one for each type, `(event, state) -> (state, new events)`."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

from retape.model.errors import InvalidInput
from retape.model.frozen import printable
from retape.timeline.typed import Kind, kind_of, validated

Handler = Callable[[Any, Any], tuple[Any, Iterable[Any]]]


def name_of(function: object) -> str:
    name: str = getattr(function, "__qualname__", None) or type(function).__qualname__
    return name.rpartition("<locals>.")[2]


def describe(error: BaseException) -> str:
    """The same words in every run, so with no object's address."""
    said = f"{type(error).__name__}: {error}".removesuffix(": ")
    return re.sub(r" at 0x[0-9a-f]+", "", printable(said))


class Handlers:
    """With `validating`, a handler whose new events are not valid has failed, as it has in a workflow."""

    def __init__(self, *, validating: bool) -> None:
        self.functions: dict[str, Handler] = {}
        self.kinds: dict[str, Kind] = {}
        self._validating = validating

    def add(self, type: type | str, handler: Handler) -> None:
        name = type if isinstance(type, str) else kind_of(type).name
        if name in self.functions:
            raise InvalidInput(f"{name} already has the handler {name_of(self.functions[name])}, and a type has one")
        if not callable(handler) or inspect.iscoroutinefunction(handler):
            raise InvalidInput(
                f"the handler of {name} must be a plain function. Anything that waits is an agent's job."
            )
        self.functions[name] = handler
        if not isinstance(type, str):
            self.kinds[name] = kind_of(type)

    def copy(self) -> "Handlers":
        """A tape must not change when its workflow gains a handler."""
        twin = Handlers(validating=self._validating)
        twin.functions, twin.kinds = dict(self.functions), dict(self.kinds)
        return twin

    def apply(self, event: Any, state: Any) -> tuple[Any, list[Any]]:
        """Raises whatever the handler does."""
        handler = self.functions.get(event.type)
        if handler is None:
            return state, []
        result: Any = handler(event, state)
        if type(result) is not tuple or len(result) != 2 or not hasattr(result[1], "__iter__"):
            raise InvalidInput(f"a handler returns (state, [new events]), not {repr(result)[:80]}")
        return result[0], list(map(validated, result[1]) if self._validating else result[1])
