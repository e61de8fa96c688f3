"""Stores a side as a session, in the events of an imported transcript, so that every other command opens it."""

from collections import defaultdict, deque
from typing import Any

import msgspec

from retape.drift.cells import Played, Said
from retape.model import conversation
from retape.model.conversation import Message, Text
from retape.model.event import Event, category_of
from retape.model.manifest import Manifest
from retape.model.redaction import Redactor
from retape.store.store import Store


def plain(value: Any) -> Any:
    """A value as JSON data."""
    return msgspec.json.decode(msgspec.json.encode(value))


def store_side(store: Store, manifest: Manifest, turns: list[Played], redactor: Redactor) -> str:
    """Returns the session's id, and sets each cell's `seq`."""
    writer = _Writer(redactor)
    for played in turns:
        writer.turn(played)
    times = [event.timestamp for event in writer.events]
    state = "failed" if any(played.cell.errors for played in turns) else "complete"
    return store.add(manifest.with_(state=state, started=min(times), ended=max(times)), writer.events).id


class _Writer:
    def __init__(self, redactor: Redactor) -> None:
        self.events: list[Event] = []
        self._redactor = redactor
        self._waiting: dict[str, deque[Event]] = defaultdict(deque)

    def turn(self, played: Played) -> None:
        cell, said, ended = played.cell, played.said, played.started + played.cell.seconds
        cell.seq = len(self.events)
        self._waiting.clear()
        self._add(conversation.USER, played.started, {"turn": True, "message": Message("user", (Text(cell.prompt),))})
        # The session ends a turn with what the runtime told its user, which need not be what the model said.
        answer = Message("assistant", (Text(cell.final_text),) * bool(cell.final_text))
        if said and said[-1].message.role == "assistant" and not said[-1].message.tool_calls:
            said = [*said[:-1], msgspec.structs.replace(said[-1], message=answer)]
        elif cell.final_text:
            said = [*said, Said(ended, answer)]
        for each in said:
            self._said(each)
        for error in cell.errors:
            self._add(conversation.ERROR, ended, {"text": error})

    def _said(self, said: Said) -> None:
        if said.message.role == "assistant":
            payload = {"message": said.message, "usage": said.usage} | ({"model": said.model} if said.model else {})
            reply = self._add(conversation.REPLY, said.time, payload)
            for call in said.message.tool_calls:
                link = {"caused_by": reply.seq, "correlation_id": f"{conversation.CALL_PREFIX}{len(self.events)}"}
                fields = {"name": call.name, "arguments": call.arguments}
                self._waiting[call.id].append(self._add(conversation.CALL, said.time, fields, **link))
        elif said.message.role == "user":
            self._add(conversation.USER, said.time, {"kind": "context", "message": said.message})
        elif said.message.role == "system":
            self._add(conversation.SYSTEM, said.time, {"message": said.message})
        for result in said.message.tool_results:
            payload, link = {"name": result.name, "message": said.message}, {}
            if self._waiting[result.call_id]:
                start = self._waiting[result.call_id].popleft()
                link = {"caused_by": start.seq, "correlation_id": start.correlation_id}
                link["duration"] = max(said.time - start.timestamp, 0.0)
            self._add(conversation.RESULT, said.time, payload | ({"is_error": True} if result.is_error else {}), **link)

    def _add(self, type: str, time: float, fields: dict[str, Any], **link: Any) -> Event:
        payload = self._redactor.data(plain(fields))
        event = Event(
            seq=len(self.events), timestamp=time, type=type, category=category_of(type), payload=payload, **link
        )
        self.events.append(event)
        return event
