"""What a span says of a model or a tool, in the attributes of GenAI, OpenInference, OpenLLMetry and their relatives."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from retape.importers.builder import said
from retape.importers.content import call_of, parts_of, usage_by_total
from retape.importers.otel.spans import Span, first, flattened
from retape.model.conversation import Image, Message, Part, Reasoning, ToolCall, Usage
from retape.wire.dialects.loose import Object, as_text, decode, integer, mapping, objects, string
from retape.wire.dialects.messages import image_at, normalise, split_results, tool_call, tool_result

Kind = Literal["model", "tool", "agent", "other"]

# The attributes that name a span's kind, most telling first, and the words in them.
_KIND_ATTRIBUTES = (
    *("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind", "llm.request.type"),
    *("ai.operationId", "langfuse.observation.type", "span.type"),
)
_WORDS: dict[Kind, tuple[str, ...]] = {
    "model": (
        *("chat", "generate_content", "text_completion", "completion", "embeddings", "embedding", "llm", "generation"),
        *("dogenerate", "dostream", "doembed", "inference", "framework", "modelapi"),
    ),
    "tool": ("execute_tool", "tool", "toolcall", "agentic.tool.invocation"),
    "agent": ("invoke_agent", "invoke_workflow", "agent", "agentic.invocation"),
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words}


def _usage_names(*names: str) -> tuple[str, ...]:
    """A name that begins with a dot is in GenAI's namespace."""
    return tuple(f"gen_ai.usage{name}" if name[0] == "." else name for name in names)


_COUNTS = (
    _usage_names(
        *(".input_tokens", ".prompt_tokens", "llm.token_count.prompt", "llm.usage.prompt_tokens"),
        *("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens", "metadata.prompt_tokens"),
    ),
    _usage_names(
        *(".output_tokens", ".completion_tokens", "llm.token_count.completion", "llm.usage.completion_tokens"),
        *("ai.usage.outputTokens", "ai.usage.completionTokens", "metadata.completion_tokens"),
    ),
    _usage_names(
        *(".cache_read.input_tokens", ".cache_read_input_tokens", ".input_tokens.cached", ".cached_tokens"),
        *(".details.cache_read_tokens", "llm.token_count.prompt_details.cache_read", "ai.usage.cachedInputTokens"),
    ),
    _usage_names(
        *(".reasoning.output_tokens", ".reasoning_tokens", ".output_tokens.reasoning", ".details.reasoning_tokens"),
        *("llm.usage.reasoning_tokens", "llm.token_count.completion_details.reasoning", "ai.usage.reasoningTokens"),
    ),
    _usage_names(
        *(".cache_creation.input_tokens", ".cache_write.input_tokens", ".cache_creation_input_tokens"),
        *(".cache_write_input_tokens", ".details.cache_write_tokens", "llm.token_count.prompt_details.cache_write"),
    ),
)
_TOTAL = _usage_names(".total_tokens", "llm.usage.total_tokens", "llm.token_count.total")
_MODEL = (
    *("gen_ai.response.model", "llm.response.model_name", "llm.model_name", "gen_ai.request.model"),
    *("embedding.model_name", "ai.model.id", "entity.2.name"),
)
_TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name", "entity.1.name")
_TOOL_INPUT = (
    *("gen_ai.tool.call.arguments", "tool_arguments", "gcp.vertex.agent.tool_call_args", "ai.toolCall.args"),
    *("input.value", "traceloop.entity.input", "gen_ai.tool.input", "gen_ai.tool.message.content", "data.input.input"),
)
_TOOL_OUTPUT = (
    *("gen_ai.tool.call.result", "tool_response", "gcp.vertex.agent.tool_response", "ai.toolCall.result"),
    *("output.value", "traceloop.entity.output", "gen_ai.tool.output", "gen_ai.choice.message", "data.output.response"),
)
_ROLES = {"human": "user", "ai": "assistant", "function": "tool"}
_CHOICE = "gen_ai.choice"


def with_events(span: Span) -> Object:
    """Its attributes, and those of its events both as they are named and after their event's name."""
    found: Object = {}
    for name, details in span.events:
        found |= {key: value for key, value in details.items() if key.startswith("gen_ai.")}
        found |= {f"{name}.{key}": value for key, value in details.items()}
    return found | span.attributes


