"""`retape prune`"""

import re
import time
from collections.abc import Iterator
from typing import NamedTuple

import click

from retape.base.terminal import counted, print_json, say
from retape.cli.commands.ls import when
from retape.cli.options import examples, json_option, store_for, store_option
from retape.model.errors import InvalidInput, RetapeError
from retape.model.excerpt import one_line
from retape.store.store import Store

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
        finished = list(_finished(opened))[::-1]
        old = [session for session in finished[keep:] if session.ended < before]
        if not dry_run:
            deleted = set(opened.delete(*(session.id for session in old), missing_ok=True))
            old = [session for session in old if session.id in deleted]
    if json:
        print_json({"dry_run": dry_run, "sessions": [session.id for session in old]})
        return
    for session in old:
        print(one_line(f"{session.id}  {when(session.started)}  {session.name or ''}", 200).rstrip())
    say(f"{'Would delete' if dry_run else 'Deleted'} {counted(len(old), 'session')} of {len(finished):,}.")


class _Finished(NamedTuple):
    """Less than a manifest, since a store may hold millions."""

    id: str
    name: str | None
    started: float
    ended: float


def _finished(store: Store) -> Iterator[_Finished]:
    for id, manifest in store.scan():
        if isinstance(manifest, RetapeError):
            say(f"Left alone: {manifest}", "yellow")
        elif manifest.state != "recording":
            yield _Finished(id, manifest.name, manifest.started, manifest.ended or manifest.started)


def _seconds(age: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+)", age.strip())
    for name, seconds in _UNITS.items():
        if found and name.startswith(found[2]):
            return float(found[1]) * seconds
    raise InvalidInput(f"--older-than takes a number and s, m, h, d or w, as in 30d, not {age!r}")
