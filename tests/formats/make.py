"""Makes the stores and bundles of the current format from the `agent.py` in its folder. It needs PostgreSQL.

Run it until that format is released, and never after: python tests/formats/make.py
"""

import itertools
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.postgres import Cluster, programs
from support.project import ROOT, Project
from support.stored import described

import retape
from retape.model.manifest import FORMAT_VERSION
from retape.server.mock import MockProvider, Reply

RUNS = ("chat", "parallel", "stream", "killed", "secrets", "files")
BUNDLES = ("chat.jsonl", "parallel.jsonl", "files.jsonl", "stream.jsonl.zst")


def record(project):
    numbers = itertools.count()

    def answer(_):
        return Reply(f"Answer {next(numbers)}: " + "the morning train is the cheapest. " * 8)

    project.write("notes.txt", "to book\n")
    with MockProvider(answer) as provider:
        env = provider.environ
        for name in RUNS:
            code = None if name == "killed" else 0
            project.record("--name", name, "--tag", f"run={name}", args=[name], env=env, input="Hello\n", code=code)
        project.retape("fork", "chat", "--name", "fork", env=env)
        project.record("--name", "parent", args=["chat"], env=env, input="Hello\n")
        project.retape("fork", "parent", "--name", "orphan", env=env)
    project.retape("rm", "parent")
    transcript = [{"role": "user", "content": "Which train?"}, {"role": "assistant", "content": "The first."}]
    project.retape("import", project.write("talk.json", json.dumps({"messages": transcript})), "--name", "imported")
    workflow = project.run("python", "agent.py", "workflow").stdout
    return {"printed": {name: project.replay(name).stdout for name in (*RUNS, "fork", "orphan")}, "workflow": workflow}


def dump(project, store):
    """The same sessions in PostgreSQL, as plain statements."""
    with Cluster() as cluster:
        url = cluster.new_database()
        with retape.open_store(url) as other:
            for id in [manifest.id for manifest in store.sessions()][::-1]:
                store.copy(id, to=other)
        project.replay("stream", "--store", url)
        project.retape("ls", "--grep", "train", "--store", url)
        command = [programs() / "pg_dump", "--no-owner", "--no-privileges", "--rows-per-insert=1000", url]
        lines = subprocess.check_output(command, text=True).split("\n")
    return "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\")))


def make(folder, scratch):
    project = Project(scratch / "agent")
    # A session holds its interpreter's path, which should say nothing of who made it.
    (scratch / "venv").symlink_to(sys.prefix)
    project.env |= {"PATH": f"{scratch}/venv/bin:/usr/bin:/bin", "RETAPE_STORE": str(scratch / "store.db")}
    shutil.copy(folder / "agent.py", project.folder)
    expected = record(project)
    # A search adds the tables of its index.
    project.retape("ls", "--grep", "train")
    for bundle in BUNDLES:
        project.retape("export", bundle.partition(".")[0], "-o", bundle)
    with retape.open_store(scratch / "store.db") as store:
        sessions = {manifest.id: described(store, manifest.id) for manifest in store.sessions()}
        for manifest, events in map(store.load, sessions):
            assert str(ROOT) not in repr((manifest, list(events))), f"{manifest.label} holds the path {ROOT}"
        (folder / "store.sql").write_text(dump(project, store))
    for path in (scratch / "store.db", *(project.folder / bundle for bundle in BUNDLES)):
        shutil.copyfile(path, folder / path.name)
    (folder / "expected.json").write_text(json.dumps({"sessions": sessions, **expected}, indent=2) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(__file__).parent / str(FORMAT_VERSION), Path(scratch))
