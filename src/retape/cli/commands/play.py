"""`retape play`"""

import sys
from typing import Any

import click
import msgspec

from retape.base.terminal import counted, print_json, say
from retape.cli.options import examples, session_or_latest, store_option
from retape.cli.screen import Screen
from retape.cli.selecting import all_option, selected, since_option, time_of, until_option
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.timeline.player import Player

EXAMPLES = (
    "retape play triage --speed 4",
    "retape play --all --max-gap 2",
    "retape play --no-delay --type 'tool:*' --type '*:error' --json",
)


@click.command(epilog=examples(EXAMPLES))
@session_or_latest
@all_option
@click.option("--speed", type=float, metavar="X", help="Times the recorded pace. Default: 1.")
@click.option("--no-delay", is_flag=True, help="Do not wait between events.")
@click.option("--max-gap", type=float, metavar="SECONDS", help="Shorten longer gaps to this.")
@click.option("--type", "types", multiple=True, metavar="PATTERN", help="Only these, as in 'tool:*'. Repeatable.")
@click.option("--category", "categories", multiple=True, metavar="NAME", help="Only these, as in llm. Repeatable.")
@since_option
@until_option
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="Play at most this many events.")
@click.option("--offset", type=click.IntRange(min=0), default=0, metavar="N", help="Leave out this many first.")
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
@click.option("--json", is_flag=True, help="Print every event, one to a line.")
@store_option
def command(
    session: str | None,
    everything: bool,
    speed: float | None,
    no_delay: bool,
    since: str | None,
    until: str | None,
    full: bool,
    json: bool,
    store: str | None,
    **options: Any,
) -> None:
    """Play sessions again with their recorded timing. No code is run."""
    if no_delay and speed is not None:
        raise InvalidInput("choose --speed or --no-delay, not both")
    if speed is None and not no_delay:
        speed = 1.0
    with selected(session, everything, store) as (opened, chosen):
        player = Player(opened, chosen, speed=speed, since=time_of(since), until=time_of(until), **options)
        if not player.total:
            say("There is nothing to play: no events match the selection.")
            return
        filtered = bool(since or until) or any(map(options.get, ("types", "categories", "limit", "offset")))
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
