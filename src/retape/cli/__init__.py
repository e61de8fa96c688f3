"""The command line: the only code that prints or exits. Each command is a module with a `command` function."""

import sys

COMMANDS = {
    "demo": "demo",
    "record": "record",
    "replay": "replay",
    "fork": "fork",
    "serve": "serve",
    "ls": "ls",
    "show": "show",
    "play": "play",
    "analyze": "analyze",
    "diff": "diff",
    "verify": "verify",
    "rm": "rm",
    "prune": "prune",
    "export": "export",
    "import": "import_",
    "scrub": "scrub",
}


def main() -> None:
    import gc

    # The command makes few objects and is soon gone, and collecting is a tenth of its start-up.
    gc.disable()
    from retape.cli.app import run

    gc.freeze()
    gc.enable()
    run(sys.argv[1:])
