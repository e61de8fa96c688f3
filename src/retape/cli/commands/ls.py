"""`retape ls`"""

import time

import click

from retape.base.terminal import paint, print_json, say
from retape.cli.options import examples, json_option, store_for, store_option
from retape.model.errors import RetapeError
from retape.model.excerpt import one_line
from retape.model.manifest import Manifest
from retape.store.location import NoStore

EXAMPLES = ("retape ls", "retape ls --limit 0 --json")

_HEADINGS = ("ID", "NAME", "STARTED", "STATE", "EVENTS", "TOKENS", "REPLAYS", "MODELS", "AGENT")
_SHOWN = 50


@click.command(epilog=examples(EXAMPLES))
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"How many to list; 0 is all. Default: {_SHOWN}, or all as JSON.",
)
@json_option
@store_option
def command(limit: int | None, json: bool, store: str | None) -> None:
    """List sessions, newest first."""
    try:
        with store_for(store) as opened:
            found = opened.newest((None if json else _SHOWN) if limit is None else limit or None)
            total, label = opened.count(), opened.path
    except NoStore as absent:
        found, total, label = [], 0, absent.label
    manifests = [each for each in found if isinstance(each, Manifest)]
    if json:
        print_json(manifests, indent=2)
    elif found:
        _print_table(manifests)
        if total > len(found):
            say(f"{total - len(found):,} more. To list them all: retape ls --limit 0")
    else:
        say(f"No sessions in {label}. Make one with: retape record -- python agent.py")
    if unreadable := [str(each) for each in found if not isinstance(each, Manifest)]:
        raise RetapeError("\n".join(unreadable))


def _print_table(manifests: list[Manifest]) -> None:
    rows = [_HEADINGS, *map(_row, manifests)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if 4 <= n <= 6 else cell.ljust(width)
            for n, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print(paint("  ".join(cells).rstrip(), "bold" if row is _HEADINGS else None))


def state_of(manifest: Manifest) -> str:
    marks = [f"exit {manifest.exit_code}"] if manifest.exit_code and manifest.state == "complete" else []
    marks += [f"fork of {manifest.parent}"] if manifest.forked_at is not None else []
    marks += ["edited"] * manifest.edited + ["incomplete values"] * any(h.kind == "value" for h in manifest.hazards)
    return manifest.state + (f" ({', '.join(marks)})" if marks else "")


def when(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(max(timestamp, 0), 2**37)))


def _row(manifest: Manifest) -> tuple[str, ...]:
    numbers = (manifest.event_count, manifest.input_tokens + manifest.output_tokens, manifest.replay_count)
    cells = (
        manifest.id,
        manifest.name or "-",
        when(manifest.started),
        state_of(manifest),
        *(f"{n:,}" for n in numbers),
    )
    return tuple(one_line(cell, 48) for cell in (*cells, ", ".join(manifest.models) or "-", manifest.agent or "-"))
