"""A workflow's state after each of its events in a session, which may hold other events and several runs."""

from collections.abc import Iterable
from typing import Any

import msgspec

from retape.model.compare import ABSENT
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.timeline import sources
from retape.timeline.states import Change
from retape.timeline.tape import Tape
from retape.workflow.flow import Workflow, definition_of

_MOST_CHANGES = 50


class States:
    def __init__(self, flow: Workflow[Any], events: Iterable[Event]) -> None:
        definition, prefix = definition_of(flow), sources.series_prefix(flow.name)
        own = (event for event in events if (event.correlation_id or "").startswith(prefix))
        # The tape of its run and its position there, for each seq.
        self._places: dict[int, tuple[Tape[Any], int]] = {}
        for run in sources.workflow_runs(own, definition.kinds, flow.name):
            tape = definition.tape(run.events)
            self._places |= {seq: (tape, position) for position, seq in enumerate(run.seqs)}
        self.seqs = sorted(self._places)

    def at(self, seq: int) -> dict[str, Any]:
        if seq not in self._places:
            raise InvalidInput(f"event {seq} is not one of the workflow's")
        tape, position = self._places[seq]
        changes = tape.diff(position - 1, position)[:_MOST_CHANGES]
        return {"state": _data(tape.state_at(position)), "changes": list(map(_shown, changes))}


def _shown(change: Change) -> dict[str, Any]:
    sides = {"before": change.before, "after": change.after}
    return {"path": change.path} | {side: _data(value) for side, value in sides.items() if value is not ABSENT}


def _fields(value: object) -> object:
    fields = getattr(value, "__dict__", None)
    return repr(value) if callable(value) or not fields else fields


def _data(state: object) -> Any:
    try:
        return msgspec.Raw(msgspec.json.encode(state, enc_hook=_fields))
    except (TypeError, RecursionError, UnicodeError):
        # Such as a tuple for a key, or a cycle.
        return ascii(state)
