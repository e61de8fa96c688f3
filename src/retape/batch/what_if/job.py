"""One session of `fork --all`, as a job: its fork, its control, and how each compares with it.

A fork that has a result is tagged with it. A later run of the command keeps such a fork if it still replays, which
costs nothing and shows that the code has not changed since.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import msgspec
from msgspec.structs import replace

from retape.batch.picking import WHAT_IF
from retape.batch.replay_job import ReplayJob
from retape.batch.tally import Result
from retape.batch.what_if import judging, sides
from retape.batch.what_if.sides import RAN_TO_END, Reading, Side, Sides, Status
from retape.engine import opening
from retape.engine.replay import budget
from retape.engine.replay.budget import Budget, Ledger
from retape.engine.replay.plan import SECRET, is_request
from retape.engine.runtime.outcome import Divergence
from retape.launch.forking import fork
from retape.launch.job import Job
from retape.launch.launcher import amend_ending
from retape.launch.rerun import open_store, rerun
from retape.launch.runner import confined
from retape.model import effects
from retape.model.compare import Comparer
from retape.model.errors import InvalidInput, RetapeError
from retape.model.excerpt import one_line
from retape.model.manifest import Manifest, Session
from retape.store.store import Store
from retape.wire.prices import Prices

RESULT_TAG = f"{WHAT_IF}-result"
_MISSED_TAG = f"{WHAT_IF}-missed"
_KEPT: tuple[Status, ...] = (*RAN_TO_END, "stopped")


def control_key(key: str) -> str:
    return f"{key}-control"


class ForkJob(ReplayJob, kw_only=True):
    """`key` stands for the options that shape a fork. `earlier` has the ids of this session's forks, by their key."""

    key: str
    name: str | None
    control: bool
    judge: str | None
    earlier: dict[str, str]

    def check(self) -> None:
        super().check()
        if self.judge is not None:
            judging.load(self.judge)

    def __call__(self) -> Result:
        self._check_files()
        result, prices = Result("passed"), Prices(self.job.settings.prices)
        with open_store(self.job) as store, _with_ledger(self.job) as job:
            before = sides.read(store.load(self.manifest.id))
            after, forked = self._side(store, job, self.key, before, result)
            found = Sides(sides.measure(Side(), before, prices), after)
            if self.control and forked is not None and after.status in _KEPT:
                # The control asks the model from the same call on. With no change at all, that is from the first.
                starts = [event.seq for event in before.session.events if is_request(event)]
                later = [seq for seq in starts if seq >= (forked.manifest.forked_at or 0)]
                job = replace(job, changes=(), at=next(iter(later if job.changes else later or starts), None))
                found.control, control = self._side(store, job, control_key(self.key), before, result)
                found.code_changed = control is not None and _asks_otherwise(before.session, control, job)
        result.extra = msgspec.to_builtins(found)
        return result

    def _side(self, store: Store, job: Job, key: str, before: Reading, result: Result) -> tuple[Side, Session | None]:
        side = self._reused(store, key) or self._forked(store, job, key, result)
        if side.id is None:
            return side, None
        session, prices = store.load(side.id), Prices(job.settings.prices)
        sides.measure(side, after := sides.read(session), prices)
        own = session.events[session.manifest.forked_at :]
        side.live_calls = sum(map(is_request, own))
        if not side.reused:
            side.spent_usd = prices.of_session(own)
            if side.status in RAN_TO_END and (failure := _model_failure(session)):
                side.status, side.reason = "error", failure
            if side.status in _KEPT:
                tags = {RESULT_TAG: side.status} | ({_MISSED_TAG: str(side.missed)} if side.missed else {})
                store.amend(side.id or "", tags=session.manifest.tags | tags, notes=side.reason or "")
        if side.status in _KEPT:
            sides.compare(side, before, after)
        if side.status in RAN_TO_END and self.judge is not None:
            try:
                side.judge = judging.score(self.judge, before.session, session)
            except InvalidInput as error:
                side.judge_error = self._redacted(str(error))
        return side, session

    def _reused(self, store: Store, key: str) -> Side | None:
        if key not in self.earlier:
            return None
        with suppress(RetapeError, ValueError, StopIteration), confined(self.timeout) as program:
            manifest = store.manifest(self.earlier[key])
            status = next(one for one in _KEPT if one == manifest.tags.get(RESULT_TAG))
            job = Job(action="strict", settings=self.job.settings, store=self.job.store, session=manifest.id)
            if rerun(job, manifest, self.program).ok and not program.timed_out:
                missed = int(manifest.tags.get(_MISSED_TAG, 0))
                return Side(id=manifest.id, status=status, reason=manifest.notes or None, missed=missed, reused=True)
        return None

    def _forked(self, store: Store, job: Job, key: str, result: Result) -> Side:
        if job.budget is not None:
            with closing(Ledger(Budget(*job.budget), Prices({}))) as ledger:
                if why := ledger.refusal():
                    return Side(status="unfinished", reason=why)
        new = opening.new_manifest(job.settings, name=self.name, command=self.program)
        new = new.with_(tags=new.tags | {WHAT_IF: key})
        with confined(self.timeout) as program:
            ended, outcome = fork(replace(job, manifest=new), self.manifest, self.program)
        stored = amend_ending(store, new, ended) if new.id in store else None
        side = Side(id=stored.id if stored else None, missed=len(outcome.missed))
        if program.timed_out:
            side.status, side.reason = "timeout", f"the fork did not end within {self.timeout:g} s"
        elif outcome.divergences:
            side.status, side.reason = _stop(outcome.divergences[0])
        elif stored is None or stored.state != "complete":
            side.status, side.reason = "error", f"the program died with status {ended.status}, or was interrupted"
        elif stored.failed and _failure(stored) != _failure(self.manifest):
            side.status, side.reason = "failed", _failure(stored)
        result.unsealed = result.unsealed or outcome.unsealed
        if side.status != "finished" and not result.output:
            result.output = self._last_words(program.output)
        return side


