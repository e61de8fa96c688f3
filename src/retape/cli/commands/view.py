"""`retape view`"""

import os
import signal
import threading
import webbrowser
import zlib
from contextlib import suppress

import click

from retape.base.terminal import say
from retape.cli.options import complete_session, examples, store_option
from retape.model.errors import InvalidInput

EXAMPLES = ("retape view", "retape view triage", "retape view before after", "retape view s1 --workflow agent:flow")

# Below those that the system hands out by itself.
_PORTS = range(20_000, 30_000)

workflow_option = click.option(
    "--workflow", metavar="MODULE:NAME", help="Import this Workflow, and show its state at each event."
)


@click.command(epilog=examples(EXAMPLES))
@click.argument("sessions", nargs=-1, metavar="[SESSION [OTHER]]", shell_complete=complete_session)
@workflow_option
@click.option("--port", type=click.IntRange(min=0, max=65535), help="Default: the same one for a store, if it is free.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@store_option
def command(
    sessions: tuple[str, ...], workflow: str | None, port: int | None, no_browser: bool, store: str | None
) -> None:
    """Open the store, a session, or two side by side, in a browser. Runs until Ctrl-C."""
    from retape.cli.viewing import library_of
    from retape.server.loopback import LoopbackServer, listen
    from retape.viewer.app import Viewer
    from retape.viewer.report import route

    if len(sessions) > 2:
        raise InvalidInput(f"name one session to open, or two to compare, not {len(sessions)}")
    with (
        library_of(sessions, store, workflow) as (library, ids),
        LoopbackServer(Viewer(library), listener=listen(*_ports(port, library.store.path))) as server,
        suppress(KeyboardInterrupt),
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        url = f"{server.url}/{route(ids)}"
        if not library.store.count():
            say(f"{library.store.path} holds no sessions yet. Make one with: retape record -- python agent.py")
        say("The viewer is at this address. Ctrl-C stops it.", "green")
        print(url, flush=True)
        if not no_browser:
            webbrowser.open(url)
        threading.Event().wait()


def _ports(given: int | None, store: str) -> list[int]:
    """Those to try. Each store has its own, so that an address outlives a restart, and never leads to another store."""
    first = _PORTS[zlib.crc32(os.fsencode(store)) % len(_PORTS)]
    return [*range(first, first + 10), 0] if given is None else [given]
