"""What the command tells the program's process, and what it hears back, through files in a private folder."""

import os
from typing import Literal

import msgspec

from retape.engine.outcome import Outcome
from retape.engine.settings import Settings
from retape.model.manifest import Manifest

JOB_VARIABLE = "RETAPE_JOB"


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
    break_at: int | None = None
    break_on_divergence: bool = False


class Result(msgspec.Struct, kw_only=True):
    outcome: Outcome = msgspec.field(default_factory=Outcome)
    # Why the run could not begin.
    error: str | None = None


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.job = os.path.join(path, "job")
        # Made by the first Python process, which is the program. Any later one is guarded.
        self.claim = os.path.join(path, "claim")
        self.notes = os.path.join(path, "notes")
        self.result = os.path.join(path, "result")
        self.missing = os.path.join(path, "missing")


def write(path: str, content: Job | Result) -> None:
    with open(path, "wb") as file:
        file.write(msgspec.json.encode(content))


def read_job(folder: Folder) -> Job:
    with open(folder.job, "rb") as file:
        return msgspec.json.decode(file.read(), type=Job)


def read_result(folder: Folder) -> Result | None:
    try:
        with open(folder.result, "rb") as file:
            return msgspec.json.decode(file.read(), type=Result)
    except (OSError, msgspec.DecodeError):
        return None
