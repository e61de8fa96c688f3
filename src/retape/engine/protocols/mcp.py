"""Notes MCP's calls as tool events, beside the effects that carry them. A replay goes by the effects alone."""

from collections.abc import Hashable, Iterable
from typing import Any

from retape.engine.runtime import lanes
from retape.engine.runtime.lanes import Lane
from retape.wire import mcp


class McpCalls:
    """The calls to one server that have no answer yet."""

    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._open: dict[str, tuple[str, str]] = {}

    @classmethod
    def of(cls, lane: Lane, server: Hashable) -> "McpCalls":
        calls: McpCalls = lane.run.state.setdefault((cls, server), cls(lane))
        return calls

    def __bool__(self) -> bool:
        return bool(self._open)

    def sent(self, messages: Iterable[Any]) -> None:
        run = self._lane.run
        for key, call in filter(None, map(mcp.tool_call, messages)):
            if run.journal is not None:
                self._open[key] = correlation, _ = f"mcp-{run.journal.next_seq}", call["name"]
                run.note(lanes.here() or self._lane, "tool:call", "tool", {**call, "via": "mcp"}, correlation)

    def received(self, messages: Iterable[Any]) -> None:
        for key, result in filter(None, map(mcp.tool_result, messages)):
            if key in self._open:
                correlation, name = self._open.pop(key)
                payload = {"name": name, **result, "via": "mcp"}
                self._lane.run.note(lanes.here() or self._lane, "tool:result", "tool", payload, correlation)
