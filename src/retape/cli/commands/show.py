"""`retape show`"""

import re
import shlex
import sys
from collections.abc import Container, Iterator
from fnmatch import fnmatchcase
from itertools import islice
from typing import NamedTuple

import click
import msgspec

from retape.analysis.cost import cost_of
from retape.base.terminal import counted, paint, print_json, say
from retape.cli.commands.ls import state_of, tags_of, when
from retape.cli.options import Source, examples, session_or_latest, store_option
from retape.cli.screen import format_line
from retape.engine.runtime.outcome import list_hazards
from retape.model.errors import InvalidInput
from retape.model.event import MAIN_LANE
from retape.model.excerpt import one_line
from retape.model.manifest import Manifest
from retape.wire.plain import as_data
from retape.wire.prices import Prices, dollars
from retape.wire.rendering import lines_of
from retape.wire.transcript import Entry, Reader, entries
from retape.wire.turns import turns

EXAMPLES = (
    "retape show",
    "retape show triage --outline",
    "retape show triage --turn 3-5 --full",
    "retape show triage --grep refund",
    "retape show triage --messages --json | jq -r '.[-1].content'",
)


@click.command(epilog=examples(EXAMPLES))
@session_or_latest
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
@click.option("--outline", is_flag=True, help="Print one line for each user turn.")
@click.option("--turn", metavar="N[-M]", help="Only these user turns, counted from 1.")
@click.option("--lane", metavar="PATTERN", help="Only these lanes, such as 'main/*'.")
@click.option("--grep", multiple=True, metavar="TEXT", help="Only turns that hold this text, in any case. Repeatable.")
@click.option("--messages", is_flag=True, help="Only the messages, with no other calls or events.")
@click.option(
    "--json", is_flag=True, help="Print every event, one to a line; with --messages or --grep, a list of messages."
)
@store_option
def command(
    session: str | None,
    full: bool,
    outline: bool,
    turn: str | None,
    lane: str | None,
    grep: tuple[str, ...],
    messages: bool,
    json: bool,
    store: str | None,
) -> None:
    """Print a session as a conversation. The numbers are the events' seq. Exits 1 if --grep finds nothing."""
    messages = messages or (json and bool(grep))
    if (json and not messages and (turn or lane)) or (outline and (json or lane or messages)):
        raise InvalidInput("--json prints every event, and --outline every lane. Leave out one of the options.")
    if not all(text.strip() for text in grep):
        raise InvalidInput("--grep takes the text to find")
    texts, asked = [text.casefold() for text in grep], _turn_range(turn)
    with Source(session, store) as source:
        if json and not messages:
            _print_events(source)
            return
        wanted: Container[int] = _turns_holding(source, texts, asked, lane) if texts else asked
        chosen = _Chosen(source, wanted, asked.start, lane, apart=messages or bool(texts))
        if json:
            rows = ({"turn": each.last, **row} for each in chosen for row in _as_rows(each.entry))
            print_json([*rows], indent=2)
        elif not wanted:
            say(f"No turn holds {' and '.join(map(repr, grep))}.")
        else:
            if not messages:
                print(_heading(source.manifest, _cost(source)))
            if outline:
                _print_outline(source, wanted, asked.start)
            else:
                _print_conversation(chosen, texts, full=full, messages=messages)
            if source.manifest.hazards and not messages:
                print("\n" + list_hazards(source.manifest.hazards))
    if not wanted:
        raise SystemExit(1)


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


def _check_turns(first: int, count: int) -> None:
    if first > count:
        raise InvalidInput(f"there is no turn {first}: the session has {counted(count, 'user turn')}")


class _Numbered(NamedTuple):
    """An entry, and the turns that it belongs to. What comes before the first prompt is in turn 0."""

    entry: Entry
    first: int
    last: int


