"""`retape replay --all`: hands each session to a worker, and reports on them together.

Only this process writes to the store's log of replays, so a job that a cluster runs twice still counts once.
"""

import os
import shlex
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from queue import Empty, SimpleQueue

import msgspec

from retape.base import machine
from retape.base.terminal import say
from retape.batch import report
from retape.batch.picking import Selection, pick
from retape.batch.replay_job import ReplayJob
from retape.batch.tally import Picked, Result, Tally
from retape.batch.workers import Processes, Workers, WorkersLost
from retape.cli.filtering import indexing
from retape.cli.progress import Show, progress
from retape.engine import opening
from retape.engine.runtime.outcome import Outcome
from retape.launch.entries import program_of
from retape.launch.job import Job
from retape.launch.process import STOPPING, handling
from retape.launch.rerun import isolation
from retape.model.errors import InvalidInput, RetapeError, StoreError
from retape.model.frozen import printable
from retape.model.manifest import Manifest
from retape.model.redaction import Redactor
from retape.store.bundle import replacing
from retape.store.filters import Filters
from retape.store.store import Store

_POLL_SECONDS = 0.2
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")

# A session that is to run: its index, its manifest and its command.
Chosen = tuple[int, Manifest, tuple[str, ...]]

_hash_file = lru_cache(1000)(machine.hash_file)


