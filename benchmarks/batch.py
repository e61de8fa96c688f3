"""What many replays cost: `python benchmarks/batch.py`. It needs PostgreSQL and the `all` extra.

A session is ten calls of the real openai SDK, each resending all before it and adding 2 KB of random words.
"""

import os
import random
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from measure import RETAPE, mean, run

import retape
from retape.mock import MockProvider, Reply

CALLS = 10
SESSIONS = 12
JOBS = 300
AGENT = """
import sys, openai

client, messages = openai.OpenAI(), []
for question in sys.argv[1:]:
    messages.append({"role": "user", "content": question})
    reply = client.chat.completions.create(model="m", messages=messages)
    messages.append({"role": "assistant", "content": reply.choices[0].message.content})
"""


def _kilobyte(rng):
    return " ".join("".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(2, 8))) for _ in range(167))


def _record(folder, store, copies):
    """One session, and copies of it. They share no bytes: a store shares only pictures and other large files."""
    rng = random.Random(0)
    Path(folder, "batch_agent.py").write_text(AGENT)
    command = [RETAPE, "record", "--store", store, "--", sys.executable, "batch_agent.py"]
    with MockProvider(lambda request: Reply(_kilobyte(rng))) as provider:
        run(folder, [*command, *(_kilobyte(rng) for _ in range(CALLS))], **provider.environ)
    with retape.open_store(store) as opened:
        manifest, events = opened.load()
        for number in range(copies):
            opened.add(manifest.with_(id=f"{manifest.id}-{number}"), events)


def _replay(folder, store, *flags):
    return run(folder, [RETAPE, "replay", "--all", "--store", store, *map(str, flags)])


def _by_jobs(folder, rounds):
    store = os.path.join(folder, "batch.db")
    _record(folder, store, SESSIONS - 1)
    costs = [[_replay(folder, store, "--jobs", jobs) for jobs in (1, 2)] for _ in range(rounds)]
    return [mean(each) for each in zip(*costs, strict=True)]


def jobs_ratio(folder, rounds):
    """The wall time of `replay --all` with one job, and with two."""
    return tuple(cost.wall for cost in _by_jobs(folder, rounds))


def _postgres_figures(folder):
    from support import postgres

    # The tests' server does not wait for the disk.
    postgres._SETTINGS["fsync"] = "on"
    with postgres.Cluster() as server:
        url = server.new_database()
        _record(folder, url, SESSIONS // 3 - 1)
        yield "a replay from PostgreSQL, CPU seconds", _replay(folder, url, "--jobs", 2).cpu / (SESSIONS // 3)

        def size():
            return postgres.sql(url, "SELECT pg_database_size(current_database())")[0][0]

        with retape.open_store(url) as store:
            manifest, events = store.load()
            before, began, copies = size(), time.perf_counter(), 50
            for number in range(copies):
                writer = store.create(retape.Manifest(id=str(number), environment=manifest.environment))
                for event in events:
                    writer.append([event])
                writer.close()
            yield "commits a second, one connection", copies * (len(events) + 2) / (time.perf_counter() - began)
            # Each row names the transaction that wrote it. Three more start, seal and amend the session.
            first = "SELECT count(DISTINCT xmin::text) FROM events WHERE log = (SELECT min(log) FROM events)"
            yield "commits a recorded session", postgres.sql(url, first)[0][0] + 3
            yield "a session in PostgreSQL, with indexes, KB", (size() - before) / copies / 1000
            began = time.perf_counter()
            for number in range(copies):
                store.log(store.manifest(str(number)).id, "replayed")
            yield "the command reads and logs a session, ms", (time.perf_counter() - began) / copies * 1000


def _dask_figures(folder):
    import psutil
    from support.batches import Dask
    from support.project import Project

    from retape.batch.cluster import Cluster

    with Dask(Project(Path(folder, "dask"))) as dask:
        workers = dask.add_workers(2)
        watched = {"scheduler": [dask.scheduler.pid], "command": [os.getpid()], "workers": [w.pid for w in workers]}

        def used():
            return {name: sum(sum(psutil.Process(p).cpu_times()[:2]) for p in pids) for name, pids in watched.items()}

        with closing(Cluster(dask.address, folder, 4)) as cluster:
            cluster.check(int)
            before = used()
            for future in [cluster.submit(int) for _ in range(JOBS)]:
                future.result()
            for name, seconds in used().items():
                yield f"an empty job on Dask, CPU of the {name}, ms", (seconds - before[name]) / JOBS * 1000


def figures(folder):
    """Pairs of a description and a number."""
    one, two = _by_jobs(folder, 1)
    yield "speed of --jobs 2 against --jobs 1", one.wall / two.wall
    yield "a replay from SQLite, CPU seconds", one.cpu / SESSIONS
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    yield from _postgres_figures(folder)
    yield from _dask_figures(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for description, number in figures(scratch):
            print(f"{description:50} {number:10,.2f}", flush=True)
