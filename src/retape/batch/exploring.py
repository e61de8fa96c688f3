"""Runs the trials of one session or of many. Each session is first replayed as it is, and only then gets trials."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from retape.batch.trial_job import TrialJob, TrialResult
from retape.batch.workers import Workers
from retape.engine.trial.plan import Plan, Result
from retape.model.errors import RetapeError
from retape.model.trials import Variation

_POLL_SECONDS = 0.2
# A trial usually finds out by itself that it has hung, so its timeout can leave room for a busy machine.
_SPARE_SECONDS = 60
_TIMES_AS_LONG = 10


@dataclass
class Explored:
    """What became of one session. `reason` says why it has no trials, or not all of them."""

    id: str
    label: str
    status: Literal["explored", "skipped", "diverged", "error"] = "explored"
    reason: str = ""
    planned: int = 0
    # By their places in the plan.
    trials: dict[int, Result] = field(default_factory=dict)
    unsealed: str | None = None


class Exploration:
    def __init__(self, job: TrialJob, plan: Plan, variations: Sequence[Variation], *, fixed_timeout: bool) -> None:
        self.result = Explored(job.manifest.id, job.label, planned=len(variations))
        self._job = job
        self._plan = plan
        self._variations = variations
        self._fixed_timeout = fixed_timeout

    def job_for(self, variation: Variation) -> TrialJob:
        return replace(self._job, job=replace(self._job.job, variation=variation))

    def take(self, place: int | None, variation: Variation, result: TrialResult) -> list[tuple[int, Variation]]:
        """Note the result of a job for this place in the plan, and return the jobs that follow from it.

        The replay that changes nothing has no place.
        """
        if result.tried is None:
            self.result.status, self.result.reason = "diverged", result.divergence
            return []
        if place is None:
            timeout = self._job.timeout if self._fixed_timeout else _SPARE_SECONDS + _TIMES_AS_LONG * result.seconds
            self._job = replace(self._job, job=replace(self._job.job, baseline=result.tried.baseline), timeout=timeout)
            self.result.unsealed = result.unsealed
            return list(enumerate(self._variations))
        self._plan.tried[variation], planned = result.tried, self._variations[place]
        self.result.trials[place] = self._plan.result(planned)
        smaller = self._plan.next_to_try(planned)
        return [] if smaller is None else [(place, smaller)]


def explore(workers: Workers, explorations: Iterator[Exploration], goes_on: Callable[[], bool]) -> None:
    """Fills in each one's `result`. `goes_on` is asked after every trial, and several times a second."""
    due: deque[tuple[Exploration, int | None, Variation]] = deque()
    running: dict[Future[TrialResult], tuple[Exploration, int | None, Variation]] = {}
    while goes_on():
        while len(running) < workers.room:
            if not due and (new := next(explorations, None)) is not None:
                due.append((new, None, Variation()))
            if not due:
                break
            exploration, _, variation = one = due.popleft()
            if exploration.result.status == "explored":
                running[workers.submit(exploration.job_for(variation))] = one
        if not running:
            return
        for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
            exploration, place, variation = running.pop(future)
            try:
                following = exploration.take(place, variation, future.result())
            except RetapeError as error:
                exploration.result.status, exploration.result.reason = "error", str(error)
            else:
                due.extendleft((exploration, *job) for job in reversed(following))
