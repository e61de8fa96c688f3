"""`retape rm`"""

import click

from retape.base.terminal import say
from retape.cli.options import complete_session, examples, store_for, store_option

EXAMPLES = ("retape rm triage", "retape rm 3fa8 91c2")


@click.command(epilog=examples(EXAMPLES))
@click.argument("sessions", nargs=-1, required=True, metavar="SESSION...", shell_complete=complete_session)
@store_option
def command(sessions: tuple[str, ...], store: str | None) -> None:
    """Delete sessions. Their forks stay whole."""
    with store_for(store) as opened:
        say(f"Deleted {', '.join(opened.delete(*sessions))}.")
