"""Writes replies as Gemini's generateContent. A stream is server-sent events with `alt=sse`, else one JSON array."""

from collections.abc import Iterator

from retape.server.mock.writer import Writer, data_event, pieces, random_id
from retape.wire.dialects.loose import Object, as_text

_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class GeminiWriter(Writer):
    @property
    def stream_type(self) -> str:
        return super().stream_type if self._wants_events() else "application/json"

    def whole(self) -> Object:
        parts = self._parts([self.reasoning] if self.reasoning else [], [self.text] if self.has_text else [])
        return self._response(random_id(""), parts, last=True)

    def stream(self) -> Iterator[bytes]:
        response_id = random_id("")
        parts = self._parts(pieces(self.reasoning), pieces(self.text)) or [{"text": ""}]
        for number, part in enumerate(parts, 1):
            last = number == len(parts)
            response = self._response(response_id, [part], last=last)
            if self._wants_events():
                yield data_event(response).replace(b"\n", b"\r\n")
            else:
                yield (("[" if number == 1 else ",\r\n") + as_text(response) + ("]" if last else "")).encode()

    def error(self, status: int, message: str) -> Object:
        name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": name}}

    def _wants_events(self) -> bool:
        return "alt=sse" in self.url.partition("?")[2]

    def _parts(self, thoughts: list[str], texts: list[str]) -> list[Object]:
        return [
            *({"text": thought, "thought": True} for thought in thoughts),
            *({"text": text} for text in texts),
            *({"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}} for call in self.calls),
        ]

    def _response(self, response_id: str, parts: list[Object], *, last: bool) -> Object:
        candidate: Object = {"content": {"role": "model", "parts": parts}, "index": 0}
        response: Object = {"candidates": [candidate], "modelVersion": self.model, "responseId": response_id}
        if last:
            # Gemini says STOP after a tool call too.
            candidate["finishReason"] = "STOP"
            response["usageMetadata"] = {
                "promptTokenCount": self.usage.input_tokens,
                "cachedContentTokenCount": self.usage.cached_tokens,
                "candidatesTokenCount": self.usage.output_tokens - self.usage.reasoning_tokens,
                "thoughtsTokenCount": self.usage.reasoning_tokens,
                "totalTokenCount": self.usage.total_tokens,
            }
        return response
