"""`retape export`"""

from contextlib import suppress

import click

from retape.cli.options import Source, examples, session_or_latest, store_option
from retape.cli.terminal import counted, say
from retape.model.errors import InvalidInput, StoreError
from retape.store.bundle import write_bundle

EXAMPLES = ("retape export triage -o triage.jsonl", "retape export -o latest.jsonl.zst")


@click.command(epilog=examples(EXAMPLES))
@click.option("--output", "-o", required=True, metavar="FILE", help="A .jsonl or .jsonl.zst file.")
@session_or_latest
@store_option
def command(output: str, session: str | None, store: str | None) -> None:
    """Write a session as a bundle: one file to commit or to share."""
    if not output.endswith((".jsonl", ".jsonl.zst")):
        raise InvalidInput(f"a bundle's name ends in .jsonl or .jsonl.zst, and {output!r} does not")
    with Source(session, store) as source:
        source.verify()
        write_bundle(output, source.manifest, source.events())
        if source.store is not None:
            with suppress(StoreError):
                source.store.log(source.manifest.id, "exported", output)
    say(f"Exported {counted(source.manifest.event_count, 'event')} to {output}.")
