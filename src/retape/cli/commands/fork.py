"""`retape fork`"""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, get_args

import click
import msgspec

from retape.base.settings import read_settings
from retape.base.terminal import say
from retape.cli.batch_options import TIMEOUT, any_given, batch_options, check_batch_options
from retape.cli.commands.record import conclude
from retape.cli.commands.replay import job_for, program_for
from retape.cli.filtering import filters_from
from retape.cli.options import (
    Source,
    WithCommand,
    entry_option,
    examples,
    fault_option,
    name_option,
    no_seal_option,
    order_option,
    pass_through_option,
    session_or_latest,
    store_for,
    store_option,
    trust_option,
    variation_from,
)
from retape.engine import opening
from retape.engine.replay.budget import check_budget
from retape.engine.replay.plan import OnMiss, Plan, check_plan
from retape.engine.runtime.outcome import Outcome, describe_unsealed
from retape.launch.forking import fork
from retape.launch.job import Job
from retape.launch.process import exit_code
from retape.model.errors import InvalidInput, StoreError
from retape.store.store import Store
from retape.wire import changes
from retape.wire.prices import Prices

EXAMPLES = (
    "retape fork triage",
    "retape fork triage --keep-tools --name new-prompt",
    """retape fork triage --at 14 --result '{"$raise": "TimeoutError"}'""",
    "retape fork triage --set body.model=small",
    "retape fork --all --tag release=1.4 --set body.model=small --judge checks:better --budget 5",
)


