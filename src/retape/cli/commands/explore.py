"""`retape explore`"""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import click

from retape.base.settings import read_settings
from retape.base.terminal import counted, inert_json, paint, say
from retape.batch.exploring import Exploration, Explored, explore
from retape.batch.findings import Findings
from retape.batch.picking import pick
from retape.batch.trial_job import TrialJob
from retape.batch.workers import Processes
from retape.cli.batch_options import TIMEOUT, all_filter_options, any_given, check_batch_options
from retape.cli.commands.replay import job_for, program_for
from retape.cli.filtering import filters_from, indexing
from retape.cli.options import (
    Source,
    WithCommand,
    entry_option,
    examples,
    no_seal_option,
    pass_through_option,
    session_or_latest,
    store_for,
    store_option,
    trust_option,
)
from retape.cli.progress import progress
from retape.cli.replay_all import check_writable, flags_for
from retape.engine.runtime.outcome import describe_unsealed
from retape.engine.trial.plan import Plan, check_explorable
from retape.launch.job import Job
from retape.launch.process import STOPPING, handling
from retape.model import amounts
from retape.model.errors import InvalidInput, RetapeError, StoreError
from retape.model.excerpt import inert
from retape.model.trials import FAULTS, FINDINGS, OUTCOME_WIDTH, read_faults
from retape.store.bundle import replacing

EXAMPLES = (
    "retape explore triage",
    "retape explore triage --faults 429,timeout --report trials.json",
    "retape explore --all --orders 10 --jobs 4 --time-budget 10m",
)

_MOST_ORDERS = 100_000
_MOST_IN_PAGE = 20


