"""Tells which call a tool's result answers, where its name does not: one reply may call a tool several times."""

from collections import Counter, deque

from retape.model.conversation import Message, ToolCall, ToolResult

_MOST_WAITING = 10_000


class Calls:
    def __init__(self) -> None:
        # The unanswered calls, by their id or else by their name.
        self._waiting: dict[str, deque[ToolCall]] = {}

    def answered(self, messages: tuple[Message, ...]) -> tuple[ToolCall | None, ...]:
        """Given a session's messages in order. For each result among these, its call, or None if its name is enough."""
        found: list[ToolCall | None] = []
        for message in messages:
            if message.role == "assistant":
                self._wait_for(message.tool_calls)
            else:
                found += map(self._call_of, message.tool_results)
        return tuple(found) if any(found) else ()

    def _wait_for(self, calls: tuple[ToolCall, ...]) -> None:
        for call in calls:
            # An id that is used again belongs to its latest reply.
            self._waiting.pop(call.id or call.name, None)
        if len(calls) > 1:
            names = Counter(call.name for call in calls)
            for call in calls:
                if names[call.name] > 1:
                    self._waiting.setdefault(call.id or call.name, deque()).append(call)
            while len(self._waiting) > _MOST_WAITING:
                del self._waiting[next(iter(self._waiting))]

    def _call_of(self, result: ToolResult) -> ToolCall | None:
        key = result.call_id if result.call_id in self._waiting else result.name
        if key not in self._waiting:
            return None
        call = self._waiting[key].popleft()
        if not self._waiting[key]:
            del self._waiting[key]
        return call
