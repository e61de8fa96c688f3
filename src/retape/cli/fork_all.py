"""`retape fork --all`: the batch of `replay --all`, with jobs that fork."""

import math
import os
import shlex
from collections.abc import Container, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from hashlib import sha256

import msgspec
from msgspec.structs import asdict, replace

from retape.analysis.search import find
from retape.base.terminal import say
from retape.batch import report
from retape.batch.picking import WHAT_IF, Selection
from retape.batch.replay_job import ReplayJob
from retape.batch.tally import Result, Tally
from retape.batch.what_if import judging
from retape.batch.what_if.job import RESULT_TAG, ForkJob, control_key
from retape.batch.what_if.report import Summary
from retape.batch.what_if.sides import Sides
from retape.cli.replay_all import Batch, check_writable
from retape.engine.record.late_secrets import for_sharing
from retape.engine.replay.budget import check_budget
from retape.engine.replay.plan import is_request
from retape.model.errors import Damaged, InvalidInput, RetapeError
from retape.model.event import Event
from retape.model.frozen import printable
from retape.model.manifest import Manifest
from retape.model.redaction import Redactor
from retape.store.bundle import replacing
from retape.store.filters import Filters
from retape.store.location import MEMORY
from retape.store.reading import Absent
from retape.store.store import Store
from retape.wire import changes
from retape.wire.prices import PRICED_EVENTS, Prices, total

# A page holds its sessions whole, so past this many it has only their rows.
_MOST_IN_PAGE = 200


