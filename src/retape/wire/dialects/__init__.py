"""Provider dialects: which HTTP calls are model calls, and what they say in the neutral form.

A call is recognised by its path, never its host, since gateways and other vendors speak these dialects too. This code
runs inside the recorded program, so no input makes it raise: it returns what could be read.
"""

from retape.wire.dialects.anthropic import Anthropic
from retape.wire.dialects.base import Dialect, path_of
from retape.wire.dialects.bedrock import Bedrock
from retape.wire.dialects.gemini import Gemini
from retape.wire.dialects.openai_chat import OpenAIChat
from retape.wire.dialects.openai_responses import OpenAIResponses

__all__ = ["DIALECTS", "Dialect", "recognise"]

DIALECTS: tuple[Dialect, ...] = (
    OpenAIChat(),
    OpenAIResponses(),
    Anthropic(),
    Gemini(),
    Bedrock(),
)


def recognise(method: str, url: str) -> Dialect | None:
    """The dialect of a call that brings a model's reply, or None for any other call."""
    method, path = method.upper(), path_of(url)
    return next((dialect for dialect in DIALECTS if dialect.matches(method, path)), None)
