"""`retape show`"""

import shlex
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import typer

from retape.cli.ls import state_of, when
from retape.cli.options import SessionOrLatest, Source, StoreOption
from retape.cli.terminal import counted, paint, print_json
from retape.engine.outcome import describe_hazards
from retape.model import effects
from retape.model.conversation import Image, Message, Reasoning, Text, ToolCall
from retape.model.event import MAIN_LANE
from retape.model.excerpt import inert, one_line, spell
from retape.model.manifest import Manifest
from retape.wire.transcript import Entry, Reader, entries

EXAMPLES = ("retape show", "retape show triage --full", "retape show triage --json | jq .type")

_MOST_LINES = 12
_MOST_CHARACTERS = 1200
_COLOURS = {"system": "magenta", "user": "cyan", "assistant": "green", "tool": "yellow", "error": "red"}


def command(
    session: SessionOrLatest = None,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long texts.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print every event, one to a line.")] = False,
    store: StoreOption = None,
) -> None:
    """Print a session as a conversation. The numbers are the events' seq."""
    with Source(session, store) as source:
        if json:
            _print_events(source)
            return
        print(_heading(source.manifest))
        lane = MAIN_LANE
        for entry in entries(source.events()):
            for label, text in lines_of(entry):
                if entry.event.lane != lane:
                    lane = entry.event.lane
                    print(paint(f"      ── lane {one_line(lane, 200)}", "dim"))
                print(format_line(entry.event.seq, label, text, full=full))
        if source.manifest.hazards:
            print("\n" + describe_hazards(source.manifest.hazards))


def _print_events(source: Source) -> None:
    reader = Reader(requests=False)
    for event in source.events():
        fields = msgspec.structs.asdict(event)
        # A reply's text is stored only in its chunks, and is easier to use joined.
        entry = reader.feed(event)
        if entry is not None and entry.reply is not None:
            fields["payload"] = {**event.payload, "reply": entry.reply.message.text}
        print_json(fields)


def _heading(manifest: Manifest) -> str:
    counts = ", ".join(f"{count:,} {category}" for category, count in manifest.counts.items())
    took = f", {manifest.ended - manifest.started:.1f} s" if manifest.ended else ""
    tokens = f" ({manifest.input_tokens:,} tokens in, {manifest.output_tokens:,} out)"
    facts = {
        "command": shlex.join(manifest.command),
        "started": when(manifest.started) + took,
        "models": ", ".join(manifest.models) + tokens * bool(manifest.models),
        "events": f"{manifest.event_count:,}" + f" ({counts})" * bool(counts),
        "error": manifest.error,
        "notes": manifest.notes,
    }
    named = f"{manifest.id} ({manifest.name})" if manifest.name else manifest.id
    title = paint(
        one_line(f"Session {named}: {state_of(manifest)}, {counted(manifest.replay_count, 'replay')}", 200), "bold"
    )
    return "\n".join([title, *(f"  {key:8} {one_line(value, 400)}" for key, value in facts.items() if value), ""])


def format_line(seq: int, label: str, text: str, *, full: bool) -> str:
    shown = text if full else "\n".join(text[:_MOST_CHARACTERS].split("\n")[:_MOST_LINES])
    if len(shown) < len(text):
        shown += f"… ({len(text) - len(shown):,} more characters; see --full)"
    indented = inert(shown.rstrip("\n")).replace("\n", "\n" + " " * 17)
    return f"{seq:5}  {paint(f'{one_line(label, 40):9}', _COLOURS.get(label, 'dim'))} {indented}".rstrip()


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


def _message_lines(message: Message) -> Iterator[tuple[str, str]]:
    for part in message.parts:
        if isinstance(part, Text):
            yield message.role, part.text
        elif isinstance(part, Reasoning):
            yield "thinking", part.text
        elif isinstance(part, Image):
            yield message.role, f"[image {part.media_type or one_line(part.url)}]"
        elif isinstance(part, ToolCall):
            yield message.role, f"→ {_call(part.name, part.arguments)}"
        else:
            yield "tool", f"{part.name or part.call_id} {'failed:' if part.is_error else '←'} {part.content}"


def lines_of(entry: Entry) -> Iterator[tuple[str, str]]:
    """A label and a text for each thing that an entry has to say."""
    event, payload = entry.event, entry.event.payload
    family, _, step = event.type.partition(":")
    for message in entry.messages:
        yield from _message_lines(message)
    if not effects.is_effect(event):
        if not entry.messages:
            yield event.category, f"{event.type} {spell(payload) if payload else ''}"
    elif entry.start is None:
        if family == "tool":
            yield "call", _call(payload["name"], payload["arguments"])
        elif family == "llm" and not entry.messages:
            yield "llm", f"{effects.title(payload)}, with no new messages"
        elif family not in ("llm", "user"):
            yield family, "$ " * (family == "process") + effects.title(payload)
    elif step == "error":
        error = payload["error"]
        yield "error", f"{str(error.get('class')).rpartition(':')[2]}: {error.get('message')}"
    elif step == "cancelled":
        yield family, f"cancelled: {effects.title(entry.start.payload)}"
    elif step == "send":
        yield "send", payload.get("text") or _plain(payload.get("body", payload))
    elif step != "cancel":
        yield from _answer_lines(entry, family)


def _answer_lines(entry: Entry, family: str) -> Iterator[tuple[str, str]]:
    payload, body = entry.event.payload, entry.body.decode(errors="replace")
    status = entry.head.payload.get("status", "") if entry.head else ""
    if entry.reply is not None:
        if entry.reply.error:
            yield "error", f"{status} {entry.reply.error}"
    elif family in ("http", "llm"):
        yield "response", f"{status} {body}"
    elif family == "process":
        yield "output", f"{body.rstrip()}\n".lstrip("\n") + f"(exit {payload.get('returncode')})"
    elif family == "user":
        yield "stdin", payload["value"] if isinstance(payload.get("value"), str) else _plain(payload.get("value"))
    elif payload.get("value") is not None or family == "tool":
        yield "result", _plain(payload.get("value"))
