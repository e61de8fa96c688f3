"""The list of seams, and what ties a run to the process for as long as it is open."""

from _thread import RLock, get_ident
from collections.abc import Callable

from retape.engine import lanes
from retape.engine.run import Run
from retape.seams import audit, children, clock, entropy, environment, native, patching, stdio, threads

# A library, and the seam that is loaded if the program imports it.
ON_IMPORT = {
    "asyncio": "tasks",
    "uvloop": "tasks",
    "concurrent.futures.thread": "pools",
    "anyio._backends._asyncio": "anyio_threads",
    "subprocess": "processes",
    "pdb": "debugger",
    "httpx2": "http.httpx",
    "httpx": "http.httpx",
    "urllib3": "http.urllib3",
    "urllib.request": "http.urllib",
    "aiohttp": "http.aiohttp",
}

_lock = RLock()
_installed = False


def install() -> None:
    global _installed
    with _lock, lanes.within():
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
    with _lock, lanes.within():
        if run.capture.files:
            from retape.seams import files

            files.install()
        if specs := [spec for spec in (*run.capture.tools, *run.pass_through_names) if ":" in spec]:
            from retape.seams import named_tools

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
