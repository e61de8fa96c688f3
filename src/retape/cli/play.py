"""`retape play`"""

import sys
from typing import Annotated

import msgspec
import typer

from retape.cli.options import SessionOrLatest, StoreOption
from retape.cli.screen import Screen
from retape.cli.selecting import AllOption, SinceOption, UntilOption, selected, time_of
from retape.cli.terminal import counted, print_json, say
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.timeline.player import Player

EXAMPLES = (
    "retape play triage --speed 4",
    "retape play --all --max-gap 2",
    "retape play --no-delay --type 'tool:*' --type '*:error' --json",
)


def command(
    session: SessionOrLatest = None,
    everything: AllOption = False,
    speed: Annotated[float | None, typer.Option(metavar="X", help="Times the recorded pace. Default: 1.")] = None,
    no_delay: Annotated[bool, typer.Option("--no-delay", help="Do not wait between events.")] = False,
    max_gap: Annotated[float | None, typer.Option(metavar="SECONDS", help="Shorten longer gaps to this.")] = None,
    types: Annotated[
        list[str] | None, typer.Option("--type", metavar="PATTERN", help="Only these, as in 'tool:*'. Repeatable.")
    ] = None,
    categories: Annotated[
        list[str] | None, typer.Option("--category", metavar="NAME", help="Only these, as in llm. Repeatable.")
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    limit: Annotated[int | None, typer.Option(min=0, metavar="N", help="Play at most this many events.")] = None,
    offset: Annotated[int, typer.Option(min=0, metavar="N", help="Leave out this many first.")] = 0,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long texts.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print every event, one to a line.")] = False,
    store: StoreOption = None,
) -> None:
    """Play sessions again with their recorded timing. No code is run."""
    if no_delay and speed is not None:
        raise InvalidInput("choose --speed or --no-delay, not both")
    with selected(session, everything, store) as (opened, chosen):
        player = Player(
            opened,
            chosen,
            speed=None if no_delay else 1.0 if speed is None else speed,
            max_gap=max_gap,
            types=types or (),
            categories=categories or (),
            since=time_of(since),
            until=time_of(until),
            limit=limit,
            offset=offset,
        )
        if not player.total:
            say("There is nothing to play: no events match the selection.")
            return
        filtered = bool(types or categories or since or until or offset) or limit is not None
        screen = Screen(every_event=filtered, name_sessions=everything, full=full)
        failures: list[Exception] = []

        def emit(event: Event, session: str) -> None:
            try:
                if json:
                    print_json({"session": session, **msgspec.structs.asdict(event)})
                else:
                    screen.show(event, session)
                sys.stdout.flush()
            except Exception as error:
                # The player would go on for nobody, as when `head` has had enough.
                failures.append(error)
                player.stop()

        player.on("*", emit)
        player.on_service("*", emit)
        try:
            played = player.play()
        finally:
            if not failures:
                screen.finish()
    if failures:
        raise failures[0]
    sys.stdout.flush()
    what = f"{counted(played.played, 'event')} of {counted(len(played.sessions), 'session')}"
    say(f"Played {what} in {played.elapsed:.1f} s.")
