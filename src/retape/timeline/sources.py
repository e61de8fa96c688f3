"""The events that a tape is made from: a session's own, a workflow's among them, or a caller's.

A workflow's events have the correlation id `workflow:NAME:ID`. In a session they may lie among effects and other runs,
so on the way out they are numbered again from 0.
"""

import warnings
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec

from retape.model import effects
from retape.model.conversation import Message
from retape.model.errors import InvalidInput, RetapeWarning
from retape.model.event import Event
from retape.model.frozen import encode
from retape.model.manifest import Manifest
from retape.store.store import Store
from retape.timeline import typed
from retape.timeline.packed import Packed, between
from retape.timeline.typed import ERROR_TYPES, Kind, WorkflowEvent
from retape.wire.transcript import Reader

WORKFLOW = "workflow:"

_read_event = msgspec.json.Decoder(Event).decode
_read_untyped = msgspec.json.Decoder(WorkflowEvent[Any]).decode


def series_prefix(workflow: str) -> str:
    return f"{WORKFLOW}{quote(workflow, safe='')}:"


def stored(store: Store, manifest: Manifest) -> Iterator[Event]:
    """Stream a session, and verify it at the end. One that is still being recorded has no hash to go by yet."""
    return store.events(manifest.id) if manifest.state == "recording" else store.verified(manifest.id)


def warn_of_unhandled(types: Iterable[str], is_expected: Callable[[str], bool]) -> None:
    for type in types:
        if type not in ERROR_TYPES and not is_expected(type):
            warnings.warn(f"{type} events have no handler, and are skipped", RetapeWarning, stacklevel=3)


class Gathered:
    """One run of events, each read as the class that `kinds` has for its type. `seqs` are their numbers before."""

    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        self.events = Packed()
        self.seqs = array("q")
        self._kinds = kinds

    def add(self, event: Event | WorkflowEvent[Any]) -> None:
        position, cause = len(self.seqs), event.caused_by
        if cause is not None:
            index = bisect_left(self.seqs, cause)
            cause = index if index < position and self.seqs[index] == cause else None
        self.seqs.append(event.seq)
        kind = self._kinds.get(event.type) or typed.declared.get(event.type)
        json = typed.to_json((position, event.timestamp, event.type, cause, event.payload))
        try:
            read = kind.read_event if kind else _read_untyped
            read(json)
        except msgspec.ValidationError as error:
            if kind is not None and event.type in self._kinds:
                why = str(error).replace("`$[4].", "`").replace(" - at `$[4]`", "")
                raise InvalidInput(
                    f"event {event.seq} ({event.type}) is not a valid {kind.cls.__name__}: {why}"
                ) from None
            read = _read_untyped
        self.events.add(event.type, json, read)


def given(events: Iterable[Any], kinds: Mapping[str, Kind]) -> Packed:
    """Events of a store or a workflow, or bare payloads, as handlers take them."""
    gathered = Gathered(kinds)
    for position, each in enumerate(events):
        if isinstance(each, Event | WorkflowEvent):
            gathered.add(each)
        else:
            kind, _, payload = typed.validated(each)
            gathered.add(WorkflowEvent(position, 0.0, kind.name, None, payload))
    return gathered.events


def workflow_runs(events: Iterable[Event], kinds: Mapping[str, Kind], name: str) -> list[Gathered]:
    """The runs of the named workflow in a session; else those of any workflow; else its plain events, as one run."""
    runs: dict[str, Gathered] = {}
    unfit: dict[str, InvalidInput] = {}
    for event in events:
        key = event.correlation_id or ""
        if not key.startswith(WORKFLOW):
            if event.type in effects.BOOKKEEPING or effects.is_effect(event):
                continue
            key = ""
        elif event.type == typed.AGENT_RESULT.name:
            continue
        if key not in runs:
            runs[key] = Gathered(kinds)
        try:
            runs[key].add(event)
        except InvalidInput as error:
            # It matters only if this run turns out to be one of those wanted.
            unfit.setdefault(key, error)
    wanted = [key for key in runs if key.startswith(series_prefix(name))] or [key for key in runs if key] or [*runs]
    for key in wanted:
        if key in unfit:
            raise unfit[key]
    return [runs[key] for key in wanted] or [Gathered(kinds)]


def _kept(event: Event, _: bytes) -> Event:
    return event


class Conversation:
    """A session's events, with the main conversation so far as the state at each."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.events = Packed()
        self._counts = array("q", [0])
        reader = Reader()
        messages: list[Message] = []
        for event in events:
            if "body" in event.payload and effects.is_effect(event):
                # Requests share their messages, and as JSON each would repeat them all.
                self.events.add(event.type, b"", partial(_kept, event))
            else:
                self.events.add(event.type, encode(event), _read_event)
            if (entry := reader.feed(event)) is not None and not entry.aside:
                messages += entry.messages
            self._counts.append(len(messages))
        messages += (message for entry in reader.unfinished() for message in entry.messages)
        self._counts[-1] = len(messages)
        self._messages = tuple(messages)

    def at(self, position: int) -> tuple[Message, ...]:
        return self._messages[: self._counts[position + 1]]

    def walk(self, start: int, stop: int) -> Iterator[tuple[Event, tuple[Message, ...]]]:
        state = self.at(start - 1)
        for position, event in enumerate(between(self.events, start, stop), start):
            if self._counts[position + 1] != len(state):
                state = self.at(position)
            yield event, state
