"""`retape ls`"""

import time
from typing import Any

import click
import msgspec

from retape.analysis.cost import cost_of
from retape.analysis.search import find
from retape.base.terminal import paint, print_json, say
from retape.cli.filtering import filter_options, filters_from, indexing
from retape.cli.options import examples, json_option, store_for, store_option
from retape.model.errors import RetapeError
from retape.model.excerpt import one_line
from retape.model.manifest import Manifest
from retape.store.filters import Filters
from retape.store.location import NoStore
from retape.wire.prices import Prices, dollars

EXAMPLES = ("retape ls", "retape ls --limit 0 --json", "retape ls --grep teapot --tag release=1.4 --failed --since 2d")

_HEADINGS = ("ID", "NAME", "STARTED", "STATE", "EVENTS", "TOKENS", "COST", "REPLAYS", "MODELS", "AGENT")
_SHOWN = 50


@click.command(epilog=examples(EXAMPLES))
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"How many to list; 0 is all. Default: {_SHOWN}, or all as JSON.",
)
@filter_options
@json_option
@store_option
def command(limit: int | None, json: bool, store: str | None, **given: Any) -> None:
    """List sessions, newest first."""
    filters = filters_from(**given)
    most = (None if json else _SHOWN) if limit is None else limit or None
    try:
        with store_for(store) as opened, indexing() as show:
            # One more shows whether there are more.
            found = [each for _, each in find(opened, filters._replace(limit=most and min(most, 2**62) + 1), show)]
            total, label = opened.count(), opened.path
            prices = Prices()
            costs = {each.id: cost_of(opened, each, prices) for each in found[:most] if isinstance(each, Manifest)}
    except NoStore as absent:
        found, total, label, costs = [], 0, absent.label, {}
    found, more = found[:most], len(found) > len(found[:most])
    manifests = [each for each in found if isinstance(each, Manifest)]
    if json:
        rows = [msgspec.structs.asdict(one) | {"failed": one.failed, "cost_usd": costs[one.id]} for one in manifests]
        print_json(rows, indent=2)
    elif found:
        _print_table(manifests, costs)
        if more and filters == Filters():
            say(f"{total - len(found):,} more. To list them all: retape ls --limit 0")
        elif more:
            say("More sessions match. To list them all, add --limit 0.")
    elif total:
        hint = " --grep finds text from the start of a word." * bool(filters.grep)
        say(f"No session matches, of {total:,} in {label}.{hint}")
    else:
        say(f"No sessions in {label}. Make one with: retape record -- python agent.py")
    if unreadable := [str(each) for each in found if not isinstance(each, Manifest)]:
        raise RetapeError("\n".join(unreadable))


def _print_table(manifests: list[Manifest], costs: dict[str, float | None]) -> None:
    rows = [_HEADINGS, *(_row(manifest, costs[manifest.id]) for manifest in manifests)]
    if any(manifest.tags for manifest in manifests):
        rows = [(*row, cell) for row, cell in zip(rows, ["TAGS", *map(tags_of, manifests)], strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if 4 <= n <= 7 else cell.ljust(width)
            for n, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print(paint("  ".join(cells).rstrip(), "bold" if row is rows[0] else None))


def tags_of(manifest: Manifest) -> str:
    return one_line(" ".join(f"{key}={value}" for key, value in manifest.tags.items()), 200)


def state_of(manifest: Manifest) -> str:
    marks = [f"exit {manifest.exit_code}"] if manifest.exit_code and manifest.state == "complete" else []
    marks += [manifest.error.partition(":")[0]] if manifest.error and not marks else []
    marks += [f"fork of {manifest.parent}"] if manifest.forked_at is not None else []
    marks += ["edited"] * manifest.edited + ["incomplete values"] * any(h.kind == "value" for h in manifest.hazards)
    state = "program failed" if manifest.failed and manifest.state == "complete" else manifest.state
    return state + (f" ({', '.join(marks)})" if marks else "")


def when(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(max(timestamp, 0), 2**37)))


def _row(manifest: Manifest, cost: float | None) -> tuple[str, ...]:
    cells = (
        manifest.id,
        manifest.name or "-",
        when(manifest.started),
        state_of(manifest),
        f"{manifest.event_count:,}",
        f"{manifest.input_tokens + manifest.output_tokens:,}",
        dollars(cost) if cost is not None and manifest.models else "-",
        f"{manifest.replay_count:,}",
    )
    return tuple(one_line(cell, 48) for cell in (*cells, ", ".join(manifest.models) or "-", manifest.agent or "-"))
