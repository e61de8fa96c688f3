"""`retape export`"""

import os
from contextlib import suppress

import click

from retape.base.terminal import counted, say
from retape.cli.commands.view import workflow_option
from retape.cli.options import Source, complete_session, examples, session_or_latest, store_option
from retape.engine.record.late_secrets import for_sharing
from retape.model.errors import InvalidInput, StoreError
from retape.model.manifest import Session
from retape.store.bundle import write_bundle
from retape.store.location import MEMORY
from retape.store.store import Store

EXAMPLES = (
    "retape export triage -o triage.jsonl",
    "retape export -o latest.jsonl.zst",
    "retape export triage -o triage.html",
    "retape export before --compare after -o change.html",
)


@click.command(epilog=examples(EXAMPLES))
@click.option("--output", "-o", required=True, metavar="FILE", help="A .jsonl, .jsonl.zst or .html file.")
@session_or_latest
@click.option("--compare", metavar="OTHER", shell_complete=complete_session, help="Put this session beside it.")
@workflow_option
@store_option
def command(output: str, session: str | None, compare: str | None, workflow: str | None, store: str | None) -> None:
    """Write a session as one file to commit or to share: a bundle, or the viewer's page."""
    is_page = output.endswith(".html")
    if not is_page and not output.endswith((".jsonl", ".jsonl.zst")):
        raise InvalidInput(f"a bundle's name ends in .jsonl or .jsonl.zst, a page's in .html, and {output!r} does not")
    if not is_page and (compare or workflow):
        raise InvalidInput("--compare and --workflow are for an .html file")
    if is_page:
        count = _write_page(output, [session, *filter(None, [compare])], store, workflow)
    else:
        count = _write_bundle(output, session, store)
    say(f"Exported {counted(count, 'event')} to {output}.")


def _log(store: Store, session_id: str, output: str) -> None:
    with suppress(StoreError):
        store.log(session_id, "exported", output)


def _scanned(session: Session) -> Session:
    shared, found = for_sharing(session, os.environ)
    if found:
        say(found)
    return shared


def _write_bundle(output: str, session: str | None, store: str | None) -> int:
    with Source(session, store) as source:
        write_bundle(output, *_scanned(source.load()))
        if source.store is not None:
            _log(source.store, source.manifest.id, output)
    return source.manifest.event_count


def _write_page(output: str, sessions: list[str | None], store: str | None, workflow: str | None) -> int:
    from retape.cli.viewing import library_of
    from retape.viewer.report import write_report

    with library_of(sessions, store, workflow) as (library, ids), Store(MEMORY) as copies:
        home, stored = library.store, {id: library.store.load(id) for id in ids}
        shared = {id: _scanned(session) for id, session in stored.items()}
        if any(shared[id] is not stored[id] for id in ids):
            library.store = copies
            for session in shared.values():
                copies.add(*session)
        write_report(output, library, ids)
        for id in ids:
            _log(home, id, output)
    return sum(stored[id].manifest.event_count for id in ids)
