"""Lists the seams, installs them, and connects a new run to them."""

import sys
from _thread import RLock
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from retape.engine import port
from retape.engine.port import Port
from retape.seams import greenlets, patching, selecting, stdio, tracebacks
from retape.seams.concurrency import signal_handlers, threads
from retape.seams.files import watch
from retape.seams.net import guard, native
from retape.seams.process import children
from retape.seams.readings import clock, entropy, environment, identity, wall_clock

# A library, and the seam that is loaded if the program imports it.
ON_IMPORT = {
    "asyncio": "concurrency.tasks",
    "uvloop": "concurrency.tasks",
    "concurrent.futures.thread": "concurrency.pools",
    "anyio._backends._asyncio": "concurrency.anyio_threads",
    "gevent.events": "greenlets",
    "eventlet.patcher": "greenlets",
    "subprocess": "process.processes",
    "logging": "tracebacks",
    "ptyprocess.ptyprocess": "process.terminals",
    "pdb": "debugger",
    "opentelemetry.sdk.trace": "net.spans",
    "opentelemetry.sdk.trace.export": "net.spans",
    "agents.tracing.processors": "net.spans",
    "langsmith.client": "net.spans",
    "httpx2": "net.http.httpx",
    "httpx": "net.http.httpx",
    "urllib3": "net.http.urllib3",
    "urllib.request": "net.http.urllib",
    "aiohttp": "net.http.aiohttp",
    "botocore.session": "readings.aws",
    "google.auth._default": "readings.google",
    "google.auth._service_account_info": "readings.google",
}
_SOCKETS = {"socket": "hooks", "ssl": "hooks", "asyncio": "loops", "uvloop": "loops", "anyio.streams.tls": "anyio_tls"}
# By the name of one of Python's audit events.
_AUDITED = guard.HANDLERS | watch.HANDLERS

_lock = RLock()
_installed = False


def _audit(event: str, args: Any) -> None:
    if event in _AUDITED:
        _AUDITED[event](event, args)


def install() -> None:
    global _installed
    with _lock, port.unrecorded():
        if _installed:
            return
        _installed = True
        readings = (clock, entropy, environment, identity)
        for seam in (*readings, threads, signal_handlers, selecting, stdio, children, native):
            seam.install()
        sys.addaudithook(_audit)
        # First, so that a seam which answers a connection is asked before this refuses it.
        patching.seam_for("uvloop", "net.uvloop_guard")
        for library, name in ON_IMPORT.items():
            patching.seam_for(library, name)
        for library, name in _SOCKETS.items():
            patching.seam_for(library, f"net.sockets.{name}")
        patching.rebind()


class _Unpatched(port.Local):
    def finish(self) -> None:
        if patching.missing:
            self.main.warn(
                f"This version of retape cannot hook {', '.join(dict.fromkeys(patching.missing))}. What goes through "
                "there is neither recorded nor replayed. Update retape, or install an earlier version of that library."
            )


def attach(main: Port, scratch: str | None = None) -> Callable[[], None]:
    """Prepare the process for a run. Returns a function that undoes that. Only the command gives a `scratch` folder."""
    install()
    capture = main.manifest.capture
    with _lock, port.unrecorded(), ExitStack() as undo:
        wall_clock.check()
        undo.enter_context(wall_clock.Traveller())
        main.local(_Unpatched)
        main.local(tracebacks.HiddenTracebacks)
        greenlets.attach(main)
        watch.attach(main, scratch)
        if scratch is None:
            from retape.seams.net import older_connections

            older_connections.install()
        if specs := [spec for spec in (*capture.tools, *capture.pass_through, *main.trust.pass_through) if ":" in spec]:
            from retape.seams.tools import named_tools

            named_tools.install(main, specs)
        patching.rebind()
        stdio.attach(main)
        children.attach(main)
        undo.callback(environment.attach(main))
        return undo.pop_all().close
