"""One session of a batch, as a job. It runs in a runner process, on this machine or on a cluster's worker."""

import os
import re
import time
from functools import cache

import msgspec

from retape.base import machine
from retape.batch import causes
from retape.batch.tally import Failure, Result
from retape.engine.runtime.outcome import ENDED_DIFFERENTLY, Divergence, Outcome, divergence
from retape.launch.job import Job
from retape.launch.rerun import isolation, open_store, rerun
from retape.launch.runner import confined
from retape.model import store_passwords
from retape.model.compare import Comparer
from retape.model.errors import InvalidInput, RetapeError
from retape.model.excerpt import one_line
from retape.model.manifest import Manifest
from retape.model.redaction import Redactor

_MOST_CAUSES = 20
# Less than is captured, so that a secret that the capture cut in two is left out.
_OUTPUT_KEPT = 8000

# Python's only words, when the program is not where its command says.
_NOT_FOUND = re.compile(r"\A\S*python\S*: ((?:can't open file|No module named) .*)\n\Z")

_isolation = cache(isolation)


class ReplayJob(msgspec.Struct, kw_only=True):
    """`files` has the hash of each script that the command names, as it is where the batch was started."""

    job: Job
    manifest: Manifest
    program: tuple[str, ...]
    isolate: bool
    timeout: float
    files: dict[str, str] = {}

    def check(self) -> None:
        """Refuses unless this machine has the store and the code."""
        self._check_files()
        if self.isolate:
            _isolation()
        try:
            with open_store(self.job) as store:
                store.manifest(self.manifest.id)
        except RetapeError as error:
            remedy = "Workers need the same store, such as a postgresql:// URL that they can reach."
            raise InvalidInput(f"it cannot read the store. {remedy} It says: {error}") from None

    def _check_files(self) -> None:
        for path, expected in self.files.items():
            if (found := machine.hash_file(path)) != expected:
                what = "lacks" if found is None else "has another version of"
                raise InvalidInput(f"the worker {what} {os.path.abspath(path)}. Give it the code that is here.")

    def __call__(self) -> Result:
        self._check_files()
        prefix, began = _isolation() if self.isolate else (), time.monotonic()
        outcome, reason = Outcome(), None
        with confined(self.timeout) as program:
            try:
                outcome = rerun(self.job, self.manifest, self.program, prefix)
            except RetapeError as error:
                reason = str(error)
        result = Result("passed", reason, round(time.monotonic() - began, 3), unsealed=outcome.unsealed)
        if outcome.ok and not reason and not program.timed_out:
            result.notices, result.accepted = outcome.notices, outcome.recorded.id if outcome.recorded else None
            return result
        output = self._redacted(program.output.decode(errors="replace"))
        result.output = output[-_OUTPUT_KEPT:]
        if program.timed_out:
            result.status, result.reason = "timeout", f"the replay did not end within {self.timeout:g} s"
            found = divergence("event_missing", [], detail=f"{result.reason}. Allow more with --timeout.")
            result.failures = [Failure(causes.of_divergence(found, str), result.reason, found)]
        elif reason or (reason := "".join(_NOT_FOUND.findall(output))):
            result.status, result.reason = "error", reason
        else:
            result.status, result.notices = "diverged", outcome.hints
            result.failures = self._failures(outcome.divergences, causes.crash_in(output))
        return result

    def _last_words(self, output: bytes) -> str:
        return self._redacted(output.decode(errors="replace"))[-_OUTPUT_KEPT:]

    def _redacted(self, text: str) -> str:
        store_passwords.remember(self.job.store)
        redactor = Redactor(self.job.settings.redaction)
        redactor.learn_environment(os.environ)
        return redactor.text(text)

    def _failures(self, divergences: list[Divergence], crash: causes.Crash | None) -> list[Failure]:
        neutral = Comparer([self.manifest.environment.paths, machine.paths()]).neutral
        # A program that failed while it was recorded may just be doing so again.
        if crash and (self.manifest.error or "").partition(":")[0] == crash.type.rpartition(".")[2]:
            crash = None
        failures: dict[bytes, Failure] = {}
        # A lenient replay meets one edit again in each later request, and a long prompt takes a while to compare.
        distinct: dict[object, Divergence] = {}
        for found in divergences:
            distinct.setdefault((found.path, found.excerpt or id(found)), found)
        for found in distinct.values():
            # A reading that was made up may explain a divergence, but is none itself.
            if found.code == "nondeterministic_underflow" and found.seq is None and failures:
                continue
            if crash and (found.code == "event_missing" or found.detail == ENDED_DIFFERENTLY):
                where = crash.where.removeprefix(os.getcwd() + os.sep)
                summary = one_line(f"the program raised at {where}: {crash.type}{crash.message}", 300)
                failure = Failure(causes.of_crash(crash), summary, found)
            else:
                failure = Failure(causes.of_divergence(found, neutral), _summary(found), found)
            failures.setdefault(failure.cause.key, failure)
            if len(failures) == _MOST_CAUSES:
                break
        return list(failures.values())


def _summary(found: Divergence) -> str:
    if found.excerpt is None:
        return one_line(found.detail.partition("\n")[0] or found.code, 300)
    return f"{one_line(found.path or found.code)} is now {one_line(found.excerpt[1], 200)}"
