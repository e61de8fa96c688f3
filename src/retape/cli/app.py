"""The command group. It imports only the command that is asked for, and turns errors into exit code 2."""

import os
import re
import sys
from importlib import import_module

import click

import retape
from retape.model.errors import RetapeError

# In the order of the help. Each is a module of `commands`, by that name unless it is given here.
_NAMES = """demo record replay fork explore serve ls show view play analyze diff drift jsonl-replay
    verify rm prune copy export import scrub completion"""
COMMANDS = {name: name for name in _NAMES.split()}
COMMANDS |= {"jsonl-replay": "drift", "import": "import_"}


class _Lazy(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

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
    epilog="SESSION is an id or its start, a name, or a bundle's path. Left out, it is the latest.\n\n"
    "Start with: retape demo",
)
@click.version_option(retape.__version__, message="retape %(version)s")
def group() -> None:
    """Record an AI agent, replay it offline and exactly, and find where two runs part."""


def run(arguments: list[str] | None = None) -> None:
    try:
        group(arguments, prog_name="retape")
    except RetapeError as error:
        from retape.base.terminal import say

        say(f"retape: {error}", "red")
        sys.exit(2)
