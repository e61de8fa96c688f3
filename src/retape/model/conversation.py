"""The one neutral form of messages and tool calls.

Dialects and importers produce it; drift, diff, analysis and the viewer read it. It is a reading of what was said and
leaves out signatures, cache hints and the like, so a replayed response is never rebuilt from it.

An imported transcript is written as these events, none of them an effect. `message` is a Message as JSON data.

    message:user        message, and `turn` if a person's prompt; else `kind` says what put it there
    message:system      message
    message:assistant   message, known only from a later request and so no call of this session
    llm:response        message, with its tool calls; model, usage, stop_reason and provider_error where known
    tool:call           name, arguments; caused by the reply that holds the call, or else with its own message
    tool:result         message, name, is_error; caused by its call and timed from it
    system:compaction   summary
    system:interruption, system:error, system:note     text
    system:unknown      record, the line as it was
"""

from typing import Any, Literal

import msgspec

from retape.model.event import Event

Role = Literal["system", "user", "assistant", "tool"]

USER = "message:user"
SYSTEM = "message:system"
EARLIER_REPLY = "message:assistant"
REPLY = "llm:response"
CALL = "tool:call"
RESULT = "tool:result"
COMPACTION = "system:compaction"
INTERRUPTION = "system:interruption"
ERROR = "system:error"
NOTE = "system:note"
UNKNOWN = "system:unknown"
MESSAGE_EVENTS = frozenset({USER, SYSTEM, EARLIER_REPLY, REPLY, RESULT})
# An imported call and its result share this correlation id, followed by the call's seq.
CALL_PREFIX = "call-"
# An imported prompt's or reply's correlation id begins with this. Its marks follow, joined by dots.
MARK_PREFIX = "said-"


class _Value(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Text(_Value, frozen=True, tag="text"):
    text: str


class Reasoning(_Value, frozen=True, tag="reasoning"):
    text: str


class Image(_Value, frozen=True, tag="image"):
    """A picture, either inline as base64 `data` or named by `url`, which may be a provider's file id."""

    media_type: str = ""
    data: str = ""
    url: str = ""


class ToolCall(_Value, frozen=True, tag="tool_call"):
    """A call for the program to run. `arguments` is parsed JSON, or the raw string if that does not parse.

    Some providers give calls no id, and then it is empty.
    """

    id: str = ""
    name: str = ""
    arguments: Any = msgspec.field(default_factory=dict)


class ToolResult(_Value, frozen=True, tag="tool_result"):
    """What a tool returned, as text. Pictures that it returned follow it in the same message."""

    call_id: str = ""
    name: str = ""
    content: str = ""
    is_error: bool = False


Part = Text | Reasoning | Image | ToolCall | ToolResult


class Message(_Value, frozen=True):
    role: Role
    parts: tuple[Part, ...] = ()

    @property
    def text(self) -> str:
        """The text parts, joined. Reasoning and tool results are not among them."""
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(part for part in self.parts if isinstance(part, ToolCall))

    @property
    def tool_results(self) -> tuple[ToolResult, ...]:
        return tuple(part for part in self.parts if isinstance(part, ToolResult))


class Usage(_Value, frozen=True):
    """Token counts. Input always includes the tokens read from a cache or written to it, and output the reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


def beyond(usage: Usage, other: Usage) -> Usage:
    """How much greater each count is than the other's, if at all."""
    pairs = zip(msgspec.structs.astuple(usage), msgspec.structs.astuple(other), strict=True)
    return Usage(*(max(mine - theirs, 0) for mine, theirs in pairs))


class ModelRequest(_Value, frozen=True):
    """What a model was asked. `tools` names the tools on offer."""

    model: str | None = None
    messages: tuple[Message, ...] = ()
    tools: tuple[str, ...] = ()
    stream: bool = False


class ModelReply(_Value, frozen=True):
    """What a model answered. `stop_reason` is the provider's own word, and None if the reply was cut short."""

    model: str | None = None
    message: Message = Message("assistant")
    usage: Usage = Usage()
    stop_reason: str | None = None
    error: str | None = None


def is_prompt(message: Message) -> bool:
    """Whether a message is in the user's role and says or shows something."""
    return message.role == "user" and any(
        isinstance(part, Image) or (isinstance(part, Text) and part.text.strip()) for part in message.parts
    )


def is_imported_call(event: Event) -> bool:
    """Whether an event only repeats a call that the imported reply before it holds."""
    return event.type == CALL and event.caused_by is not None and event.correlation_id == f"{CALL_PREFIX}{event.seq}"


def marks_of(event: Event) -> list[str]:
    """Hashes of what its file says to identify an imported prompt or reply. Two that share a mark are the same one."""
    marked = event.correlation_id and event.correlation_id.startswith(MARK_PREFIX) and "message" in event.payload
    return str(event.correlation_id).removeprefix(MARK_PREFIX).split(".") if marked else []