@click.command(cls=WithCommand, epilog=examples(EXAMPLES))
@session_or_latest
@click.option("--at", type=int, metavar="SEQ", help="Go live at this event, if not before.")
@click.option("--result", metavar="JSON", help="Answer the call at --at with this, and go live after it.")
@fault_option
@order_option
@click.option("--keep-tools", is_flag=True, help="Ask the live model, but answer all else from the recording.")
@click.option("--set", "given", multiple=True, metavar="PATH=VALUE", help="Change each model request. Repeatable.")
@click.option(
    "--on-miss",
    type=click.Choice(get_args(OnMiss)),
    help="As --keep-tools, and says what becomes of a call that the session does not hold. Default: stop.",
)
@click.option("--budget", type=float, metavar="USD", help="Start no model call once this much has been spent.")
@click.option("--all", "everything", is_flag=True, help="Fork every session, or those that the filters pick.")
@click.option("--judge", metavar="MODULE:FUNCTION", help="With --all: scores each fork against its session.")
@click.option("--control", is_flag=True, help="With --all: also fork with no change, to show the model's own noise.")
@click.option("--report", metavar="FILE", help="With --all: write the results as JSON.")
@click.option("--output", "-o", metavar="FILE.html", help="With --all: write a page that opens each pair's diff.")
@batch_options
@entry_option
@pass_through_option
@trust_option
@no_seal_option
@name_option
@store_option
def command(
    typed: list[str],
    session: str | None,
    at: int | None,
    result: str | None,
    fault: str | None,
    order: int | None,
    keep_tools: bool,
    given: tuple[str, ...],
    on_miss: OnMiss | None,
    budget: float | None,
    everything: bool,
    entries: tuple[str, ...],
    pass_through: tuple[str, ...],
    trust: bool,
    no_seal: bool,
    name: str | None,
    store: str | None,
    **batch: Any,
) -> None:
    """Replay until the program diverges, then go live and record a new session. Exits as the program did."""
    settings = read_settings().with_(pass_through=pass_through, trust=trust or None, seal=False if no_seal else None)
    settings = settings.with_(entries=entries)
    parsed, variation = [*map(changes.parse, given)], variation_from(fault, order)
    if budget is not None and not 0 < budget < math.inf:
        raise InvalidInput(f"--budget takes a number of dollars above 0, such as 5 or 0.25, not {budget:g}")
    if everything:
        if session is not None or at is not None or result is not None or variation:
            alone = "session's name, --at, --result, --fault or --order"
            raise InvalidInput(f"--all goes with no {alone}. Pick sessions by the filters.")
        settings = settings.with_(write_back=False, exact=False)
        with store_for(store, settings) as opened, _ledger_for(budget) as counted:
            job = Job(action="fork", settings=settings, store=opened.location, keep_tools=True, sealed=True)
            job.changes, job.on_miss, job.budget = given, on_miss or "stop", counted
            raise SystemExit(_fork_all(opened, job, typed, name, ["--store", opened.path] * bool(store), **batch))
    if any_given(batch):
        raise InvalidInput("filters and the options for many sessions need --all, since each fork costs money")
    keep_tools = keep_tools or on_miss is not None
    try:
        plan = Plan(at, ... if result is None else msgspec.json.decode(result), keep_tools, changes=given)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InvalidInput(f"""--result takes JSON, such as '"sold out"' or '{{"seats": 0}}': {error}""") from None
    with Source(session, store, settings) as source:
        parent = source.load()
        if parent.manifest.capture.proxy:
            raise InvalidInput("a session recorded by proxy cannot be forked. Record it again.")
        program = program_for(source, typed, "fork", settings, entries)
        check_plan(parent, plan._replace(variation=variation) if variation else plan)
        if budget is not None:
            check_budget(parent.events, parsed, Prices(settings.prices))
        job = job_for(source, "fork", settings, store)
    store_for(job.store, settings, create=True).close()
    job.at, job.result, job.keep_tools = at, result, keep_tools
    job.changes, job.on_miss, job.variation = given, on_miss or "stop", variation
    job.manifest = opening.new_manifest(settings, name=name, command=program)
    with _ledger_for(budget) as job.budget:
        ended, outcome = fork(job, parent.manifest, program)
    answered = "ran live" if on_miss == "live" else "got the nearest answer"
    for call in outcome.missed:
        say(f"The session does not hold this {call}, so it {answered}.")
    for remark in outcome.remarks:
        say(remark)
    if outcome.recorded is not None:
        parted, new = outcome.parted, outcome.recorded
        why = (
            f", where it diverged ({' '.join(filter(None, (parted.code, parted.path, parted.location)))})"
            if parted
            else ""
        )
        if parted and parted.detail == "--set":
            why = f", where --set changed {parted.path}"
        if new.forked_at == parent.manifest.event_count and at is None and parted is None:
            why = ", its end: the program never diverged"
        say(f"Forked {source.label} at event {new.forked_at}{why}.{describe_unsealed(outcome.unsealed)}")
    if not outcome.ok:
        say(Outcome(divergences=outcome.divergences).report().replace("Replay diverged", "The fork stopped", 1), "red")
    stored = False
    with suppress(StoreError), store_for(job.store, settings) as opened:
        stored = job.manifest.id in opened
    if stored:
        conclude(job.store, settings, job.manifest, ended)
    raise SystemExit(exit_code(ended.status) if outcome.ok else 1)


@contextmanager
def _ledger_for(budget: float | None) -> Iterator[tuple[float, str] | None]:
    """A job's `budget`, with a new file to count in."""
    if budget is None:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="retape-") as folder:
        yield budget, os.path.join(folder, "spent")


def _fork_all(
    store: Store,
    job: Job,
    typed: list[str],
    name: str | None,
    flags: list[str],
    *,
    judge: str | None,
    control: bool,
    report: str | None,
    output: str | None,
    jobs: int | None,
    cluster: str | None,
    worker_dir: str | None,
    timeout: float | None,
    **filters: Any,
) -> int:
    from retape.cli.fork_all import ForkBatch

    check_batch_options(cluster, worker_dir, timeout)
    if cluster is not None and job.on_miss == "live":
        raise InvalidInput("--on-miss live does not go with --cluster, where a job may run twice")
    batch = ForkBatch(
        store=store,
        job=job,
        typed=typed,
        flags=flags,
        isolate=False,
        timeout=timeout or TIMEOUT,
        jobs=jobs,
        cluster=cluster,
        worker_dir=worker_dir,
        name=name,
        control=control,
        judge=judge,
    )
    return batch.fork(filters_from(**filters), report, output)
