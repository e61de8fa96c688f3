"""Reads the tool calls out of MCP's JSON-RPC messages, whatever carries them."""

from typing import Any

from retape.model.frozen import Payload
from retape.wire.dialects.loose import decode

_LONGEST_LINE = 64 * 2**20


def tool_call(message: Any) -> tuple[str, Payload] | None:
    """The id of a `tools/call` request, with its name and arguments, and whether it `continues` an earlier one."""
    if isinstance(message, dict) and message.get("method") == "tools/call" and isinstance(message.get("params"), dict):
        params = message["params"]
        call = {"name": str(params.get("name")), "arguments": params.get("arguments") or {}}
        continues = "requestState" in params or "inputResponses" in params
        return str(message.get("id")), call | ({"continues": True} if continues else {})
    return None


def tool_result(message: Any) -> tuple[str, Payload] | None:
    """The id of a response, with its content read as a tool's result."""
    if not isinstance(message, dict) or "method" in message or "jsonrpc" not in message:
        return None
    result = message.get("result")
    if not isinstance(result, dict):
        return str(message.get("id")), {"value": message.get("error"), "is_error": True}
    if result.get("resultType", "complete") != "complete":
        # The server wants more input, or goes on in a task. The value comes in answer to a later request.
        return str(message.get("id")), {"value": result, "unfinished": True}
    content = result.get("content")
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        content = "\n".join(part["text"] for part in content)
    if not content and "structuredContent" in result:
        content = result["structuredContent"]
    return str(message.get("id")), {"value": content, **({"is_error": True} if result.get("isError") else {})}


class Lines:
    """Splits a pipe's bytes into JSON-RPC messages, and stops looking once the pipe proves to carry something else."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[Any]:
        if self._size > _LONGEST_LINE:
            return []
        self._parts.append(data)
        self._size += len(data)
        if b"\n" not in data:
            return []
        *lines, rest = b"".join(self._parts).split(b"\n")
        self._parts, self._size = [rest], len(rest)
        return [decode(line) for line in lines if b'"jsonrpc"' in line]
