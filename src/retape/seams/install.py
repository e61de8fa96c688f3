"""The list of seams, and what ties a run to the process for as long as it is open."""

from _thread import RLock, get_ident
from collections.abc import Callable

from retape.engine.run import Run
from retape.engine.runtime import lanes
from retape.seams import audit, patching, stdio
from retape.seams.concurrency import threads
from retape.seams.net import native
from retape.seams.process import children
from retape.seams.readings import clock, entropy, environment

# A library, and the seam that is loaded if the program imports it.
ON_IMPORT = {
    "asyncio": "concurrency.tasks",
    "uvloop": "concurrency.tasks",
    "concurrent.futures.thread": "concurrency.pools",
    "anyio._backends._asyncio": "concurrency.anyio_threads",
    "subprocess": "process.processes",
    "pdb": "debugger",
    "httpx2": "net.http.httpx",
    "httpx": "net.http.httpx",
    "urllib3": "net.http.urllib3",
    "urllib.request": "net.http.urllib",
    "aiohttp": "net.http.aiohttp",
}

_lock = RLock()
_installed = False


def install() -> None:
    global _installed
    with _lock, lanes.unrecorded():
        if _installed:
            return
        _installed = True
        for seam in (clock, entropy, threads, environment, stdio, audit, children, native):
            seam.install()
        for library, name in ON_IMPORT.items():
            patching.seam_for(library, name)
        patching.rebind()


def attach(run: Run) -> Callable[[], None]:
    """Make the calling code the run's main lane. Returns what undoes the run's changes to the process."""
    install()
    with _lock, lanes.unrecorded():
        if run.capture.files:
            from retape.seams.files import data_files

            data_files.install()
        if specs := [spec for spec in (*run.capture.tools, *run.pass_through_names) if ":" in spec]:
            from retape.seams.tools import named_tools

            named_tools.install(run, specs)
        patching.rebind()
        stdio.attach(run)
        children.attach(run)
        undo = environment.attach(run)
    run.main.thread = get_ident()
    run.gate.adopt()
    if run.replayer is not None:
        run.replayer.watch_for_end()
    return undo
