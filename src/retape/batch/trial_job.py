"""One trial as a job. It runs in a runner process."""

import time

import msgspec

from retape.launch.job import Job
from retape.launch.rerun import rerun
from retape.launch.runner import confined
from retape.model.manifest import Manifest
from retape.model.trials import Tried


class TrialResult(msgspec.Struct):
    """With no `tried`, the replay diverged before anything was changed, and `divergence` is the report of that."""

    tried: Tried | None
    seconds: float
    divergence: str = ""
    unsealed: str | None = None


class TrialJob(msgspec.Struct, kw_only=True):
    job: Job
    manifest: Manifest
    program: tuple[str, ...]
    prefix: tuple[str, ...] = ()
    # What to call the session in a command.
    label: str
    timeout: float

    def __call__(self) -> TrialResult:
        began = time.monotonic()
        with confined(self.timeout) as program:
            outcome = rerun(self.job, self.manifest, self.program, self.prefix)
        seconds = time.monotonic() - began
        if program.timed_out:
            why = f"the program did not end within {self.timeout:.0f} s"
            if self.job.baseline is None:
                return TrialResult(None, seconds, f"{why.capitalize()}. Allow more with --timeout.")
            return TrialResult(Tried("hung", why), seconds)
        if not outcome.ok:
            return TrialResult(None, seconds, outcome.report(self.label))
        return TrialResult(outcome.trial, seconds, unsealed=outcome.unsealed)
