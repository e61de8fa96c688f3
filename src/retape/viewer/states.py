"""A workflow's state after each of its events in a session, which may hold other events and several runs."""

from collections.abc import Iterable
from typing import Any

import msgspec

from retape.model.compare import ABSENT
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.timeline import sources, typed
from retape.workflow import Workflow

_MOST_CHANGES = 50


class States:
    def __init__(self, flow: Workflow[Any], events: Iterable[Event]) -> None:
        definition, prefix = flow._definition(), sources.series_prefix(flow.name)
        runs: dict[str, sources.Typed] = {}
        # The run and the position in it, for each seq.
        self._places: dict[int, tuple[str, int]] = {}
        for event in events:
            run = event.correlation_id or ""
            if run.startswith(prefix) and event.type != typed.AGENT_RESULT.name:
                if run not in runs:
                    runs[run] = sources.Typed(definition.handlers.kinds)
                self._places[event.seq] = run, len(runs[run].events)
                runs[run].add(event)
        self._tapes = {run: definition.tape(gathered.events) for run, gathered in runs.items()}
        self.seqs = list(self._places)

    def at(self, seq: int) -> dict[str, Any]:
        if seq not in self._places:
            raise InvalidInput(f"event {seq} is not one of the workflow's")
        run, position = self._places[seq]
        tape = self._tapes[run]
        changes = [
            {"path": change.path}
            | {
                side: _data(value)
                for side, value in zip(("before", "after"), change[1:], strict=True)
                if value is not ABSENT
            }
            for change in tape.diff(position - 1, position)[:_MOST_CHANGES]
        ]
        return {"state": _data(tape.state_at(position)), "changes": changes}


def _fields(value: object) -> object:
    fields = getattr(value, "__dict__", None)
    return repr(value) if callable(value) or not fields else fields


def _data(state: object) -> Any:
    try:
        return msgspec.Raw(msgspec.json.encode(state, enc_hook=_fields))
    except (TypeError, RecursionError, UnicodeError):
        # Such as a tuple for a key, or a cycle.
        return ascii(state)
