"""What `opencode export` writes, or the bare list of messages that its server gives.

A message is `{info, parts}`. A reply may hold several model calls, each of which ends in a `step-finish` part with its
own tokens. A `tool` part holds a call and its result.
"""

from collections.abc import Iterator

from retape.importers.base import Format, Found
from retape.importers.branches import warn_of_rewind
from retape.importers.builder import ABANDONED_LANE, UNKNOWN, Builder, said
from retape.importers.content import usage_by_total
from retape.importers.source import Source
from retape.model import conversation
from retape.model.conversation import Part, Reasoning, ToolCall, Usage
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object, as_text, mapping, objects, string
from retape.wire.dialects.messages import image_at, tool_call, tool_result

_KINDS = (
    *("text", "reasoning", "file", "tool", "step-start", "step-finish"),
    *("snapshot", "patch", "agent", "retry", "compaction", "subtask"),
)


class _Reader:
    def __init__(self, source: Source, out: Builder, session: Object) -> None:
        self._source = source
        self._out = out
        self._reverted = mapping(session.get("revert")).get("messageID")
        self._prompt: object = None

    def read(self, message: Object) -> str | None:
        out, info, parts = self._out, mapping(message.get("info")), objects(message.get("parts"))
        if info.get("role") not in ("user", "assistant"):
            return UNKNOWN
        if self._reverted and info.get("id") == self._reverted:
            out.lane = ABANDONED_LANE
            warn_of_rewind(self._source, self._source.number)
        out.at(created := mapping(info.get("time")).get("created"))
        if info["role"] == "user":
            self._prompt = created, [part.get("text") for part in parts]
        # A fork gives its copies new ids, but they keep their times. Subagents that start together differ in prompt.
        out.identify(created or info.get("id"), self._prompt)
        if info["role"] == "user":
            self._user(parts)
        else:
            self._assistant(info, parts)
        for part in parts:
            if part.get("type") not in _KINDS:
                self._source.warn_once(
                    "part", f"a part of the unknown type {str(part.get('type'))[:40]!r} was not read"
                )
        return None

    def _user(self, parts: list[Object]) -> None:
        out = self._out
        if added := [each for part in parts if part.get("synthetic") for each in _content(part)]:
            out.context(added)
        out.prompt([each for part in parts if not part.get("synthetic") for each in _content(part)])
        if any(part.get("type") == "compaction" for part in parts):
            out.note(conversation.COMPACTION, "")

    def _assistant(self, info: Object, parts: list[Object]) -> None:
        out, error = self._out, mapping(info.get("error"))
        failure = string(mapping(error.get("data")).get("message") or error.get("name"))
        is_aborted = error.get("name") == "MessageAbortedError"
        steps: list[list[Object]] = [[]]
        for part in parts:
            if part.get("type") == "step-start" and any(each.get("type") == "step-finish" for each in steps[-1]):
                steps.append([])
            steps[-1].append(part)
        for step in steps:
            # The message's own tokens are those of its latest step that ended.
            end = next((part for part in step if part.get("type") == "step-finish"), info if len(steps) == 1 else {})
            content, usage = [each for part in step for each in _content(part)], _usage(end.get("tokens"))
            out.at(_first_start(step) or mapping(info.get("time")).get("completed"))
            if content and all(part.get("type") == "tool" for part in step) and not usage.total_tokens:
                # The user ran these, and no model was asked.
                for call in content:
                    assert isinstance(call, ToolCall)
                    out.call(call)
            else:
                out.reply(
                    *(content, usage),
                    model=info.get("modelID"),
                    stop_reason=end.get("reason") or end.get("finish"),
                    provider_error=step is steps[-1] and not is_aborted and failure,
                )
            self._results(step)
        if is_aborted:
            out.note(conversation.INTERRUPTION, failure)

    def _results(self, step: list[Object]) -> None:
        for part in step:
            state = mapping(part.get("state"))
            if state.get("status") in ("completed", "error"):
                self._out.at(mapping(state.get("time")).get("end"))
                content = said(as_text(state.get("output", state.get("error"))))
                content += (each for file in objects(state.get("attachments")) for each in _content(file))
                failed = state["status"] == "error" or bool(mapping(state.get("metadata")).get("exit"))
                self._out.results(tool_result(part.get("callID"), content, name=part.get("tool"), is_error=failed))


def _first_start(step: list[Object]) -> object:
    """When a step's first tool began to run."""
    return next((mapping(part["state"].get("time")).get("start") for part in step if mapping(part.get("state"))), None)


def _content(part: Object) -> list[Part]:
    match part.get("type"):
        case "text":
            return said(string(part.get("text")))
        case "subtask":
            return said(string(part.get("prompt")))
        case "reasoning" if string(part.get("text")):
            return [Reasoning(part["text"])]
        case "file" if string(part.get("mime")).startswith("image/"):
            return [image_at(part.get("url"))]
        case "tool":
            return [tool_call(part.get("callID"), part.get("tool"), mapping(part.get("state")).get("input"))]
    return []


def _usage(tokens: object) -> Usage:
    get, cache = mapping(tokens).get, mapping(mapping(tokens).get("cache"))
    counts = get("input"), get("output"), cache.get("read"), get("reasoning"), cache.get("write")
    return usage_by_total(*counts, total=get("total"), cache_apart=True)


def _is_message(record: Object) -> bool:
    return "role" in mapping(record.get("info")) and isinstance(record.get("parts"), list)


def _recognises(record: Object) -> bool:
    return _is_message(record) or any(map(_is_message, objects(record.get("messages"))[:5]))


def _read(source: Source, redactor: Redactor) -> Iterator[Found]:
    def session(info: Object, messages: Iterator[Object], part: str = "") -> Found:
        out = Builder(source, redactor)
        out.facts.update(agent="opencode", notes=string(info.get("title")))
        return Found(out.events(messages, _Reader(source, out, info).read), out.facts, part)

    if _is_message(next(filter(_recognises, source.peek()))):
        yield session({}, source.records())
        return
    for number, export in enumerate(source.records(), 1):
        yield session(
            mapping(export.get("info")), source.items(export.get("messages"), "message"), str(number) * (number > 1)
        )


FORMAT = Format("OpenCode", _recognises, _read)
