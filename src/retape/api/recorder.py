"""The recorder for a program's own events."""

import warnings
from _thread import RLock
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any

from retape.base import machine
from retape.engine import port
from retape.engine.record.journal import Entry
from retape.engine.run import run_of
from retape.model import effects
from retape.model.errors import InvalidInput
from retape.model.event import CATEGORIES, MAIN_LANE, Category, Event, category_of

Sink = Callable[[Event], object]


class _Recorded(port.Local):
    """Adds the events of any recorder to a run's session. They are renumbered, and so are their causes."""

    def __init__(self, main: port.Port) -> None:
        self._run = run_of(main)
        self._seqs: dict[tuple[int, int | None], int] = {}

    def add(self, recorder: object, event: Event) -> None:
        commits = self._run.commits
        with self._run.gate.lock:
            if commits.writing:
                self._seqs[id(recorder), event.seq] = commits.journal.next_seq
                cause = self._seqs.get((id(recorder), event.caused_by))
                # The copy is not frozen, since what is frozen counts as redacted.
                entry = Entry(event.type, event.category, event.lane, deepcopy(event.payload), cause)
                entry.correlation, entry.duration = event.correlation_id, event.duration
                commits.add(entry)
                commits.commit()


class Recorder:
    """Keeps the events that it is given, and passes them to its sinks and into the recording that is open, if any.

    Every event takes a `seq`, so a gap shows where one was filtered out or came while `enabled` was false. A replay
    neither expects nor compares these events.
    """

    def __init__(
        self,
        *,
        clock: Callable[[], float] = machine.wall,
        categories: Iterable[Category] | None = None,
        sinks: Iterable[Sink] = (),
        enabled: bool = True,
    ) -> None:
        self.enabled = enabled
        self._categories = frozenset(
            CATEGORIES if categories is None else [categories] if isinstance(categories, str) else categories
        )
        if unknown := self._categories.difference(CATEGORIES):
            raise InvalidInput(f"categories must be among {', '.join(CATEGORIES)}, not {', '.join(sorted(unknown))}")
        self._clock = clock
        self._sinks = tuple(sinks)
        self._events: list[Event] = []
        self._seq = 0
        self._lock = RLock()

    @property
    def events(self) -> tuple[Event, ...]:
        return tuple(self._events)

    def attach(self, sink: Sink) -> Callable[[], None]:
        """Call `sink` with each event from now on. Returns the function that detaches it."""
        self._sinks = (*self._sinks, sink)

        def detach() -> None:
            self._sinks = tuple(other for other in self._sinks if other is not sink)

        return detach

    def emit(
        self,
        type: str,
        payload: Mapping[str, Any] | None = None,
        *,
        category: Category | None = None,
        caused_by: int | None = None,
        correlation_id: str | None = None,
        duration: float | None = None,
    ) -> Event:
        """Make an event. Its category is, by default, the first word of its type if that is one, or else `state`."""
        if type in effects.BOOKKEEPING or str(correlation_id).startswith(effects.PREFIX):
            raise InvalidInput(
                f"the types {', '.join(sorted(effects.BOOKKEEPING))} and ids like {effects.PREFIX}7 are retape's own"
            )
        lane = port.here()
        with self._lock:
            event = Event(
                seq=self._seq,
                timestamp=self._clock(),
                type=type,
                category=category or category_of(str(type), "state"),
                lane=lane.name if lane else MAIN_LANE,
                caused_by=caused_by,
                correlation_id=correlation_id,
                duration=duration,
                payload={} if payload is None else payload,  # type: ignore[arg-type]
            )
            self._seq += 1
            if not self.enabled or event.category not in self._categories:
                return event
            self._events.append(event)
        if (owner := port.owner()) is not None:
            owner.local(_Recorded).add(self, event)
        for sink in self._sinks:
            try:
                sink(event)
            except Exception as error:
                warnings.warn(f"a sink failed on event {event.seq}: {error!r}", RuntimeWarning, stacklevel=2)
        return event
