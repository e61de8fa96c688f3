"""mini-swe-agent's trajectories: chat messages, with the provider's whole response under `extra`.

A command that is only text is a tool call all the same, and the user message after it is its result.
"""

import re
from collections.abc import Iterator

from retape.importers.agents.swe_agent import add_unseen_calls
from retape.importers.base import Format, Found
from retape.importers.builder import UNKNOWN, Builder
from retape.importers.content import call_of, number_of, parts_of, text_of, usage_of
from retape.importers.source import Source
from retape.model import conversation
from retape.model.conversation import Part, Reasoning, ToolCall
from retape.model.frozen import encode
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object, mapping, objects, string
from retape.wire.dialects.messages import tool_result
from retape.wire.dialects.openai_responses import OpenAIResponses

_EXIT_CODE = re.compile(r"<returncode>(-?\d{1,9})</returncode>")
_FENCE = "```bash"


class _Reader:
    def __init__(self, source: Source, out: Builder, info: Object) -> None:
        self._source = source
        self._out = out
        self._info = info
        self._model = mapping(mapping(info.get("config")).get("model")).get("model_name")
        self._calls = self._awaited = 0
        self._has_task = False

    def messages(self, run: Object) -> Iterator[Object]:
        yield from self._source.items(run.get("messages"), "message")
        add_unseen_calls(self._out, mapping(self._info.get("model_stats")), self._calls, self._model)

    def read(self, message: Object) -> str | None:
        out, role, extra = self._out, message.get("role"), mapping(message.get("extra"))
        out.at(extra.get("timestamp") or message.get("timestamp") or mapping(extra.get("response")).get("created"))
        if role == "assistant" or message.get("object") == "response":
            self._reply(message, extra)
            return None
        # A malformed reply is kept only beside the complaint about it.
        if response := mapping(extra.get("response")):
            self._calls += 1
            out.reply([], usage_of(response.get("usage")), model=response.get("model") or self._model)
        parts = parts_of(message.get("content", message.get("output")))
        call_id = message.get("tool_call_id") or message.get("call_id")
        if role == "system":
            out.system(parts)
        elif role == "exit":
            out.note(conversation.NOTE, f"{string(extra.get('exit_status'))}\n{text_of(parts)}".strip())
        elif role not in ("user", "tool") and not call_id:
            return UNKNOWN
        elif not self._has_task or extra.get("interrupt_type") == "UserNewTask":
            self._has_task = True
            out.prompt(parts)
        elif call_id or self._awaited:
            self._awaited = max(self._awaited - 1, 0)
            found = _EXIT_CODE.match(text_of(parts))
            out.results(
                tool_result(call_id, parts, is_error=number_of(extra.get("returncode", found[1] if found else 0)) != 0)
            )
        else:
            out.context(parts)
        return None

    def _reply(self, message: Object, extra: Object) -> None:
        response = mapping(extra.get("response")) or message
        choice = next(iter(objects(response.get("choices"))), {})
        parts: list[Part]
        if message.get("object") == "response":
            parts = [*OpenAIResponses().read_reply(encode(message)).message.parts]
        else:
            whole = mapping(choice.get("message")) | message
            thought = string(whole.get("reasoning_content") or whole.get("reasoning"))
            parts = [*[Reasoning(thought)] * bool(thought), *parts_of(message.get("content"))]
            parts += map(call_of, objects(message.get("tool_calls")))
        if not any(isinstance(part, ToolCall) for part in parts):
            commands = [each.get("command") for each in objects(extra.get("actions"))] or _fenced(text_of(parts))
            parts += (ToolCall("", "bash", {"command": command}) for command in commands)
        self._calls, self._awaited = self._calls + 1, sum(isinstance(part, ToolCall) for part in parts)
        model = response.get("model") or self._model
        self._out.reply(parts, usage_of(response.get("usage")), model=model, stop_reason=choice.get("finish_reason"))


def _fenced(text: str) -> list[str]:
    """Version 1 runs a reply's command only if it has exactly one."""
    command, closed, _ = text.partition(_FENCE)[2].partition("\n```")
    return [command.strip()] if closed and text.count(_FENCE) == 1 else []


def _recognises(record: Object) -> bool:
    is_named = string(record.get("trajectory_format")).startswith("mini-swe-agent")
    return "messages" in record and (is_named or "model_stats" in mapping(record.get("info")))


def _read(source: Source, redactor: Redactor) -> Iterator[Found]:
    for number, run in enumerate(source.records(), 1):
        out, info = Builder(source, redactor), mapping(run.get("info"))
        out.facts.update(agent="mini-swe-agent", notes=string(info.get("exit_status")))
        out.identify(source.real_path, number, by_content=True)
        reader = _Reader(source, out, info)
        yield Found(out.events(reader.messages(run), reader.read), out.facts, str(number) * (number > 1))


FORMAT = Format("mini-swe-agent", _recognises, _read)
