"""The workflow: its handlers, agents and observers, and the sessions that its runs make."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from typing import Any, Generic, Self, TypeVar, overload

from retape.base.settings import read_settings
from retape.engine import opening
from retape.engine.replay.run import Replay
from retape.engine.run import run_of
from retape.engine.runtime import lanes
from retape.model.errors import InvalidInput
from retape.store.store import Store, new_id
from retape.timeline import sources
from retape.timeline.handlers import Handlers
from retape.timeline.listeners import Listeners, Patterns
from retape.timeline.states import detached
from retape.timeline.tape import Tape
from retape.workflow.agents import Agent
from retape.workflow.execution import Definition, Execution, Flag, Result
from retape.workflow.history import History, read_history
from retape.workflow.logs import Log
from retape.workflow.sessions import Plan, logging_to
from retape.workflow.waiting import Blocking, Waiter, finish

S = TypeVar("S")
F = TypeVar("F", bound=Callable[..., Any])


class Workflow(Generic[S]):
    """A run ends when `until(state)` holds, no event is left, it is cancelled, or it has handled `max_events`.

    It keeps nothing of a run, so several can go on at once. `store` is a store or its path, and is closed with it.
    """

    def __init__(
        self,
        name: str,
        *,
        initial_state: S,
        until: Callable[[S], object] | None = None,
        store: Store | str | os.PathLike[str] | None = None,
        max_events: int | None = 10_000,
    ) -> None:
        _check_word(name, "a workflow's name")
        if max_events is not None and (type(max_events) is not int or max_events < 1):
            raise InvalidInput(f"max_events is a whole number from 1, or None for no limit, not {max_events!r}")
        if until is not None and not callable(until):
            raise InvalidInput(f"until is a function of the state, not {until!r}")
        self.name = name
        self._agents: list[Agent] = []
        handlers = Handlers(validating=True)
        self._parts = Definition(detached(initial_state), handlers, self._agents, Listeners(), until, max_events)
        if isinstance(store, str | os.PathLike):
            with lanes.unrecorded():
                store = opening.open_store(os.fspath(store), read_settings())
        self._store = store
        self._closed = False
        # A replay writes nothing, and the program may still load what it believes it recorded.
        self._unwritten: dict[str, Tape[S]] = {}

    @property
    def store(self) -> Store | None:
        return self._store

    # Defining

    def on(self, event: type | str) -> Callable[[F], F]:
        """Decorate the one handler of an event class: `(event, state) -> (state, new events)`."""

        def register(handler: F) -> F:
            self._parts.handlers.add(event, handler)
            return handler

        if not isinstance(event, type | str):
            raise InvalidInput("name the event class that the handler is for, as in @flow.on(UserInput)")
        return register

    def agent(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        on: Patterns,
        emits: type | Iterable[type],
        when: Callable[..., object] | None = None,
        prompt: Callable[..., Any] | None = None,
        output: Any = None,
        then: Callable[[Any], Any] | None = None,
        name: str | None = None,
    ) -> Any:
        """Add an agent, which is any callable, or decorate one.

        After an event in `on`, and if `when(state)` holds, it is called with `prompt(state)`, or else the state. What
        it returns is validated as `output`, passed through `then`, and emitted, if its classes are among `emits`.
        """

        def register(function: F) -> F:
            self._agents.append(
                Agent(function, name=name, on=on, emits=emits, when=when, prompt=prompt, output=output, then=then)
            )
            return function

        return register if function is None else register(function)

    @overload
    def observe(self, patterns: Patterns) -> Callable[[F], F]: ...
    @overload
    def observe(self, patterns: Patterns, observer: Callable[..., object]) -> Callable[[], None]: ...
    def observe(self, patterns: Patterns, observer: Callable[..., object] | None = None) -> Any:
        """Call `observer(event)` or `observer(event, state)` after each event that fits, such as `tool:*`.

        Returns the function that unsubscribes it. With no observer, it is a decorator.
        """

        def register(observer: F) -> F:
            self._parts.observers.add(patterns, observer)
            return observer

        return register if observer is None else self._parts.observers.add(patterns, observer)

    # Running

    def run(
        self, text: str, *, record: bool = False, session_id: str | None = None, cancel: Flag | None = None
    ) -> Result[S]:
        """Start from `UserInput(text)`. `cancel` is a threading.Event or the like, and is looked at between steps."""
        return finish(self._run(text, record, session_id, cancel, Blocking()))

    async def arun(
        self, text: str, *, record: bool = False, session_id: str | None = None, cancel: Flag | None = None
    ) -> Result[S]:
        return await self._run(text, record, session_id, cancel, Waiter())

    def resume(self, session: str, *, session_id: str | None = None, cancel: Flag | None = None) -> Result[S]:
        """Go on from where a recorded run stopped, in a new session that begins with the old one's events."""
        return finish(self._resume(session, session_id, cancel, Blocking()))

    async def aresume(self, session: str, *, session_id: str | None = None, cancel: Flag | None = None) -> Result[S]:
        return await self._resume(session, session_id, cancel, Waiter())

    async def _resume(self, session: str, session_id: str | None, cancel: Flag | None, waiter: Waiter) -> Result[S]:
        with lanes.unrecorded():
            history = read_history(self._the_store("resume a run"), session, self.name)
        # A trial that calls no agent, so that a run that cannot or need not go on makes no session.
        trial = Execution(definition_of(self), history.text, waiter, history=history, only_history=True)
        if await trial.run(Log(history.manifest.id)):
            return trial.result(history.manifest.id)
        return await self._run(history.text, True, session_id, cancel, waiter, history)

    async def _run(
        self,
        text: str,
        record: bool,
        session_id: str | None,
        cancel: Flag | None,
        waiter: Waiter,
        history: History | None = None,
    ) -> Result[S]:
        self._check_open()
        store = self._the_store("record") if record else None
        if session_id is not None:
            _check_word(session_id, "a session id")
        definition = definition_of(self)
        execution = Execution(definition, text, waiter, cancel, history)
        plan = Plan(self.name, session_id or new_id(), store, bool(definition.agents), history)
        outer = lanes.here()
        unwritten = record and outer is not None and outer.status.replaying
        with logging_to(plan) as (log, replays), closing(waiter):
            await execution.run(log, replays=replays)
            log.cancelled = execution.cancelled
        result = execution.result(session_id or log.session_id)
        if unwritten:
            self._unwritten[result.session_id] = result.tape
        return result

    # Loading

    def load(self, session: str | None = None, *, run: int = 0) -> Tape[S]:
        """A tape of a session, folded by this workflow's handlers. No agent or observer is called.

        `run` chooses among the runs of a program that was recorded whole and ran this workflow several times.
        """
        store, definition = self._the_store("load a session"), definition_of(self)
        lane = lanes.here()
        if lane is not None and isinstance(run_of(lane), Replay) and session in self._unwritten:
            return self._unwritten[session]
        with lanes.unrecorded():
            manifest = store.manifest(session)
            runs = sources.workflow_runs(sources.stored(store, manifest), definition.kinds, self.name)
        if not -len(runs) <= run < len(runs):
            raise InvalidInput(f"session {manifest.id} holds runs 0 to {len(runs) - 1}, not {run}")
        events = runs[run].events
        sources.warn_of_unhandled(events.types, definition.expects)
        return definition.tape(events, recording=manifest.state == "recording")

    # Closing

    def _check_open(self) -> None:
        if self._closed:
            raise InvalidInput(f"the workflow {self.name!r} is closed")

    def _the_store(self, purpose: str) -> Store:
        self._check_open()
        if self._store is None:
            raise InvalidInput(f"the workflow {self.name!r} has no store, so it cannot {purpose}. Give it store=…")
        return self._store

    def close(self) -> None:
        """Close the store, and any agent that has a `close` method. Its tapes stay usable."""
        if not self._closed:
            self._closed = True
            owned = {id(each): each for each in (self._store, *(agent.function for agent in self._agents))}
            with ExitStack() as resources:
                for resource in owned.values():
                    if close := getattr(resource, "close", None):
                        resources.callback(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


def definition_of(flow: Workflow[Any]) -> Definition:
    """A copy of the workflow's parts, so that what is added later changes no run or tape."""
    return flow._parts._replace(handlers=flow._parts.handlers.copy(), agents=tuple(flow._agents))


def _check_word(word: object, what: str) -> None:
    if not isinstance(word, str) or not word.strip() or not word.isprintable():
        raise InvalidInput(f"{what} is printable text, not {word!r}")
