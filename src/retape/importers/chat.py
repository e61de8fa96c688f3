"""Plain chat messages: one message a line, bare or under `message`, or one whole conversation a line."""

from collections.abc import Iterator
from functools import partial

from retape.importers import unread
from retape.importers.base import Format, Found
from retape.importers.builder import UNIQUE_ID_LENGTH, UNKNOWN, Builder
from retape.importers.content import call_of, is_unknown, parts_of, result_of, usage_of
from retape.importers.source import Source
from retape.model.conversation import Part, Reasoning
from retape.model.event import MAIN_LANE
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object, mapping, objects, string

_ROLES = ("system", "developer", "user", "human", "assistant", "model", "ai")
_RESULT_ROLES = ("tool", "function", "toolresult", "tool_result")
# The fields that are read, and those that only offer tools.
_KNOWN_FIELDS = {
    "message",
    "role",
    "content",
    "tool_calls",
    "function_call",
    "usage",
    "tools",
    "functions",
    "tool_choice",
}


def read_message(out: Builder, message: Object) -> str | None:
    """Add a message in OpenAI's, Anthropic's or Pi's shape."""
    get, role = message.get, string(message.get("role")).strip().lower()
    if role in _RESULT_ROLES:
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
    # Claude's streamed output has a line for each block of a reply, and each repeats the usage.
    id = string(get("id"))
    key = id if id.startswith("msg_") and len(id) >= UNIQUE_ID_LENGTH else ""
    out.reply(parts, usage_of(get("usage")), key, model=get("model"), stop_reason=stop_reason, provider_error=error)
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
    agent = string(record.get("parent_tool_use_id"))
    out.lane = out.agent_lane(agent) if agent else MAIN_LANE
    outer = {key: record[key] for key in ("role", "usage", "model") if key in record}
    rule = read_message(out, outer | message)
    if rule != UNKNOWN:
        _check_fields(out, record | message, _KNOWN_FIELDS | {"tool_use_result"})
        for block in objects(message.get("content")):
            if is_unknown(block):
                unread.check_value(out.source, "a block of an unknown kind", block)
    return rule


def _check_fields(out: Builder, fields: Object, known: set[str]) -> None:
    for name in fields.keys() - known:
        if isinstance(fields[name], dict | list):
            unread.check_value(out.source, f"the field {name[:40]!r}", {name: fields[name]})


def _is_message(record: Object) -> bool:
    message = mapping(record.get("message")) or record
    role = string(message.get("role", record.get("role"))).strip().lower()
    return role in _ROLES + _RESULT_ROLES and not message.keys().isdisjoint(("content", "tool_calls", "function_call"))


def _read_messages(source: Source, redactor: Redactor) -> Iterator[Found]:
    out = Builder(source, redactor)
    out.identify(source.real_path, by_content=True)
    yield Found(out.events(source.records(), partial(_read_line, out)), out.facts, is_last=True)


def _is_conversation(record: Object) -> bool:
    messages = objects(record["messages"]) if isinstance(record.get("messages"), list) else []
    return bool(messages) and 2 * sum(map(_is_message, messages)) >= len(messages)


def _read_conversation(out: Builder, record: Object) -> str | None:
    if not isinstance(record.get("messages"), list):
        return UNKNOWN
    out.system(parts_of(record.get("system")))
    for message in record["messages"]:
        if not isinstance(message, dict) or _read_line(out, {"model": record.get("model"), **message}) == UNKNOWN:
            out.unknown(message)
    _check_fields(out, record, _KNOWN_FIELDS - {"usage", "message"} | {"messages", "system"})
    return None if record["messages"] else "empty"


def _read_conversations(source: Source, redactor: Redactor) -> Iterator[Found]:
    for number, record in enumerate(source.records(), 1):
        out = Builder(source, redactor)
        out.identify(source.real_path, number, by_content=True)
        yield Found(out.events([record], partial(_read_conversation, out)), out.facts, str(number))


MESSAGES = Format("chat messages", _is_message, _read_messages, is_loose=True)
CONVERSATIONS = Format("OpenAI chat", _is_conversation, _read_conversations, is_loose=True)