def kind_of(span: Span) -> Kind:
    attributes = span.attributes
    # ADK adds this span beside those of parallel calls.
    if span.name.startswith("execute_tool (merged"):
        return "other"
    words = [string(attributes.get(name)).strip().lower() for name in _KIND_ATTRIBUTES]
    for word in words:
        if kind := _KINDS.get(word) or (word.startswith(("ai.", "inference.")) and _KINDS.get(word.rpartition(".")[2])):
            return kind
    if first(attributes, "gen_ai.tool.name", "ai.toolCall.name"):
        return "tool"
    is_asked = first(attributes, *_MODEL[:-1]) and not any(words[1:3]) and words[0] not in ("create_agent", "retrieval")
    has_more = usage_in(attributes) or span.error is not None or inputs_in(span) or output_in(span)
    return "model" if is_asked and has_more else "other"


def embeds(span: Span) -> bool:
    return any("embed" in string(span.attributes.get(name)).lower() for name in _KIND_ATTRIBUTES)


def usage_in(attributes: Object) -> Usage | None:
    counts = [first(attributes, *names) for names in _COUNTS]
    # retape's own counts need no correcting.
    total = integer(counts[0]) + integer(counts[1]) if "retape.seq" in attributes else first(attributes, *_TOTAL)
    usage = usage_by_total(*counts, total=total)
    return usage if usage.total_tokens else None


def model_in(attributes: Object) -> str:
    return string(first(attributes, *_MODEL))


def stop_reason_in(attributes: Object) -> str:
    names = ("gen_ai.response.finish_reasons", "gen_ai.completion.0.finish_reason", "llm.finish_reason")
    reason = _parsed(first(attributes, *names, "metadata.finish_reason"))
    return string(reason[0] if isinstance(reason, list) and reason else reason)


