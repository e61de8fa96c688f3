"""How retape gets into a new Python process: a `sitecustomize` on its path, and a variable that says what to do."""

import os

FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "launch", "boot")
JOB_VARIABLE = "RETAPE_JOB"
GUARD_VARIABLE = "RETAPE_GUARD"
# What to record, for every process of `retape record --entry`.
ENTRIES_VARIABLE = "RETAPE_ENTRIES"
# The folder that takes a replay's writes.
SCRATCH_VARIABLE = "RETAPE_SCRATCH"


def hash_seed() -> str | None:
    seed = os.environ.get("PYTHONHASHSEED", "")
    return seed if seed.isdigit() else None


def python_path() -> str:
    return os.pathsep.join(filter(None, (FOLDER, os.environ.get("PYTHONPATH"))))


def leave_python_path() -> None:
    """Take any installation's boot folder off PYTHONPATH, so that the program finds it as the user set it."""
    entries = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
    if any(rest := [entry for entry in entries if entry.split(os.sep)[-3:] != FOLDER.split(os.sep)[-3:]]):
        os.environ["PYTHONPATH"] = os.pathsep.join(rest)
