"""Gemini's Interactions. Steps that the provider runs itself, such as searches, are not tool calls.

Its first version had `outputs` and `content.*` events where it now has `steps` and `step.*`. Both are read.
"""

import re
from collections.abc import Iterable, Iterator

from retape.model.conversation import Image, Message, Part, Reasoning, Text, Usage
from retape.wire.dialects.base import Dialect
from retape.wire.dialects.draft import Draft
from retape.wire.dialects.loose import Object, as_text, blocks, integer, mapping, objects, string
from retape.wire.dialects.messages import message, split_results, tool_call, tool_result

_PATH = re.compile(r"/v\d\w*(?:/projects/[^/]+/locations/[^/]+)?/interactions(/[^/]+)?$")
_MODEL_STEPS = ("model_output", "thought", "function_call")


class GeminiInteractions(Dialect):
    name = "gemini-interactions"
    history = "input"
    since_format = 2

    def matches(self, method: str, path: str) -> bool:
        found = _PATH.search(path)
        # A background interaction's output arrives only when it is fetched, by an id that begins with a version.
        return found is not None and (method == "GET" and found[1].startswith("/v1_") if found[1] else method == "POST")

    def accepts(self, body: Object) -> bool:
        return "input" in body and ("model" in body or "agent" in body)

    def messages(self, body: Object) -> Iterator[Message]:
        yield message("system", [Text(string(body.get("system_instruction")))])
        for step in blocks(body.get(self.history)):
            if "role" in step:
                yield from split_results(step["role"], map(_step, blocks(step.get("content"))))
            else:
                yield from split_results("model" if step.get("type") in _MODEL_STEPS else "user", [_step(step)])

    def tools(self, body: Object) -> Iterable[str]:
        return (string(tool.get("name") or tool.get("type")) for tool in objects(body.get("tools")))

    def read_documents(self, documents: list[Object], draft: Draft) -> None:
        for document in documents:
            index, whole = integer(document.get("index")), mapping(document.get("interaction", document))
            if step := mapping(document.get("step") or document.get("content")):
                _open_step(index, step, draft)
            elif delta := mapping(document.get("delta")):
                _read_delta(index, delta, draft)
            elif steps := objects(whole.get("steps") or whole.get("outputs")):
                # A fetched interaction begins with its input.
                given = [
                    at for at, step in enumerate(steps, 1) if step.get("type") in ("user_input", "function_result")
                ]
                draft.clear()
                draft.add(part for step in steps[max(given, default=0) :] for part in _step(step))
            status = whole.get("status")
            draft.note(model=whole.get("model"), stop_reason=None if status in ("queued", "in_progress") else status)
            if usage := mapping(whole.get("usage")):
                thoughts = integer(usage.get("total_thought_tokens"))
                draft.usage = Usage(
                    integer(usage.get("total_input_tokens")) + integer(usage.get("total_tool_use_tokens")),
                    integer(usage.get("total_output_tokens")) + thoughts,
                    integer(usage.get("total_cached_tokens")),
                    thoughts,
                )


def _open_step(index: int, step: Object, draft: Draft) -> None:
    if step.get("type") == "function_call" and not step.get("arguments"):
        draft.open_call(index, step.get("id"), step.get("name"))
    elif step.get("type") in _MODEL_STEPS:
        for part in _step(step):
            if isinstance(part, Text | Reasoning):
                draft.extend(index, part.text, type(part))
            else:
                draft.add([part])


def _read_delta(index: int, delta: Object, draft: Draft) -> None:
    match delta.get("type"):
        case "text":
            draft.extend(index, delta.get("text"), Text)
        case "thought_summary":
            draft.extend(index, mapping(delta.get("content")).get("text"), Reasoning)
        case "arguments_delta":
            draft.extend(index, delta.get("arguments"))
        case "function_call":
            draft.add(_step(delta), index)
        case "image":
            draft.add(_content(delta))


def _step(step: Object) -> list[Part]:
    match step.get("type"):
        case "user_input" | "model_output":
            return _content(step.get("content"))
        case "thought":
            return [Reasoning(string(each.get("text"))) for each in blocks(step.get("summary"))]
        case "function_call":
            return [tool_call(step.get("id"), step.get("name"), step.get("arguments"))]
        case "function_result":
            content = _content(step.get("result")) or [Text(as_text(step.get("result")))]
            return tool_result(
                step.get("call_id"), content, name=step.get("name"), is_error=step.get("is_error") is True
            )
    return _content(step)


def _content(content: object) -> list[Part]:
    parts: list[Part] = []
    for block in blocks(content):
        if block.get("type") == "text":
            parts.append(Text(string(block.get("text"))))
        elif block.get("type") == "image":
            parts.append(Image(string(block.get("mime_type")), string(block.get("data")), string(block.get("uri"))))
    return parts
