"""Bedrock's InvokeModel, which passes on each model's own dialect. The shape of the JSON tells which."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress

from retape.model.conversation import Message, Text, Usage, beyond
from retape.wire.dialects.anthropic import Anthropic
from retape.wire.dialects.base import Dialect
from retape.wire.dialects.bedrock import Bedrock
from retape.wire.dialects.draft import Draft
from retape.wire.dialects.loose import Object, decode, integer, mapping, objects, string
from retape.wire.dialects.messages import message
from retape.wire.dialects.openai_chat import OpenAIChat

_STREAM = "/invoke-with-response-stream"
_ANTHROPIC, _CONVERSE, _OPENAI = Anthropic(), Bedrock(), OpenAIChat()
# Nova streams the events of Converse, each inside a member that names its kind.
_CONVERSE_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "messageStop", "metadata")


class BedrockInvoke(Bedrock):
    name = "bedrock-invoke"
    since_format = 2

    def matches(self, method: str, path: str) -> bool:
        return method == "POST" and "/model/" in path and path.endswith(("/invoke", _STREAM))

    def _streams(self, path: str, body: Object) -> bool:
        return path.endswith(_STREAM)

    def messages(self, body: Object) -> Iterator[Message]:
        yield from _dialect_of({"content": body.get("system")}).messages({"system": body.get("system")})
        for each in objects(body.get(self.history)):
            yield from _dialect_of(each).messages({self.history: [each]})
        # Titan's embedding models take `inputText` too, but no settings for generating text.
        titan = body.get("inputText") if "textGenerationConfig" in body else None
        yield message("user", [Text(string(body.get("prompt") or body.get("message") or titan))])

    def tools(self, body: Object) -> Iterator[str]:
        yield from _CONVERSE.tools(body)
        yield from _OPENAI.tools(body)

    def _documents(self, body: bytes) -> list[Object]:
        return [*map(_unwrapped, super()._documents(body))]

    def read_documents(self, documents: list[Object], draft: Draft) -> None:
        first = documents[0] if documents else {}
        choice = next(iter(objects(first.get("choices"))), {})
        if first.get("type") in ("message", "message_start"):
            _ANTHROPIC.read_documents(documents, draft)
        elif "choices" in first and "text" not in choice:
            _OPENAI.read_documents(documents, draft)
        elif "output" in first or first.keys() & _CONVERSE_EVENTS:
            opened = [
                next((mapping(each[kind]) for kind in _CONVERSE_EVENTS if kind in each), each) for each in documents
            ]
            _CONVERSE.read_documents(opened, draft)
        else:
            for document in documents:
                _read_completion(document, draft)
        for document in documents:
            draft.error = string(document.get("message") or document.get("Message")) or draft.error
            if metrics := mapping(document.get("amazon-bedrock-invocationMetrics")):
                counted = Usage(integer(metrics.get("inputTokenCount")), integer(metrics.get("outputTokenCount")))
                draft.usage += beyond(counted, draft.usage)


def _dialect_of(each: Object) -> Dialect:
    if each.get("role") == "tool" or "tool_calls" in each:
        return _OPENAI
    return _CONVERSE if any("type" not in block for block in objects(each.get("content"))) else _ANTHROPIC


def _unwrapped(frame: Object) -> Object:
    with suppress(KeyError, TypeError, ValueError):
        return mapping(decode(b64decode(frame["bytes"])))
    return frame


def _read_completion(document: Object, draft: Draft) -> None:
    """A reply that is plain text, as Llama, Titan, Mistral and Cohere spell it."""
    listed = next((document[key] for key in ("results", "outputs", "generations", "choices") if key in document), None)
    get = (document | next(iter(objects(listed)), {})).get
    draft.extend(Text, get("generation") or get("outputText") or get("completion") or get("text"), Text)
    draft.note(stop_reason=get("stop_reason") or get("completionReason") or get("finish_reason"))
    read = get("prompt_token_count") or get("inputTextTokenCount")
    written = get("generation_token_count") or get("tokenCount") or get("totalOutputTextTokenCount")
    draft.usage += beyond(Usage(integer(read), integer(written)), draft.usage)
