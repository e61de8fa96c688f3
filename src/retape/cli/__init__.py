"""The command line: the only code that prints or exits."""

import gc
import sys
from contextlib import ExitStack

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
    "copy": "copy",
    "export": "export",
    "import": "import_",
    "scrub": "scrub",
    "completion": "completion",
}


def main() -> None:
    # Most commands make few objects and are soon gone, and collecting them would be a fifth of their time.
    gc.set_threshold(100_000)
    try:
        with ExitStack() as stack:
            if sys.argv[1:2] == ["record"] and "--" in sys.argv:
                from retape.launch.process import started_ahead

                stack.enter_context(started_ahead(sys.argv[2:]))
            from retape.cli.app import run

            run()
    finally:
        gc.freeze()
