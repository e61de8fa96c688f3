"""`retape verify`"""

import click

from retape.cli.options import Source, examples, json_option, session_or_latest, store_option
from retape.cli.terminal import counted, paint, print_json
from retape.model.errors import Damaged

EXAMPLES = ("retape verify triage", "retape verify run.jsonl")


@click.command(epilog=examples(EXAMPLES))
@session_or_latest
@json_option
@store_option
def command(session: str | None, json: bool, store: str | None) -> None:
    """Check a session or a bundle against its integrity hash. Exits 1 if it is altered or damaged."""
    try:
        with Source(session, store) as source:
            source.verify()
    except Damaged as error:
        print_json({"ok": False, "detail": str(error)}) if json else print(paint(str(error), "red"))
        raise SystemExit(1) from None
    manifest = source.manifest
    if json:
        print_json(
            {"ok": True, "id": manifest.id, "integrity": manifest.integrity, "fingerprint": manifest.fingerprint}
        )
    else:
        print(
            paint(f"{source.label} is intact: {counted(manifest.event_count, 'event')}, {manifest.integrity}", "green")
        )
