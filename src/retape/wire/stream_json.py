"""Reads the conversation between a program and a Claude Code that it runs, as the Claude Agent SDK does.

Each side writes one JSON object to a line. `user` and `assistant` lines hold Anthropic's messages, and a `result` line
ends a turn and gives its usage. The other lines are control messages.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from retape.model.conversation import Message, ModelReply, Text, ToolCall, Usage
from retape.model.event import Event
from retape.model.frozen import to_bytes
from retape.wire.dialects.anthropic import Anthropic
from retape.wire.dialects.loose import decode, mapping, string
from retape.wire.dialects.messages import normalise

_ANTHROPIC = Anthropic()


class Said(NamedTuple):
    """What some lines add. A subagent's messages are left out. `reply` is set if a turn has ended."""

    messages: tuple[Message, ...] = ()
    reply: ModelReply | None = None
    model_calls: int = 0

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(call for message in self.messages for call in message.tool_calls)

    @property
    def usage(self) -> Usage:
        return self.reply.usage if self.reply else Usage()


def is_spoken_by(start: Event) -> bool:
    """Whether this event starts a child that writes such lines."""
    command = start.payload.get("command") if start.type == "process:spawn" else None
    words = " ".join(map(str, command)) if isinstance(command, list | tuple) else string(command)
    return "--output-format stream-json" in words.replace("=", " ")


def prompt_of(start: Event) -> Said:
    """The prompt that is given as an argument, as in `claude -p PROMPT`."""
    command = start.payload.get("command")
    words = [*map(str, command)] if isinstance(command, list | tuple) else []
    for flag in ("--", "-p", "--print"):
        after = words[words.index(flag) + 1 :] if flag in words else []
        if after and (flag == "--" or not after[0].startswith("-")):
            return Said((Message("user", (Text(after[0]),)),))
    return Said()


class Lines:
    """Feed it the events of one child's effect."""

    def __init__(self) -> None:
        self._begun: dict[str, list[bytes]] = {"process:send": [], "process:chunk": []}
        self._names: dict[str, str] = {}
        self._model: str | None = None
        # One reply may take several lines, which share its id.
        self._replies: set[str] = set()

    def feed(self, event: Event) -> Said:
        if event.type not in self._begun or event.payload.get("channel", "stdout") != "stdout":
            return Said()
        if "body" in event.payload:
            return self._read([event.payload["body"]], sent=True)
        begun, data = self._begun[event.type], to_bytes(event.payload)
        begun.append(data)
        if b"\n" not in data:
            return Said()
        *lines, rest = b"".join(begun).split(b"\n")
        begun[:] = [rest]
        return self._read(map(decode, lines), sent=event.type == "process:send")

    def _read(self, lines: Iterable[Any], *, sent: bool) -> Said:
        messages: list[Message] = []
        reply, before = None, len(self._replies)
        for line in map(mapping, lines):
            if line.get("type") == "assistant":
                self._replies.add(string(mapping(line.get("message")).get("id")))
            if line.get("type") == "result":
                usage = _ANTHROPIC.read_reply(msgspec.json.encode({"usage": line.get("usage")})).usage
                error = string(line.get("result") or line.get("subtype")) if line.get("is_error") else None
                usage = reply.usage + usage if reply else usage
                reply = ModelReply(self._model, usage=usage, stop_reason=string(line.get("stop_reason")), error=error)
            elif line.get("type") in ("user", "assistant") and not line.get("parent_tool_use_id"):
                said = mapping(line.get("message"))
                self._model = string(said.get("model")) or self._model
                # The child may echo a prompt, and only its tools' results are news.
                messages += (one for one in _ANTHROPIC.messages({"messages": [said]}) if sent or one.role != "user")
        return Said(normalise(messages, self._names), reply, len(self._replies) - before)
