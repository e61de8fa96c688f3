"""`retape verify`"""

import typer

from retape.cli.options import JsonOption, SessionOrLatest, Source, StoreOption
from retape.cli.terminal import counted, paint, print_json
from retape.model.errors import Damaged

EXAMPLES = ("retape verify triage", "retape verify run.jsonl")


def command(session: SessionOrLatest = None, json: JsonOption = False, store: StoreOption = None) -> None:
    """Check a session or a bundle against its integrity hash. Exits 1 if it is altered or damaged."""
    try:
        with Source(session, store) as source:
            source.verify()
    except Damaged as error:
        print_json({"ok": False, "detail": str(error)}) if json else print(paint(str(error), "red"))
        raise typer.Exit(1) from None
    manifest = source.manifest
    if json:
        print_json(
            {"ok": True, "id": manifest.id, "integrity": manifest.integrity, "fingerprint": manifest.fingerprint}
        )
    else:
        print(
            paint(f"{source.label} is intact: {counted(manifest.event_count, 'event')}, {manifest.integrity}", "green")
        )
