"""`retape prune`"""

import time
from collections.abc import Iterator
from typing import NamedTuple

import click

from retape.base.settings import Pruning, read_settings
from retape.base.terminal import counted, print_json, say
from retape.cli.commands.ls import when
from retape.cli.filtering import filters_from
from retape.cli.options import examples, json_option, store_for, store_option
from retape.model import amounts
from retape.model.errors import InvalidInput, RetapeError
from retape.model.excerpt import one_line
from retape.store.filters import Filters
from retape.store.store import Store

EXAMPLES = (
    "retape prune --older-than 30d --dry-run",
    "retape prune --keep 20",
    "retape prune --max-size 2GB",
    "retape prune --tag release=1.3",
)


@click.command(epilog=examples(EXAMPLES))
@click.option("--older-than", metavar="AGE", help="Delete what ended longer ago than this: 90m, 12h, 30d or 2w.")
@click.option("--max-size", metavar="SIZE", help="Delete the oldest, until the store is no larger: 500MB or 2GB.")
@click.option("--tag", "tags", multiple=True, metavar="KEY[=VALUE]", help="Delete only what has this tag. Repeatable.")
@click.option("--keep", type=click.IntRange(min=0), metavar="N", help="Keep the newest N, whatever their age.")
@click.option("--dry-run", "-n", is_flag=True, help="List them, and delete nothing.")
@json_option
@store_option
def command(
    older_than: str | None,
    max_size: str | None,
    tags: tuple[str, ...],
    keep: int | None,
    dry_run: bool,
    json: bool,
    store: str | None,
) -> None:
    """Delete old sessions and free their space. Forks stay whole, and so does whatever is being recorded."""
    settings = read_settings()
    rules = Pruning(older_than=older_than, max_size=max_size, tags=tags, keep=keep)
    if rules == Pruning() and (rules := settings.prune) == Pruning():
        options = "--older-than AGE, --max-size SIZE, --tag KEY=VALUE or --keep N"
        raise InvalidInput(f"say what to delete, with {options}, or in [tool.retape.prune]")
    room = None if rules.max_size is None else amounts.size(rules.max_size, "--max-size")
    before = float("inf" if room is None else "-inf")
    if rules.older_than is not None:
        before = time.time() - amounts.seconds(rules.older_than, "--older-than")
    filters = filters_from(tags=rules.tags)
    with store_for(store, settings) as opened:
        finished = list(_finished(opened, filters))[::-1]
        doomed = _prune(opened, finished[rules.keep :], before, room, dry_run=dry_run)
    old = [session for session in finished if session.id in doomed]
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


def _finished(store: Store, filters: Filters) -> Iterator[_Finished]:
    for id, manifest in store.scan():
        if isinstance(manifest, RetapeError):
            say(f"Left alone: {manifest}", "yellow")
        elif manifest.state != "recording" and filters.passes(manifest):
            yield _Finished(id, manifest.name, manifest.started, manifest.ended or manifest.started)


def _prune(store: Store, sessions: list[_Finished], before: float, room: int | None, *, dry_run: bool) -> set[str]:
    """`sessions` may go, and the oldest is last. Sizes are estimates, so a store is measured again after a deletion."""
    chosen = [session.id for session in sessions if session.ended < before]
    left = [session.id for session in sessions if session.ended >= before]
    deleted: set[str] = set()
    while True:
        if room is not None:
            sizes = store.sizes()
            excess = sum(sizes.values()) - room - sum(sizes.get(id, 0) for id in chosen)
            while excess > 0 and left:
                chosen.append(left.pop())
                excess -= sizes.get(chosen[-1], 0)
        if dry_run:
            return set(chosen)
        deleted.update(store.delete(*chosen, missing_ok=True))
        if room is None or not chosen:
            return deleted
        chosen = []
