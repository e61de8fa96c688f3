"""Writes replies as Anthropic Messages."""

from collections.abc import Iterator

from retape.server.mock.writer import Writer, pieces, random_id, typed_event
from retape.wire.dialects.loose import Object, as_text

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
# For each kind of block: the member that is streamed, its value at the start, and its deltas' type and member.
_STREAMED: dict[str, tuple[str, object, str, str]] = {
    "thinking": ("thinking", "", "thinking_delta", "thinking"),
    "text": ("text", "", "text_delta", "text"),
    "tool_use": ("input", {}, "input_json_delta", "partial_json"),
}


class AnthropicWriter(Writer):
    call_id_prefix = "toolu_"

    def whole(self) -> Object:
        return {
            "id": random_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": list(self._blocks()),
            "stop_reason": "tool_use" if self.calls else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": self.usage.input_tokens - self.usage.cached_tokens,
                "cache_creation_input_tokens": 0,
                "cache_read_input_tokens": self.usage.cached_tokens,
                "output_tokens": self.usage.output_tokens,
                "output_tokens_details": {"thinking_tokens": self.usage.reasoning_tokens},
            },
        }

    def stream(self) -> Iterator[bytes]:
        message = self.whole()
        usage = message["usage"]
        so_far = usage | {"output_tokens": 0, "output_tokens_details": None}
        yield typed_event("message_start", message=message | {"content": [], "stop_reason": None, "usage": so_far})
        yield typed_event("ping")
        for index, block in enumerate(message["content"]):
            yield from _block_events(index, block)
        ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield typed_event("message_delta", delta=ending, usage=usage)
        yield typed_event("message_stop")

    def error(self, status: int, message: str) -> Object:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}, "request_id": random_id("req_")}

    def _blocks(self) -> Iterator[Object]:
        if self.reasoning:
            yield {"type": "thinking", "thinking": self.reasoning, "signature": random_id("")}
        if self.has_text:
            yield {"type": "text", "text": self.text}
        for call in self.calls:
            yield {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}


def _block_events(index: int, block: Object) -> Iterator[bytes]:
    member, empty, delta_type, delta_member = _STREAMED[block["type"]]
    start = block | {member: empty}
    deltas = [{"type": delta_type, delta_member: piece} for piece in pieces(as_text(block[member]))]
    if "signature" in block:
        start["signature"] = ""
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    yield typed_event("content_block_start", index=index, content_block=start)
    yield from (typed_event("content_block_delta", index=index, delta=delta) for delta in deltas)
    yield typed_event("content_block_stop", index=index)
