"""Writes replies as OpenAI Responses. A call to a tool that the request declares as custom is a custom call."""

from collections.abc import Iterator

from retape.server.mock.openai_chat import openai_error
from retape.server.mock.writer import Writer, arguments_text, pieces, random_id, typed_event
from retape.wire.dialects.loose import Object, objects

_Events = Iterator[tuple[str, Object]]


class OpenAIResponsesWriter(Writer):
    def whole(self) -> Object:
        return {
            "id": random_id("resp_"),
            "object": "response",
            "created_at": self.created,
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "model": self.model,
            "output": list(self._items()),
            "parallel_tool_calls": self.body.get("parallel_tool_calls", True),
            "previous_response_id": self.body.get("previous_response_id"),
            "tool_choice": self.body.get("tool_choice", "auto"),
            "tools": self.body.get("tools", []),
            "usage": {
                "input_tokens": self.usage.input_tokens,
                "input_tokens_details": {"cached_tokens": self.usage.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": self.usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": self.usage.reasoning_tokens},
                "total_tokens": self.usage.total_tokens,
            },
        }

    def stream(self) -> Iterator[bytes]:
        for number, (kind, members) in enumerate(_response_events(self.whole())):
            yield typed_event(f"response.{kind}", sequence_number=number, **members)

    def error(self, status: int, message: str) -> Object:
        return openai_error(status, message)

    def _items(self) -> Iterator[Object]:
        if self.reasoning:
            summary = [{"type": "summary_text", "text": self.reasoning}]
            yield {"type": "reasoning", "id": random_id("rs_"), "summary": summary}
        if self.has_text:
            content = [{"type": "output_text", "text": self.text, "annotations": [], "logprobs": []}]
            yield _completed("message", "msg_", role="assistant", content=content)
        custom = [tool.get("name") for tool in objects(self.body.get("tools")) if tool.get("type") == "custom"]
        for call in self.calls:
            if call.name in custom:
                yield _completed(
                    "custom_tool_call", "ctc_", call_id=call.id, name=call.name, input=arguments_text(call)
                )
            else:
                yield _completed(
                    "function_call", "fc_", call_id=call.id, name=call.name, arguments=arguments_text(call)
                )


def _completed(kind: str, id_prefix: str, **members: object) -> Object:
    return {"type": kind, "id": random_id(id_prefix), "status": "completed", **members}


def _response_events(response: Object) -> _Events:
    begun: Object = response | {"status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(response["output"]):
        empty, events = _growth(item)
        yield "output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}
        for kind, members in events:
            yield kind, {"output_index": index, "item_id": item["id"]} | members
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}


def _growth(item: Object) -> tuple[Object, _Events]:
    """The members that are empty when an item is announced, and the events that fill them."""
    match item["type"]:
        case "reasoning":
            place: Object = {"summary_index": 0}
            return {"summary": []}, _part(item["summary"][0], "reasoning_summary_part", "reasoning_summary_text", place)
        case "message":
            place = {"content_index": 0, "logprobs": []}
            return {"content": []}, _part(item["content"][0], "content_part", "output_text", place)
        case "custom_tool_call":
            return {"input": ""}, _deltas("custom_tool_call_input", "input", item["input"], {})
        case _:
            named = {"name": item["name"]}
            return {"arguments": ""}, _deltas("function_call_arguments", "arguments", item["arguments"], named)


def _part(part: Object, part_kind: str, text_kind: str, place: Object) -> _Events:
    yield f"{part_kind}.added", place | {"part": part | {"text": ""}}
    yield from _deltas(text_kind, "text", part["text"], place)
    yield f"{part_kind}.done", place | {"part": part}


def _deltas(kind: str, member: str, text: str, common: Object) -> _Events:
    for piece in pieces(text):
        yield f"{kind}.delta", common | {"delta": piece}
    yield f"{kind}.done", common | {member: text}
