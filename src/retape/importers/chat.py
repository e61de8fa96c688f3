"""Plain chat messages: one message a line, bare or under `message`, or one whole conversation a line."""

from collections.abc import Iterator
from functools import partial

from retape.importers.base import Format, Found
from retape.importers.builder import UNKNOWN, Builder
from retape.importers.content import call_of, parts_of, result_of, usage_of
from retape.importers.source import Source
from retape.model.conversation import Part, Reasoning
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object, mapping, objects, string


def read_message(out: Builder, message: Object) -> str | None:
    """Add a message in OpenAI's, Anthropic's or Pi's shape."""
    get, role = message.get, string(message.get("role")).strip().lower()
    if role in ("tool", "function", "toolresult", "tool_result"):
        return _read_result(out, message)
    parts = parts_of(get("content"))
    if role in ("user", "human"):
        rest = out.results(parts)
        return None if out.prompt(rest) or len(rest) < len(parts) else "empty"
    if role in ("system", "developer"):
        out.system(parts)
        return None if parts else "empty"
    if role not in ("assistant", "model", "ai"):
        return UNKNOWN
    thought = string(get("reasoning_content") or get("reasoning"))
    calls: list[Part] = [call_of(call) for call in objects(get("tool_calls") or get("function_call"))]
    parts = [*[Reasoning(thought)] * bool(thought), *parts, *parts_of(get("refusal")), *calls]
    stop_reason = get("stopReason") or get("stop_reason") or get("finish_reason")
    error = (get("errorMessage") or "error") if stop_reason == "error" else None
    out.reply(parts, usage_of(get("usage")), model=get("model"), stop_reason=stop_reason, provider_error=error)
    return None


def _read_result(out: Builder, message: Object) -> str | None:
    get = message.get
    blocks = objects(get("content"))
    if blocks and all(block.get("type") == "tool_result" for block in blocks):
        out.results(parts_of(blocks))
    else:
        call_id = get("tool_call_id") or get("toolCallId") or get("tool_use_id")
        out.results(result_of(call_id, message, get("toolName") or get("name") or get("tool_name")))
    return None


def _read_line(out: Builder, record: Object) -> str | None:
    message = mapping(record.get("message")) or record
    out.at(record.get("timestamp") or message.get("timestamp"))
    return read_message(out, {"role": record.get("role"), **message})


def _is_message(record: Object) -> bool:
    message = mapping(record.get("message")) or record
    return isinstance(message.get("role", record.get("role")), str) and (
        "content" in message or "tool_calls" in message
    )


def _read_messages(source: Source, redactor: Redactor) -> Iterator[Found]:
    out = Builder(source, redactor)
    yield Found(out.events(source.records(), partial(_read_line, out)), out.facts, is_last=True)


def _is_conversation(record: Object) -> bool:
    return isinstance(record.get("messages"), list) and any("role" in each for each in objects(record["messages"]))


def _read_conversation(out: Builder, record: Object) -> str | None:
    if not isinstance(record.get("messages"), list):
        return UNKNOWN
    out.system(parts_of(record.get("system")))
    for message in record["messages"]:
        if not isinstance(message, dict) or _read_line(out, {"model": record.get("model"), **message}) == UNKNOWN:
            out.unknown(message)
    return None if record["messages"] else "empty"


def _read_conversations(source: Source, redactor: Redactor) -> Iterator[Found]:
    for number, record in enumerate(source.records(), 1):
        out = Builder(source, redactor)
        yield Found(out.events([record], partial(_read_conversation, out)), out.facts, str(number))


MESSAGES = Format("chat messages", _is_message, _read_messages)
CONVERSATIONS = Format("OpenAI chat", _is_conversation, _read_conversations)
