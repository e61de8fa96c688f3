"""The mock provider: a loopback server that answers real SDKs from a script."""

from retape.model.conversation import ToolCall
from retape.server.mock.provider import MockProvider, SeenRequest
from retape.server.mock.script import Reply

__all__ = ["MockProvider", "Reply", "SeenRequest", "ToolCall"]
