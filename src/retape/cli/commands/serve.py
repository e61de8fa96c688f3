"""`retape serve`"""

import shlex
import signal
import time
from collections.abc import Callable, Mapping

import click

from retape.base.settings import Settings, read_settings
from retape.base.terminal import counted, say
from retape.cli.commands.replay import write_report
from retape.cli.options import Source, complete_session, examples, name_option, store_for, store_option, upstream_option
from retape.engine import opening
from retape.engine.runtime.outcome import Outcome
from retape.model.errors import InvalidInput

EXAMPLES = (
    "retape serve --record --name triage",
    "retape serve triage --port 8787",
    "retape serve run.jsonl --lenient",
)

_POLL_SECONDS = 0.1


@click.command(epilog=examples(EXAMPLES))
@click.argument("session", required=False, metavar="[SESSION]", shell_complete=complete_session)
@click.option("--record", is_flag=True, help="Forward to the providers, and record a session.")
@name_option
@upstream_option
@click.option("--redact", metavar="PROFILE", help="none, default or strict.")
@click.option("--lenient", is_flag=True, help="Re-align after a divergence, and list them all.")
@click.option("--report", metavar="FILE", help="Write the divergences as JSON.")
@click.option("--ignore", multiple=True, metavar="PATH", help="A path not to compare, such as body.user. Repeatable.")
@click.option("--port", type=click.IntRange(min=0, max=65535), default=0, help="Default: any free one.")
@store_option
def command(
    session: str | None,
    record: bool,
    name: str | None,
    upstream: tuple[str, ...],
    redact: str | None,
    lenient: bool,
    report: str | None,
    ignore: tuple[str, ...],
    port: int,
    store: str | None,
) -> None:
    """Run the proxy until Ctrl-C, and print the variables that point a program at it. Exits 1 if a client diverged."""
    if record and (session or lenient or report or ignore):
        raise InvalidInput("SESSION, --lenient, --report and --ignore are for replaying. Name a new one with --name.")
    if not record and (name or upstream or redact):
        raise InvalidInput("--name, --upstream and --redact go with --record")
    settings = read_settings().with_(upstreams=upstream, redact=redact, ignore=ignore)
    if record:
        _record(settings, store, name, port)
        return
    with Source(session, store, settings) as source:
        outcome = _replay(settings, source, lenient, port, report)
    raise SystemExit(0 if outcome.ok else 1)


def _serve(greeting: str, variables: Mapping[str, str], meanwhile: Callable[[], None] = lambda: None) -> None:
    stops: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: stops.append(number))
    say(f"{greeting} Ctrl-C stops it.", "green")
    print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()), flush=True)
    while not stops:
        time.sleep(_POLL_SECONDS)
        meanwhile()


def _record(settings: Settings, path: str | None, name: str | None, port: int) -> None:
    from retape.cli.commands.record import announce
    from retape.launch import proxied

    manifest = opening.new_manifest(settings, name=name, proxy=True)
    with store_for(path, settings, create=True) as store:
        with proxied.recording(settings, store, manifest, port) as (run, proxy):
            _serve(f"Recording at {proxy.url}.", proxy.environ)
        announce(run.finish().recorded or manifest)


def _replay(settings: Settings, source: Source, lenient: bool, port: int, report: str | None) -> Outcome:
    from retape.launch.proxied import warn
    from retape.server import proxy_routes
    from retape.server.proxy import Proxy
    from retape.server.proxy_clients import Cursors, http_only

    session = source.load()
    served = http_only(session)
    if not served.events:
        raise InvalidInput(f"session {source.label} holds no HTTP calls, so a proxy has nothing to serve")
    upstreams = proxy_routes.recorded(session.events)
    cursors = Cursors(served, settings, warn, "lenient" if lenient else "strict")
    calls = counted(sum(map(proxy_routes.is_request, served.events)), "call")
    everyone = Outcome()

    def judge(ended: list[tuple[str, Outcome]]) -> None:
        for client, outcome in ended:
            if outcome.ok:
                say(f"Client {client}: all {calls} matched.", "green")
            else:
                say(f"Client {client}: {outcome.report(source.label)}", "red")
            everyone.divergences += outcome.divergences
            if source.store is not None:
                opening.log_replay(source.store, outcome)

    with Proxy(upstreams, cursors.run_for, port=port) as proxy:
        for upstream in upstreams:
            if not upstream.variable:
                say(f"Calls to {upstream.url} are served at {proxy.url}{upstream.path}")
        keys = proxy_routes.placeholder_keys(session.events, upstreams)
        _serve(
            f"Replaying {source.label} at {proxy.url}.",
            proxy.environ | keys,
            lambda: judge(cursors.finish(proxy.is_busy)),
        )
    judge(cursors.finish())
    if not proxy.calls:
        warn("no call came through the proxy")
    write_report(everyone, report)
    return everyone
