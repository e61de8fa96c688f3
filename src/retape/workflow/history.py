"""What an interrupted run had done, which a resumed one goes through again before it does anything new."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from retape.model import effects
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.frozen import encode
from retape.model.manifest import Manifest
from retape.model.redaction import PLACEHOLDER
from retape.store.store import Store
from retape.timeline import sources, typed
from retape.timeline.typed import Emitted, Kind


class History(NamedTuple):
    manifest: Manifest
    records: list[Event]
    # The results of agents that made calls or took readings. A replay has to run those again to keep its place.
    with_effects: set[int]

    @property
    def text(self) -> str:
        return str(self.records[0].payload.get("text"))

    def mismatch(self, record: Event, now: str) -> InvalidInput:
        return InvalidInput(
            f"session {self.manifest.id} cannot be resumed: its event {record.seq} is {record.type}, "
            f"and the workflow now gives {now}. Resume it with the handlers and agents that recorded it."
        )

    def event(self, record: Event, given: Emitted) -> Emitted:
        """Prefer the recorded event to the new one, unless a secret was taken out of it."""
        if record.type != given.kind.name:
            raise self.mismatch(record, given.kind.name)
        json = encode(record.payload)
        if json == given.json or PLACEHOLDER.search(json.decode()):
            return given
        return self._read(record, given.kind, record.payload)

    def result(self, record: Event, agent: str, kinds: Mapping[str, Kind]) -> list[Emitted]:
        known = {**kinds, typed.AGENT_ERROR.name: typed.AGENT_ERROR}
        if record.type != typed.AGENT_RESULT.name or record.payload["name"] != agent:
            raise self.mismatch(record, f"a result of the agent {agent}")
        if unknown := [each["type"] for each in record.payload["events"] if each["type"] not in known]:
            raise self.mismatch(record, f"an agent {agent} that may not emit {unknown[0]}")
        return [self._read(record, known[each["type"]], each["payload"]) for each in record.payload["events"]]

    def _read(self, record: Event, kind: Kind, payload: Any) -> Emitted:
        try:
            return Emitted(kind, encode(payload), kind.read_payload(encode(payload)))
        except typed.UNFIT as error:
            raise self.mismatch(record, f"a {kind.cls.__name__} that it does not fit ({typed.reason(error)})") from None


def read_history(store: Store, session: str, name: str) -> History:
    manifest = store.manifest(session)
    if manifest.state == "recording":
        raise InvalidInput(f"session {manifest.id} is still being recorded, so it cannot be resumed")
    if manifest.agent != name or manifest.command or manifest.source:
        raise InvalidInput(f"session {manifest.id} is not one that the workflow {name!r} recorded with record=True")
    history, busy = History(manifest, [], set()), False
    for event in sources.stored(store, manifest):
        series = history.records[0].correlation_id if history.records else None
        if event.correlation_id == series if series else (event.correlation_id or "").startswith(sources.WORKFLOW):
            history.records.append(event)
            if busy:
                history.with_effects.add(event.seq)
            busy = False
        elif event.type not in (effects.OUTPUT, effects.ENVIRONMENT, effects.FILE_HASH, effects.HELD, effects.LEFT):
            busy = True
    if not history.records:
        raise InvalidInput(f"session {manifest.id} stopped before its first event. Start a new run.")
    return history
