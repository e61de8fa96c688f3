"""The mock provider: a loopback server that answers the real SDKs from a script, for tests and demos."""

from retape.model.conversation import ToolCall, Usage
from retape.server.mock import MockProvider, Reply

__all__ = ["MockProvider", "Reply", "ToolCall", "Usage"]