@dataclass(kw_only=True, repr=False)
class Batch:
    """`job` is that of every session, but for its id. `flags` are the words that replay one of them in the same way."""

    store: Store
    job: Job
    typed: Sequence[str]
    flags: Sequence[str]
    isolate: bool
    timeout: float
    jobs: int | None
    cluster: str | None
    worker_dir: str | None
    doing = "Replaying"

    def run(self, session: str | None, filters: Filters | None, json: str | None, junit: str | None) -> int:
        """Without filters, the batch is that one session. Returns the exit code."""
        files = [(path, form) for path, form in ((json, report.as_json), (junit, report.as_junit)) if path is not None]
        if len({os.path.abspath(path) for path, _ in files}) < len(files):
            raise InvalidInput("--report and --junit name the same file")
        for path, _ in files:
            check_writable(path)
        if self.isolate and self.cluster is None:
            isolation()
        selection = self._select(session, filters)
        with closing(Tally(selection.picked)) as tally:
            signals = self._replay(tally, self._jobs(selection, tally))
            tally.conclude()
            try:
                for path, form in files:
                    with replacing(path) as file:
                        file.writelines(form(tally, self._again))
            finally:
                self._tell(tally)
            return 128 + signals[0] if signals and tally.stopped else tally.exit_code

    def _select(self, session: str | None, filters: Filters | None) -> Selection:
        if filters is None:
            one = self.store.manifest(session)
            return Selection([Picked(one.id, one.name, one.event_count)], {})
        with indexing() as show:
            return pick(self.store, filters, show)

    def _jobs(self, selection: Selection, tally: Tally) -> Iterator[Chosen]:
        """Each session to run, with its command. One that gets no job gets its result at once."""
        for index, session in enumerate(selection.picked):
            try:
                manifest = self.store.manifest(session.id)
            except StoreError:
                raise
            except RetapeError as error:
                tally.add(index, self._unless_deleted(session.id, Result("error", str(error))))
                continue
            if reason := self._why_not(manifest, accepted=manifest.id in selection.accepted):
                tally.add(index, Result("skipped", reason, accepted=selection.accepted.get(manifest.id)))
                continue
            try:
                program = tuple(program_of(manifest, self.job.settings, self.typed))
            except InvalidInput as refusal:
                tally.add(index, Result("skipped", str(refusal)))
                continue
            yield index, manifest, program

    def _job(self, manifest: Manifest, program: tuple[str, ...]) -> ReplayJob:
        return ReplayJob(
            job=msgspec.structs.replace(self.job, session=manifest.id),
            manifest=manifest,
            program=program,
            isolate=self.isolate,
            timeout=self.timeout,
            files=_code_in(program) if self.cluster else {},
        )

    def _limited(self, job: ReplayJob, room: int) -> ReplayJob:
        """The job as it is submitted, when the workers have room for so many more."""
        return job

    def _why_not(self, manifest: Manifest, *, accepted: bool) -> str | None:
        if manifest.state == "recording":
            return "still being recorded"
        if accepted:
            return "replaced by a newer session, which holds its accepted changes"
        if manifest.capture.proxy and (self.isolate or self.job.action == "accept"):
            return "recorded by proxy, which replays without --accept and --isolate"
        return None

    def _replay(self, tally: Tally, jobs: Iterator[Chosen]) -> list[int]:
        """Returns the signals that came."""
        if (first := next(jobs, None)) is None:
            return []
        with ExitStack() as stack:
            workers: Workers
            if self.cluster is None:
                workers = stack.enter_context(closing(Processes(self.jobs or 1)))
            else:
                from retape.batch.cluster import Cluster

                workers = cluster = stack.enter_context(closing(Cluster(self.cluster, self.worker_dir, self.jobs)))
                cluster.check(self._job(*first[1:]).check)
            # Signals end the batch between two results. Under nohup a hang-up is to be ignored.
            signals: list[int] = []
            heeded = [each for each in STOPPING if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN]
            with handling(heeded, signals.append), progress(self.doing, "Finished {} sessions.") as show:
                try:
                    self._drive(workers, chain([first], jobs), tally, show, signals)
                except RetapeError as error:
                    tally.stopped = str(error)
                if signals and tally.counts["unfinished"]:
                    tally.stopped = f"interrupted by {signal.Signals(signals[0]).name}"
                # Still deaf to signals, so that a second Ctrl-C costs no report.
                stack.close()
        return signals

    def _drive(self, workers: Workers, jobs: Iterator[Chosen], tally: Tally, show: Show, signals: list[int]) -> None:
        running: dict[Future[Result], tuple[int, Manifest]] = {}
        ended: SimpleQueue[Future[Result]] = SimpleQueue()
        counts, total = tally.counts, len(tally.picked)
        while not signals:
            for index, manifest, program in islice(jobs, max(workers.room - len(running), 0)):
                future = workers.submit(self._limited(self._job(manifest, program), workers.room - len(running)))
                running[future] = index, manifest
                future.add_done_callback(ended.put)
            failed = counts["diverged"] + counts["timeout"] + counts["error"]
            show(total - counts["unfinished"], total, f"{failed:,} failed." * bool(failed))
            if not running:
                return
            with suppress(Empty):
                future = ended.get(timeout=_POLL_SECONDS)
                self._note(tally, *running.pop(future), future)

    def _note(self, tally: Tally, index: int, manifest: Manifest, future: Future[Result]) -> None:
        try:
            result = future.result()
        except WorkersLost:
            raise
        except RetapeError as error:
            result = Result("error", str(error))
        tally.add(index, self._unless_deleted(manifest.id, result) if result.status == "error" else result)
        self._ended(manifest, result)

    def _ended(self, manifest: Manifest, result: Result) -> None:
        if result.status == "error":
            return
        found = [failure.divergence for failure in result.failures]
        with suppress(RetapeError):
            opening.log_replay(self.store, Outcome(replayed=manifest, divergences=found))

    def _unless_deleted(self, session_id: str, error: Result) -> Result:
        """A shared store may be pruned at any time."""
        return error if session_id in self.store else Result("skipped", "deleted since the batch began")

    def _again(self, session_id: str) -> str:
        return printable(shlex.join(["retape", "replay", session_id, *self.flags]))

    def _tell(self, tally: Tally) -> None:
        for text in report.findings(tally, self._again):
            say(text, "red")
        for text in report.reasons(tally, "error"):
            say(text, "red")
        for text in report.reasons(tally, "skipped"):
            say(text, "yellow")
        for text in report.remarks(tally):
            say(text, "yellow")
        if tally.stopped:
            say(f"Stopped early: {tally.stopped}", "red")
        say(report.totals(tally), "red" if tally.exit_code else "green")


def flags_for(job: Job, typed: Sequence[str], given: Sequence[tuple[str, str | bool | None]]) -> list[str]:
    """Options as the words of a command line, fit to be printed."""
    words = [word for flag, value in given if value for word in ((flag,) if value is True else (flag, str(value)))]
    redactor = Redactor(job.settings.redaction)
    redactor.learn_environment(os.environ)
    return [*words, "--", *redactor.command(typed)] if typed else words


def _code_in(program: Sequence[str]) -> dict[str, str]:
    """The project's scripts that a command names. Other files may be its output, or each machine's own."""
    names = [word for word in program if word.endswith(_SCRIPTS)]
    if "-m" in program[:-1]:
        module = program[program.index("-m") + 1].replace(".", os.sep)
        names += [f"{module}.py", os.path.join(module, "__main__.py")]
    inside = (name for name in names if os.path.abspath(name).startswith(os.path.join(os.getcwd(), "")))
    return {name: found for name in inside if (found := _hash_file(name))}


def check_writable(path: str) -> None:
    """A report is written last, which is late to learn that it cannot be."""
    folder = os.path.dirname(os.path.abspath(path))
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if not path or os.path.isdir(path) or not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise InvalidInput(f"cannot write {path}: it has to be a file in a folder that you can write to")
