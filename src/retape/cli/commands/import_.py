"""`retape import`"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import click

from retape.base.settings import read_settings
from retape.base.terminal import counted, print_json, say
from retape.cli.options import examples, json_option, name_option, store_for, store_option
from retape.importers.files import UnknownFormat, files_under
from retape.importers.source import Source
from retape.importers.storing import BUNDLE, Report, import_file
from retape.model.errors import Damaged, InvalidInput
from retape.model.excerpt import one_line
from retape.model.frozen import printable
from retape.model.manifest import Manifest

EXAMPLES = (
    "retape import ~/.claude/projects",
    "retape import tests/cassettes/test_triage.yaml --name triage",
    "retape import bug.jsonl.zst",
)

_MOST_WARNINGS = 20
_MOST_IDS = 5


@click.command(epilog=examples(EXAMPLES))
@click.argument("paths", nargs=-1, required=True, metavar="FILE...")
@name_option
@click.option("--strict", is_flag=True, help="Refuse a broken line, and a folder's file of no known format.")
@json_option
@store_option
def command(paths: tuple[str, ...], name: str | None, strict: bool, json: bool, store: str | None) -> None:
    """Make sessions of transcripts, traces, cassettes, HAR files, event logs and bundles, known by their content."""
    settings = read_settings()
    found = [(file, file != path) for path in paths for file in (files_under(path) if os.path.isdir(path) else [path])]
    reports: list[Report] = []
    failures = 0
    with ExitStack() as stack:
        opened = cache(lambda: stack.enter_context(store_for(store, settings, create=True)))
        for number, (path, in_folder) in enumerate(found, 1):
            try:
                source = Source(path, strict=strict)
                with _progress(f"{number}/{len(found)} {os.path.basename(path)}", source) as source.progress:
                    reports.append(import_file(source, opened, settings.redaction, name))
            except (InvalidInput, Damaged) as error:
                if isinstance(error, UnknownFormat) and in_folder and not strict:
                    say(f"Passed over: {error.why}.", "yellow")
                else:
                    failures += 1
                    say(f"retape: {error}", "red")
            else:
                _tell(reports[-1])
    if json:
        print_json([_as_json(report) for report in reports], indent=2)
    if not reports and not failures:
        raise UnknownFormat(f"there is nothing to import in {', '.join(paths)}")
    if len(found) > 1:
        sessions = counted(sum(len(report.added) for report in reports), "new session")
        say(
            f"{sessions} from {counted(len(reports), 'file')}."
            + f" {counted(failures, 'file')} failed." * bool(failures)
        )
    if failures:
        raise SystemExit(2)


@contextmanager
def _progress(label: str, source: Source) -> Iterator[Callable[[float], None] | None]:
    """A bar, on a terminal and for a file that takes long enough to need one."""
    if not sys.stderr.isatty() or source.size < 2**20:
        yield None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task(escape(one_line(label, 40)), total=1)
        yield lambda share: bar.update(task, completed=share, refresh=True)


def _named(manifests: list[Manifest]) -> str:
    labels = [f"{each.id} ({each.name})" if each.name else each.id for each in manifests[:_MOST_IDS]]
    if len(manifests) == 1:
        return f"session {labels[0]}"
    return f"{counted(len(manifests), 'session')}: {', '.join(labels)}" + ", …" * (len(manifests) > _MOST_IDS)


def _tell(report: Report) -> None:
    tally = report.tally
    if report.known and not report.added:
        say(f"{report.path} is in the store already, as {_named(report.known)}.")
        return
    for warning in tally.warnings[:_MOST_WARNINGS]:
        say(f"Warning: {warning}.", "yellow")
    if more := len(tally.warnings[_MOST_WARNINGS:]) + tally.more_warnings:
        say(f"{counted(more, 'more warning')}; --json lists the first {len(tally.warnings):,}.", "yellow")
    events = counted(sum(manifest.event_count for manifest in report.added), "event")
    if report.format == BUNDLE:
        say(f"Imported {events} from {report.path} as session {report.added[0].id}.")
        return
    if report.added:
        say(f"Imported {events} from {report.path} ({report.format}) as {_named(report.added)}.")
    else:
        say(f"{report.path} ({report.format}) holds nothing to make a session of.")
    if report.known:
        say(f"  In the store already: {_named(report.known)}.")
    rules = ", ".join(f"{count:,} {rule}" for rule, count in tally.skipped.most_common())
    whole = counted(tally.mapped + tally.skipped.total() + tally.unknown, report.unit).replace("entrys", "entries")
    skipped = f"{tally.skipped.total():,} skipped" + f" ({rules})" * bool(rules)
    say(f"  {whole}: {tally.mapped:,} mapped, {skipped}, {tally.unknown:,} unknown")
    if any(manifest.capture.by_content for manifest in report.added):
        say("  It holds no lanes or clock readings, so a replay matches its calls by their content alone.")


def _as_json(report: Report) -> dict[str, Any]:
    tally = report.tally
    return {
        "path": printable(report.path),
        "format": report.format,
        "sessions": [manifest.id for manifest in report.added],
        "already_imported": [manifest.id for manifest in report.known],
        "mapped": tally.mapped,
        "skipped": tally.skipped.total(),
        "unknown": tally.unknown,
        "skipped_by_rule": dict(tally.skipped),
        "warnings": [*map(printable, tally.warnings)],
    }
