"""Anthropic Messages, direct or on Vertex. Calls that the provider runs itself are not tool calls."""

from collections.abc import Iterator

from retape.model.conversation import Image, Message, Part, Reasoning, Text, Usage, beyond
from retape.wire.dialects.base import TEXT, Dialect
from retape.wire.dialects.draft import Draft
from retape.wire.dialects.loose import Object, blocks, integer, mapping, objects, string
from retape.wire.dialects.messages import message, split_results, tool_call, tool_result

_VERTEX_MODELS = "/publishers/anthropic/models/"


class Anthropic(Dialect):
    name = "anthropic"
    text_event = (
        rb'event: content_block_delta\ndata: \{"type": ?"content_block_delta", ?"index": ?\d++, ?'
        rb'"delta": ?\{"type": ?"text_delta", ?"text": ?%s\} *+\} *+' % TEXT
    )

    def matches(self, method: str, path: str) -> bool:
        predicts = path.endswith((":rawPredict", ":streamRawPredict"))
        on_vertex = predicts and self._model_in(path) not in ("", "count-tokens")
        return method == "POST" and (on_vertex or path.endswith("/v1/messages"))

    def _model_in(self, path: str) -> str:
        return path.partition(_VERTEX_MODELS)[2].rpartition(":")[0]

    def messages(self, body: Object) -> Iterator[Message]:
        yield message("system", _content(body.get("system")))
        for each in objects(body.get(self.history)):
            yield from split_results(each.get("role"), map(_block, blocks(each.get("content"))))

    def tools(self, body: Object) -> Iterator[str]:
        return (string(tool.get("name")) for tool in objects(body.get("tools")))

    def read_documents(self, documents: list[Object], draft: Draft) -> None:
        counts: Object = {}
        for document in documents:
            fields = document
            match document.get("type"):
                case "content_block_delta":
                    _read_delta(integer(document.get("index")), mapping(document.get("delta")), draft)
                    continue
                case "content_block_start":
                    _open_block(integer(document.get("index")), mapping(document.get("content_block")), draft)
                case "message_start":
                    fields = mapping(document.get("message"))
                case "message_delta":
                    fields = document | mapping(document.get("delta"))
            draft.note(model=fields.get("model"), stop_reason=fields.get("stop_reason"))
            draft.add(_content(fields.get("content")))
            # Counts are running totals, and a later event gives only those that changed.
            counts.update((key, count) for key, count in mapping(fields.get("usage")).items() if count)
        draft.usage = billed(counts)


def _open_block(index: int, block: Object, draft: Draft) -> None:
    if block.get("type") == "tool_use" and not block.get("input"):
        draft.open_call(index, block.get("id"), block.get("name"))
    elif block.get("type") == "fallback":
        draft.note(model=mapping(block.get("to")).get("model"))
    elif block.get("type") in ("text", "thinking"):
        _read_delta(index, block, draft)
    else:
        draft.add(_block(block), index)


def _read_delta(index: int, delta: Object, draft: Draft) -> None:
    draft.extend(index, delta.get("text"), Text)
    draft.extend(index, delta.get("thinking"), Reasoning)
    draft.extend(index, delta.get("partial_json"))


def _content(content: object) -> list[Part]:
    # A result is a block of a message only, which also bounds the recursion.
    return [part for block in blocks(content) if block.get("type") != "tool_result" for part in _block(block)]


def _block(block: Object) -> list[Part]:
    match block.get("type"):
        case "text":
            return [Text(string(block.get("text")))]
        case "thinking":
            return [Reasoning(string(block.get("thinking")))]
        case "image":
            source = mapping(block.get("source"))
            url = string(source.get("url") or source.get("file_id"))
            return [Image(string(source.get("media_type")), string(source.get("data")), url)]
        case "tool_use":
            return [tool_call(block.get("id"), block.get("name"), block.get("input"))]
        case "tool_result":
            content = _content(block.get("content"))
            return tool_result(block.get("tool_use_id"), content, is_error=block.get("is_error") is True)
    return []


def billed(counts: Object) -> Usage:
    """The top-level counts leave out the work of compactions and advisors, which `iterations` lists with the rest."""
    top, listed = _usage(counts), sum(map(_usage, objects(counts.get("iterations"))), Usage())
    return top + beyond(listed, top) if listed.total_tokens else top


def _usage(counts: Object) -> Usage:
    cached, written = integer(counts.get("cache_read_input_tokens")), integer(counts.get("cache_creation_input_tokens"))
    return Usage(
        integer(counts.get("input_tokens")) + written + cached,
        integer(counts.get("output_tokens")),
        cached,
        integer(mapping(counts.get("output_tokens_details")).get("thinking_tokens")),
        written,
    )
