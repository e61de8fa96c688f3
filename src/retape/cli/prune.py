"""`retape prune`"""

import re
import time

import click

from retape.cli.ls import when
from retape.cli.options import examples, json_option, store_for, store_option
from retape.cli.terminal import counted, print_json, say
from retape.model.errors import InvalidInput
from retape.model.excerpt import one_line

EXAMPLES = ("retape prune --older-than 30d --dry-run", "retape prune --keep 20")

_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 7 * 86400}


@click.command(epilog=examples(EXAMPLES))
@click.option("--older-than", metavar="AGE", help="Delete what ended longer ago than this: 90m, 12h, 30d or 2w.")
@click.option("--keep", type=click.IntRange(min=0), metavar="N", help="Keep the newest N, whatever their age.")
@click.option("--dry-run", "-n", is_flag=True, help="List them, and delete nothing.")
@json_option
@store_option
def command(older_than: str | None, keep: int | None, dry_run: bool, json: bool, store: str | None) -> None:
    """Delete old sessions and free their space. Forks stay whole, and so does whatever is being recorded."""
    if older_than is None and keep is None:
        raise InvalidInput("say what to delete, with --older-than AGE, --keep N or both")
    before = float("inf") if older_than is None else time.time() - _seconds(older_than)
    with store_for(store) as opened:
        finished = [manifest for manifest in opened.sessions() if manifest.state != "recording"]
        old = [manifest for manifest in finished[keep:] if (manifest.ended or manifest.started) < before]
        if not dry_run:
            opened.delete(*(manifest.id for manifest in old))
    if json:
        print_json({"dry_run": dry_run, "sessions": [manifest.id for manifest in old]})
        return
    for manifest in old:
        print(one_line(f"{manifest.id}  {when(manifest.started)}  {manifest.name or ''}", 200).rstrip())
    say(f"{'Would delete' if dry_run else 'Deleted'} {counted(len(old), 'session')} of {len(finished):,}.")


def _seconds(age: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+)", age.strip())
    for name, seconds in _UNITS.items():
        if found and name.startswith(found[2]):
            return float(found[1]) * seconds
    raise InvalidInput(f"--older-than takes a number and s, m, h, d or w, as in 30d, not {age!r}")
