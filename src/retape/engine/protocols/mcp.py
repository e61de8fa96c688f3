"""Records MCP calls as tool events, for readers. A replay uses only the HTTP or process effects that carry them."""

from collections.abc import Iterable
from typing import Any

from retape.engine import port
from retape.engine.port import Port
from retape.wire import mcp


class McpCalls:
    """The calls to one server that have no answer yet."""

    def __init__(self, lane: Port) -> None:
        self._lane = lane
        self._open: dict[str, tuple[str, str]] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    def sent(self, messages: Iterable[Any]) -> None:
        for key, call in filter(None, map(mcp.tool_call, messages)):
            if not self._lane.replaying:
                self._open[key] = correlation, _ = f"mcp-{self._lane.next_seq}", call["name"]
                (port.here() or self._lane).note("tool:call", "tool", {**call, "via": "mcp"}, correlation)

    def received(self, messages: Iterable[Any]) -> None:
        for key, result in filter(None, map(mcp.tool_result, messages)):
            if key in self._open:
                correlation, name = self._open.pop(key)
                payload = {"name": name, **result, "via": "mcp"}
                (port.here() or self._lane).note("tool:result", "tool", payload, correlation)
