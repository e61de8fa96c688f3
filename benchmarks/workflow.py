"""Workflows and tapes, beside the `eventsourcing` package and raw sqlite3.

    python benchmarks/workflow.py [seek] [record] [million]

Each figure is a ratio within this run. Rivals take turns, and the best round of each counts.
"""

import json
import os
import random
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

import retape
from retape.store.sqlite import Store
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
                took = seconds(lambda: rival(path, events, durable), time.perf_counter)  # noqa: B023
                best[rival] = min(took, best.get(rival, took))
        ours, raw = events / best[with_retape], events / best[with_sqlite]
        print(f"record, synchronous={'FULL' if durable else 'NORMAL'}: {ours:,.0f} events/s; ", end="")
        print(f"raw sqlite3: {raw:,.0f}; {ours / raw:.2f}x the rate (target: 0.7x)")


def million(folder):
    """Each length is opened in a new process, so that its memory is its own."""
    figures = []
    for length in (10_000, 1_000_000):
        path = subprocess.check_output([sys.executable, __file__, "--record", folder, str(length)], text=True).strip()
        figures.append(json.loads(subprocess.check_output([sys.executable, __file__, "--open", path, str(length)])))
        took, each, peak = figures[-1]
        print(f"open and fold {length:,} events: {took:.1f} s, peak {peak:.0f} MB, {each * 1e6:.0f} µs a seek")
    peak = float(subprocess.check_output([sys.executable, __file__, "--conversation", path, str(length)]))
    print(f"the same session as a conversation: peak {peak:.0f} MB")
    print(f"a seek at 100 times the length takes {figures[1][1] / figures[0][1]:.2f}x as long (target memory: 300 MB)")


def open_and_seek(path, length):
    began = time.process_time()
    tape = loaded(path, length)
    took = time.process_time() - began
    each = per_seek(lambda position: tape.step_to(position).state, length)
    return json.dumps([took, each, peak_megabytes()])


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


if __name__ == "__main__":
    steps = {"--record": recorded, "--open": open_and_seek, "--conversation": open_as_conversation}
    if step := steps.get("".join(sys.argv[1:2])):
        print(step(sys.argv[2], int(sys.argv[3])))
    else:
        for part in (seek, record, million):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                with tempfile.TemporaryDirectory() as scratch:
                    part(scratch)
