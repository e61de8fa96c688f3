"""`retape show`"""

import re
import shlex
import sys
from fnmatch import fnmatchcase
from itertools import islice

import click
import msgspec

from retape.base.terminal import counted, paint, print_json
from retape.cli.commands.ls import cost_of, state_of, tags_of, when
from retape.cli.options import Source, examples, session_or_latest, store_option
from retape.cli.screen import format_line
from retape.engine.runtime.outcome import list_hazards
from retape.model.errors import InvalidInput
from retape.model.event import MAIN_LANE
from retape.model.excerpt import one_line
from retape.model.manifest import Manifest
from retape.wire.prices import Prices, dollars
from retape.wire.rendering import lines_of
from retape.wire.transcript import Reader, entries
from retape.wire.turns import turns

EXAMPLES = (
    "retape show",
    "retape show triage --outline",
    "retape show triage --turn 3-5 --full",
    "retape show triage --json | jq .type",
)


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
        print(_heading(source.manifest, _cost(source)))
        if outline:
            _print_outline(source, wanted)
        else:
            _print_conversation(source, wanted, lane, full)
        if source.manifest.hazards:
            print("\n" + list_hazards(source.manifest.hazards))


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


def _cost(source: Source) -> float | None:
    return cost_of(source.store, source.manifest, Prices()) if source.store else Prices().of_session(source.events())


def _heading(manifest: Manifest, cost: float | None) -> str:
    counts = ", ".join(f"{count:,} {category}" for category, count in manifest.counts.items())
    took = f", {_span(manifest.ended - manifest.started)}" if manifest.ended else ""
    tokens = f" ({manifest.input_tokens:,} tokens in, {manifest.output_tokens:,} out)"
    facts = {
        "command": shlex.join(manifest.command),
        "source": manifest.source,
        "started": when(manifest.started) + took,
        "models": ", ".join(manifest.models) + tokens * bool(manifest.models),
        "cost": dollars(cost) if manifest.models else None,
        "events": f"{manifest.event_count:,}" + f" ({counts})" * bool(counts),
        "entry": manifest.entry,
        "tags": tags_of(manifest),
        "error": manifest.error,
        "notes": manifest.notes,
    }
    named = f"{manifest.id} ({manifest.name})" if manifest.name else manifest.id
    title = paint(
        one_line(f"Session {named}: {state_of(manifest)}, {counted(manifest.replay_count, 'replay')}", 200), "bold"
    )
    return "\n".join([title, *(f"  {key:8} {one_line(value, 400)}" for key, value in facts.items() if value), ""])
