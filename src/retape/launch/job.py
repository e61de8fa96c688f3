"""What the command tells the program's process, and what it hears back."""

from contextlib import suppress
from typing import Literal

import msgspec

from retape.base import system
from retape.base.settings import Settings
from retape.engine.runtime.outcome import Outcome
from retape.launch.folder import Folder
from retape.model.manifest import Manifest
from retape.model.trials import Baseline, Variation


class Imports(msgspec.Struct, kw_only=True):
    """What a replay had imported at its end, the variables that it read, and its Python's command line."""

    libraries: list[str]
    own: list[str]
    variables: dict[str, str]
    arguments: list[str]


class Job(msgspec.Struct, kw_only=True):
    action: Literal["record", "strict", "lenient", "accept", "fork"]
    settings: Settings
    store: str
    # The session to replay: its id, or a bundle's path.
    session: str | None = None
    bundle: str | None = None
    # The session to write.
    manifest: Manifest | None = None
    at: int | None = None
    result: str | None = None
    keep_tools: bool = False
    on_miss: Literal["stop", "live", "nearest"] = "stop"
    changes: tuple[str, ...] = ()
    sealed: bool = False
    # In dollars, with the file that counts what has been spent.
    budget: tuple[float, str] | None = None
    # These make a strict replay a trial. A fork goes live at its variation.
    variation: Variation | None = None
    baseline: Baseline | None = None
    break_at: int | None = None
    break_on_divergence: bool = False
    lists_imports: bool = False
    # For a warm process: what to import, and the socket by which it is given jobs.
    preload: tuple[Imports, int] | None = None


class Result(msgspec.Struct, kw_only=True):
    outcome: Outcome = msgspec.field(default_factory=Outcome)
    # Why the run could not begin.
    error: str | None = None
    imports: Imports | None = None


def read_job(folder: Folder) -> Job:
    with open(folder.job, "rb") as file:
        system.lock(file.fileno(), shared=True)
        return msgspec.json.decode(file.read(), type=Job)


def blank_out_store(folder: Folder, job: Job) -> None:
    """Its URL may hold a password, and the folder stays behind if the command is killed."""
    with open(folder.job, "r+b") as file:
        system.lock(file.fileno())
        file.write(msgspec.json.encode(Job(action=job.action, settings=Settings(), store="")))
        file.truncate()


def write_result(folder: Folder, result: Result) -> None:
    with suppress(OSError), open(folder.result, "wb") as file:
        file.write(msgspec.json.encode(result))


def read_result(folder: Folder) -> Result | None:
    try:
        with open(folder.result, "rb") as file:
            return msgspec.json.decode(file.read(), type=Result)
    except (OSError, msgspec.DecodeError):
        return None
