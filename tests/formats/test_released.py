"""What a release stored opens, whole, in every later one. Each folder here is a format version, never made again.

`expected.json` has each session's state, count, hashes and, if it has a program, what its replay printed.
"""

import json
import shutil
from pathlib import Path

import pytest
from support.postgres import sql
from support.stored import described

import retape
from retape.model import effects


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda folder: folder.name)
def released(request, project):
    shutil.copytree(request.param, project.folder, dirs_exist_ok=True)
    return json.loads((project.folder / "expected.json").read_text())


@pytest.fixture(params=["sqlite", "postgres"])
def stored(request, project, released):
    location = str(project.folder / "store.db")
    if request.param == "postgres":
        location = request.getfixturevalue("postgres_url")
        sql(location, (project.folder / "store.sql").read_text())
    project.env["RETAPE_STORE"] = location
    return location


def test_a_store_holds_what_it_did(stored, released):
    with retape.open_store(stored) as store:
        assert {manifest.id: described(store, manifest.id) for manifest in store.sessions()} == released["sessions"]
        assert store.verify_all() == len(released["sessions"])
        assert [entry.action for entry in store.lifecycle("stream")][:3] == ["started", "stopped", "replayed"]


def test_a_store_replays_and_takes_more(project, stored, released):
    for name, printed in released["printed"].items():
        assert project.replay(name).stdout == printed
    assert project.run("python", "agent.py", "workflow").stdout == released["workflow"]
    project.retape("fork", "stream")
    project.retape("rm", "stream")
    project.retape("verify", "--all")


@pytest.mark.parametrize("ending", [".jsonl", ".jsonl.zst"])
def test_a_bundle_holds_what_it_did_and_replays(project, released, ending):
    bundles = sorted(project.folder.glob(f"*{ending}"))
    assert bundles
    project.retape("import", *bundles)
    with retape.open_store(project.store) as store:
        assert store.count() == len(bundles)
        for manifest in store.sessions():
            assert described(store, manifest.id) == released["sessions"][manifest.id]
    for bundle in bundles:
        name = bundle.name.removesuffix(ending)
        assert project.replay(bundle, "--", "python", "agent.py", name).stdout == released["printed"][name]


def test_a_session_keeps_its_format_wherever_it_goes(project, stored, released):
    version = json.loads((project.folder / "chat.jsonl").read_text().partition("\n")[0])["retape"]
    project.retape("export", "stream", "-o", "again.jsonl")
    project.retape("fork", "stream", "--name", "of the store")
    project.retape("fork", "stream.jsonl.zst", "--name", "of a bundle", "--", "python", "agent.py", "stream")
    assert {session["format_version"] for session in project.sessions()} == {version}
    with retape.open_store(stored) as store, retape.open_store(":memory:") as other:
        for id, expected in released["sessions"].items():
            store.copy(id, to=other)
            assert described(other, id) == expected
    project.retape("verify", "again.jsonl")
    project.retape("record", "--", "python", "-c", "")
    assert project.sessions()[0]["format_version"] == 2


def test_a_bundle_is_exported_as_it_was_written(project, released):
    project.retape("export", "chat.jsonl", "-o", "again.jsonl")
    assert (project.folder / "again.jsonl").read_bytes() == (project.folder / "chat.jsonl").read_bytes()


def test_hashes_outlast_a_change_in_what_counts_as_behaviour(project, released, monkeypatch):
    monkeypatch.setattr(effects, "NOT_COMPARED", frozenset())
    with retape.open_store(project.folder / "store.db") as store, retape.open_store(":memory:") as other:
        for id, expected in released["sessions"].items():
            other.add(*store.load(id))
            assert described(other, id) == expected