@contextmanager
def _with_ledger(job: Job) -> Iterator[Job]:
    """A cluster's workers share no file, so there each job has a part of the budget to itself."""
    if job.budget is None or job.budget[1]:
        yield job
        return
    with tempfile.TemporaryDirectory(prefix="retape-") as folder:
        yield replace(job, budget=(job.budget[0], os.path.join(folder, "spent")))


def _stop(found: Divergence) -> tuple[Status, str]:
    reason = one_line(found.detail.partition("\n")[0], 400)
    if found.type == budget.SPENT:
        return "unfinished", reason
    return "error" if found.type == SECRET else "stopped", reason


def _failure(manifest: Manifest) -> str:
    return f"the program raises {manifest.error}" if manifest.error else f"the program exits with {manifest.exit_code}"


def _model_failure(fork: Session) -> str | None:
    """If the provider failed its last call, the fork says nothing about the change."""
    for event in reversed(fork.events[fork.manifest.forked_at :]):
        if event.type == "llm:error":
            return one_line(f"a model call failed: {event.payload['error'].get('class')}", 300)
        if event.type == "llm:open":
            status = event.payload["status"]
            said = (one.payload.get("provider_error") for one in fork.events if one.caused_by == event.caused_by)
            why = f"a model call failed with HTTP {status}: {next(filter(None, said), '')}".removesuffix(": ")
            return one_line(why, 300) if status >= 400 else None
    return None


def _asks_otherwise(parent: Session, control: Session, job: Job) -> bool:
    """Whether the control's first live request is one that the session does not hold."""
    first = next(filter(is_request, control.events[control.manifest.forked_at :]), None)
    comparer = Comparer((each.manifest.environment.paths for each in (parent, control)), job.settings.ignore)
    recorded = (effects.compared(event.payload) for event in parent.events if is_request(event))
    return first is not None and not any(comparer.same(one, effects.compared(first.payload)) for one in recorded)
