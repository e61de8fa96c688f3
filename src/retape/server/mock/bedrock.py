"""Writes replies as Bedrock's Converse and ConverseStream."""

from collections.abc import Iterator

from retape.server.mock.writer import Writer, pieces, random_id
from retape.wire.dialects.frames import encode_frame
from retape.wire.dialects.loose import Object, as_text

_EXCEPTIONS = {
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


class BedrockWriter(Writer):
    call_id_prefix = "tooluse_"

    @property
    def stream_type(self) -> str:
        return "application/vnd.amazon.eventstream"

    def whole(self) -> Object:
        message = {"role": "assistant", "content": list(self._blocks())}
        return {"output": {"message": message}, "stopReason": self._stop_reason()} | self._metadata()

    def stream(self) -> Iterator[bytes]:
        yield _frame("messageStart", role="assistant")
        for index, block in enumerate(self._blocks()):
            if call := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
                yield _frame("contentBlockStart", contentBlockIndex=index, start=start)
            yield from (_frame("contentBlockDelta", contentBlockIndex=index, delta=delta) for delta in _deltas(block))
            yield _frame("contentBlockStop", contentBlockIndex=index)
        yield _frame("messageStop", stopReason=self._stop_reason())
        yield _frame("metadata", **self._metadata())

    def error(self, status: int, message: str) -> Object:
        return {"message": message}

    def error_headers(self, status: int) -> dict[str, str]:
        usual = "InternalServerException" if status >= 500 else "ValidationException"
        return {"x-amzn-errortype": _EXCEPTIONS.get(status, usual)}

    def _blocks(self) -> Iterator[Object]:
        if self.reasoning:
            yield {"reasoningContent": {"reasoningText": {"text": self.reasoning, "signature": random_id("")}}}
        if self.has_text:
            yield {"text": self.text}
        for call in self.calls:
            yield {"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.arguments}}

    def _stop_reason(self) -> str:
        return "tool_use" if self.calls else "end_turn"

    def _metadata(self) -> Object:
        usage = {
            "inputTokens": self.usage.input_tokens - self.usage.cached_tokens,
            "cacheReadInputTokens": self.usage.cached_tokens,
            "outputTokens": self.usage.output_tokens,
            "totalTokens": self.usage.total_tokens,
        }
        return {"usage": usage, "metrics": {"latencyMs": 0}}


def _deltas(block: Object) -> Iterator[Object]:
    if "text" in block:
        yield from ({"text": piece} for piece in pieces(block["text"]))
    elif "toolUse" in block:
        yield from ({"toolUse": {"input": piece}} for piece in pieces(as_text(block["toolUse"]["input"])))
    else:
        reasoning = block["reasoningContent"]["reasoningText"]
        yield from ({"reasoningContent": {"text": piece}} for piece in pieces(reasoning["text"]))
        yield {"reasoningContent": {"signature": reasoning["signature"]}}


def _frame(kind: str, **members: object) -> bytes:
    headers = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    return encode_frame(headers, as_text(members).encode())
