"""`retape show`"""

import re
import shlex
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

import click
import msgspec

from retape.base.terminal import counted, paint, print_json
from retape.cli.commands.ls import state_of, when
from retape.cli.options import Source, examples, session_or_latest, store_option
from retape.engine.runtime.outcome import describe_hazards
from retape.model import conversation, effects
from retape.model.conversation import Image, Message, Reasoning, Text, ToolCall
from retape.model.errors import InvalidInput
from retape.model.event import MAIN_LANE
from retape.model.excerpt import inert, one_line, spell
from retape.model.manifest import Manifest
from retape.wire.dialects.loose import as_text, mapping, string
from retape.wire.transcript import Entry, Reader, entries
from retape.wire.turns import turns

EXAMPLES = (
    "retape show",
    "retape show triage --outline",
    "retape show triage --turn 3-5 --full",
    "retape show triage --json | jq .type",
)

# The lines and characters that a text may take. What nobody typed or answered gets fewer.
_ROOM = (12, 1200)
_ROOMS = dict.fromkeys(("context", "command", "summary", "note", "unknown"), (2, 200)) | {"system": (4, 400)}
_COLOURS = {"system": "magenta", "user": "cyan", "assistant": "green", "tool": "yellow", "error": "red"}
_NOTES = {
    conversation.COMPACTION: "compacted",
    conversation.INTERRUPTION: "stopped",
    conversation.ERROR: "error",
    conversation.NOTE: "note",
}


@click.command(epilog=examples(EXAMPLES))
@session_or_latest
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
@click.option("--outline", is_flag=True, help="Print one line for each user turn.")
@click.option("--turn", metavar="N[-M]", help="Only these user turns, counted from 1.")
@click.option("--lane", metavar="PATTERN", help="Only these lanes, such as 'main/*'.")
@click.option("--json", is_flag=True, help="Print every event, one to a line.")
@store_option
def command(
    session: str | None, full: bool, outline: bool, turn: str | None, lane: str | None, json: bool, store: str | None
) -> None:
    """Print a session as a conversation. The numbers are the events' seq."""
    if (json and (outline or turn or lane)) or (outline and lane):
        raise InvalidInput("--json prints every event, and --outline every lane. Leave out one of the options.")
    wanted = _turn_range(turn)
    with Source(session, store) as source:
        if json:
            _print_events(source)
            return
        print(_heading(source.manifest))
        if outline:
            _print_outline(source, wanted)
        else:
            _print_conversation(source, wanted, lane, full)
        if source.manifest.hazards:
            print("\n" + describe_hazards(source.manifest.hazards))


def _turn_range(text: str | None) -> range:
    if text is None:
        return range(sys.maxsize)
    found = re.fullmatch(r"([1-9][0-9]{0,9})(-([0-9]{0,10}))?", text.strip())
    wanted = found and range(
        int(found[1]), int(found[3]) + 1 if found[3] else sys.maxsize if found[2] else int(found[1]) + 1
    )
    if not wanted:
        raise InvalidInput(f"--turn takes a number from 1 or a range, such as 3, 3-5 or 3-, not {text!r}")
    return wanted


def _check_turns(wanted: range, count: int) -> None:
    if wanted.start > count:
        raise InvalidInput(f"there is no turn {wanted.start}: the session has {counted(count, 'user turn')}")


def _print_outline(source: Source, wanted: range) -> None:
    found = turns(source.events())
    _check_turns(wanted, len(found))
    print(paint(" TURN    SEQ  CALLS  FAILED     TOKENS  PROMPT" if found else "It has no user turns.", "dim"))
    for number, turn in enumerate(found, 1):
        if number in wanted:
            failed = len(turn.errors) + sum(use.result is not None and use.result.is_error for use in turn.tools)
            prompt = (
                one_line(" ".join(turn.prompt.text[:400].split()) or "[image]", 70) + " (stopped)" * turn.interrupted
            )
            print(f"{number:5} {turn.seq:6} {len(turn.tools):6} {failed:7} {turn.usage.total_tokens:10,}  {prompt}")


