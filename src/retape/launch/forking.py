"""Forks one session in a process of its own. One fork and a batch both come here."""

from collections.abc import Sequence

from retape.engine.runtime.outcome import Outcome
from retape.launch.job import Job
from retape.launch.launcher import Ended, launch
from retape.launch.seal.keeper import Seal
from retape.model.manifest import Manifest


def fork(job: Job, parent: Manifest, program: Sequence[str]) -> tuple[Ended, Outcome]:
    """The outcome is empty if the program died before it could give one."""
    seal = Seal(parent, job.settings, bundle=job.bundle is not None)
    seal.enforce |= job.sealed
    ended = launch(job, program, hash_seed=parent.environment.hash_seed, seal=seal)
    outcome = ended.outcome or Outcome()
    seal.report(outcome)
    return ended, outcome