@dataclass(kw_only=True, repr=False)
class ForkBatch(Batch):
    """`flags` are the words by which another command finds the store."""

    name: str | None
    control: bool
    judge: str | None
    doing = "Forking"
    # The forks of earlier runs, by their session's id and then their key.
    _earlier: dict[str, dict[str, str]] = field(default_factory=dict)
    # On a cluster: what each running job may spend, what has been spent, and how many are yet to start.
    _shares: dict[str, float] = field(default_factory=dict)
    _spent: float = 0.0
    _waiting: int = 0

    def fork(self, filters: Filters, json: str | None, page: str | None) -> int:
        """Returns the exit code."""
        if page is not None and not page.endswith(".html"):
            raise InvalidInput(f"-o writes a page, whose name ends in .html, and {page!r} does not")
        paths = [path for path in (json, page) if path is not None]
        if len({*map(os.path.abspath, paths)}) < len(paths):
            raise InvalidInput("--report and -o name the same file")
        for path in paths:
            check_writable(path)
        if self.judge is not None:
            judging.load(self.judge)
        selection = self._select(None, filters)
        self._check(selection)
        older = {each.id: each for each in self._forks()}
        for each in older.values():
            if each.parent and RESULT_TAG in each.tags:
                self._earlier.setdefault(each.parent, {}).setdefault(each.tags[WHAT_IF], each.id)
        self._waiting = len(selection.picked)
        with closing(Tally(selection.picked)) as tally:
            signals = self._replay(tally, self._jobs(selection, tally))
            redactor = Redactor(self.job.settings.redaction)
            redactor.learn_environment(os.environ)
            summary = Summary(tally, [*map(redactor.text, self.job.changes)], self._cost(older), control=self.control)
            try:
                if json is not None:
                    lists = {"differences": summary.differences, "sessions": summary.rows()}
                    with replacing(json) as file:
                        file.writelines(report.json_in_lines(summary.head(), lists))
                if page is not None:
                    self._write_page(page, summary)
            finally:
                self._sum_up(summary, tally)
            return 128 + signals[0] if signals and tally.stopped else summary.exit_code

    def _check(self, selection: Selection) -> None:
        """Refuse a path or a budget that cannot work, before any money is spent."""

        def sessions() -> Iterator[list[Event]]:
            for session in selection.picked:
                with suppress(Damaged, Absent):
                    if not self._why_not(self.store.manifest(session.id), accepted=session.id in selection.accepted):
                        yield list(self.store.events(session.id, types=PRICED_EVENTS))

        parsed = [*map(changes.parse, self.job.changes)]
        if next(sessions(), None) is not None:
            changes.check(parsed, (event.payload for events in sessions() for event in events if is_request(event)))
        prices = Prices(self.job.settings.prices)
        for events in sessions() if self.job.budget else ():
            for made in (parsed, []) if self.control else (parsed,):
                check_budget(events, made, prices)

    @property
    def _key(self) -> str:
        shaping = (self.job.changes, self.job.on_miss, self.name, self.job.settings.pass_through)
        return sha256(ascii(shaping).encode()).hexdigest()[:8]

    def _forks(self) -> Iterator[Manifest]:
        """Those made with these options, newest first, and then their controls."""
        for key in (self._key, control_key(self._key)):
            found = find(self.store, Filters(tags=(f"{WHAT_IF}={key}",)))
            yield from (each for _, each in found if isinstance(each, Manifest))

    def _cost(self, older: Container[str]) -> float | None:
        """What this run has spent. It is read from the store, since a job that was cut short gives no result."""
        prices = Prices(self.job.settings.prices)

        def live_part(fork: Manifest) -> float | None:
            events = self.store.events(fork.id, types=PRICED_EVENTS)
            return prices.of_session(event for event in events if event.seq >= (fork.forked_at or 0))

        with suppress(RetapeError):
            return total(live_part(fork) for fork in self._forks() if fork.id not in older)
        return None

    def _why_not(self, manifest: Manifest, *, accepted: bool) -> str | None:
        if manifest.capture.proxy:
            return "recorded by proxy, which cannot be forked"
        return super()._why_not(manifest, accepted=accepted)

    def _job(self, manifest: Manifest, program: tuple[str, ...]) -> ReplayJob:
        fields = asdict(super()._job(manifest, program))
        earlier = self._earlier.get(manifest.id, {})
        return ForkJob(**fields, key=self._key, name=self.name, control=self.control, judge=self.judge, earlier=earlier)

    def _limited(self, job: ReplayJob, room: int) -> ReplayJob:
        """A cluster's workers share no file to count in, so each job gets a part of what is left of the budget."""
        if self.cluster is None or self.job.budget is None:
            return job
        left = max(self.job.budget[0] - self._spent - sum(self._shares.values()), 0)
        share = self._shares[job.manifest.id] = left / min(room, self._waiting)
        self._waiting -= 1
        return replace(job, job=replace(job.job, budget=(share, "")))

    def _ended(self, manifest: Manifest, result: Result) -> None:
        spent: float | None = self._shares.pop(manifest.id, 0.0)
        if result.extra is not None:
            sides = msgspec.convert(result.extra, Sides)
            spent = total(side.spent_usd for side in (sides.after, sides.control) if side is not None)
        self._spent += math.inf if spent is None else spent

    def _write_page(self, path: str, summary: Summary) -> None:
        from retape.viewer.library import Library
        from retape.viewer.report import write_what_if_report

        rows = list(summary.rows())
        forked = sorted((row for row in rows if row.fork), key=lambda row: (bool(row.same_tools), not row.difference))
        pairs = []
        with Store(MEMORY) as copies:
            for row in forked[:_MOST_IN_PAGE]:
                forks = [side.id for side in (row.after, row.control) if side and side.id]
                with suppress(Absent):
                    for id in (row.id, *forks):
                        if id not in copies:
                            copies.add(*for_sharing(self.store.load(id), os.environ)[0])
                    pairs += [(row.id, fork) for fork in forks]
            data = summary.head() | {"differences": summary.differences, "sessions": rows}
            write_what_if_report(path, data, Library(copies, ignore=self.job.settings.ignore), pairs)

    def _sum_up(self, summary: Summary, tally: Tally) -> None:
        def diff(session: str, fork: str) -> str:
            return printable(shlex.join(["retape", "diff", session, fork, *self.flags]))

        for text in summary.causes(diff):
            say(text, "bold")
        if table := "\n".join(summary.table()):
            say(f"\n{table}\n")
        for text in summary.remarks():
            say(text, "yellow")
        if tally.stopped:
            say(f"Stopped early: {tally.stopped}", "red")
        say(summary.last_line(), "red" if summary.exit_code else "green")
