"""Replays one session in a process of its own, and judges how that ended. One replay and a batch both come here."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import cast

import msgspec

from retape.base import system
from retape.engine import opening
from retape.engine.runtime.outcome import ENDED_DIFFERENTLY, Mode, Outcome, child_divergence, divergence
from retape.launch import warm
from retape.launch.job import Job
from retape.launch.launcher import Ended, launch
from retape.launch.process import exit_code
from retape.launch.seal.keeper import Seal
from retape.model.compare import Difference
from retape.model.errors import InvalidInput
from retape.model.manifest import Manifest, Session
from retape.model.trials import Tried, Variation
from retape.store.location import is_url
from retape.store.store import Store

# Copying a session of this many events takes less time than the program would to import a database's driver.
_QUICK_TO_COPY = 1000


def isolation() -> list[str]:
    """The words to put before a command, to cut it off from the network."""
    if words := system.without_network():
        return words
    raise InvalidInput("--isolate needs Linux's network namespaces and `unshare`, which this system does not offer")


def rerun(job: Job, manifest: Manifest, program: Sequence[str], prefix: Sequence[str] = ()) -> Outcome:
    """`prefix` isolates the program. A damaged session raises before a line of the program has run."""
    outcome = _rerun(job, manifest, program, prefix)
    if job.settings.exact and job.variation in (None, Variation()):
        outcome.fail_on_notices()
    return outcome


def _rerun(job: Job, manifest: Manifest, program: Sequence[str], prefix: Sequence[str]) -> Outcome:
    seal = Seal(manifest, job.settings, bundle=job.bundle is not None)
    if manifest.capture.proxy:
        from retape.launch import proxied

        mode, bundle = cast(Mode, job.action), job.bundle is not None
        return _judge(manifest, proxied.replay(job.settings, _load(job), mode, program, seal, bundle=bundle), seal)

    judge = partial(_judge if job.baseline is None else _judge_trial, manifest)

    def run(job: Job) -> Outcome:
        if not prefix and warm.may_replay(job, manifest):
            return warm.replay(job, manifest, program, judge)
        ended = launch(job, program, hash_seed=manifest.environment.hash_seed, prefix=prefix, seal=seal)
        return judge(ended, seal)

    if job.bundle is None and is_url(job.store) and (prefix or manifest.event_count <= _QUICK_TO_COPY):
        with _local_copy(job) as local:
            return run(local)
    # Python verifies the session as it loads it. Any other program could do a lot before it starts one.
    if manifest.state == "recording" or not os.path.basename(program[0]).startswith("python"):
        _verify(job)
        return run(job)
    try:
        return run(job)
    except InvalidInput:
        # The program never got so far, and damage is the first thing to know of.
        _verify(job)
        raise


def open_store(job: Job) -> Store:
    return opening.open_store(job.store, job.settings, create=False)


def _verify(job: Job) -> None:
    if job.bundle is None:
        with open_store(job) as store:
            store.verify(job.session)


def _load(job: Job) -> Session:
    if job.bundle is not None:
        from retape.store.bundle import read_bundle

        return read_bundle(job.bundle)
    with open_store(job) as store:
        return store.load(job.session)


@contextmanager
def _local_copy(job: Job) -> Iterator[Job]:
    """Give the job a local store, so that it needs no network. What it saves goes to the server afterwards."""
    import tempfile

    with (
        tempfile.TemporaryDirectory(prefix="retape-") as folder,
        open_store(job) as shared,
        Store(os.path.join(folder, "store.db")) as local,
    ):
        shared.copy(job.session, to=local)
        yield msgspec.structs.replace(job, store=local.location)
        for saved in local.sessions():
            if saved.id != job.session:
                local.copy(saved.id, to=shared)


def _judge(manifest: Manifest, ended: Ended, seal: Seal) -> Outcome:
    """Add what only the parent knows: how the process ended, and what the seal refused meanwhile."""
    outcome, code = ended.outcome, exit_code(ended.status)
    if outcome is None:
        outcome = Outcome(replayed=manifest)
        if manifest.state == "complete" or code != manifest.exit_code:
            detail = f"the program died with status {code} before the replay could be checked"
            outcome.divergences.append(divergence("event_missing", [], detail=detail))
        else:
            outcome.notices.append(f"The session was interrupted, and the program died again with status {code}.")
    outcome.divergences += map(child_divergence, ended.notes)
    seal.report(outcome)
    # A cassette does not say how its program ended, and is taken to be of a run that went well.
    expected = 0 if manifest.exit_code is None and manifest.capture.by_content else manifest.exit_code
    if outcome.ok and manifest.state == "complete" and expected not in (None, code):
        if manifest.exit_code is None and manifest.format_version == 1:
            outcome.notices.append(f"The program ended with status {code}.")
            return outcome
        difference = Difference("exit_code", expected, code)
        outcome.divergences.append(
            divergence("event_payload_mismatch", [], difference, seq=manifest.event_count, detail=ENDED_DIFFERENTLY)
        )
    return outcome


def _judge_trial(manifest: Manifest, ended: Ended, seal: Seal) -> Outcome:
    """The session is known to replay as it is, so what only the parent knows is the trial's doing."""
    outcome, code = ended.outcome, exit_code(ended.status)
    if outcome is None:
        return Outcome(replayed=manifest, trial=Tried("crashed", f"the program died with status {code}"))
    if not outcome.ok or (tried := outcome.trial) is None:
        return outcome
    seal.report(outcome)
    for found in [*map(child_divergence, ended.notes), *outcome.divergences]:
        tried.add("unanswered", found.detail.partition("\n")[0])
    if manifest.exit_code not in (None, code) and tried.outcome in ("different", "same"):
        sides = f"recorded  {manifest.exit_code}\nnow       {code}"
        outcome.trial = Tried("different", "the exit code changed", sides)
    outcome.divergences, outcome.notices = [], []
    return outcome
