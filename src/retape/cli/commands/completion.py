"""`retape completion`"""

import click
from click.shell_completion import get_completion_class

from retape.cli.options import examples

EXAMPLES = ('eval "$(retape completion bash)"', "retape completion fish > ~/.config/fish/completions/retape.fish")


@click.command(epilog=examples(EXAMPLES))
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and sessions in a shell."""
    completer = get_completion_class(shell)
    assert completer is not None
    print(completer(context.find_root().command, {}, "retape", "_RETAPE_COMPLETE").source())
