"""Workflows and tapes, beside the `eventsourcing` package and raw sqlite3.

    python benchmarks/workflow.py                                    # about a minute
    python benchmarks/workflow.py --only length --events 1000000     # a few minutes

Each figure is a ratio within this run. Rivals take turns, and the best round of each counts.
"""

import argparse
import json
import os
import random
import resource
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context

import retape
from retape.store.store import Store
from retape.workflow import UserInput, Workflow, event


@event("counter:tick")
@dataclass(frozen=True)
class Tick:
    amount: int


def counter(store, events):
    flow = Workflow("count", initial_state={"total": 0, "ticks": 0}, store=store, max_events=events)
    flow.on(UserInput)(lambda event, state: (state, [Tick(1)]))

    @flow.on(Tick)
    def tick(event, state):
        return {"total": state["total"] + event.payload.amount, "ticks": state["ticks"] + 1}, [Tick(event.seq % 7)]

    return flow


def seconds(work, clock=time.process_time):
    began = clock()
    work()
    return clock() - began


def per_seek(seek, length, seeks=2000):
    positions = random.Random(length).choices(range(length), k=seeks)
    return min(seconds(lambda: [seek(position) for position in positions]) for _ in range(3)) / seeks


def loaded(path, length):
    """A tape that has made its one pass."""
    with counter(retape.open_store(path), length) as flow:
        tape = flow.load("s")
    assert tape.state_at(length)["ticks"] == length - 1
    return tape


def recorded(folder, length):
    path = os.path.join(folder, f"{length}.db")
    if not os.path.exists(path):
        with counter(retape.open_store(path), length) as flow:
            flow.run("go", record=True, session_id="s")
    return path


def with_eventsourcing(folder, length, interval):
    from eventsourcing.application import Application
    from eventsourcing.domain import Aggregate, event

    class Counter(Aggregate):
        def __init__(self):
            self.total = self.ticks = 0

        @event("Ticked")
        def tick(self, amount):
            self.total += amount
            self.ticks += 1

    # The package finds classes by name.
    Counter.__qualname__ = "Counter"
    for name in ("Created", "Ticked", "Snapshot"):
        if name in vars(Counter):
            getattr(Counter, name).__qualname__ = f"Counter.{name}"
    globals()["Counter"] = Counter

    database = os.path.join(folder, f"eventsourcing-{interval}.db")
    application = Application(
        env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": database, "IS_SNAPSHOTTING_ENABLED": "y"}
    )
    aggregate = Counter()
    for seq in range(1, length):
        aggregate.tick(seq % 7)
        if aggregate.version % interval == 0:
            application.save(aggregate)
            application.take_snapshot(aggregate.id)
    application.save(aggregate)
    assert application.repository.get(aggregate.id, version=length // 2 + 1).ticks == length // 2
    return lambda position: application.repository.get(aggregate.id, version=position + 1)


def seek(folder, length=100_000, interval=100):
    tape = loaded(recorded(folder, length), length)
    ours = per_seek(lambda position: tape.step_to(position).state, length)
    theirs = per_seek(with_eventsourcing(folder, length, interval), length, 500)
    print(f"seek in {length:,} events: {ours * 1e6:.0f} µs; eventsourcing, a snapshot every {interval}: ", end="")
    print(f"{theirs * 1e6:.0f} µs; {theirs / ours:.1f}x as fast (target: 10x)")


def with_sqlite(path, events, durable):
    """The least that keeps the same facts: one row and one commit for each event."""
    database = sqlite3.connect(path)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
    database.execute(
        "CREATE TABLE events (session TEXT, seq INTEGER, timestamp REAL, type TEXT, caused_by INTEGER, payload TEXT,"
        " PRIMARY KEY (session, seq))"
    )
    for seq in range(events):
        row = ("s", seq, time.time(), "counter:tick", seq - 1, json.dumps({"amount": seq % 7}))
        database.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", row)
        database.commit()
    database.close()


def with_retape(path, events, durable):
    with counter(Store(path, durable=durable), events) as flow:
        flow.run("go", record=True)


def record(folder):
    for durable, events in ((False, 10_000), (True, 1_000)):
        best = {}
        for turn in range(5):
            for rival in (with_sqlite, with_retape):
                path = os.path.join(folder, f"{rival.__name__}-{durable}-{turn}.db")
                # By the wall clock, since waiting for the disk is part of the price.
                took = seconds(partial(rival, path, events, durable), time.perf_counter)
                best[rival] = min(took, best.get(rival, took))
        ours, raw = events / best[with_retape], events / best[with_sqlite]
        print(f"record, synchronous={'FULL' if durable else 'NORMAL'}: {ours:,.0f} events/s; ", end="")
        print(f"raw sqlite3: {raw:,.0f}; {ours / raw:.2f}x the rate (target: 0.7x)")


def lengths(folder, events):
    """Each session is opened in a new process, so that its memory is its own."""
    seeks = []
    for count in (events // 100, events):
        took, each, peak = apart(open_and_seek, recorded(folder, count), count)
        seeks.append(each)
        print(f"open and fold {count:,} events: {took:.1f} s, peak {peak:.0f} MB, {each * 1e6:.0f} µs a seek")
    peak = apart(open_as_conversation, recorded(folder, events), events)
    print(f"the same session as a conversation: peak {peak:.0f} MB (target for a million events: 300 MB)")
    print(f"a seek at 100 times the length takes {seeks[1] / seeks[0]:.2f}x as long")


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def open_and_seek(path, length):
    began = time.process_time()
    tape = loaded(path, length)
    took = time.process_time() - began
    each = per_seek(lambda position: tape.step_to(position).state, length)
    return took, each, peak_megabytes()


def open_as_conversation(path, length):
    with retape.open_store(path) as store:
        assert retape.Tape.open("s", store=store).step_to(length).current.seq == length - 1
    return peak_megabytes()


def peak_megabytes():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux, getrusage starts from the size of the parent.
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=("seek", "record", "length"))
    parser.add_argument("--events", type=int, default=100_000, help="the longer session of `length`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name, part in {"seek": seek, "record": record, "length": partial(lengths, events=options.events)}.items():
            if options.only in (None, name):
                part(folder)


if __name__ == "__main__":
    main()
