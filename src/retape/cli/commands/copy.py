"""`retape copy`"""

import click

from retape.base.terminal import counted, print_json, say
from retape.cli.options import complete_session, examples, json_option, store_for, store_option
from retape.model.errors import Damaged, InvalidInput
from retape.model.manifest import Manifest

EXAMPLES = (
    "retape copy triage --to postgresql://me@db/agents",
    "retape copy --all --store postgresql://me@db/agents --to backup.db",
)


@click.command(epilog=examples(EXAMPLES))
@click.argument("sessions", nargs=-1, metavar="[SESSION]...", shell_complete=complete_session)
@click.option("--to", required=True, metavar="PATH|URL", help="The store to copy into. It is made if need be.")
@click.option("--all", "everything", is_flag=True, help="Every session that is not still being recorded.")
@json_option
@store_option
def command(sessions: tuple[str, ...], to: str, everything: bool, json: bool, store: str | None) -> None:
    """Copy sessions to another store, unchanged. Those that are there already are left as they are."""
    if everything and sessions:
        raise InvalidInput("name sessions or give --all, not both")
    if not to:
        raise InvalidInput("--to takes a SQLite file's path or a postgresql:// URL, and is empty")
    copied: list[str] = []
    known: list[str] = []
    refused: list[str] = []
    with store_for(store) as source:
        if everything:
            ids = [
                id for id, found in source.scan() if not (isinstance(found, Manifest) and found.state == "recording")
            ]
        else:
            ids = list(dict.fromkeys(source.manifest(name).id for name in sessions or [None]))
        with store_for(to, create=True) as target:
            for id in ids:
                try:
                    (copied if source.copy(id, to=target) else known).append(id)
                except (Damaged, InvalidInput) as error:
                    refused.append(id)
                    say(f"retape: {error}", "red")
    if json:
        print_json({"copied": copied, "known": known, "refused": refused})
    rest = (f" {len(known):,} already there." if known else "") + (f" {len(refused):,} refused." if refused else "")
    say(f"Copied {counted(len(copied), 'session')} to {target.path}.{rest}")
    raise SystemExit(2 if refused else 0)
