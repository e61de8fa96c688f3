"""`retape import`"""

import os
from typing import Annotated

import typer

from retape.cli.options import NameOption, StoreOption, store_for
from retape.cli.terminal import counted, say
from retape.model.errors import InvalidInput
from retape.model.frozen import printable
from retape.store.bundle import read_bundle

EXAMPLES = ("retape import triage.jsonl", "retape import bug.jsonl.zst --name bug")


def command(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Bundles.", show_default=False)],
    name: NameOption = None,
    store: StoreOption = None,
) -> None:
    """Add bundles to the store."""
    for path in files:
        manifest, events = read_bundle(path)
        with store_for(store, create=True) as opened:
            if manifest.id in opened:
                if opened.manifest(manifest.id).fingerprint != manifest.fingerprint:
                    raise InvalidInput(
                        f"the store holds another session with the id {manifest.id}. Remove that one first."
                    )
                say(f"{path} is in the store already, as session {manifest.id}.")
                continue
            opened.add(manifest.with_(name=name or manifest.name, source=printable(os.path.basename(path))), events)
        say(f"Imported {counted(len(events), 'event')} from {path} as session {manifest.id}.")
