"""The command line: the only code that prints or exits. Each command is a module with a Click `command`."""

import gc

COMMANDS = {
    "demo": "demo",
    "record": "record",
    "replay": "replay",
    "fork": "fork",
    "serve": "serve",
    "ls": "ls",
    "show": "show",
    "view": "view",
    "play": "play",
    "analyze": "analyze",
    "diff": "diff",
    "drift": "drift",
    "jsonl-replay": "drift",
    "verify": "verify",
    "rm": "rm",
    "prune": "prune",
    "export": "export",
    "import": "import_",
    "scrub": "scrub",
    "completion": "completion",
}


def main() -> None:
    # The command makes few objects and is soon gone, and collecting would be a tenth of its start-up.
    gc.set_threshold(100_000)
    from retape.cli.app import run

    run()
