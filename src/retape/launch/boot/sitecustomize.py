"""Python imports this before the program, because `retape record` puts its folder on PYTHONPATH.

It has to run on any Python, with or without retape, so that it can say what is missing.
"""

import gc
import os
import sys

# Python programs that only start the real one.
_LAUNCHERS = ("poetry", "pipenv", "pdm", "hatch", "tox", "nox", "conda", "uv", "pipx", "pip", "retape")


def _leave_path() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = this


def _record_entries() -> None:
    """A server may run other Pythons, which lack retape. The command tells the user if none had the entry."""
    if os.environ.get("RETAPE_ENTRIES"):
        try:
            decorators = __import__("retape.entries.decorators", fromlist=["start"])
        except (ImportError, SyntaxError):
            return
        decorators.start()


def _start() -> None:
    words = [word for word in getattr(sys, "orig_argv", [])[1:] if not word.startswith("-")]
    job = os.environ.get("RETAPE_JOB")
    if words and os.path.basename(words[0]) in _LAUNCHERS:
        return
    if not (job or os.environ.get("RETAPE_GUARD")):
        _record_entries()
        return
    collecting = gc.isenabled()
    gc.disable()
    try:
        program = __import__("retape.launch.program", fromlist=["start"])
    except (ImportError, SyntaxError) as error:
        if job:
            with open(os.path.join(job, "missing"), "w") as file:
                file.write(sys.executable + "\n" + str(error))
        os._exit(2)
    program.start()
    # retape's modules and the session last as long as the program, whose collections need not go through them.
    gc.freeze()
    if collecting:
        gc.enable()


_leave_path()
_start()
