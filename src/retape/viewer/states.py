"""A workflow's state after each of its events in a session, which may hold other events and several runs.

A state comes from the program as it is today, and not from the session, so it has never been redacted. Here it is.
"""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from enum import Enum
from itertools import islice
from threading import Lock
from typing import Any

from retape.model.compare import ABSENT
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.excerpt import excerpts, spell
from retape.model.frozen import printable
from retape.model.manifest import Redaction
from retape.model.redaction import Redactor
from retape.timeline import sources
from retape.timeline.states import Change, changes, fields_of
from retape.timeline.tape import Tape
from retape.viewer.edits import edits
from retape.workflow.flow import Workflow, definition_of

_MOST_CHANGES = 50
_MOST_DEPTH = 48
_SHORT = 400
_SHORTEST_SOUGHT = 6
_MOST_REMEMBERED = 100_000
_LONGEST_REMEMBERED = 10_000


class States:
    def __init__(self, flow: Workflow[Any], events: Iterable[Event], rules: Redaction) -> None:
        definition, prefix = definition_of(flow), sources.series_prefix(flow.name)
        own = (event for event in events if (event.correlation_id or "").startswith(prefix))
        # The tape of its run and its position there, for each seq.
        self._places: dict[int, tuple[Tape[Any], int]] = {}
        self._redactor = _StateRedactor(rules)
        self._lock = Lock()
        for run in sources.workflow_runs(own, definition.kinds, flow.name):
            tape = definition.tape(run.events)
            self._places |= {seq: (tape, position) for position, seq in enumerate(run.seqs)}
            self._redactor.show(tape.state_at(-1))
        self.seqs = sorted(self._places)

    def at(self, seq: int) -> dict[str, Any]:
        if seq not in self._places:
            raise InvalidInput(f"event {seq} is not one of the workflow's")
        tape, position = self._places[seq]
        with self._lock:
            both = self._redactor.show({0: tape.state_at(position - 1), 1: tape.state_at(position)})
        before, after = both.values()
        return {"state": _for_page(after), "changes": _changes(before, after)}

    def edited(self) -> dict[int, dict[str, Any]]:
        """Every state, as edits to that of the seq before it, so that together they grow only with what changed."""
        learned, found = -1, {}
        # A secret that is first recognised in a later state may be in an earlier one too.
        while learned != self._redactor.learned:
            learned, found = self._redactor.learned, dict(self._edited())
        return found

    def _edited(self) -> Iterator[tuple[int, dict[str, Any]]]:
        last: Any = None
        latest: dict[int, Any] = {}
        for seq in self.seqs:
            tape, position = self._places[seq]
            before = latest[id(tape)] if position else self._redactor.show(tape.state_at(-1))
            state = latest[id(tape)] = self._redactor.show(tape.state_at(position))
            yield seq, {"edits": _for_page(list(edits(last, state))), "changes": _changes(before, state)}
            last = state


class _StateRedactor(Redactor):
    """Turns a state into redacted JSON data. Most of a state's texts were in the one before, and are remembered."""

    def __init__(self, rules: Redaction) -> None:
        self._texts: dict[tuple[str, str], str] = {}
        self._texts_learned = 0
        super().__init__(rules)
        self.learn_environment(os.environ)
        # A field that is all of a secret is hidden, even if that is too plain a word to search for.
        self._whole = {
            value: self.hide(name, value) for name, value in os.environ.items() if self.is_secret_variable(name, value)
        }

    def show(self, state: Any) -> Any:
        return self.data({"": self._plain(state, "secret", ())})[""]

    def _data(self, value: Any, name: str, answer: bool) -> Any:
        if type(value) is not str:
            if self._texts_learned != self.learned or len(self._texts) > _MOST_REMEMBERED:
                self._texts, self._texts_learned = {}, self.learned
            return super()._data(value, name, answer)
        found = self._whole.get(value) or self._texts.get((name, value))
        if found is None:
            found = super()._data(value, name, answer)
            if len(value) < _LONGEST_REMEMBERED:
                self._texts[name, value] = found
        return found

    def _plain(self, value: Any, name: str, above: tuple[int, ...]) -> Any:
        if type(value) is str:
            return printable(value)
        if value is None or type(value) in (bool, int, float):
            return value
        if hasattr(type(value), "get_secret_value"):
            return self._hidden(name, value.get_secret_value())
        if id(value) in above or len(above) > _MOST_DEPTH:
            return "…"
        above = (*above, id(value))
        if isinstance(value, Enum):
            return self._plain(value.value, name, above)
        if (fields := _fields(value)) is not None:
            named = ((key if isinstance(key, str) else repr(key), item) for key, item in fields.items())
            return {printable(str.__str__(key)): self._plain(item, str.__str__(key), above) for key, item in named}
        if isinstance(value, Set):
            return sorted((self._plain(item, name, above) for item in value), key=repr)
        if isinstance(value, Sequence | deque) and not isinstance(value, str | bytes | bytearray | range):
            return [self._plain(item, name, above) for item in value]
        return printable(repr(value) if callable(value) else str(value))

    def _hidden(self, name: str, secret: object) -> str:
        text = printable(secret.decode(errors="replace") if isinstance(secret, bytes) else str(secret))
        if not text:
            return ""
        if len(text) >= _SHORTEST_SOUGHT:
            # The program has called it a secret, so it is searched for even if it is a plain word.
            self.secrets.seek(text, name)
        return self._whole.setdefault(text, self.hide(name, text))


def _fields(value: Any) -> Mapping[Any, Any] | None:
    """An object that is a leaf to a tape is opened too, since the names of its fields tell which are secrets."""
    fields = fields_of(value)
    return (getattr(value, "__dict__", None) or None) if fields is None and not callable(value) else fields


def _for_page(data: Any) -> Any:
    """JSON has no infinity, and JavaScript no long numbers."""
    if isinstance(data, dict):
        return {key: _for_page(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_for_page, data))
    is_odd = (type(data) is float and not math.isfinite(data)) or (type(data) is int and abs(data) >= 2**53)
    return repr(data) if is_odd else data


def _changes(before: Any, after: Any) -> list[dict[str, str]]:
    return list(map(_brief, islice(changes(before, after), _MOST_CHANGES)))


def _brief(change: Change) -> dict[str, str]:
    values = change.before, change.after
    texts: Sequence[str] = [repr(value) if isinstance(value, float) else spell(value) for value in values]
    if max(map(len, texts)) > _SHORT:
        texts = excerpts(*values)
    sides = zip(("before", "after"), values, texts, strict=True)
    return {"path": change.path} | {side: text for side, value, text in sides if value is not ABSENT}