def tool_call_in(span: Span) -> ToolCall:
    attributes = span.attributes
    id = first(attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
    name = first(attributes, *_TOOL_NAME) or span.name.removeprefix("execute_tool ").removesuffix(".tool")
    return tool_call(id, name, first(attributes, *_TOOL_INPUT))


def tool_output_in(attributes: Object) -> list[Part] | None:
    name = next((name for name in _TOOL_OUTPUT if name in attributes), None)
    return None if name is None else said(as_text(attributes[name]))


def inputs_in(span: Span) -> tuple[Message, ...]:
    attributes = span.attributes
    request = mapping(_parsed(attributes.get("gcp.vertex.agent.llm_request")))
    listed = (
        _listed(attributes.get("gen_ai.input.messages"), "user")
        or _indexed_messages(attributes, "llm.input_messages", "gen_ai.prompt", "llm.prompts")
        or [each for name, each in _event_messages(span) if name != _CHOICE]
        or _listed(first(attributes, "ai.prompt.messages", "gen_ai.request.messages", "gen_ai.prompt"), "user")
        or _listed(request.get("contents") or first(attributes, "llm.prompts", "data.input.input"), "user")
    )
    system = first(attributes, "gen_ai.system_instructions") or mapping(request.get("config")).get("system_instruction")
    if system and not any(each.get("role") == "system" for each in listed):
        listed = [{"role": "system", "parts": _parsed(system)}, *listed]
    messages = [message for each in listed for message in _messages(each)]
    # In retape's own spans a turn goes by its place, so no messages may be joined.
    return tuple(messages) if "retape.turns" in attributes else normalise(messages, {})


def output_in(span: Span) -> list[Part]:
    attributes = span.attributes
    text = first(attributes, "ai.response.text", "ai.response.object", "gen_ai.response.text", "data.output.response")
    calls = _parsed(first(attributes, "ai.response.toolCalls", "gen_ai.response.tool_calls"))
    listed = (
        _listed(attributes.get("gen_ai.output.messages"), "assistant")
        or _indexed_messages(attributes, "llm.output_messages", "gen_ai.completion", "llm.choices")
        or [each for name, each in _event_messages(span) if name == _CHOICE]
        or _listed(attributes.get("gen_ai.completion"), "assistant")
        or objects(mapping(_parsed(attributes.get("gcp.vertex.agent.llm_response"))).get("content"))
        or [{"content": text, "tool_calls": calls}]
    )
    # Some instrumentations repeat the results of tools here.
    own = (message for each in listed for message in _messages({**each, "role": each.get("role") or "assistant"}))
    return [part for message in own if message.role != "tool" for part in message.parts]


def _parsed(value: Any) -> Any:
    """Attributes cannot always hold structures, so these are often JSON in a string."""
    return decode(value, value) if isinstance(value, str) and value.lstrip()[:1] in ("[", "{") else value


def _listed(value: object, role: str) -> list[Object]:
    value = _parsed(value)
    value = mapping(value).get("messages", value)
    each = map(_parsed, value if isinstance(value, list) else [value] if value else [])
    return [
        item if mapping(item).keys() & {"role", "parts", "content"} else {"role": role, "content": as_text(item)}
        for item in each
    ]


def _indexed(attributes: Object, prefix: str) -> list[Object]:
    """The list that is spread over attributes named PREFIX.0.name, PREFIX.1.name and so on."""
    items: dict[int, Object] = defaultdict(dict)
    for key, value in attributes.items():
        if key.startswith(prefix + "."):
            index, _, name = key[len(prefix) + 1 :].partition(".")
            if index.isdecimal() and len(index) < 9:
                items[int(index)][name] = value
    return [items[index] for index in sorted(items)] or [*map(flattened, objects(attributes.get(prefix)))]


def _indexed_messages(attributes: Object, *prefixes: str) -> list[Object]:
    found = []
    for item in next(filter(None, (_indexed(attributes, prefix) for prefix in prefixes)), []):
        fields = {key.removeprefix("message."): value for key, value in item.items()}
        calls = [
            {
                "id": first(call, "tool_call.id", "id"),
                "name": first(call, "tool_call.function.name", "function.name", "name"),
                "arguments": first(call, "tool_call.function.arguments", "function.arguments", "arguments"),
            }
            for call in _indexed(fields, "tool_calls")
        ]
        if not calls and (name := first(fields, "function_call.name", "function_call_name")):
            calls = [
                {"name": name, "arguments": first(fields, "function_call.arguments", "function_call_arguments_json")}
            ]
        blocks = [
            {"type": "image_url", "image_url": url}
            if (url := block.get("message_content.image.image.url"))
            else {"type": block.get("message_content.type", "text"), "text": block["message_content.text"]}
            for block in _indexed(fields, "contents")
            if block.keys() & {"message_content.text", "message_content.image.image.url"}
        ]
        content = first(fields, "content", "user", "prompt.text", "completion.text") or blocks
        found.append({**fields, "content": content, "tool_calls": calls})
    return found


def _event_messages(span: Span) -> Iterator[tuple[str, Object]]:
    """Before version 1.37 each message was an event. Some keep those in one attribute."""
    listed = [(string(each.get("event.name")), each) for each in objects(_parsed(span.attributes.get("events")))]
    for name, details in span.events + listed:
        details = mapping(_parsed(first(details, "gen_ai.event.content", "body"))) or details
        if name == _CHOICE:
            inner = _parsed(details.get("message"))
            yield name, inner if isinstance(inner, dict) else {"content": inner}
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            yield name, {"role": name.split(".")[1], "tool_call_id": details.get("id"), **details}


def _messages(fields: Object) -> list[Message]:
    role = string(fields.get("role")).strip().lower()
    role, content = _ROLES.get(role, role), first(fields, "parts", "content")
    # Text that a person or a tool wrote may be JSON too, so it is taken for blocks only if it has their shape.
    if (blocks := objects(_parsed(content))) and all(map(_is_block, blocks)):
        content = blocks
    groups = [_parts(block) for block in (content if isinstance(content, list) else [content])]
    parts = [part for group in groups for part in group]
    if role == "tool" and not Message("tool", tuple(parts)).tool_results:
        groups = [tool_result(fields.get("tool_call_id"), parts, name=fields.get("name"))]
    known = {part.id for part in parts if isinstance(part, ToolCall) and part.id}
    groups += ([call] for call in map(_call, objects(_parsed(fields.get("tool_calls")))) if call.id not in known)
    return split_results(role, groups)


def _is_block(block: Object) -> bool:
    kinds = ("text", "input_text", "output_text", "image", "image_url", "thinking", "tool_use", "tool_result")
    shapes = {"text", "toolUse", "toolResult", "reasoningContent", "function_call", "function_response"}
    return block.get("type") in kinds or (len(block) == 1 and block.keys() <= shapes)


def _call(fields: Object) -> ToolCall:
    return call_of({"id": fields.get("toolCallId"), "name": fields.get("toolName"), **fields})


def _parts(block: object) -> list[Part]:
    fields = mapping(block)
    match fields.get("type"):
        case "text" if "content" in fields:
            return said(as_text(fields["content"]))
        case "reasoning" | "thinking" if "content" in fields:
            return [Reasoning(as_text(fields["content"]))]
        case "tool_call" | "tool-call":
            return [_call(fields)]
        case "tool_call_response" | "tool-result":
            result = said(as_text(first(fields, "response", "result", "output")))
            id, name = first(fields, "id", "toolCallId"), first(fields, "name", "toolName")
            return tool_result(id, result, name=name, is_error=fields.get("is_error") is True)
        case "blob" if fields.get("modality") == "image":
            return [Image(string(fields.get("mime_type")), string(fields.get("content")))]
        case "uri" if fields.get("modality") == "image":
            return [image_at(fields.get("uri"))]
    return parts_of(block)