class _Chosen:
    """The entries of some turns and lanes. With `apart`, a request that brings several turns is cut into them."""

    def __init__(
        self, source: Source, wanted: Container[int], first: int, pattern: str | None, *, apart: bool = True
    ) -> None:
        self._source, self._wanted, self._first, self._pattern, self._apart = source, wanted, first, pattern, apart
        self.turns = self.calls = 0
        self.is_all = wanted == _turn_range(None)

    def _has_lane(self, lane: str) -> bool:
        return self._pattern in (None, lane) or fnmatchcase(lane, self._pattern or "")

    def __iter__(self) -> Iterator[_Numbered]:
        lanes: dict[str, int] = {}
        for whole in entries(self._source.events()):
            self.calls += len(whole.calls)
            for entry in _by_turn(whole) if self._apart and whole.turns[1:] else [whole]:
                lane, first = entry.event.lane, self.turns + 1
                self.turns += len(entry.turns)
                if entry.turns:
                    lanes[lane] = self.turns
                last = lanes.setdefault(lane, 0) or self.turns
                first = first if entry.turns else last
                if self._has_lane(lane) and any(number in self._wanted for number in range(first, last + 1)):
                    yield _Numbered(entry, first, last)
        _check_turns(self._first, self.turns)
        if self._pattern is not None and not any(map(self._has_lane, lanes)):
            raise InvalidInput(f"no lane is like {self._pattern!r}. The session has: {', '.join(islice(lanes, 20))}")


def _by_turn(entry: Entry) -> Iterator[Entry]:
    prompts = set(map(id, entry.turns))
    starts = [at for at, message in enumerate(entry.messages) if id(message) in prompts]
    for prompt, start, end in zip(entry.turns, [0, *starts[1:]], [*starts[1:], None], strict=True):
        yield entry._replace(messages=entry.messages[start:end], turns=(prompt,))


def _turns_holding(source: Source, texts: list[str], asked: range, lane: str | None) -> set[int]:
    holding: list[set[int]] = [set() for _ in texts]
    for entry, _, number in _Chosen(source, asked, asked.start, lane):
        said = "\n".join(text for _, text in lines_of(entry)).casefold()
        for text, numbers in zip(texts, holding, strict=True):
            if text in said:
                numbers.add(number)
    return set.intersection(*holding)


def _as_rows(entry: Entry) -> Iterator[dict[str, object]]:
    for message in entry.messages:
        yield from ({"seq": entry.event.seq, "lane": entry.event.lane, **data} for data in as_data(message))


def _print_outline(source: Source, wanted: Container[int], first: int) -> None:
    found = turns(source.events())
    _check_turns(first, len(found))
    print(paint(" TURN    SEQ  CALLS  FAILED     TOKENS  PROMPT" if found else "It has no user turns.", "dim"))
    for number, turn in enumerate(found, 1):
        if number in wanted:
            failed = len(turn.errors) + sum(use.result is not None and use.result.is_error for use in turn.tools)
            prompt = (
                one_line(" ".join(turn.prompt.text[:400].split()) or "[image]", 70) + " (stopped)" * turn.interrupted
            )
            print(f"{number:5} {turn.seq:6} {len(turn.tools):6} {failed:7} {turn.usage.total_tokens:10,}  {prompt}")


def _print_conversation(chosen: _Chosen, texts: list[str], *, full: bool, messages: bool) -> None:
    """Lanes interleave, so each is named once and then marked by a number. What was searched for is not shortened."""
    tags = {MAIN_LANE: ""}
    shown = False
    for entry, first, last in chosen:
        lane = entry.event.lane
        if entry.turns:
            print(paint("\n" * shown + f"      ── turn {f'{first}-' * (first < last)}{last}", "dim"))
        for label, text in lines_of(entry) if entry.messages or not messages else ():
            if lane not in tags:
                tags[lane] = f"[{len(tags)}] "
                print(paint(f"      ── {tags[lane]}is the lane {one_line(lane, 200)}", "dim"))
            is_found = any(each in text.casefold() for each in texts)
            print(format_line(entry.event.seq, label, tags[lane] + text, full=full or is_found))
            shown = True
    if chosen.turns and not messages:
        hint = " For one line a turn, add --outline." * (chosen.turns > 10 and chosen.is_all)
        print(paint(f"\n{counted(chosen.turns, 'user turn')}, {counted(chosen.calls, 'tool call')}.{hint}", "dim"))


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
