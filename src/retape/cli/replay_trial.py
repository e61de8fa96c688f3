"""`retape replay --fault` and `--order`: one trial, with the terminal to itself."""

from collections.abc import Sequence
from contextlib import closing

from msgspec.structs import replace

from retape.base.terminal import say
from retape.batch.trial_job import TrialJob
from retape.batch.workers import Processes
from retape.engine.runtime.outcome import Outcome, describe_unsealed
from retape.engine.trial.plan import Plan
from retape.launch.job import Job
from retape.launch.rerun import rerun
from retape.model.errors import RetapeError
from retape.model.manifest import Session
from retape.model.trials import OUTCOME_WIDTH, Variation, indented


def replay_trial(
    job: Job, session: Session, program: Sequence[str], prefix: Sequence[str], label: str, timeout: float
) -> Outcome:
    """The session is first replayed as it is, unseen, so that the trial is blamed only for what it changes."""
    plan, variation, manifest = Plan(session), job.variation or Variation(), session.manifest
    plan.check(variation)
    plain = replace(job, variation=Variation(), break_at=None, break_on_divergence=False)
    with closing(Processes(1)) as workers:
        unchanged = TrialJob(
            job=plain, manifest=manifest, program=tuple(program), prefix=tuple(prefix), label=label, timeout=timeout
        )
        first = workers.submit(unchanged).result()
    if first.tried is None:
        raise RetapeError(f"session {label} does not replay as it is, so it gets no trial.\n\n{first.divergence}")
    outcome = rerun(replace(job, baseline=first.tried.baseline), manifest, program, prefix)
    if not outcome.ok or (tried := outcome.trial) is None:
        say(outcome.report(label), "red")
        return outcome
    plan.tried[variation] = tried
    result = plan.result(variation)
    lines = [result.summary, result.detail, describe_unsealed(outcome.unsealed).strip()]
    colour = "red" if tried.is_finding else "green" if tried.outcome == "same" else "yellow"
    say(tried.outcome.ljust(OUTCOME_WIDTH) + indented(lines), colour)
    return outcome
