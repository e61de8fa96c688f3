"""Ollama's own chat and generate calls. A stream is one JSON object a line, and is the default."""

from collections.abc import Iterable, Iterator

from retape.model.conversation import Image, Message, Part, Reasoning, Text, Usage
from retape.wire.dialects.base import Dialect
from retape.wire.dialects.draft import Draft
from retape.wire.dialects.loose import Object, decode, integer, mapping, objects, string
from retape.wire.dialects.messages import message, tool_call, tool_result


class Ollama(Dialect):
    name = "ollama"
    since_format = 2

    def matches(self, method: str, path: str) -> bool:
        return method == "POST" and path in ("/api/chat", "/api/generate", "/ollama/api/chat", "/ollama/api/generate")

    def accepts(self, body: Object) -> bool:
        return isinstance(body.get("model"), str) and bool(body.get(self.history) or body.get("prompt"))

    def _streams(self, path: str, body: Object) -> bool:
        return body.get("stream") is not False

    def messages(self, body: Object) -> Iterator[Message]:
        yield message("system", [Text(string(body.get("system")))])
        yield message("user", _parts({"content": body.get("prompt"), "images": body.get("images")}))
        for each in objects(body.get(self.history)):
            if each.get("role") == "tool":
                result = tool_result(each.get("tool_call_id"), _parts(each), name=each.get("tool_name"))
                yield Message("tool", tuple(result))
            else:
                yield message(each.get("role"), _parts(each))

    def tools(self, body: Object) -> Iterable[str]:
        return (string(mapping(tool.get("function")).get("name")) for tool in objects(body.get("tools")))

    def _documents(self, body: bytes) -> list[Object]:
        return objects(decode(body)) or objects([decode(line) for line in body.splitlines()])

    def read_documents(self, documents: list[Object], draft: Draft) -> None:
        for document in documents:
            draft.note(model=document.get("model"))
            generated = {"content": document.get("response"), "thinking": document.get("thinking")}
            for part in _parts(mapping(document.get("message")) or generated):
                if isinstance(part, Text | Reasoning):
                    draft.extend(type(part), part.text, type(part))
                else:
                    draft.add([part])
            if document.get("done"):
                draft.note(stop_reason=document.get("done_reason") or "stop")
                draft.usage = Usage(integer(document.get("prompt_eval_count")), integer(document.get("eval_count")))


def _parts(fields: Object) -> list[Part]:
    parts: list[Part] = [Reasoning(string(fields.get("thinking"))), Text(string(fields.get("content")))]
    if isinstance(images := fields.get("images"), list):
        parts += (Image(data=string(image)) for image in images)
    for call in objects(fields.get("tool_calls")):
        function = mapping(call.get("function"))
        parts.append(tool_call(call.get("id"), function.get("name"), function.get("arguments")))
    return parts
