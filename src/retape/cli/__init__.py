"""The command line: the only code that prints or exits."""

import gc
import sys
from contextlib import ExitStack

from retape.base import system


def main() -> None:
    if system.UNSUPPORTED:
        print(f"retape: {system.UNSUPPORTED}", file=sys.stderr)
        sys.exit(2)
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
