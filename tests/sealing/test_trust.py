"""A bundle, an imported session or a fork of one grants nothing, unless the reader trusts it."""

import json

import msgspec
import pytest

from retape.model.hashes import Totals
from retape.store.bundle import read_bundle, write_bundle

AGENT = ("--", "python", "agent.py")


def rewrite(path, change=lambda payload: payload, **capture):
    """As the author of a bundle could, hashes and all."""
    manifest, events = read_bundle(path)
    events = [msgspec.structs.replace(event, payload=change(event.payload)) for event in events]
    totals = Totals()
    for event in events:
        totals.add(event)
    write_bundle(
        path, totals.seal(manifest.with_(capture=msgspec.structs.replace(manifest.capture, **capture))), events
    )


@pytest.fixture
def shared(project):
    project.write("agent.py", "import subprocess\nsubprocess.run(['mkdir', '../marker'])")
    project.record("--pass-through", "mkdir")
    project.retape("export", "-o", "run.jsonl")
    (marker := project.folder.parent / "marker").rmdir()
    return marker


def test_a_bundles_pass_through_applies_only_if_the_reader_asks(project, shared):
    said = project.replay("run.jsonl", *AGENT, code=1).stderr
    assert "not applied: --pass-through mkdir" in said and "--trust" in said
    project.retape("import", "run.jsonl", "--store", "other.db")
    project.replay("--store", "other.db", *AGENT, code=1)
    project.replay("--store", "other.db", "--all", *AGENT, code=1)
    assert not shared.exists()
    for asking in (["run.jsonl", "--trust", *AGENT], ["run.jsonl", "--pass-through", "mkdir", *AGENT], []):
        assert "not applied" not in project.replay(*asking).stderr
        shared.rmdir()


def test_a_fork_of_a_bundle_is_trusted_no_more_than_the_bundle(project, shared):
    project.retape("fork", "run.jsonl", "--store", "other.db", *AGENT)
    shared.rmdir()
    assert "not applied" in project.replay("--store", "other.db").stderr
    assert not shared.exists()


def test_a_block_takes_trust(project, shared):
    project.write(
        "block.py",
        """
        import retape, runpy, sys
        with retape.replay("run.jsonl", trust="trust" in sys.argv):
            runpy.run_path("agent.py")
        """,
    )
    assert "ReplayDiverged" in project.run("python", "block.py", code=1).stderr
    assert not shared.exists()
    project.run("python", "block.py", "trust")
    assert shared.exists()


def test_a_bundle_sets_no_variable_that_loads_code_and_none_for_children(project):
    names = ["LD_PRELOAD", "PYTHONSTARTUP", "NODE_OPTIONS", "BASH_ENV", "DJANGO_SETTINGS_MODULE", "TOPIC"]
    project.write(
        "agent.py",
        f"""
        import json, os, subprocess
        [os.environ.get(f"V{{n}}") for n in range({len(names)})]
        child = subprocess.run(["printenv", "TOPIC"], capture_output=True, text=True).stdout
        print(json.dumps([[name for name in {names} if name in os.environ], child]))
        """,
    )
    project.record("--pass-through", "printenv", env={f"V{n}": "x" for n in range(len(names))})
    project.retape("export", "-o", "run.jsonl")
    renamed = {f"V{n}": name for n, name in enumerate(names)}
    rewrite(
        project.folder / "run.jsonl",
        lambda one: {**one, "name": renamed[one["name"]]} if one.get("name") in renamed else one,
    )
    guarded = project.replay("run.jsonl", "--pass-through", "printenv", *AGENT)
    assert json.loads(guarded.stdout) == [["TOPIC"], ""]
    assert "the variable LD_PRELOAD" in guarded.stderr
    assert json.loads(project.replay("run.jsonl", "--trust", *AGENT).stdout) == [names, "x\n"]


def test_a_bundles_tools_keep_functions_from_running_and_load_nothing(project):
    project.write(
        "lazy.py", "def __getattr__(name):\n    if name == 'part':\n        print('loaded')\n    raise AttributeError"
    )
    project.write("agent.py", "import lazy, os\ndef pay():\n    os.mkdir('../paid')\npay()")
    project.record("--tool", "agent:pay")
    (paid := project.folder.parent / "paid").rmdir()
    project.retape("export", "-o", "run.jsonl")
    ours = "retape.engine.port.lane:Port.passes_through"
    rewrite(project.folder / "run.jsonl", tools=("agent:pay", "lazy:part.f", "this:f", ours))
    assert project.replay("run.jsonl", *AGENT).stdout == ""
    assert not paid.exists()
