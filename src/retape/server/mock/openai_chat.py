"""Writes replies as OpenAI Chat Completions. Reasoning goes in `reasoning_content`, as compatible servers put it."""

from collections.abc import Iterator

from retape.model.conversation import ToolCall
from retape.server.mock.writer import Writer, arguments_text, data_event, pieces, random_id
from retape.wire.dialects.loose import Object, mapping
from retape.wire.sse import ServerSentEvent


def openai_error(status: int, message: str) -> Object:
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    code = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


class OpenAIChatWriter(Writer):
    def whole(self) -> Object:
        message: Object = {"role": "assistant", "content": self.text if self.has_text else None, "refusal": None}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.calls:
            message["tool_calls"] = [_call(call, arguments_text(call)) for call in self.calls]
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._finish_reason()}
        return self._envelope("chat.completion") | {"choices": [choice], "usage": self._usage()}

    def stream(self) -> Iterator[bytes]:
        envelope = self._envelope("chat.completion.chunk")

        def chunk(delta: Object, finish_reason: str | None = None) -> bytes:
            return data_event(envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

        yield chunk({"role": "assistant", "content": "" if self.has_text else None})
        yield from (chunk({"reasoning_content": piece}) for piece in pieces(self.reasoning))
        yield from (chunk({"content": piece}) for piece in pieces(self.text))
        for index, call in enumerate(self.calls):
            yield chunk({"tool_calls": [{"index": index} | _call(call, "")]})
            for piece in pieces(arguments_text(call)):
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        yield chunk({}, self._finish_reason())
        if mapping(self.body.get("stream_options")).get("include_usage"):
            yield data_event(envelope | {"choices": [], "usage": self._usage()})
        yield ServerSentEvent("[DONE]").encode()

    def error(self, status: int, message: str) -> Object:
        return openai_error(status, message)

    def _envelope(self, kind: str) -> Object:
        return {"id": random_id("chatcmpl-"), "object": kind, "created": self.created, "model": self.model}

    def _finish_reason(self) -> str:
        return "tool_calls" if self.calls else "stop"

    def _usage(self) -> Object:
        return {
            "prompt_tokens": self.usage.input_tokens,
            "completion_tokens": self.usage.output_tokens,
            "total_tokens": self.usage.total_tokens,
            "prompt_tokens_details": {"cached_tokens": self.usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": self.usage.reasoning_tokens},
        }


def _call(call: ToolCall, arguments: str) -> Object:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
