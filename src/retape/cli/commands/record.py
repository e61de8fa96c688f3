"""`retape record`"""

import os
from collections.abc import Sequence
from contextlib import suppress

import click

from retape.base.settings import Settings, read_settings
from retape.base.terminal import counted, say
from retape.cli.options import (
    WithCommand,
    examples,
    name_option,
    pass_through_option,
    store_for,
    store_option,
    upstream_option,
)
from retape.engine import opening
from retape.engine.runtime.outcome import describe_hazards
from retape.launch.job import Job
from retape.launch.launcher import Ended, amend_ending, launch
from retape.launch.process import exit_code, recording_seed
from retape.model.errors import InvalidInput, StoreError
from retape.model.manifest import Manifest
from retape.store.location import MEMORY, absolute

EXAMPLES = (
    "retape record -- python agent.py",
    "retape record --name triage --tool mail:send -- uv run agent",
    "retape record --entry app:answer --sample 0.05 --keep failed -- uvicorn app:app",
    "retape record --proxy -- node agent.js",
)
# For these, the entries in the settings need no flag. Any other program is recorded whole.
_SERVERS = ("uvicorn", "gunicorn", "hypercorn", "granian", "daphne", "fastapi", "flask", "celery")


@click.command(cls=WithCommand, epilog=examples(EXAMPLES))
@click.argument("words", nargs=-1, metavar="")
@name_option
@click.option(
    "--tool", multiple=True, metavar="MODULE:FUNCTION", help="A function that a replay is not to run. Repeatable."
)
@click.option(
    "--entry",
    "entries",
    multiple=True,
    metavar="MODULE:FUNCTION",
    help="Record each call of this function as a session, and nothing else. Repeatable.",
)
@click.option("--sample", type=float, metavar="RATE", help="The share of an entry's calls to store, from 0 to 1.")
@click.option("--keep", metavar="failed", help="Also store every call of an entry that raises.")
@click.option("--files", is_flag=True, help="Also hold the working folder's files that were only read.")
@click.option("--proxy", is_flag=True, help="Record model calls through a proxy, for a program in any language.")
@upstream_option
@pass_through_option
@click.option("--redact", metavar="PROFILE", help="none, default or strict.")
@click.option("--tag", "tags", multiple=True, metavar="KEY=VALUE", help="A label to find it by. Repeatable.")
@click.option("--notes", default="", metavar="TEXT", help="Notes to keep with the session.")
@click.option("--agent", metavar="NAME", help="Default: the program's name.")
@store_option
def command(
    typed: list[str],
    words: tuple[str, ...],
    name: str | None,
    tool: tuple[str, ...],
    entries: tuple[str, ...],
    sample: float | None,
    keep: str | None,
    files: bool,
    proxy: bool,
    upstream: tuple[str, ...],
    pass_through: tuple[str, ...],
    redact: str | None,
    tags: tuple[str, ...],
    notes: str,
    agent: str | None,
    store: str | None,
) -> None:
    """Run a program, and record what it gets from the outside world. Exits as the program did."""
    program = [*(words or ()), *typed]
    if not program:
        raise InvalidInput("say what to run, as in: retape record -- python agent.py")
    settings = read_settings().with_(
        tools=tool,
        pass_through=pass_through,
        redact=redact,
        upstreams=upstream,
        tags=tags,
        entries=entries,
        sample=sample,
        keep=keep,
    )
    if upstream and not proxy:
        raise InvalidInput("--upstream goes with --proxy")
    for spec in settings.tools:
        if not all(spec.partition(":")[::2]):
            raise InvalidInput(f"a tool is named as MODULE:FUNCTION, such as mail:send, not {spec!r}")
    is_server = bool(settings.entries) and not proxy and agent_name(program) in _SERVERS
    if entries or sample is not None or keep is not None or is_server:
        if proxy:
            raise InvalidInput("an entry is a Python function, so --entry, --sample and --keep cannot go with --proxy")
        manifest = opening.new_manifest(settings, name=name, notes=notes, agent=agent, files=files)
        raise SystemExit(_serve(settings, settings.store_path(store), manifest, program))
    with store_for(store, settings, create=True) as opened:
        path = opened.location
    _check_lasting(path)
    manifest = opening.new_manifest(
        settings,
        name=name,
        notes=notes,
        agent=agent or agent_name(program),
        command=program,
        files=files or "changed",
        proxy=proxy,
    )
    if proxy:
        from retape.launch import proxied

        if files or tool:
            raise InvalidInput("a proxy sees only model calls, so --proxy cannot go with --files or --tool")
        ended = proxied.record(settings, path, manifest, program)
    else:
        job = Job(action="record", settings=settings, store=path, manifest=manifest)
        ended = launch(job, program, hash_seed=recording_seed())
    conclude(path, settings, manifest, ended)
    raise SystemExit(exit_code(ended.status))


def _check_lasting(store: str) -> None:
    if store == MEMORY:
        raise InvalidInput("a store in memory would be gone when the program ends. Name a file with --store.")


def _serve(settings: Settings, store: str, manifest: Manifest, program: Sequence[str]) -> int:
    """The store is not opened here, since a server has to start even if that is down."""
    from retape.launch.entries import serve

    _check_lasting(store)
    served = serve(settings, absolute(store), manifest, program)
    for name in dict.fromkeys(name for name in settings.entries if name not in served.found):
        say(f"The program never defined the entry {name}. Check its name, and that its Python has retape.", "yellow")
    if not (served.found or settings.entries):
        say("The program defined no entry. Name one with --entry, or mark one with @retape.entry.", "yellow")
    dropped = f", and dropped {served.dropped:,}" * bool(served.dropped)
    say(f"Recorded {counted(served.stored, 'session')}{dropped}.", "yellow" if dropped else "green")
    return exit_code(served.status)


def agent_name(program: Sequence[str]) -> str:
    """The script or module, rather than what runs it."""
    names = [os.path.basename(word) for word in program if not word.startswith("-")]
    script = next((name for name in names if name.endswith((".py", ".js", ".mjs", ".ts"))), None)
    runners = ("python", "uv", "run", "poetry", "env", "node", "npx")
    named = (
        name
        for name in names
        if name.rstrip("0123456789.") not in runners and name.replace(".", "_").replace("-", "_").isidentifier()
    )
    return script or next(named, os.path.basename(program[0]))


def conclude(path: str, settings: Settings, manifest: Manifest, ended: Ended) -> None:
    """Add what only the parent knows to a new session, and tell the user about it."""
    manifest = (ended.outcome.recorded if ended.outcome else None) or manifest
    with suppress(StoreError), store_for(path, settings) as store:
        manifest = amend_ending(store, manifest, ended)
    announce(manifest)


def announce(manifest: Manifest) -> None:
    if manifest.hazards:
        say(describe_hazards(manifest.hazards), "yellow")
    if manifest.state != "failed":
        named = f"{manifest.id} ({manifest.name})" if manifest.name else manifest.id
        state = "" if manifest.state == "complete" else f", {manifest.state}"
        say(f"Recorded {counted(manifest.event_count, 'event')} as session {named}{state}.", "green")
