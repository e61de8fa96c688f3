"""What the event that ends a model call says about its reply."""

import msgspec

from retape.model.conversation import Reasoning
from retape.model.frozen import Payload
from retape.wire.dialects import Dialect


def reply_summary(dialect: Dialect, body: bytes, asked_model: str | None) -> Payload:
    """What the model said, bar its text, which the chunks and the next request already hold."""
    reply = dialect.read_reply(body)
    calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in reply.message.tool_calls]
    summary = {
        "model": reply.model or asked_model,
        "usage": msgspec.to_builtins(reply.usage),
        "stop_reason": reply.stop_reason,
        "tool_calls": calls,
        "reasoning": "".join(part.text for part in reply.message.parts if isinstance(part, Reasoning)),
        "provider_error": reply.error,
    }
    return {key: value for key, value in summary.items() if value}
