"""Stores of many sessions, and a real Dask cluster, all on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

import retape
from retape.store.store import new_id

# Its input decides how many calls come before the one with the template, and so at which seq and index that is.
# While it is told to hang, it says that it does and leaves a daemon behind.
AGENT = """
    import os, sys, retape

    @retape.tool
    def ask(messages):
        return f"answer {len(messages)}"

    @retape.tool(pass_through=True)
    def hang_if_told(city):
        if os.path.exists(f"hang-{city}"):
            os.system(f"setsid bash -c 'exec -a {os.getcwd()}/daemon sleep 300' >/dev/null 2>&1 &")
            print("hanging", flush=True)
            with open("pid", "w") as file:
                file.write(str(os.getpid()))
            os.rename("pid", f"hanging-{city}")
            os.system("sleep 300")

    city, messages = sys.argv[1], []
    hang_if_told(city)
    for number in range(len(city) % 3):
        messages.append({"role": "assistant", "content": ask(messages)})
    if city.startswith("hotel"):
        messages.append({"role": "user", "content": f"Find a quiet room in {city}."})
    else:
        messages.append({"role": "user", "content": f"For {city}, book the cheapest flight to {city} today."})
    print(ask(messages), city)
"""


def record(project, *cities, store=()):
    project.write("agent.py", AGENT)
    for city in cities:
        project.record("--name", city, *store, args=[city])


def multiply(store, times, **changes):
    """Copy the latest session."""
    with retape.open_store(store) as opened:
        manifest, events = opened.load()
        return [opened.add(replace(manifest, id=new_id(), **changes), events).id for _ in range(times)]


def replay_all(project, *flags, **options):
    """Returns the report, and stderr."""
    path = project.folder.parent / "batch.json"
    ran = project.replay("--all", "--report", path, *flags, **options)
    assert not ran.stdout
    assert "Traceback" not in ran.stderr
    return json.loads(path.read_text()), ran.stderr


def statuses(report):
    return {session["name"]: session["status"] for session in report["sessions"]}


def eventually(check):
    deadline = time.monotonic() + 90
    while not (found := check()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def working_in(folder):
    """The processes whose working folder this is."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            found += [int(path.parent.name)] * (path.readlink() == folder)
    return found


def ancestors(pid):
    while pid > 1:
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
        yield pid


class Dask:
    """A scheduler, and the workers that a test adds. Their HTTP servers cannot be off, so they are on loopback too."""

    def __init__(self, project):
        self._project = project
        self._processes = []
        self.log = project.folder / "dask.log"

    def __enter__(self):
        file = self._project.folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", 0, "--scheduler-file", file)
        try:
            eventually(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        except BaseException:
            self.__exit__()
            raise
        self.address = json.loads(file.read_text())["address"]
        return self

    def __exit__(self, *_):
        for process in self._processes:
            self.kill(process)

    def add_workers(self, count, env=None):
        before = self._joined()
        flags = (self.address, "--nthreads", 1, "--no-nanny", "--memory-limit", 0, "--local-directory", ".")
        workers = [self._start("worker", *flags, env=env) for _ in range(count)]
        eventually(lambda: self._joined() == before + count)
        return workers

    def kill(self, process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def _joined(self):
        return self.log.read_text().count("Registered to:")

    def _start(self, role, *flags, env=None):
        local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        with self.log.open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = (sys.executable, "-m", f"distributed.cli.dask_{role}", *flags, *local)
            self._processes.append(self._project.start(*command, env=env, start_new_session=True, **streams))
        return self._processes[-1]
