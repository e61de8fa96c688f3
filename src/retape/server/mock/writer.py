"""What every dialect's writer offers, and what they share."""

import re
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import msgspec

from retape.model.conversation import ToolCall, Usage
from retape.server.mock.script import Reply
from retape.wire.dialects.loose import Object, as_text
from retape.wire.sse import ServerSentEvent

_CHARACTERS_PER_TOKEN = 4
_PIECE = re.compile(r"\s*\S{1,16}|\s+")


class Writer(ABC):
    """Puts one reply into one dialect, for one request."""

    call_id_prefix: ClassVar[str] = "call_"

    def __init__(self, reply: Reply, *, model: str, url: str, body: Object) -> None:
        self.text = reply.text
        self.reasoning = reply.reasoning
        self.calls = [
            msgspec.structs.replace(call, id=call.id or random_id(self.call_id_prefix)) for call in reply.tool_calls
        ]
        self.usage = reply.usage or estimate_usage(reply, body)
        self.model = model
        self.url = url
        self.body = body
        self.created = int(time.time())

    @property
    def has_text(self) -> bool:
        """Whether the reply needs a text part. One that only calls tools has none."""
        return bool(self.text) or not self.calls

    @property
    def stream_type(self) -> str:
        return "text/event-stream"

    @abstractmethod
    def whole(self) -> Object: ...

    @abstractmethod
    def stream(self) -> Iterator[bytes]: ...

    @abstractmethod
    def error(self, status: int, message: str) -> Object: ...

    def error_headers(self, status: int) -> dict[str, str]:
        return {}


def random_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def pieces(text: str) -> list[str]:
    """Text as a model streams it: about a word at a time."""
    return _PIECE.findall(text)


def arguments_text(call: ToolCall) -> str:
    """A call's arguments as JSON. A string goes as it is, so that a script can send malformed ones."""
    return as_text(call.arguments)


def data_event(document: Object) -> bytes:
    return ServerSentEvent(as_text(document)).encode()


def typed_event(kind: str, **members: object) -> bytes:
    """An event that gives its type both in its `event` field and in its data."""
    return ServerSentEvent(as_text({"type": kind, **members}), kind).encode()


def estimate_usage(reply: Reply, body: Object) -> Usage:
    def tokens(text: str) -> int:
        return -(-len(text) // _CHARACTERS_PER_TOKEN)

    said = reply.text + "".join(call.name + arguments_text(call) for call in reply.tool_calls)
    reasoning = tokens(reply.reasoning)
    return Usage(tokens(as_text(body)), tokens(said) + reasoning, reasoning_tokens=reasoning)
