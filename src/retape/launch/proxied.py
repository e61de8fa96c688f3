"""Records or replays a command through the proxy. The command and all its children are one client."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from retape.base.settings import Settings
from retape.base.terminal import say
from retape.engine import opening
from retape.engine.port import Port
from retape.engine.protocols.http import passes_through
from retape.engine.replay.run import Replay
from retape.engine.run import Recording, Run
from retape.engine.runtime.outcome import Mode
from retape.launch import process
from retape.launch.launcher import Ended
from retape.launch.seal.keeper import Seal
from retape.model.errors import InvalidInput
from retape.model.manifest import Manifest, Session
from retape.server import proxy_routes
from retape.server.certificates import Authority
from retape.server.proxy import Proxy
from retape.server.proxy_clients import http_only
from retape.server.proxy_routes import Upstream
from retape.server.tunnels import Tunnels
from retape.store.store import Store

# How long a program has to end by itself once its replay cannot go on.
_SECONDS_TO_UNWIND = 3
_HOST = re.compile(r"[\w.-]+(:\d+)?")


def warn(message: str) -> None:
    say(f"retape: {message}", "yellow")


@contextmanager
def recording(settings: Settings, store: Store, manifest: Manifest, port: int = 0) -> Iterator[tuple[Run, Proxy]]:
    """A proxy that records into a new session. The caller finishes the run."""
    upstreams = proxy_routes.configured(os.environ, settings.upstreams)
    run = Recording(manifest, settings, warn, store.create(manifest))
    upstreams = _captured(run, upstreams)
    proxy_routes.note(run, upstreams, os.environ)
    try:
        with Proxy(upstreams, lambda _: run, port=port) as proxy:
            yield run, proxy
    except InvalidInput:
        # The proxy or the program could not start. An empty session would only hide the last real one.
        run.finish()
        store.delete(manifest.id)
        raise
    if not proxy.calls:
        warn(
            "no call came through the proxy, so whatever the program did was live and unrecorded. It has to "
            f"{'heed HTTPS_PROXY, or ' * (len(proxy.ports) > 1)}take its base URL from one of "
            f"{', '.join(proxy.environ)}, or from a variable named with --upstream."
        )


def record(settings: Settings, store_path: str, manifest: Manifest, program: Sequence[str]) -> Ended:
    with opening.open_store(store_path, settings) as store:
        with recording(settings, store, manifest) as (run, proxy), _environment(run, proxy, {}) as environment:
            status = process.wait(process.start(program, environment))
        if status < 0 or status == process.exit_code(-signal.SIGINT):
            run.stop()
        return Ended(status, run.finish(), [])


def replay(
    settings: Settings, session: Session, mode: Mode, program: Sequence[str], seal: Seal, *, bundle: bool
) -> Ended:
    run = Replay(http_only(session), settings, warn, mode, bundle=bundle)
    upstreams = _captured(run, proxy_routes.recorded(session.events))
    upstreams = [upstream for upstream in upstreams if run.trust.allows_variable(upstream.variable)]
    keys = proxy_routes.placeholder_keys(session.events, upstreams)
    keys = {name: key for name, key in keys.items() if run.trust.allows_variable(name) and not os.environ.get(name)}
    run.redactor.learn_environment(keys)

    def watch(child: subprocess.Popen[bytes]) -> None:
        """A program that catches every error and tries again would never end."""
        timer = threading.Timer(_SECONDS_TO_UNWIND, child.kill)
        timer.daemon = True
        with run.gate.lock:
            if run.stopped:
                timer.start()
            else:
                run.on_stop.append(timer.start)

    with Proxy(upstreams, lambda _: run) as proxy, _environment(run, proxy, keys) as environment, seal.around(run):
        child = process.start(program, environment, seal)
        watch(child)
        status = process.wait(child)
    outcome = run.finish(compare_ending=False)
    outcome.replayed = session.manifest
    return Ended(status, outcome, [])


def _captured(run: Run, upstreams: Sequence[Upstream]) -> list[Upstream]:
    """A host that is passed through keeps its own address, and the proxy never sees its calls."""
    return [upstream for upstream in upstreams if not passes_through(Port.main(run), upstream.url)]


@contextmanager
def _environment(run: Run, proxy: Proxy, keys: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """The program's variables. The file of certificates that they name is deleted when the block is left."""
    environment = {**os.environ, **keys, **proxy.environ}
    set_here = {name.lower() for name, value in os.environ.items() if value}
    exempt = [*filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY")])]
    # Plain HTTP still goes to the network's own proxy, which cannot reach this machine's loopback.
    has_own = bool(set_here & {"http_proxy", "all_proxy"})
    if has_own and exempt != ["*"]:
        exempt.append("127.0.0.1")
    with ExitStack() as stack:
        if authority := _authority(run):
            url = proxy.open_tunnels(Tunnels(authority, warn))
            environment |= stack.enter_context(authority.trusted(os.environ))
            environment |= {"HTTPS_PROXY": url, "https_proxy": url, "NODE_USE_ENV_PROXY": "1"}
            # retape heeds the user's exemptions when it forwards a call. For the program they would be a way round.
            exempt = exempt if has_own else []
            if not set_here & {"https_proxy", "all_proxy"}:
                # A host that is passed through is best reached directly, since then any protocol works.
                exempt += [host for host in run.trust.pass_through if _HOST.fullmatch(host)]
        environment = {name: value for name, value in environment.items() if name.lower() != "no_proxy"}
        yield environment | dict.fromkeys(("no_proxy", "NO_PROXY") if exempt else (), ",".join(exempt))


def _authority(run: Run) -> Authority | None:
    # When format 1 was recorded, a call to a fixed address was live, and so it stays.
    if run.manifest.format_version == 1:
        return None
    try:
        return Authority()
    except ImportError:
        warn("HTTPS_PROXY is not served, only base URLs. To serve it, run in retape's folder: pip install '.[https]'")
        return None
