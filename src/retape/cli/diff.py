"""`retape diff`"""

from typing import Annotated

import typer

from retape.analysis.diff import diff
from retape.cli.options import JsonOption, Source, StoreOption, session_argument
from retape.cli.terminal import paint, print_json
from retape.engine.settings import read_settings

EXAMPLES = ("retape diff before after", "retape diff good.jsonl 3fa8 --ignore body.temperature --json")

_SHOWN = 50
_COLOURS = {"+": "green", "-": "red", "~": "yellow", "F": "bold"}


def command(
    a: Annotated[str, session_argument("A")],
    b: Annotated[str, session_argument("B")],
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="A JSON path that does not count. Repeatable.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help=f"List every difference, not the first {_SHOWN}.")] = False,
    json: JsonOption = False,
    store: StoreOption = None,
) -> None:
    """Align two sessions and say where they differ. Exits 0 if they are the same, and 1 if not."""
    settings = read_settings().with_(ignore=ignore)
    with Source(a, store, settings) as old, Source(b, store, settings) as new:
        found = diff(old.load(), new.load(), settings.ignore)
    if json:
        print_json(found, indent=2)
    else:
        for line in found.lines(None if everything else _SHOWN):
            print(paint(line, _COLOURS.get(line[:1])))
    raise typer.Exit(0 if found.same else 1)
