"""The command group. It imports only the command that is asked for, and turns errors into exit code 2."""

import io
import os
import re
import sys
from importlib import import_module

import click

import retape
from retape.model.errors import RetapeError

# The top-level help, which can then be printed without importing any command.
_BY_JOB = {
    "Record and replay": {
        "demo": "See retape work on a small agent. Needs no key.",
        "record": "Run a program, and record it as a session.",
        "replay": "Run the program again from a session, offline.",
        "serve": "Record or replay a program that retape does not start.",
    },
    "Try a change or a failure": {
        "fork": "Replay up to a point, then go on live.",
        "explore": "Replay with calls that fail, or end in another order.",
        "drift": "Run transcripts through two runtimes. Also named jsonl-replay.",
    },
    "Find and read sessions": {
        "ls": "List or search sessions.",
        "show": "Print a session as a conversation.",
        "view": "Step through sessions in a browser.",
        "diff": "Say where two sessions differ, or which bundles have changed.",
        "analyze": "Sum up tokens, cost, latency, errors and loops.",
        "play": "Print a session at its recorded pace.",
    },
    "Import and share": {
        "import": "Make sessions of transcripts, traces, cassettes and bundles.",
        "export": "Write a session as a bundle, a page, a trace or a test.",
        "scrub": "Copy a transcript without its keys and personal details.",
    },
    "Look after a store": {
        "verify": "Check sessions for damage.",
        "copy": "Copy sessions to another store.",
        "prune": "Delete old sessions, and free their space.",
        "rm": "Delete the sessions that you name.",
    },
    "Set up your shell": {"completion": "Print the script for tab completion."},
}
# Each command's module in `commands`.
COMMANDS = {name: name for commands in _BY_JOB.values() for name in commands}
COMMANDS |= {"jsonl-replay": "drift", "import": "import_"}


class _Lazy(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(len(name) for commands in _BY_JOB.values() for name in commands)
        for job, commands in _BY_JOB.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in commands.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"retape.cli.commands.{COMMANDS[cmd_name]}").command
        command.name = cmd_name
        return command

    def invoke(self, ctx: click.Context) -> object:
        # Click exits 1 on Ctrl-C, and when the reader has had enough as `head` has. Here 1 means "different".
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            # It quotes what was typed, and a store's URL may hold a password.
            if "://" not in error.message:
                raise
            raise click.UsageError(re.sub(r"://\S+", "://…", error.format_message()), error.ctx) from None
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)


@click.group(
    cls=_Lazy,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Where a command takes a SESSION, give its name, the start of its id, or a bundle's path. "
    "Leave it out for the latest.\n\n"
    "\b\nFor options and examples: retape COMMAND --help\nStart with: retape demo",
)
@click.version_option(retape.__version__, message="retape %(version)s")
def group() -> None:
    """Record an AI agent, replay it offline and exactly, and find where two runs part."""


def run(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The locale may lack a sign that a session holds, or one of our own.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        group(arguments, prog_name="retape")
    except RetapeError as error:
        from retape.base.terminal import say

        say(f"retape: {error}", "red")
        sys.exit(2)
