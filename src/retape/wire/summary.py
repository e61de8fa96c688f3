"""What the event that ends a model call says about its reply."""

import re
from typing import Any

import msgspec

from retape.model.conversation import Reasoning
from retape.model.errors import InvalidInput
from retape.model.frozen import Payload, freeze
from retape.wire.dialects import Dialect
from retape.wire.dialects.loose import as_text

# A shorter stream is read in less time than it takes to compile a pattern.
_LONG_STREAM = 16_384


def reply_summary(dialect: Dialect, body: bytes, asked_model: str | None) -> Payload:
    """What the model said, bar its text, which the chunks and the next request already hold."""
    reply = dialect.read_reply(_without_text(dialect, body) if len(body) > _LONG_STREAM else body)
    calls = [
        {"id": call.id, "name": call.name, "arguments": _storable(call.arguments)} for call in reply.message.tool_calls
    ]
    summary = {
        "model": reply.model or asked_model,
        "usage": msgspec.to_builtins(reply.usage),
        "stop_reason": reply.stop_reason,
        "tool_calls": calls,
        "reasoning": "".join(part.text for part in reply.message.parts if isinstance(part, Reasoning)),
        "provider_error": reply.error,
    }
    return {key: value for key, value in summary.items() if value}


def _without_text(dialect: Dialect, stream: bytes) -> bytes:
    """Of each run of events that carry only text, the last, which still names the model."""
    event = rb"\n\n%s(?=\n\n)" % dialect.text_event
    return re.sub(rb"(%s)++" % event, rb"\1", stream)


def _storable(arguments: Any) -> Any:
    """Arguments that are past a payload's limits are kept as text."""
    try:
        freeze({"tool_calls": [{"arguments": arguments}]})
    except InvalidInput:
        return as_text(arguments)
    return arguments
