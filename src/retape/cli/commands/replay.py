"""`retape replay`"""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import click

from retape.base.settings import Settings, read_settings
from retape.base.terminal import counted, inert_json, say
from retape.cli.batch_options import TIMEOUT, any_given, batch_options, check_batch_options
from retape.cli.filtering import filters_from
from retape.cli.options import (
    Source,
    WithCommand,
    entry_option,
    examples,
    fault_option,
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
from retape.engine.runtime.outcome import Mode, Outcome, describe_notices, describe_unsealed
from retape.launch.entries import NoCommand, program_of
from retape.launch.job import Job
from retape.launch.rerun import isolation, rerun
from retape.model.errors import InvalidInput
from retape.store.location import absolute

EXAMPLES = (
    "retape replay",
    "retape replay triage --lenient --report report.json",
    "retape replay run.jsonl -- python agent.py",
    "retape replay --all --jobs 4 --name 'triage-*' --junit replays.xml",
)


@click.command(cls=WithCommand, epilog=examples(EXAMPLES))
@session_or_latest
@click.option("--all", "everything", is_flag=True, help="Every session in the store, or those that the filters pick.")
@click.option("--lenient", is_flag=True, help="Re-align after a divergence, and list them all.")
@click.option("--accept", is_flag=True, help="Take changed requests for the recorded ones, and save the result.")
@click.option("--exact", is_flag=True, help="Fail on any notice, such as other output or a crashed thread.")
@click.option("--break-at", type=int, metavar="SEQ", help="Stop in the debugger at this event, in your own frame.")
@click.option("--break-on-divergence", is_flag=True, help="Stop in the debugger where the run parts.")
@fault_option
@order_option
@click.option("--isolate", is_flag=True, help="Also cut the program off from the network (Linux).")
@click.option("--report", metavar="FILE", help="Write the divergences as JSON.")
@click.option("--ignore", multiple=True, metavar="PATH", help="A path not to compare, such as body.user. Repeatable.")
@entry_option
@pass_through_option
@trust_option
@no_seal_option
@click.option("--name", "names", multiple=True, metavar="PATTERN", help="Filter by name or id. Repeatable.")
@batch_options
@click.option("--junit", metavar="FILE", help="Write a case for each session as JUnit XML.")
@store_option
def command(
    typed: list[str],
    session: str | None,
    everything: bool,
    lenient: bool,
    accept: bool,
    exact: bool,
    break_at: int | None,
    break_on_divergence: bool,
    fault: str | None,
    order: int | None,
    isolate: bool,
    report: str | None,
    ignore: tuple[str, ...],
    entries: tuple[str, ...],
    pass_through: tuple[str, ...],
    trust: bool,
    no_seal: bool,
    jobs: int | None,
    cluster: str | None,
    worker_dir: str | None,
    timeout: float | None,
    junit: str | None,
    store: str | None,
    **filters: Any,
) -> None:
    """Run the program again, offline, from a session. Exits 0 if it did the same, and 1 if it diverged."""
    settings = read_settings().with_(ignore=ignore, pass_through=pass_through, trust=trust or None, exact=exact or None)
    settings = settings.with_(seal=settings.seal and not no_seal, entries=entries)
    if lenient and accept:
        raise InvalidInput("choose --lenient or --accept, not both")
    if (variation := variation_from(fault, order)) and (lenient or accept or exact):
        raise InvalidInput("--fault and --order do not go with --lenient, --accept or --exact")
    mode: Mode = "accept" if accept else "lenient" if lenient else "strict"
    everything = everything or any_given(filters)
    if everything or any(value is not None for value in (jobs, cluster, worker_dir, timeout, junit)):
        from retape.cli import replay_all

        check_batch_options(cluster, worker_dir, timeout)
        if everything and session is not None:
            raise InvalidInput("name a session, or give --all or filters, not both")
        if opening.is_bundle_path(session):
            raise InvalidInput("--jobs, --cluster, --timeout and --junit need a store's sessions. Import the bundle.")
        if break_on_divergence or break_at is not None:
            raise InvalidInput("a breakpoint needs the terminal, so it goes with one session and no batch options")
        if variation:
            raise InvalidInput("--fault and --order go with one session and no batch options. See retape explore.")
        if accept and cluster is not None:
            raise InvalidInput("--accept does not go with --cluster, where a job may run twice")
        wanted = filters_from(**filters) if everything else None
        with store_for(store, settings) as opened:
            job = Job(action=mode, settings=settings, store=opened.location)
            given = [
                ("--store", store and opened.path),
                ("--lenient", lenient),
                ("--exact", exact),
                ("--isolate", isolate),
                ("--trust", trust),
                ("--no-seal", no_seal),
            ]
            given += [("--ignore", path) for path in ignore] + [("--pass-through", name) for name in pass_through]
            given += [("--entry", entry) for entry in entries]
            batch = replay_all.Batch(
                store=opened,
                job=job,
                typed=typed,
                flags=replay_all.flags_for(job, typed, given),
                isolate=isolate,
                timeout=timeout or TIMEOUT,
                jobs=jobs,
                cluster=cluster,
                worker_dir=worker_dir,
            )
            raise SystemExit(batch.run(session, wanted, report, junit))
    with Source(session, store, settings) as source:
        manifest = source.manifest
        try:
            program = program_for(source, typed, "replay", settings, entries)
            if break_at is not None and not 0 <= break_at < manifest.event_count:
                raise InvalidInput(f"--break-at takes an event from 0 to {manifest.event_count - 1}, not {break_at}")
            if manifest.capture.proxy and (accept or isolate or break_on_divergence or break_at is not None):
                raise InvalidInput("a session recorded by proxy replays without --accept, --isolate and breakpoints")
            prefix = isolation() if isolate else ()
        except InvalidInput:
            # Damage comes first, since it may be why.
            source.verify()
            raise
        job = job_for(source, mode, settings, store)
        job.break_at, job.break_on_divergence = break_at, break_on_divergence
        if variation:
            from retape.cli.replay_trial import replay_trial

            job.variation = variation
            outcome = replay_trial(job, source.load(), program, prefix, source.label, TIMEOUT)
            write_report(outcome, report)
            raise SystemExit(0 if _passed(outcome) else 1)
        outcome = rerun(job, manifest, program, prefix)
        if source.store is not None:
            opening.log_replay(source.store, outcome)
    tell(outcome, source.label, report)
    raise SystemExit(0 if outcome.ok else 1)


def _passed(outcome: Outcome) -> bool:
    return outcome.ok and not (outcome.trial and outcome.trial.is_finding)


def job_for(source: Source, action: Mode | Literal["fork"], settings: Settings, store: str | None) -> Job:
    path = source.store.location if source.store else absolute(settings.store_path(store))
    return Job(action=action, settings=settings, store=path, session=source.manifest.id, bundle=source.bundle)


def program_for(
    source: Source, typed: Sequence[str], verb: str, settings: Settings, entries: Sequence[str] = ()
) -> Sequence[str]:
    """A command that came in a file could be anything, so it runs only if the user types it."""
    manifest = source.manifest
    # One entry that is not the session's stands for it, as when the function has moved.
    typed = typed or (entries if len(entries) == 1 else ())
    with suppress(NoCommand):
        return program_of(manifest, settings, typed, bundle=source.bundle is not None)
    start = f"retape {verb} {shlex.quote(source.label)} --"
    if not manifest.command:
        raise InvalidInput(f"this session holds no command. Say what to run: {start} python agent.py")
    why = "retape does not run a command that came from a file unless you type it"
    raise InvalidInput(f"{why}. If you trust it: {start} {shlex.join(manifest.command)}")


def tell(outcome: Outcome, label: str, report: str | None) -> None:
    manifest = outcome.replayed
    for remark in outcome.remarks:
        say(remark)
    if not outcome.ok:
        say(outcome.report(label), "red")
    elif manifest is not None:
        for notice in describe_notices(outcome.notices, "--exact or --report FILE lists them all."):
            say(notice, "yellow")
        noticed = f", with {counted(len(outcome.notices), 'notice')}" if outcome.notices else ""
        ending = f"all {counted(manifest.event_count, 'event')} matched{noticed}."
        if outcome.recorded is not None:
            ending = f"its changes are accepted, and saved as session {outcome.recorded.id}, marked as edited."
        if manifest.exit_code and manifest.state == "complete":
            ending += f" It failed as it did before, with status {manifest.exit_code}."
        elif manifest.entry and manifest.error and manifest.state == "complete" and outcome.recorded is None:
            ending += " It failed as it did before."
        ending += describe_unsealed(outcome.unsealed)
        say(f"Replayed {label}: {ending}", "green")
    write_report(outcome, report)


def write_report(outcome: Outcome, report: str | None) -> None:
    if report is not None:
        from retape.batch.report import as_reported
        from retape.store.bundle import replacing

        with replacing(report) as file:
            found = [as_reported(each) for each in outcome.divergences]
            content = {"ok": _passed(outcome), "divergences": found, "notices": [*outcome.notices, *outcome.hints]}
            content |= {"outcome": outcome.trial.outcome} if outcome.trial else {}
            file.write(inert_json(content, indent=2) + b"\n")
