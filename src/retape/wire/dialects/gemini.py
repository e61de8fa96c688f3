"""Gemini's generateContent, direct or on Vertex. Of several candidates, the first is read.

The API takes members in camelCase or snake_case, and its clients mix the two.
"""

import re
from collections.abc import Iterator
from typing import Any

from retape.model.conversation import Image, Message, Part, Reasoning, Text, Usage
from retape.wire.dialects.base import Dialect
from retape.wire.dialects.draft import Draft
from retape.wire.dialects.loose import Object, as_text, decode, integer, mapping, objects, string
from retape.wire.dialects.messages import split_results, tool_call, tool_result

_STREAM = ":streamGenerateContent"
# Vertex's generated clients ask for enums as numbers.
_FINISH_REASONS = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION", 5: "OTHER"}
_PATH_STEP = re.compile(r"""\[(\d{1,9})\]|\[['"]([^'"]*)['"]\]|\.([^.\[]+)""")
_MOST_STEPS = 50


class Gemini(Dialect):
    name = "gemini"
    history = "contents"

    def matches(self, method: str, path: str) -> bool:
        return method == "POST" and path.endswith((":generateContent", _STREAM))

    def _model_in(self, path: str) -> str:
        return path.rpartition("/")[2].rpartition(":")[0]

    def _streams(self, path: str, body: Object) -> bool:
        return path.endswith(_STREAM)

    def messages(self, body: Object) -> Iterator[Message]:
        yield from split_results("system", _parts(body.get("systemInstruction") or body.get("system_instruction")))
        for content in objects(body.get(self.history)):
            yield from split_results(content.get("role"), _parts(content))

    def tools(self, body: Object) -> Iterator[str]:
        for tool in objects(body.get("tools")):
            for key, value in tool.items():
                if key in ("functionDeclarations", "function_declarations"):
                    yield from (string(function.get("name")) for function in objects(value))
                else:
                    yield string(key)

    def _documents(self, body: bytes) -> list[Object]:
        # Without alt=sse a stream is one indented array. If it was cut, close it after its last whole element.
        return super()._documents(body) or objects(decode(body.rpartition(b"\n}")[0] + b"}]"))

    def read_documents(self, documents: list[Object], draft: Draft) -> None:
        run, previous, partial = 0, None, _PartialCalls()
        for document in documents:
            blocked = mapping(document.get("promptFeedback")).get("blockReason")
            draft.note(model=document.get("modelVersion"), stop_reason=blocked)
            if usage := mapping(document.get("usageMetadata")):
                draft.usage = _usage(usage)
            for candidate in objects(document.get("candidates")):
                if candidate.get("index"):
                    continue
                reason = candidate.get("finishReason")
                draft.note(stop_reason=_FINISH_REASONS.get(integer(reason)) or as_text(reason))
                given = objects(mapping(candidate.get("content")).get("parts"))
                for part in (part for each in given for part in partial.parts(each)):
                    # Chunks have no block numbers: text runs on until a part of another kind comes.
                    run, previous = run + (type(part) is not previous), type(part)
                    if isinstance(part, Text | Reasoning):
                        draft.extend(run, part.text, type(part))
                    else:
                        draft.add([part])
        draft.add(partial.finish())


class _PartialCalls:
    """Joins a call that is streamed in pieces, each of which sets or extends the value at a JSON path."""

    def __init__(self) -> None:
        self._head: Object | None = None
        self._values: dict[str, list[Any]] = {}

    def parts(self, part: Object) -> list[Part]:
        """The parts that are whole once this one has been read."""
        call = part.get("functionCall")
        if not isinstance(call, dict):
            return read_part(part)
        finished = self.finish() if call.get("name") else []
        if self._head is None:
            self._head = call
        for piece in objects(call.get("partialArgs")):
            value = piece.get("stringValue", piece.get("numberValue", piece.get("boolValue")))
            self._values.setdefault(string(piece.get("jsonPath")), []).append(value)
        return finished if call.get("willContinue") else finished + self.finish()

    def finish(self) -> list[Part]:
        head, values, self._head, self._values = self._head, self._values, None, {}
        if not head or not head.get("name"):
            return []
        arguments: Object = {}
        for path, pieces in values.items():
            _put(arguments, path, "".join(map(string, pieces)) if isinstance(pieces[0], str) else pieces[0])
        return [tool_call(head.get("id"), head["name"], arguments or head.get("args"))]


def _put(into: Any, path: str, value: object) -> None:
    steps = [int(index) if index else quoted or name for index, quoted, name in _PATH_STEP.findall(path)][:_MOST_STEPS]
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        inner = value if following is None else [] if isinstance(following, int) else {}
        if isinstance(into, dict) and isinstance(step, str):
            into = into.setdefault(step, inner)
        elif isinstance(into, list) and isinstance(step, int):
            into += [inner] * (step >= len(into))
            into = into[min(step, len(into) - 1)]


def _parts(content: object) -> Iterator[list[Part]]:
    return map(read_part, objects(mapping(content).get("parts")))


def read_part(part: Object) -> list[Part]:
    if text := string(part.get("text")):
        return [Reasoning(text) if part.get("thought") else Text(text)]
    if call := mapping(part.get("functionCall") or part.get("function_call")):
        return [tool_call(call.get("id"), call.get("name"), call.get("args"))]
    if result := mapping(part.get("functionResponse") or part.get("function_response")):
        response = result.get("response")
        content = [Text(as_text(response)), *(image for each in objects(result.get("parts")) for image in _image(each))]
        failed = bool(mapping(response).get("error"))
        return tool_result(result.get("id"), content, name=result.get("name"), is_error=failed)
    return _image(part)


def _image(part: Object) -> list[Part]:
    media = mapping(part.get("inlineData") or part.get("inline_data") or part.get("fileData") or part.get("file_data"))
    media_type = string(media.get("mimeType") or media.get("mime_type"))
    if not media_type.startswith("image/"):
        return []
    # google-genai sends the URL-safe alphabet, which a data URL does not accept.
    data = string(media.get("data")).replace("-", "+").replace("_", "/")
    return [Image(media_type, data, string(media.get("fileUri") or media.get("file_uri")))]


def _usage(usage: Object) -> Usage:
    thoughts = integer(usage.get("thoughtsTokenCount"))
    return Usage(
        integer(usage.get("promptTokenCount")) + integer(usage.get("toolUsePromptTokenCount")),
        integer(usage.get("candidatesTokenCount")) + thoughts,
        integer(usage.get("cachedContentTokenCount")),
        thoughts,
    )
