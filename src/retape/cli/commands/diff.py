"""`retape diff`"""

import sys
from collections.abc import Sequence
from difflib import unified_diff
from pathlib import Path

import click

from retape.analysis.diff import diff
from retape.base.settings import read_settings
from retape.base.terminal import counted, paint, print_json, say
from retape.cli.git_bundles import Changed, changed_bundles
from retape.cli.options import Source, complete_session, examples, json_option, store_option
from retape.model.errors import InvalidInput, RetapeError
from retape.model.excerpt import one_line
from retape.model.frozen import printable
from retape.store.bundle import read_bundle
from retape.wire.plain import as_text

EXAMPLES = (
    "retape diff before after",
    "retape diff good.jsonl 3fa8 --ignore body.temperature --json",
    "retape diff --git main",
)

_SHOWN = 50
_COLOURS = {"+": "green", "-": "red", "~": "yellow", "F": "bold", "@": "cyan"}


@click.command(epilog=examples(EXAMPLES))
@click.argument("a", metavar="[A]", required=False, shell_complete=complete_session)
@click.argument("b", metavar="[B]", required=False, shell_complete=complete_session)
@click.option("--ignore", multiple=True, metavar="PATH", help="A JSON path that does not count. Repeatable.")
@click.option("--all", "everything", is_flag=True, help=f"List every difference, not the first {_SHOWN}.")
@click.option("--git", is_flag=True, help="Show the bundles that differ from revision A, or HEAD, as conversations.")
@click.option("--textconv", is_flag=True, help="Print bundle A as the text that --git compares, for git's own diff.")
@json_option
@store_option
def command(
    a: str | None,
    b: str | None,
    ignore: tuple[str, ...],
    everything: bool,
    git: bool,
    textconv: bool,
    json: bool,
    store: str | None,
) -> None:
    """Align two sessions and say where they differ. Exits 0 if they are the same, and 1 if not."""
    if textconv and a is not None and not (b or git or json):
        _print_as_text(a)
        return
    settings = read_settings().with_(ignore=ignore)
    if git and not (b or textconv):
        raise SystemExit(_print_changed(a, settings.ignore, json=json))
    if a is None or b is None or git or textconv:
        raise InvalidInput("diff takes two sessions, or --git and at most one revision, or --textconv and one bundle")
    with Source(a, store, settings) as old, Source(b, store, settings) as new:
        found = diff(old.load(), new.load(), settings.ignore)
    if json:
        print_json(found, indent=2)
    else:
        for line in found.lines(None if everything else _SHOWN):
            print(paint(line, _COLOURS.get(line[:1])))
    raise SystemExit(0 if found.same else 1)


def _print_as_text(path: str) -> None:
    """git gives up its whole diff if this fails, so a file that is no good bundle is printed as it is."""
    try:
        text = "".join(f"{line}\n" for line in as_text(read_bundle(path))).encode()
    except RetapeError:
        if not Path(path).is_file():
            raise
        text = Path(path).read_bytes()
    sys.stdout.buffer.write(text)


def _compared(bundle: Changed, ignore: Sequence[str]) -> tuple[str, list[str]]:
    """What has become of a bundle, and the lines that show it."""
    old, new = bundle.old, bundle.new
    if bundle.error:
        return "unreadable", [bundle.error]
    found = diff(old, new, ignore) if old and new else None
    if found and old and new and found.same and old.manifest.edited == new.manifest.edited:
        return "same", []
    before, after = ([*as_text(side)] if side else [] for side in (old, new))
    lines = [*unified_diff(before, after, lineterm="")][2:]
    if found is None:
        return "added" if new else "deleted", lines
    # The text leaves out some of what counts, such as the content of an image.
    return "changed", lines or [*found.lines(_SHOWN)]


def _print_changed(revision: str | None, ignore: Sequence[str], *, json: bool) -> int:
    rows = []
    for bundle in changed_bundles(revision):
        status, lines = _compared(bundle, ignore)
        rows.append({"path": printable(bundle.path), "status": status, "lines": lines})
        if not json and status != "same":
            print(paint(f"{one_line(bundle.path, 400)}: {status}", "bold"))
            print(*(paint(line, _COLOURS.get(line[:1])) for line in lines), "", sep="\n")
    statuses = [row["status"] for row in rows]
    differing = len(rows) - (same := statuses.count("same"))
    if json:
        print_json({"same": not differing, "bundles": rows}, indent=2)
    else:
        again = f", and {same:,} only in ids, times and the like" * bool(same)
        say(f"{counted(differing, 'bundle')} changed since {revision or 'HEAD'}{again}.")
    return 2 if "unreadable" in statuses else int(bool(differing))
