"""`retape replay`"""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from typing import Literal

import click
import msgspec

from retape.cli.job import Job
from retape.cli.launch import Ended, exit_code, launch
from retape.cli.options import Source, WithCommand, examples, pass_through_option, session_or_latest, store_option
from retape.cli.terminal import counted, say
from retape.engine import opening
from retape.engine.outcome import ENDED_DIFFERENTLY, Mode, Outcome, divergence
from retape.engine.settings import Settings, read_settings
from retape.model.compare import Difference
from retape.model.errors import InvalidInput
from retape.model.manifest import Manifest

EXAMPLES = (
    "retape replay",
    "retape replay triage --lenient --report report.json",
    "retape replay run.jsonl -- python agent.py",
)


@click.command(cls=WithCommand, epilog=examples(EXAMPLES))
@session_or_latest
@click.option("--lenient", is_flag=True, help="Re-align after a divergence, and list them all.")
@click.option("--accept", is_flag=True, help="Take changed requests for the recorded ones, and save the result.")
@click.option("--break-at", type=int, metavar="SEQ", help="Stop in the debugger at this event, in your own frame.")
@click.option("--break-on-divergence", is_flag=True, help="Stop in the debugger where the run parts.")
@click.option("--isolate", is_flag=True, help="Also cut the program off from the network (Linux).")
@click.option("--report", metavar="FILE", help="Write the divergences as JSON.")
@click.option("--ignore", multiple=True, metavar="PATH", help="A path not to compare, such as body.user. Repeatable.")
@pass_through_option
@store_option
def command(
    typed: list[str],
    session: str | None,
    lenient: bool,
    accept: bool,
    break_at: int | None,
    break_on_divergence: bool,
    isolate: bool,
    report: str | None,
    ignore: tuple[str, ...],
    pass_through: tuple[str, ...],
    store: str | None,
) -> None:
    """Run the program again, offline, from a session. Exits 0 if it did the same, and 1 if it diverged."""
    settings = read_settings().with_(ignore=ignore, pass_through=pass_through)
    if lenient and accept:
        raise InvalidInput("choose --lenient or --accept, not both")
    mode: Mode = "accept" if accept else "lenient" if lenient else "strict"
    with Source(session, store, settings) as source:
        source.verify()
        manifest, program = source.manifest, program_for(source, typed, "replay")
        if break_at is not None and not 0 <= break_at < manifest.event_count:
            raise InvalidInput(f"--break-at takes an event from 0 to {manifest.event_count - 1}, not {break_at}")
        if manifest.capture.proxy:
            from retape.cli import proxied

            if accept or isolate or break_on_divergence or break_at is not None:
                raise InvalidInput("a session recorded by proxy replays without --accept, --isolate and breakpoints")
            ended = proxied.replay(settings, source.load(), mode, program)
        else:
            job = job_for(source, mode, settings, store)
            job.break_at, job.break_on_divergence = break_at, break_on_divergence
            ended = launch(
                job, program, hash_seed=manifest.environment.hash_seed, prefix=_isolation() if isolate else ()
            )
        outcome = judge(manifest, ended)
        if source.store is not None:
            opening.log_replay(source.store, outcome)
    tell(outcome, source.label, report)
    raise SystemExit(0 if outcome.ok else 1)


def job_for(source: Source, action: Mode | Literal["fork"], settings: Settings, store: str | None) -> Job:
    path = source.store.path if source.store else os.path.abspath(settings.store_path(store))
    return Job(action=action, settings=settings, store=path, session=source.manifest.id, bundle=source.bundle)


def program_for(source: Source, typed: Sequence[str], verb: str) -> Sequence[str]:
    """A command that came in a file could be anything, so it runs only if the user types it."""
    manifest = source.manifest
    if typed:
        return typed
    start = f"retape {verb} {shlex.quote(source.label)} --"
    if not manifest.command:
        raise InvalidInput(f"this session holds no command. Say what to run: {start} python agent.py")
    if source.bundle or manifest.source:
        why = "retape does not run a command that came from a file unless you type it"
        raise InvalidInput(f"{why}. If you trust it: {start} {shlex.join(manifest.command)}")
    return manifest.command


def _isolation() -> list[str]:
    for flags in (["--net"], ["--net", "--user", "--map-current-user"]):
        if shutil.which("unshare") and subprocess.run(["unshare", *flags, "true"], capture_output=True).returncode == 0:
            return ["unshare", *flags, "--"]
    raise InvalidInput("--isolate needs Linux's network namespaces and `unshare`, which this system does not offer")


def judge(manifest: Manifest, ended: Ended) -> Outcome:
    """Add what only the parent knows: how the process ended."""
    outcome, code = ended.outcome, exit_code(ended.status)
    if outcome is None:
        outcome = Outcome(replayed=manifest)
        if manifest.state == "complete" or code != manifest.exit_code:
            detail = f"the program died with status {code} before the replay could be checked"
            outcome.divergences.append(divergence("event_missing", [], detail=detail))
        else:
            outcome.notices.append(f"The session was interrupted, and the program died again with status {code}.")
    if ended.notes:
        from retape.seams.children import refusal_at

        outcome.divergences += map(refusal_at, ended.notes)
    if outcome.ok and manifest.state == "complete" and manifest.exit_code not in (None, code):
        difference = Difference("exit_code", manifest.exit_code, code)
        outcome.divergences.append(
            divergence("event_payload_mismatch", [], difference, seq=manifest.event_count, detail=ENDED_DIFFERENTLY)
        )
    return outcome


def tell(outcome: Outcome, label: str, report: str | None) -> None:
    manifest = outcome.replayed
    if not outcome.ok:
        say(outcome.report(label), "red")
    elif manifest is not None:
        for notice in outcome.notices:
            say(notice, "yellow")
        ending = f"all {counted(manifest.event_count, 'event')} matched."
        if outcome.recorded is not None:
            ending = f"its changes are accepted, and saved as session {outcome.recorded.id}, marked as edited."
        if manifest.exit_code and manifest.state == "complete":
            ending += f" It failed as it did before, with status {manifest.exit_code}."
        say(f"Replayed {label}: {ending}", "green")
    write_report(outcome, report)


def write_report(outcome: Outcome, report: str | None) -> None:
    if report is not None:
        from retape.store.bundle import replacing

        with replacing(report) as file:
            found = [
                {k: v for k, v in msgspec.structs.asdict(d).items() if k != "excerpt"} for d in outcome.divergences
            ]
            content = {"ok": outcome.ok, "divergences": found, "notices": [*outcome.notices, *outcome.hints]}
            file.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")
