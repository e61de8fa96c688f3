"""Provider dialects: which HTTP calls are model calls, and what they say in the neutral form.

A call is recognised by its path and body, never its host, since gateways and other vendors speak these dialects too.
This code runs inside the recorded program, so no input makes it raise: it returns what could be read.
"""

from retape.model.manifest import FORMAT_VERSION
from retape.wire.dialects.anthropic import Anthropic
from retape.wire.dialects.base import Dialect, path_of
from retape.wire.dialects.bedrock import Bedrock
from retape.wire.dialects.bedrock_invoke import BedrockInvoke
from retape.wire.dialects.embeddings import Embeddings
from retape.wire.dialects.gemini import Gemini
from retape.wire.dialects.gemini_interactions import GeminiInteractions
from retape.wire.dialects.loose import mapping
from retape.wire.dialects.ollama import Ollama
from retape.wire.dialects.openai_chat import OpenAIChat
from retape.wire.dialects.openai_responses import OpenAICompaction, OpenAIResponses

__all__ = ["DIALECTS", "Dialect", "recognise"]

DIALECTS: tuple[Dialect, ...] = (
    OpenAIChat(),
    OpenAIResponses(),
    Anthropic(),
    Gemini(),
    Bedrock(),
    OpenAICompaction(),
    BedrockInvoke(),
    GeminiInteractions(),
    Ollama(),
    Embeddings(),
)


def recognise(method: str, url: str, body: object = None, format_version: int = FORMAT_VERSION) -> Dialect | None:
    """The dialect of a call that brings a model's reply, or None for any other call. `body` is parsed JSON."""
    method, path = method.upper(), path_of(url)
    for dialect in DIALECTS:
        if dialect.matches(method, path) and dialect.since_format <= format_version:
            return dialect if method == "GET" or dialect.accepts(mapping(body)) else None
    return None
