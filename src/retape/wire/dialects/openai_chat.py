"""OpenAI Chat Completions, with the liberties that compatible servers take. Of several choices, the first is read."""

from collections.abc import Iterator

from retape.model.conversation import Message, Part, Reasoning, Text, ToolCall, Usage
from retape.wire.dialects.base import PLAIN_MEMBER, TEXT, Dialect, error_in
from retape.wire.dialects.draft import Draft
from retape.wire.dialects.loose import Object, as_text, blocks, integer, mapping, objects, string
from retape.wire.dialects.messages import image_at, message, tool_call, tool_result


class OpenAIChat(Dialect):
    name = "openai-chat"
    text_event = (
        rb'data: \{(?:%s, ?)*+"choices": ?\[\{"index": ?0, ?"delta": ?\{"content": ?%s\}(?:, ?"\w++": ?null)*+\}\]'
        rb"(?:, ?%s)*+\}" % (PLAIN_MEMBER, TEXT, PLAIN_MEMBER)
    )

    def matches(self, method: str, path: str) -> bool:
        return method == "POST" and path.endswith("/chat/completions")

    def _model_in(self, path: str) -> str:
        return path.partition("/deployments/")[2].partition("/")[0]

    def messages(self, body: Object) -> Iterator[Message]:
        for each in objects(body.get(self.history)):
            if each.get("role") in ("tool", "function"):
                result = tool_result(each.get("tool_call_id"), _content(each.get("content")), name=each.get("name"))
                yield Message("tool", tuple(result))
            else:
                yield message(each.get("role"), _said(each) + [_call(call) for call in _calls(each)])

    def tools(self, body: Object) -> Iterator[str]:
        for tool in objects(body.get("tools")) + objects(body.get("functions")):
            yield string(mapping(tool.get("function") or tool.get("custom") or tool).get("name"))

    def read_documents(self, documents: list[Object], draft: Draft) -> None:
        calls = _StreamedCalls()
        for document in documents:
            draft.note(model=document.get("model"))
            if usage := mapping(document.get("usage") or mapping(document.get("x_groq")).get("usage")):
                draft.usage = _usage(usage)
            for choice in objects(document.get("choices")):
                if choice.get("index"):
                    continue
                draft.note(stop_reason=choice.get("finish_reason"))
                draft.error = error_in(choice) or draft.error
                if delta := mapping(choice.get("delta")):
                    _read_delta(delta, draft)
                    for call in _calls(delta):
                        calls.extend(call)
                elif whole := mapping(choice.get("message")):
                    draft.add(_said(whole) + [_call(call) for call in _calls(whole)], key="whole")
        draft.add(calls.finish())


class _StreamedCalls:
    """Joins the deltas of tool calls. Servers repeat ids and names, leave out `index`, or give every call the same."""

    def __init__(self) -> None:
        self._calls: list[tuple[dict[str, str], list[str]]] = []
        self._latest: dict[int, int] = {}

    def extend(self, delta: Object) -> None:
        index, call_id = integer(delta.get("index")), string(delta.get("id"))
        function = mapping(delta.get("function") or delta.get("custom"))
        name = string(function.get("name"))
        if index not in self._latest or (name and self._is_another(index, call_id, "index" in delta)):
            self._latest[index] = len(self._calls)
            self._calls.append(({"id": "", "name": ""}, []))
        head, pieces = self._calls[self._latest[index]]
        head["id"], head["name"] = head["id"] or call_id, head["name"] or name
        pieces.append(as_text(function.get("arguments") or function.get("input")))

    def finish(self) -> list[ToolCall]:
        return [tool_call(head["id"], head["name"], "".join(pieces)) for head, pieces in self._calls]

    def _is_another(self, index: int, call_id: str, indexed: bool) -> bool:
        open_id = self._calls[self._latest[index]][0]["id"]
        return call_id != open_id if call_id and open_id else not indexed


def _read_delta(delta: Object, draft: Draft) -> None:
    for part in _said(delta):
        if isinstance(part, Text | Reasoning):
            draft.extend(type(part), part.text, type(part))
        else:
            draft.add([part])


def _said(fields: Object) -> list[Part]:
    """The parts of a message or a delta, its tool calls aside."""
    parts: list[Part] = []
    if reasoning := string(fields.get("reasoning_content") or fields.get("reasoning")):
        parts.append(Reasoning(reasoning))
    elif details := fields.get("reasoning_details"):
        parts += (Reasoning(string(each.get("text") or each.get("summary"))) for each in objects(details))
    for key in ("content", "refusal", "images"):
        if content := fields.get(key):
            parts += _content(content)
    return parts


def _content(content: object) -> list[Part]:
    parts: list[Part] = []
    for block in blocks(content):
        if picture := block.get("image_url"):
            parts.append(image_at(mapping(picture).get("url", picture)))
        elif thinking := block.get("thinking"):
            parts.append(Reasoning("".join(string(each.get("text")) for each in blocks(thinking))))
        elif text := string(block.get("text") or block.get("refusal")):
            parts.append(Text(text))
    return parts


def _calls(fields: Object) -> list[Object]:
    if legacy := fields.get("function_call"):
        return objects(fields.get("tool_calls")) or [{"index": 0, "function": legacy}]
    return objects(fields.get("tool_calls"))


def _call(call: Object) -> ToolCall:
    if custom := mapping(call.get("custom")):
        return ToolCall(string(call.get("id")), string(custom.get("name")), string(custom.get("input")))
    function = mapping(call.get("function"))
    return tool_call(call.get("id"), function.get("name"), function.get("arguments"))


def _usage(usage: Object) -> Usage:
    return Usage(
        integer(usage.get("prompt_tokens")),
        integer(usage.get("completion_tokens")),
        integer(mapping(usage.get("prompt_tokens_details")).get("cached_tokens")),
        integer(mapping(usage.get("completion_tokens_details")).get("reasoning_tokens")),
        integer(mapping(usage.get("prompt_tokens_details")).get("cache_write_tokens")),
    )
