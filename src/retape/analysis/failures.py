"""Says which events tell of a failure, for the analyzer and the viewer alike. Each failure is told once."""

import re
from collections import Counter
from functools import lru_cache

from retape.model import effects
from retape.model.conversation import ToolResult
from retape.model.event import Event
from retape.model.excerpt import spell
from retape.wire.dialects.loose import string
from retape.wire.transcript import Entry


class Failures:
    """Give it a session's entries in order.

    A program tells a model of a failed tool in its next request. That is a failure too, unless the session has shown
    the tool itself fail.
    """

    def __init__(self) -> None:
        self._untold: Counter[str] = Counter()
        self._told: set[tuple[str, int]] = set()

    def of(self, entry: Entry) -> list[str]:
        event = entry.event
        results = [result for message in entry.messages for result in message.tool_results]
        if effects.is_start(event) or (results and effects.is_effect(event)):
            return [f"{each.name or 'a tool'} failed: {each.content}" for each in results if self._is_news(each)]
        status = entry.head.payload.get("status") if entry.head else None
        error = failure_of(event, status, entry.reply.error if entry.reply else None)
        if error is None:
            return []
        if event.category == "tool":
            self._untold[_last_name(string((entry.start or event).payload.get("name")))] += 1
        said = next((each.content for each in results if each.content), error)
        return [said if error == event.type else error]

    def _is_news(self, result: ToolResult) -> bool:
        key, name = (result.call_id, hash(result.content)), _last_name(result.name)
        if not result.is_error or (result.call_id and key in self._told):
            return False
        self._told.add(key)
        if self._untold[name]:
            self._untold[name] -= 1
            return False
        return True


def _last_name(name: str) -> str:
    """A function is often offered to a model under its last name only."""
    return name.replace(":", ".").rpartition(".")[2]


@lru_cache(maxsize=1024)
def _is_error_type(type: str) -> bool:
    """As `llm:error`, `task:failed`, `error:occurred` and `toolError` are."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", type)
    return not {"error", "errored", "failed", "failure"}.isdisjoint(map(str.lower, words))


def failure_of(event: Event, status: object = None, in_reply: str | None = None) -> str | None:
    """What went wrong, by the event alone and the HTTP status of its answer. It is the type, if no more is said."""
    payload = event.payload
    refused = f"HTTP {status}" if isinstance(status, int) and status >= 400 else ""
    error = payload.get("error") or payload.get("provider_error") or in_reply
    if isinstance(error, dict) and isinstance(error.get("message"), str):
        error = ": ".join(filter(None, [str(error.get("class", "")).rpartition(":")[2], error["message"]]))
    if error or refused:
        said = spell(error) if error and not isinstance(error, str) else error
        return ": ".join(filter(None, [refused, said]))
    if payload.get("is_error") or _is_error_type(event.type):
        return string(payload.get("text")) or string(payload.get("message")) or event.type
    return None
