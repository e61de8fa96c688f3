"""A conversation in words, as `show`, `play` and the viewer all give it. It is not yet shortened or inert."""

from collections.abc import Iterator
from typing import Any

from retape.model import conversation, effects
from retape.model.conversation import Image, Message, Reasoning, Text, ToolCall
from retape.model.excerpt import one_line, spell
from retape.wire.dialects.loose import as_text, mapping, string
from retape.wire.transcript import Entry

_NOTES = {
    conversation.COMPACTION: "compacted",
    conversation.INTERRUPTION: "stopped",
    conversation.ERROR: "error",
    conversation.NOTE: "note",
}


def _call(name: str, arguments: Any) -> str:
    if not isinstance(arguments, dict):
        return f"{name}({arguments})"
    return f"{name}({', '.join(f'{key}={_plain(value)}' for key, value in arguments.items())})"


def _plain(value: Any) -> str:
    """A recorded value, without the marks that keep its types."""

    def bare(data: Any) -> Any:
        if isinstance(data, dict) and "$" in data:
            return bare(
                next(
                    (data[key] for key in ("message", "state", "items", "value", "text", "repr") if key in data),
                    data.get("class", "…"),
                )
            )
        if isinstance(data, dict):
            return {key: bare(item) for key, item in data.items()}
        return [bare(item) for item in data] if isinstance(data, list) else data

    return spell(bare(value))


def _message_lines(message: Message, speaker: str, answered: Iterator[ToolCall | None]) -> Iterator[tuple[str, str]]:
    for part in message.parts:
        if isinstance(part, Text):
            if part.text.strip():
                yield speaker, part.text.lstrip("\n")
        elif isinstance(part, Reasoning):
            yield "thinking", part.text
        elif isinstance(part, Image):
            yield speaker, f"[image {part.media_type or one_line(part.url)}]"
        elif isinstance(part, ToolCall):
            yield message.role, f"→ {_call(part.name, part.arguments)}"
        else:
            call = next(answered, None)
            name = one_line(_call(call.name, call.arguments)) if call else part.name or part.call_id
            yield "tool", f"{name} {'failed:' if part.is_error else '←'} {part.content}".lstrip()


def lines_of(entry: Entry) -> Iterator[tuple[str, str]]:
    """A label and a text for each thing that an entry has to say."""
    event, payload = entry.event, entry.event.payload
    family, _, step = event.type.partition(":")
    answered = iter(entry.answered)
    for message in entry.messages:
        injected = event.type == conversation.USER and string(payload.get("kind"))
        yield from _message_lines(message, injected or message.role, answered)
    if entry.is_cut:
        yield "stopped", "the reply is cut short here"
    if not effects.is_effect(event):
        yield from _other_lines(entry)
    elif entry.start is None:
        if family == "tool":
            yield "call", _call(payload.get("name", ""), payload.get("arguments", {}))
        elif family == "llm" and not entry.messages:
            yield "llm", f"{effects.title(payload)}, with no new messages"
        elif family not in ("llm", "user"):
            yield family, "$ " * (family == "process") + effects.title(payload)
    elif entry.relayed and step in ("send", "chunk"):
        if entry.reply is not None and entry.reply.error:
            yield "error", entry.reply.error
    elif step == "error":
        error = mapping(payload.get("error"))
        yield "error", f"{str(error.get('class')).rpartition(':')[2]}: {error.get('message')}"
    elif step == "cancelled":
        yield family, f"cancelled: {effects.title(entry.start.payload)}"
    elif family == "websocket":
        yield _websocket_line(entry, step)
    elif step == "send":
        yield "send", string(payload.get("text")) or _plain(payload.get("body", payload))
    elif step != "cancel":
        yield from _answer_lines(entry, family)


def _websocket_line(entry: Entry, step: str) -> tuple[str, str]:
    payload, label = entry.event.payload, {"send": "send", "chunk": "receive"}.get(step)
    if label is None:
        return "websocket", f"ended: {_status(entry)} {entry.body.decode(errors='replace')}"
    if "frame" in payload:
        return label, " ".join(map(str, [f"({payload['frame']})", *([payload["code"]] if "code" in payload else [])]))
    return label, _plain(payload.get("body")) if step == "send" else entry.body.decode(errors="replace")


def _other_lines(entry: Entry) -> Iterator[tuple[str, str]]:
    """What an event that is no effect has to say, its messages aside."""
    event, payload = entry.event, entry.event.payload
    if entry.reply is not None:
        if entry.reply.error:
            yield "error", entry.reply.error
    elif event.type in _NOTES and payload.keys() in ({"text"}, {"summary"}):
        yield _NOTES[event.type], as_text(*payload.values())
    elif event.type == conversation.UNKNOWN and "record" in payload:
        yield "unknown", spell(payload["record"])
    elif not entry.messages:
        yield event.category, f"{event.type} {spell(payload) if payload else ''}"


def _answer_lines(entry: Entry, family: str) -> Iterator[tuple[str, str]]:
    payload, body = entry.event.payload, entry.body.decode(errors="replace")
    if entry.reply is not None:
        if entry.reply.error:
            yield "error", f"{_status(entry)} {entry.reply.error}"
    elif family in ("http", "llm"):
        yield "response", f"{_status(entry)} {body}"
    elif family == "process":
        if entry.relayed:
            body = "\n".join(line for line in body.split("\n") if not line.startswith("{"))
        yield "output", f"{body.rstrip()}\n".lstrip("\n") + f"(exit {payload.get('returncode')})"
    elif family == "user":
        yield "stdin", payload["value"] if isinstance(payload.get("value"), str) else _plain(payload.get("value"))
    elif payload.get("value") is not None or family == "tool":
        name = entry.start.payload.get("name") if entry.start and family == "tool" else None
        yield "result", f"{name} ← " * bool(name) + _plain(payload.get("value"))


def title_of(entry: Entry) -> str:
    """What an entry comes to, for a list that names its type already: of its messages, the last."""
    event, payload = entry.event, entry.event.payload
    if entry.messages:
        last = entry.messages[-1]
        lines = _message_lines(last, "", iter(entry.answered[len(entry.answered) - len(last.tool_results) :]))
        return last.text.strip() or " ".join(text for label, text in lines if label != "thinking")
    if event.type == conversation.CALL and "name" in payload:
        return _call(string(payload["name"]), payload.get("arguments", {}))
    if effects.is_start(event):
        return effects.title(payload)
    if event.type in ("websocket:send", "websocket:chunk"):
        return _websocket_line(entry, effects.step_of(event))[1]
    if entry.start is not None and "value" not in payload:
        return f"{_status(entry)} {effects.title(entry.start.payload)}"
    shown = next((payload[key] for key in ("value", "text", "summary") if key in payload), payload)
    return "" if shown == {} else shown if isinstance(shown, str) else _plain(shown)


def _status(entry: Entry) -> object:
    return entry.head.payload.get("status", "") if entry.head else ""
