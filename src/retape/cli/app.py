"""Builds the Typer application, from only the command that is asked for, and turns errors into exit code 2."""

import sys
from importlib import import_module
from typing import Annotated

import typer

import retape
from retape.cli import COMMANDS
from retape.cli.terminal import say
from retape.model.errors import RetapeError


def _version(asked: bool) -> None:
    if asked:
        print(f"retape {retape.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Record an AI agent, replay it offline and exactly, and find where two runs part."""


def run(arguments: list[str]) -> None:
    asked = arguments[0] if arguments and arguments[0] in COMMANDS else None
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=asked is None,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
        epilog="Start with: retape demo",
    )
    app.callback()(_root)
    for name in [asked] if asked else COMMANDS:
        module = import_module(f"retape.cli.{COMMANDS[name]}")
        examples = "\b\nExamples:\n" + "\n".join(f"  {line}" for line in module.EXAMPLES)
        app.command(name, epilog=examples, cls=getattr(module, "Parser", None))(module.command)
    try:
        app(arguments, prog_name="retape")
    except SystemExit as stop:
        # Typer exits 1 when the reader has had enough, as `head` has, and here 1 means "different".
        sys.exit(141 if isinstance(stop.__context__, BrokenPipeError) else stop.code)
    except RetapeError as error:
        say(f"retape: {error}", "red")
        sys.exit(2)