def _print_conversation(source: Source, wanted: range, pattern: str | None, full: bool) -> None:
    """Lanes interleave, so each is named once and then marked by a number."""
    tags = {MAIN_LANE: ""}
    lanes: dict[str, int] = {}
    count = calls = 0
    shown = False
    for entry in entries(source.events()):
        lane, first = entry.event.lane, count + 1
        count, calls = count + len(entry.turns), calls + len(entry.calls)
        if entry.turns:
            lanes[lane] = count
        last = lanes.setdefault(lane, 0) or count
        if not any(number in wanted for number in range(first if entry.turns else last, last + 1)):
            continue
        if pattern is not None and pattern != lane and not fnmatchcase(lane, pattern):
            continue
        if entry.turns:
            print(paint("\n" * shown + f"      ── turn {f'{first}-' * (first < count)}{count}", "dim"))
        for label, text in lines_of(entry):
            if lane not in tags:
                tags[lane] = f"[{len(tags)}] "
                print(paint(f"      ── {tags[lane]}is the lane {one_line(lane, 200)}", "dim"))
            print(format_line(entry.event.seq, label, tags[lane] + text, full=full))
            shown = True
    _check_turns(wanted, count)
    if pattern is not None and not any(pattern == lane or fnmatchcase(lane, pattern) for lane in lanes):
        raise InvalidInput(f"no lane is like {pattern!r}. The session has: {', '.join(islice(lanes, 20))}")
    if count:
        hint = " For one line a turn, add --outline." * (count > 10 and not wanted.start)
        print(paint(f"\n{counted(count, 'user turn')}, {counted(calls, 'tool call')}.{hint}", "dim"))


def _print_events(source: Source) -> None:
    reader = Reader(requests=False)
    for event in source.events():
        fields = msgspec.structs.asdict(event)
        # A reply's text is stored only in its chunks, and is easier to use joined.
        entry = reader.feed(event)
        if entry is not None and entry.reply is not None:
            fields["payload"] = {**event.payload, "reply": entry.reply.message.text}
        print_json(fields)


def _span(seconds: float) -> str:
    return (
        f"{seconds:.1f} s"
        if seconds < 600
        else f"{seconds // 3600:.0f} h {seconds % 3600 // 60:.0f} min".removeprefix("0 h ")
    )


def _heading(manifest: Manifest) -> str:
    counts = ", ".join(f"{count:,} {category}" for category, count in manifest.counts.items())
    took = f", {_span(manifest.ended - manifest.started)}" if manifest.ended else ""
    tokens = f" ({manifest.input_tokens:,} tokens in, {manifest.output_tokens:,} out)"
    facts = {
        "command": shlex.join(manifest.command),
        "source": manifest.source,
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
    text, (lines, characters) = text.replace("\r\n", "\n").rstrip("\n"), _ROOMS.get(label, _ROOM)
    shown = text if full else "\n".join(text[:characters].split("\n")[:lines])
    if len(shown) < len(text):
        shown += f"… ({len(text) - len(shown):,} more characters; see --full)"
    indented = re.sub("\n(?!\n)", "\n" + " " * 17, inert(shown))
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


def _message_lines(message: Message, speaker: str) -> Iterator[tuple[str, str]]:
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
            yield "tool", f"{part.name or part.call_id} {'failed:' if part.is_error else '←'} {part.content}".lstrip()


def lines_of(entry: Entry) -> Iterator[tuple[str, str]]:
    """A label and a text for each thing that an entry has to say."""
    event, payload = entry.event, entry.event.payload
    family, _, step = event.type.partition(":")
    for message in entry.messages:
        injected = event.type == conversation.USER and string(payload.get("kind"))
        yield from _message_lines(message, injected or message.role)
    if not effects.is_effect(event):
        yield from _other_lines(entry)
    elif entry.start is None:
        if family == "tool":
            yield "call", _call(payload.get("name", ""), payload.get("arguments", {}))
        elif family == "llm" and not entry.messages:
            yield "llm", f"{effects.title(payload)}, with no new messages"
        elif family not in ("llm", "user"):
            yield family, "$ " * (family == "process") + effects.title(payload)
    elif step == "error":
        error = mapping(payload.get("error"))
        yield "error", f"{str(error.get('class')).rpartition(':')[2]}: {error.get('message')}"
    elif step == "cancelled":
        yield family, f"cancelled: {effects.title(entry.start.payload)}"
    elif step == "send":
        yield "send", string(payload.get("text")) or _plain(payload.get("body", payload))
    elif step != "cancel":
        yield from _answer_lines(entry, family)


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
        name = entry.start.payload.get("name") if entry.start and family == "tool" else None
        yield "result", f"{name} ← " * bool(name) + _plain(payload.get("value"))