@click.command(cls=WithCommand, epilog=examples(EXAMPLES))
@session_or_latest
@click.option("--faults", metavar="KINDS", help=f"Try these at each call, one in each trial: {','.join(FAULTS)}.")
@click.option("--orders", type=click.IntRange(0, _MOST_ORDERS), metavar="N", help="Try N other orders of completion.")
@click.option("--all", "everything", is_flag=True, help="Every session in the store, or those that the filters pick.")
@click.option("--name", "names", multiple=True, metavar="PATTERN", help="Filter by name or id. Repeatable.")
@all_filter_options
@click.option("--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="How many trials run at once.")
@click.option("--time-budget", metavar="TIME", help="Stop after this long, such as 90s or 10m.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For each trial. Default: from a plain replay's time.")
@click.option("--report", metavar="FILE", help="Write the trials as JSON.")
@click.option("--output", "-o", metavar="FILE.html", help="Write the findings as a page, with their sessions.")
@click.option("--ignore", multiple=True, metavar="PATH", help="A path not to compare, such as body.user. Repeatable.")
@entry_option
@pass_through_option
@trust_option
@no_seal_option
@store_option
def command(
    typed: list[str],
    session: str | None,
    faults: str | None,
    orders: int | None,
    everything: bool,
    jobs: int,
    time_budget: str | None,
    timeout: float | None,
    report: str | None,
    output: str | None,
    ignore: tuple[str, ...],
    entries: tuple[str, ...],
    pass_through: tuple[str, ...],
    trust: bool,
    no_seal: bool,
    store: str | None,
    **filters: Any,
) -> None:
    """Replay with faults and in other orders, offline. Exits 1 if a trial hung, repeated, crashed or differed."""
    settings = read_settings().with_(ignore=ignore, pass_through=pass_through, trust=trust or None, entries=entries)
    settings = settings.with_(seal=settings.seal and not no_seal)
    kinds = None if faults is None else read_faults(faults)
    deadline = time.monotonic() + _seconds(time_budget)
    everything = everything or any_given(filters)
    if everything and session is not None:
        raise InvalidInput("name a session, or give --all or filters, not both")
    check_batch_options(None, None, timeout)
    if output is not None and not output.endswith(".html"):
        raise InvalidInput(f"--output writes a page, whose name ends in .html, and {output!r} does not")
    for path in filter(None, (report, output)):
        check_writable(path)
    results: list[Explored] = []
    # What names each session for good.
    fixed: dict[str, str] = {}
    given: list[tuple[str, str | bool | None]] = [("--trust", trust), ("--no-seal", no_seal)]
    given += [("--entry", entry) for entry in entries] + [("--pass-through", name) for name in pass_through]
    shown_store = None

    def prepare(name: str | None) -> Exploration:
        nonlocal shown_store
        with Source(name, store, settings) as source:
            manifest = source.manifest
            shown_store = source.store.path if store and source.store else None
            check_explorable(manifest)
            plan, program = Plan(source.load()), program_for(source, typed, "explore", settings, entries)
            job = job_for(source, "strict", settings, store)
        fixed[manifest.id] = source.label if source.bundle else manifest.id
        label = source.label if name else manifest.id
        trial = TrialJob(job=job, manifest=manifest, program=tuple(program), label=label, timeout=timeout or TIMEOUT)
        exploration = Exploration(trial, plan, plan.variations(kinds, orders), fixed_timeout=timeout is not None)
        results.append(exploration.result)
        return exploration

    def each(ids: Sequence[str], replaced: dict[str, str]) -> Iterator[Exploration]:
        for one in ids:
            try:
                if one in replaced:
                    raise InvalidInput("it was replaced by a newer session, which holds its accepted changes")
                yield prepare(one)
            except StoreError:
                raise
            except RetapeError as error:
                results.append(
                    Explored(one, one, "skipped" if isinstance(error, InvalidInput) else "error", str(error))
                )

    count = 1
    if everything:
        with store_for(store, settings) as opened, indexing() as show:
            selection = pick(opened, filters_from(**filters), show)
        if not selection.picked:
            raise InvalidInput("there is no session to explore")
        count = len(selection.picked)
        explorations = each([picked.id for picked in selection.picked], selection.accepted)
    else:
        explorations = iter([prepare(session)])
    signals = _run(explorations, results, count, jobs, deadline)
    blank = Job(action="strict", settings=settings, store="")
    given.insert(0, ("--store", shown_store))
    replay_flags = flags_for(blank, typed, given + [("--ignore", path) for path in ignore])
    findings = Findings(results, replay_flags, flags_for(blank, typed, given))
    _tell(findings, results, "interrupted" if signals else "out of time" if time.monotonic() > deadline else None)
    if report is not None:
        with replacing(report) as file:
            file.write(inert_json(findings.as_data(fixed), indent=2) + b"\n")
    if output is not None:
        _write_page(output, findings, fixed, store)
    raise SystemExit(128 + signals[0] if signals else findings.exit_code)


def _write_page(path: str, findings: Findings, fixed: dict[str, str], store: str | None) -> None:
    from retape.cli.viewing import library_of, scanned_for_secrets
    from retape.viewer.report import write_findings_report

    worst_first = [group[0].session.id for group in findings.groups]
    names = [fixed[id] for id in dict.fromkeys([*worst_first, *fixed])][:_MOST_IN_PAGE]
    with library_of(names, store, None) as (library, ids), scanned_for_secrets(library, ids):
        write_findings_report(path, findings.as_data(fixed), library, ids)
    say(f"Wrote {path}.")


def _seconds(budget: str | None) -> float:
    if budget is None:
        return float("inf")
    seconds = amounts.seconds(budget + "s" * budget[-1:].isdigit(), "--time-budget")
    if not seconds:
        raise InvalidInput("--time-budget must be more than 0")
    return seconds


def _run(
    explorations: Iterator[Exploration], results: list[Explored], count: int, jobs: int, deadline: float
) -> list[int]:
    """`count` is how many sessions there are. Returns the signals that came."""
    signals: list[int] = []
    with (
        handling(STOPPING, signals.append),
        closing(Processes(jobs)) as workers,
        progress("Exploring", "Finished {} trials.") as show,
    ):

        def goes_on() -> bool:
            done = [done.tried for one in results for done in one.trials.values()]
            total = sum(one.planned if one.status == "explored" else len(one.trials) for one in results)
            found = sum(tried.is_finding for tried in done)
            begun = f"Session {len(results):,} of {count:,}. " * (count > 1)
            show(len(done), total, begun + f"{counted(found, 'finding')}." * bool(found))
            return not signals and time.monotonic() <= deadline

        explore(workers, explorations, goes_on)
    return signals


def _tell(findings: Findings, results: list[Explored], stopped: str | None) -> None:
    for one in results:
        if one.status == "diverged":
            say(f"Session {one.label} does not replay as it is, so it cannot be explored.\n\n{one.reason}\n", "red")
        elif one.status != "explored":
            say(f"Session {one.label} was not explored: {one.reason}", "red" if one.status == "error" else "yellow")
    explored = [one for one in results if one.status == "explored"]
    if stopped:
        left = sum(one.planned - len(one.trials) for one in explored)
        say(f"Stopped early, {stopped}. {counted(left, 'trial')} of the sessions begun did not run.", "yellow")
    elif explored and not findings.trials:
        say("There was nothing to try: no call can meet such a fault, and no two calls can change places.", "yellow")
    if unsealed := next((one.unsealed for one in explored if one.unsealed), None):
        say(describe_unsealed(unsealed).strip(), "yellow")
    if explored or findings.trials:
        print(paint(findings.totals(), "red" if findings.exit_code else "green"))
    for outcome, text in findings.blocks():
        print("\n" + paint(outcome.ljust(OUTCOME_WIDTH), "red" if outcome in FINDINGS else "yellow") + inert(text))
