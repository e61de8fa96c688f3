"""OpenAI Responses. Calls that the provider runs itself, such as web searches, are not tool calls.

Fetching a response by its id is recognised too, because a background response's output arrives nowhere else.
"""

from collections.abc import Hashable, Iterator
from functools import partial

from retape.model.conversation import Image, Message, Part, Reasoning, Text, ToolCall, Usage
from retape.wire.dialects.base import PLAIN_MEMBER, Dialect, error_in
from retape.wire.dialects.draft import Draft
from retape.wire.dialects.loose import Object, as_text, blocks, integer, mapping, objects, string
from retape.wire.dialects.messages import image_at, message, split_results, tool_call, tool_result

# Tools that the provider defines and the program runs, with the member that holds a call's arguments.
_BUILT_IN_CALLS = {
    "apply_patch_call": "operation",
    "computer_call": "action",
    "local_shell_call": "action",
    "shell_call": "action",
}
_UNFINISHED = ("queued", "in_progress")
_PARAGRAPH = "\n\n"


class OpenAIResponses(Dialect):
    name = "openai-responses"
    history = "input"
    text_event = rb'(?:event: [\w.]++\n)?data: \{(?:%s, ?)*?"type": ?"response\.output_text\.delta"(?:, ?%s)*+\}' % (
        PLAIN_MEMBER,
        PLAIN_MEMBER,
    )

    def matches(self, method: str, path: str) -> bool:
        prefix, found, rest = path.rpartition("/responses")
        if not found:
            return False
        if method == "GET":
            return rest.startswith("/resp_") and rest.count("/") == 1
        # Other services have responses too, as in /surveys/7/responses, so the segment before must look like an API's.
        parent = prefix.rpartition("/")[2]
        versioned = parent[:1] == "v" and parent[1:2].isdigit()
        return method == "POST" and not rest and (versioned or parent in ("", "codex") or "/openai/" in path)

    def messages(self, body: Object) -> Iterator[Message]:
        yield message("system", _content(body.get("instructions")))
        items = body.get(self.history)
        if isinstance(items, str):
            yield message("user", [Text(items)])
        for item in objects(items):
            yield from split_results(item.get("role", "assistant"), [_item(item)])

    def tools(self, body: Object) -> Iterator[str]:
        for tool in objects(body.get("tools")):
            for each in objects(tool.get("tools")) or [tool]:
                yield string(each.get("name") or each.get("type"))

    def read_documents(self, documents: list[Object], draft: Draft) -> None:
        for document in documents:
            kind = string(document.get("type"))
            if "response" in document or not kind:
                _read_response(mapping(document.get("response", document)), draft)
            elif kind == "error":
                draft.error = string(document.get("message"))
            else:
                _read_event(kind.removeprefix("response."), document, draft)


class OpenAICompaction(OpenAIResponses):
    """It takes a conversation as Responses does, and returns a shorter one that only the model can read."""

    name = "openai-compaction"
    since_format = 2

    def matches(self, method: str, path: str) -> bool:
        return method == "POST" and path.endswith("/compact") and super().matches(method, path.removesuffix("/compact"))

    def read_documents(self, documents: list[Object], draft: Draft) -> None:
        super().read_documents(documents, draft)
        # The messages in its output are kept from the request, and were not said now.
        draft.clear()


def _read_response(response: Object, draft: Draft) -> None:
    status = response.get("status")
    reason = mapping(response.get("incomplete_details")).get("reason") or status
    draft.note(model=response.get("model"), stop_reason=None if status in _UNFINISHED else reason)
    draft.error = error_in(response) or draft.error
    if usage := mapping(response.get("usage")):
        draft.usage = Usage(
            integer(usage.get("input_tokens")),
            integer(usage.get("output_tokens")),
            integer(mapping(usage.get("input_tokens_details")).get("cached_tokens")),
            integer(mapping(usage.get("output_tokens_details")).get("reasoning_tokens")),
            integer(mapping(usage.get("input_tokens_details")).get("cache_write_tokens")),
        )
    # The last event usually repeats every item, but some servers leave its output empty.
    if output := objects(response.get("output")):
        draft.clear()
        draft.add(part for item in output for part in _item(item))


def _read_event(kind: str, event: Object, draft: Draft) -> None:
    item = mapping(event.get("item"))
    key: Hashable = (
        integer(event["output_index"])
        if "output_index" in event
        else string(event.get("item_id") or item.get("id") or item.get("call_id")) or None
    )
    match kind:
        case "output_text.delta" | "refusal.delta":
            draft.extend(key, event.get("delta"), Text)
        case "reasoning_summary_text.delta" | "reasoning_text.delta":
            draft.extend(key, event.get("delta"), Reasoning)
        case "reasoning_summary_part.added":
            draft.extend(key, _PARAGRAPH)
        case "function_call_arguments.delta" | "custom_tool_call_input.delta":
            draft.extend(key, event.get("delta"))
        case "output_item.added" if item.get("type") == "function_call":
            draft.open_call(key, item.get("call_id"), item.get("name"))
        case "output_item.added" if item.get("type") == "custom_tool_call":
            draft.open(key, partial(ToolCall, string(item.get("call_id")), string(item.get("name"))))
        case "output_item.done":
            draft.add(_item(item), key)


def _item(item: Object) -> list[Part]:
    kind, call_id = string(item.get("type")) or "message", string(item.get("call_id"))
    if kind == "message":
        return _content(item.get("content"))
    if kind == "reasoning":
        sections = objects(item.get("summary")) + objects(item.get("content"))
        return [Reasoning(_PARAGRAPH.join(string(section.get("text")) for section in sections))]
    if kind == "function_call":
        return [tool_call(call_id, item.get("name"), item.get("arguments"))]
    if kind == "custom_tool_call":
        return [ToolCall(call_id, string(item.get("name")), string(item.get("input")))]
    if kind in _BUILT_IN_CALLS:
        arguments = {"actions": item["actions"]} if item.get("actions") else item.get(_BUILT_IN_CALLS[kind])
        return [tool_call(call_id, kind.removesuffix("_call"), arguments)]
    if kind == "tool_search_call" and item.get("execution") == "client":
        return [tool_call(call_id, "tool_search", item.get("arguments"))]
    if kind == "tool_search_output" and item.get("execution") != "server" and call_id:
        return tool_result(call_id, [Text(as_text(item.get("tools")))])
    if kind.endswith("_call_output"):
        output = item.get("output")
        content = _content(output) or [Text(as_text(output))]
        return tool_result(call_id or item.get("id"), content, is_error=item.get("status") == "failed")
    if kind == "image_generation_call" and item.get("result"):
        return [Image("image/" + (string(item.get("output_format")) or "png"), string(item["result"]))]
    return []


def _content(content: object) -> list[Part]:
    parts: list[Part] = []
    for block in blocks(content):
        if block.get("type") in ("input_image", "computer_screenshot"):
            parts.append(image_at(block.get("image_url") or block.get("file_id")))
        elif "text" in block or "refusal" in block:
            parts.append(Text(string(block.get("text") or block.get("refusal"))))
    return parts
