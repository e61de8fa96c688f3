"""`retape fork`"""

from contextlib import suppress

import click
import msgspec

from retape.base.settings import read_settings
from retape.base.terminal import say
from retape.cli.commands.record import conclude
from retape.cli.commands.replay import job_for, program_for
from retape.cli.options import (
    Source,
    WithCommand,
    entry_option,
    examples,
    name_option,
    no_seal_option,
    pass_through_option,
    session_or_latest,
    store_for,
    store_option,
    trust_option,
)
from retape.engine import opening
from retape.engine.replay.plan import Plan, check_plan
from retape.engine.runtime.outcome import Outcome, describe_unsealed
from retape.launch.launcher import launch
from retape.launch.process import exit_code
from retape.launch.seal.keeper import Seal
from retape.model.errors import InvalidInput, StoreError

EXAMPLES = (
    "retape fork triage",
    "retape fork triage --keep-tools --name new-prompt",
    """retape fork triage --at 14 --result '{"$raise": "TimeoutError"}'""",
)


@click.command(cls=WithCommand, epilog=examples(EXAMPLES))
@session_or_latest
@click.option("--at", type=int, metavar="SEQ", help="Go live at this event, if not before.")
@click.option("--result", metavar="JSON", help="Answer the call at --at with this, and go live after it.")
@click.option("--keep-tools", is_flag=True, help="Ask the live model, but answer all else from the recording.")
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
    keep_tools: bool,
    entries: tuple[str, ...],
    pass_through: tuple[str, ...],
    trust: bool,
    no_seal: bool,
    name: str | None,
    store: str | None,
) -> None:
    """Replay until the program diverges, then go live and record a new session. Exits as the program did."""
    settings = read_settings().with_(pass_through=pass_through, trust=trust or None, seal=False if no_seal else None)
    settings = settings.with_(entries=entries)
    try:
        plan = Plan(at, ... if result is None else msgspec.json.decode(result), keep_tools)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InvalidInput(f"""--result takes JSON, such as '"sold out"' or '{{"seats": 0}}': {error}""") from None
    with Source(session, store, settings) as source:
        parent = source.load()
        if parent.manifest.capture.proxy:
            raise InvalidInput("a session recorded by proxy cannot be forked. Record it again.")
        program = program_for(source, typed, "fork", settings, entries)
        check_plan(parent, plan)
        job = job_for(source, "fork", settings, store)
    store_for(job.store, settings, create=True).close()
    job.at, job.result, job.keep_tools = at, result, keep_tools
    job.manifest = opening.new_manifest(settings, name=name, command=program)
    seal = Seal(parent.manifest, settings, bundle=job.bundle is not None)
    ended = launch(job, program, hash_seed=parent.manifest.environment.hash_seed, seal=seal)
    outcome = ended.outcome or Outcome()
    seal.report(outcome)
    for remark in outcome.remarks:
        say(remark)
    if outcome.recorded is not None:
        parted, new = outcome.parted, outcome.recorded
        why = (
            f", where it diverged ({' '.join(filter(None, (parted.code, parted.path, parted.location)))})"
            if parted
            else ""
        )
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
