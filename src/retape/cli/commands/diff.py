"""`retape diff`"""

import click

from retape.analysis.diff import diff
from retape.base.settings import read_settings
from retape.base.terminal import paint, print_json
from retape.cli.options import Source, complete_session, examples, json_option, store_option

EXAMPLES = ("retape diff before after", "retape diff good.jsonl 3fa8 --ignore body.temperature --json")

_SHOWN = 50
_COLOURS = {"+": "green", "-": "red", "~": "yellow", "F": "bold"}


@click.command(epilog=examples(EXAMPLES))
@click.argument("a", metavar="A", shell_complete=complete_session)
@click.argument("b", metavar="B", shell_complete=complete_session)
@click.option("--ignore", multiple=True, metavar="PATH", help="A JSON path that does not count. Repeatable.")
@click.option("--all", "everything", is_flag=True, help=f"List every difference, not the first {_SHOWN}.")
@json_option
@store_option
def command(a: str, b: str, ignore: tuple[str, ...], everything: bool, json: bool, store: str | None) -> None:
    """Align two sessions and say where they differ. Exits 0 if they are the same, and 1 if not."""
    settings = read_settings().with_(ignore=ignore)
    with Source(a, store, settings) as old, Source(b, store, settings) as new:
        found = diff(old.load(), new.load(), settings.ignore)
    if json:
        print_json(found, indent=2)
    else:
        for line in found.lines(None if everything else _SHOWN):
            print(paint(line, _COLOURS.get(line[:1])))
    raise SystemExit(0 if found.same else 1)
