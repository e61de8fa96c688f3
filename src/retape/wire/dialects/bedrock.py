"""Bedrock's Converse and ConverseStream. Only the URL names the model, so a reply has none."""

from collections.abc import Iterator

from retape.model.conversation import Image, Message, Part, Reasoning, Text, Usage
from retape.wire.dialects.base import Dialect
from retape.wire.dialects.draft import Draft
from retape.wire.dialects.frames import read_frames
from retape.wire.dialects.loose import Object, as_text, decode, integer, mapping, objects, string
from retape.wire.dialects.messages import message, split_results, tool_call, tool_result

_STREAM = "/converse-stream"


class Bedrock(Dialect):
    name = "bedrock"

    def matches(self, method: str, path: str) -> bool:
        return method == "POST" and "/model/" in path and path.endswith(("/converse", _STREAM))

    def _model_in(self, path: str) -> str:
        return path.partition("/model/")[2].rpartition("/")[0]

    def _streams(self, path: str, body: Object) -> bool:
        return path.endswith(_STREAM)

    def messages(self, body: Object) -> Iterator[Message]:
        yield message("system", _content(body.get("system")))
        for each in objects(body.get(self.history)):
            yield from split_results(each.get("role"), map(read_block, objects(each.get("content"))))

    def tools(self, body: Object) -> Iterator[str]:
        for tool in objects(mapping(body.get("toolConfig")).get("tools")):
            yield string(mapping(tool.get("toolSpec") or tool.get("systemTool")).get("name"))

    def _documents(self, body: bytes) -> list[Object]:
        # A payload's members tell its kind, so only a failure needs the frame's headers.
        documents = []
        for headers, payload in read_frames(body):
            failure = headers.get(":error-message") or headers.get(":exception-type")
            documents.append(({"message": failure} if failure else {}) | mapping(decode(payload)))
        return documents or objects(decode(body))

    def read_documents(self, documents: list[Object], draft: Draft) -> None:
        for document in documents:
            index = integer(document.get("contentBlockIndex"))
            if delta := mapping(document.get("delta")):
                draft.extend(index, delta.get("text"), Text)
                draft.extend(index, mapping(delta.get("reasoningContent")).get("text"), Reasoning)
                draft.extend(index, mapping(delta.get("toolUse")).get("input"))
            elif call := _client_call(mapping(document.get("start"))):
                draft.open_call(index, call.get("toolUseId"), call.get("name"))
            elif output := mapping(document.get("output")):
                draft.add(_content(mapping(output.get("message")).get("content")))
            draft.note(stop_reason=document.get("stopReason"))
            draft.error = string(document.get("message") or document.get("Message")) or draft.error
            if usage := mapping(document.get("usage")):
                cached = integer(usage.get("cacheReadInputTokens") or usage.get("cacheReadInputTokenCount"))
                written = integer(usage.get("cacheWriteInputTokens") or usage.get("cacheWriteInputTokenCount"))
                read = integer(usage.get("inputTokens")) + cached + written
                draft.usage = Usage(read, integer(usage.get("outputTokens")), cached, 0, written)


def _client_call(block: Object) -> Object:
    call = mapping(block.get("toolUse"))
    return {} if call.get("type") == "server_tool_use" else call


def _content(content: object) -> list[Part]:
    # A result is a block of a message only, which also bounds the recursion.
    return [part for block in objects(content) if "toolResult" not in block for part in read_block(block)]


def read_block(block: Object) -> list[Part]:
    if "text" in block or "json" in block:
        return [Text(as_text(block.get("text", block.get("json"))))]
    if reasoning := mapping(block.get("reasoningContent")):
        return [Reasoning(string(mapping(reasoning.get("reasoningText")).get("text")))]
    if image := mapping(block.get("image")):
        source = mapping(image.get("source"))
        url = string(mapping(source.get("s3Location")).get("uri"))
        return [Image("image/" + string(image.get("format")), string(source.get("bytes")), url)]
    if call := _client_call(block):
        return [tool_call(call.get("toolUseId"), call.get("name"), call.get("input"))]
    if result := mapping(block.get("toolResult")):
        failed = result.get("status") == "error"
        return tool_result(result.get("toolUseId"), _content(result.get("content")), is_error=failed)
    return []
