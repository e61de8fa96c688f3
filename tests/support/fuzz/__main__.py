"""Gives a reader mutated input under a cap on memory and CPU time. All that it may raise is a RetapeError.

    PYTHONPATH=tests python -m support.fuzz TARGET [--first N] [--inputs N | --seconds S]

Input N of a target is always the same, so `--first N --inputs 1` repeats a fault. It prints one JSON object.
If native code hangs or crashes, it prints a traceback, and leaves N in `last-input` in its temporary folder.
"""

import argparse
import faulthandler
import json
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import chdir, redirect_stderr, redirect_stdout
from importlib import import_module
from itertools import count, islice, takewhile
from pathlib import Path

from retape import RetapeError

TARGETS = ("bundles", "streams", "values", "importers")
MEMORY_BYTES = 2**30
# CPU seconds for one input, which takes milliseconds.
SECONDS = 10


class TooSlow(BaseException):
    pass


def _too_slow(*_):
    raise TooSlow


def fuzz(attempt, numbers):
    """`attempt` makes an input from a source of chance, and reads it."""
    outcomes, faults = Counter(), {}
    signal.signal(signal.SIGPROF, _too_slow)
    faulthandler.register(signal.SIGXCPU, sys.__stderr__, chain=True)
    faulthandler.enable(sys.__stderr__)
    for number in numbers:
        Path("last-input").write_text(str(number))
        # Native code does not see the timer, so the system ends the process a little later.
        most = int(time.process_time()) + 3 * SECONDS
        resource.setrlimit(resource.RLIMIT_CPU, (most, resource.getrlimit(resource.RLIMIT_CPU)[1]))
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            attempt(random.Random(number))
            outcomes["read"] += 1
        except RetapeError:
            outcomes["refused"] += 1
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            outcomes["faults"] += 1
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if f"{os.sep}retape{os.sep}" in frame.filename] or frames
            place = " < ".join(f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in own[:-3:-1])
            faults.setdefault(f"{type(error).__name__} at {place}", f"input {number}: {str(error)[:200]}")
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return {"read": outcomes["read"], "refused": outcomes["refused"], "failed": outcomes["faults"], "faults": faults}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--inputs", type=int, default=sys.maxsize)
    parser.add_argument("--seconds", type=float, default=float("inf"))
    options = parser.parse_args()
    attempt = import_module(f"support.fuzz.{options.target}").attempt
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    end = time.monotonic() + options.seconds
    numbers = takewhile(lambda _: time.monotonic() < end, islice(count(options.first), options.inputs))
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        open(os.devnull, "w", encoding="utf-8") as nowhere,
        redirect_stdout(nowhere),
        redirect_stderr(nowhere),
    ):
        report = fuzz(attempt, numbers)
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
