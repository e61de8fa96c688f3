"""`retape verify`"""

import click

from retape.base.terminal import counted, paint, print_json
from retape.cli.options import Source, examples, json_option, session_or_latest, store_for, store_option
from retape.model.errors import Damaged, InvalidInput

EXAMPLES = ("retape verify triage", "retape verify run.jsonl", "retape verify --all")


@click.command(epilog=examples(EXAMPLES))
@session_or_latest
@click.option("--all", "everything", is_flag=True, help="Every finished session, and the store's own structure.")
@json_option
@store_option
def command(session: str | None, everything: bool, json: bool, store: str | None) -> None:
    """Check a session or a bundle against its integrity hash. Exits 1 if it is altered or damaged."""
    if everything and session is not None:
        raise InvalidInput("name a session or give --all, not both")
    try:
        fields, said = _all(store) if everything else _one(session, store)
    except Damaged as error:
        print_json({"ok": False, "detail": str(error)}) if json else print(paint(str(error), "red"))
        raise SystemExit(1) from None
    print_json({"ok": True, **fields}) if json else print(paint(said, "green"))


def _one(session: str | None, store: str | None) -> tuple[dict[str, object], str]:
    with Source(session, store) as source:
        source.verify()
    manifest = source.manifest
    said = f"{source.label} is intact: {counted(manifest.event_count, 'event')}, {manifest.integrity}"
    return {"id": manifest.id, "integrity": manifest.integrity, "fingerprint": manifest.fingerprint}, said


def _all(store: str | None) -> tuple[dict[str, object], str]:
    with store_for(store) as opened:
        count = opened.verify_all()
    return {"sessions": count}, f"{opened.path} is intact: {counted(count, 'session')}"
