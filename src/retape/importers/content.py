"""A message's content as neutral parts. Transcripts borrow their blocks from every provider, so all are read here."""

import msgspec

from retape.model.conversation import Image, Part, Reasoning, Text, ToolCall, ToolResult, Usage
from retape.wire.dialects import bedrock, gemini
from retape.wire.dialects.anthropic import billed
from retape.wire.dialects.loose import Object, as_text, mapping, objects, string
from retape.wire.dialects.messages import image_at, tool_call, tool_result

_TEXTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "Text", "")
_IMAGES = ("image", "image_url", "input_image", "local_image")
# These hold nothing that can be read.
_SEALED = ("redacted_thinking", "encrypted_content")
_MOST_TOKENS = 10**12
_LARGEST = 2.5e14


def parts_of(content: object, *, nested: bool = False) -> list[Part]:
    """A block of no known kind is kept as its JSON."""
    if isinstance(content, str):
        return [Text(content)] if content else []
    parts: list[Part] = []
    for block in content if isinstance(content, list) else [] if content is None else [content]:
        if not isinstance(block, dict):
            parts += parts_of(as_text(block))
            continue
        kind = block.get("type", "")
        if kind in _TEXTS and "text" in block and isinstance(text := block["text"] or "", str):
            if text:
                parts.append(Reasoning(text) if block.get("thought") is True else Text(text))
        elif kind == "tool_use":
            parts.append(tool_call(block.get("id"), block.get("name"), block.get("input")))
        elif kind == "tool_result" and not nested:
            parts += result_of(block.get("tool_use_id"), block, block.get("name"))
        elif kind in ("thinking", "reasoning"):
            if thought := string(block.get("thinking") or block.get("text")):
                parts.append(Reasoning(thought))
        elif kind in ("toolCall", "tool_call"):
            parts.append(call_of(block))
        elif kind in _IMAGES:
            parts.append(_image(block))
        elif not kind and (found := gemini.read_part(block) or bedrock.read_block(block)):
            parts += found
        elif kind not in _SEALED:
            parts.append(Text(string(block.get("refusal")) or as_text(block)))
    return parts


def is_unknown(block: Object) -> bool:
    return block.get("type") not in _TEXTS[:-1] and parts_of(block) == [Text(as_text(block))]


def call_of(call: Object) -> ToolCall:
    function = mapping(call.get("function") or call.get("custom")) or call
    arguments = function.get("arguments", function.get("input", function.get("args")))
    return tool_call(call.get("id"), function.get("name"), arguments)


def result_of(call_id: object, fields: Object, name: object) -> list[Part]:
    failed = fields.get("is_error") is True or fields.get("isError") is True
    return tool_result(call_id, parts_of(fields.get("content"), nested=True), name=name, is_error=failed)


def _image(block: Object) -> Image:
    if (address := block.get("image_url")) is not None:
        return image_at(mapping(address).get("url", address))
    source = mapping(block.get("source")) or block
    media_type = string(source.get("media_type") or source.get("mimeType"))
    return Image(media_type, string(source.get("data")), string(source.get("url") or source.get("path")))


def results_apart(parts: list[Part]) -> tuple[list[list[Part]], list[Part]]:
    """Each tool result with the pictures that follow it, and the other parts."""
    results: list[list[Part]] = []
    rest: list[Part] = []
    into = rest
    for part in parts:
        if isinstance(part, ToolResult):
            results.append(into := [])
        elif not isinstance(part, Image):
            into = rest
        into.append(part)
    return results, rest


def text_of(parts: list[Part]) -> str:
    return "\n".join([part.text for part in parts if isinstance(part, Text)])


def number_of(value: object) -> float | None:
    """A count or a time, which some tools write as text."""
    try:
        number = msgspec.convert(value, float, strict=False)
    except msgspec.ValidationError:
        return None
    return number if 0 <= number < _LARGEST else None


def _count(value: object) -> int:
    count = value if type(value) is int else int(number_of(value) or 0) if value else 0
    return count if 0 <= count < _MOST_TOKENS else 0


def usage_of(value: object) -> Usage | None:
    """Token counts in the spelling of Anthropic, OpenAI, Codex, Pi or ATIF."""
    if not isinstance(value, dict) or not value:
        return None
    get = value.get
    if len(objects(get("iterations"))) > 1:
        return billed(value)
    read = mapping(get("prompt_tokens_details") or get("input_tokens_details"))
    said = mapping(get("completion_tokens_details") or get("output_tokens_details"))
    # Only Anthropic and Pi leave the cache out of their input. LiteLLM has Anthropic's names beside OpenAI's.
    apart = "prompt_tokens" not in value and "cached_input_tokens" not in value and not read
    cached = get("cache_read_input_tokens") or get("cacheRead")
    written = get("cache_creation_input_tokens") or get("cacheWrite")
    return Usage(
        _count(get("prompt_tokens") or get("input_tokens") or get("input"))
        + (_count(cached) + _count(written)) * apart,
        _count(get("output_tokens") or get("completion_tokens") or get("output")),
        _count(cached or get("cached_input_tokens") or get("cached_tokens") or read.get("cached_tokens")),
        _count(
            get("reasoning_output_tokens")
            or get("reasoning")
            or said.get("reasoning_tokens")
            or said.get("thinking_tokens")
        ),
        _count(written or get("cache_write_input_tokens") or read.get("cache_write_tokens")),
    )


def usage_by_total(
    *counts: object, total: object = None, cache_apart: bool = False, reasoning_apart: bool = False
) -> Usage:
    """For a tool that passes on each provider's habit, given its counts in the order of Usage's fields.

    The `total` shows whether they leave the cache out of the input, and reasoning out of the output. If there is none,
    the two flags say what is usual.
    """
    read, said, cached, reasoning, written = map(_count, counts)
    cache, rest = cached + written, _count(total) - read - said
    if _count(total) and rest in (0, cache, reasoning, cache + reasoning):
        cache_apart = rest in (cache, cache + reasoning)
        reasoning_apart = rest == reasoning + cache * cache_apart
    else:
        cache_apart, reasoning_apart = cache_apart or cache > read, reasoning_apart or reasoning > said
    read, said = read + cache * cache_apart, said + reasoning * reasoning_apart
    return Usage(read, said, cached, reasoning, written)
