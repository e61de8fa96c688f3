"""An agent's place in a workflow: when it wakes, what it is asked, and what it may answer."""

import inspect
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import msgspec

from retape.model.errors import InvalidInput
from retape.model.event import matches
from retape.model.excerpt import one_line
from retape.timeline import typed
from retape.timeline.handlers import name_of
from retape.timeline.listeners import Patterns, patterns_of, takes_two
from retape.timeline.states import detached
from retape.timeline.typed import Emitted, WorkflowEvent
from retape.workflow.waiting import Waiter


def json_schema(annotation: Any) -> dict[str, Any]:
    """With an object at its root wherever the type is one, as providers ask."""
    if typed.is_pydantic(annotation):
        return dict(annotation.model_json_schema())
    schema = msgspec.json.schema(annotation, schema_hook=json_schema)
    if (root := schema.pop("$ref", None)) is not None:
        schema |= schema["$defs"][name := root.rpartition("/")[2]]
        # A class that holds itself still needs its own definition.
        if typed.to_json(root) not in typed.to_json(schema):
            del schema["$defs"][name]
    return {key: value for key, value in schema.items() if key != "$defs" or value}


def _of_state(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    return function if takes_two(function) else lambda state, _: function(state)


def _takes_schema(function: Callable[..., Any]) -> bool:
    try:
        return "schema" in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


class Agent:
    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None,
        on: Patterns,
        emits: type | Iterable[type],
        when: Callable[..., object] | None,
        prompt: Callable[..., Any] | None,
        output: Any,
        then: Callable[[Any], Any] | None,
    ) -> None:
        self.name = name or name_of(function)
        for role, given in {"agent": function, "when": when, "prompt": prompt, "then": then}.items():
            if given is not None and not callable(given):
                raise InvalidInput(f"the agent {self.name} needs a function for `{role}`, not {given!r}")
        self.function = function
        self._patterns = patterns_of(on)
        if not self._patterns:
            raise InvalidInput(f"the agent {self.name} wakes on no event. Name one with `on`.")
        self.kinds = {kind.name: kind for kind in map(typed.kind_of, emits if isinstance(emits, Iterable) else [emits])}
        self._when = when and _of_state(when)
        self._prompt = prompt and _of_state(prompt)
        self._output = output
        self._then = then
        if typed.is_event_class(output) and then is None and typed.kind_of(output).name not in self.kinds:
            raise InvalidInput(f"the output of the agent {self.name} is a {output.__name__}, which `emits` leaves out")

    def listens_for(self, type: str) -> bool:
        return matches(type, self._patterns)

    def is_wanted(self, event: WorkflowEvent[Any], state: Any) -> bool:
        return self._when is None or bool(self._when(state, event))

    @cached_property
    def _extras(self) -> dict[str, Any]:
        wanted = self._output not in (None, str) and _takes_schema(self.function)
        return {"schema": json_schema(self._output)} if wanted else {}

    async def answer(self, event: WorkflowEvent[Any], state: Any, waiter: Waiter) -> list[Emitted]:
        """Its events, all of them valid and allowed, or else an exception."""
        prompt = detached(state) if self._prompt is None else self._prompt(state, event)
        call = getattr(self.function, "acall", self.function) if waiter.is_async else self.function
        output = await waiter.value(call(prompt, **self._extras))
        if self._output is not None:
            output = self._checked(output)
        if self._then is not None:
            output = self._then(output)
        if inspect.isasyncgen(output):
            output = await waiter.value(_gathered(output))
        if isinstance(output, list | tuple) or inspect.isgenerator(output):
            return list(map(self._allowed, output))
        return [] if output is None else [self._allowed(output)]

    def _checked(self, output: Any) -> Any:
        is_json = isinstance(output, str | bytes) and self._output is not str
        try:
            return typed.reader(self._output)(output if is_json else typed.to_json(output))
        except typed.UNFIT as error:
            name = getattr(self._output, "__name__", self._output)
            raise InvalidInput(f"its output is not a valid {name}: {typed.reason(error)}") from None

    def _allowed(self, payload: Any) -> Emitted:
        if not typed.is_event_class(type(payload)):
            raise InvalidInput(f"it gave {one_line(repr(payload), 80)}, which is no event. Make events with `then`.")
        emitted = typed.validated(payload)
        if emitted.kind.name not in self.kinds:
            raise InvalidInput(f"it may emit {', '.join(self.kinds) or 'nothing'}, not {emitted.kind.name}")
        return emitted


async def _gathered(events: Any) -> list[Any]:
    return [each async for each in events]
