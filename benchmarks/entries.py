"""What recording entries costs a service: CPU against no recorder, and memory over many requests.

The CPU is that of all the service's threads, storing included, after it has started and warmed up.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from measure import RETAPE, run

import retape
from retape.mock import MockProvider, Reply

SERVICE = [sys.executable, str(Path(__file__).parent / "programs" / "service.py")]
RECORD = [RETAPE, "record", "--entry", "service:answer"]
WAYS = {
    "no recorder": [],
    "every request stored": [*RECORD, "--"],
    # Not 0, with which no seam would be installed.
    "outside the sample": [*RECORD, "--sample", "1e-9", "--"],
    "outside the sample, with --keep failed": [*RECORD, "--sample", "0", "--keep", "failed", "--"],
}


def serve(provider, prefix, requests, parts=1):
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(run(folder, [*prefix, *SERVICE, str(requests), str(parts)], **provider.environ).output)


def search(location, count):
    """Seconds for the first search, which makes the index, and for later ones."""

    def session(number):
        asked = f"What does {'a teapot' if number % 1000 == 7 else f'trip {number}'} cost? " * 5
        call = {"name": "app:answer", "arguments": {"question": asked}}
        event = retape.Event(seq=0, timestamp=1.0, type="entry:call", category="user", payload=call)
        tags, error = {"release": f"1.{number % 7}"}, None if number % 3 else "ValueError"
        return retape.Manifest(id=f"{number:012x}", state="complete", started=time.time(), tags=tags, error=error), [
            event
        ]

    with tempfile.TemporaryDirectory() as folder:
        with retape.open_store(location := location or f"{folder}/store.db") as store:
            for first in range(0, count, 500):
                store.add_all([session(number) for number in range(first, min(first + 500, count))])
        for flags in (
            "--grep teapot",
            "--grep teapot --tag release=1.4 --failed",
            "--grep cost",
            "--tag none",
            "--failed",
        ):
            cost = run(folder, [RETAPE, "ls", *flags.split()], RETAPE_STORE=location)
            print(f"ls {flags}: {cost.wall:.2f} s, {cost.cpu:.2f} s of CPU")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", type=int, default=0, metavar="REQUESTS", help="Also follow memory over this many.")
    parser.add_argument("--search", type=int, default=0, metavar="SESSIONS", help="Also time `ls` on this many.")
    parser.add_argument("--store", help="An empty store for --search. Default: a temporary SQLite file.")
    options = parser.parse_args()
    if options.search:
        search(options.store, options.search)

    def reply(_):
        provider.requests.clear()
        return Reply("The fare is 80 euros, and the train leaves at nine. " * 8, delay=0.02)

    with MockProvider(reply) as provider:
        cpu = {way: [] for way in WAYS}
        for way in [*WAYS] * options.rounds:
            cpu[way].append(serve(provider, WAYS[way], options.requests)["cpu"])
        for way in WAYS if options.rounds else ():
            each, ratio = fmean(cpu[way]) / options.requests, fmean(cpu[way]) / fmean(cpu["no recorder"])
            print(f"{way}: {each * 1000:.2f} ms a request, {ratio:.2f} times the CPU")
        if options.memory:
            peaks = serve(provider, WAYS["every request stored"], options.memory, 10)["memory"]
            print(f"peak MB after each tenth of {options.memory:,} requests:", *(f"{peak:.0f}" for peak in peaks))


if __name__ == "__main__":
    main()
