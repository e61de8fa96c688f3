"""Sessions go from store to store unchanged: by `retape copy`, and through a bundle."""

import json
import os
import sqlite3
from contextlib import closing

import pytest
from support.postgres import SECRET
from support.sessions import conversation, event, exactly

from retape import open_store
from retape.model.manifest import Manifest

IDS = ["whole", "fork", "killed"]


@pytest.fixture
def source(project):
    with open_store(project.folder / "source.db") as store:
        events = [*conversation(40), event(80, payload={"text": os.urandom(100_000).hex()})]
        store.add(Manifest(id="whole", name="run", command=("python", "agent.py"), exit_code=3), events)
        store.log("whole", "diverged", "[]")
        fork = store.create(Manifest(id="fork", parent="whole", forked_at=30), parent="whole", prefix=30)
        fork.append(conversation(3, first=30))
        fork.close()
        killed = store.create(Manifest(id="killed"))
        killed.append(conversation(2))
        killed.abandon("interrupted")
        store.create(Manifest(id="running"))
        yield store


def contents(store, id):
    manifest, events = store.load(id)
    return manifest, exactly(events), store.lifecycle(id)


def test_all_are_copied_there_and_back_and_copying_again_does_nothing(project, source, location):
    there = project.retape("copy", "--all", "--store", source.path, "--to", location, "--json")
    assert json.loads(there.stdout) == {"copied": IDS, "known": [], "refused": []} and SECRET not in there.stderr
    assert "1 already there" in project.retape("copy", "run", "--store", source.path, "--to", location).stderr
    project.retape("copy", "--all", "--to", "back.db")
    for place in (location, project.folder / "back.db"):
        with open_store(place) as store:
            assert [manifest.id for manifest in store.sessions()] == IDS[::-1]
            assert [contents(store, id) for id in IDS] == [contents(source, id) for id in IDS]


def test_a_bundle_changes_only_where_the_session_is_said_to_come_from(project, source, location):
    for id in IDS:
        project.retape("export", id, "-o", f"{id}.jsonl", "--store", source.path)
    project.retape("import", *(f"{id}.jsonl" for id in IDS))
    with open_store(location) as store:
        for id in IDS:
            manifest, events, _ = contents(store, id)
            assert (manifest.with_(source=None), events) == contents(source, id)[:2]


def test_what_is_damaged_or_has_a_taken_id_is_refused_and_the_rest_is_copied(project, source):
    with closing(sqlite3.connect(source.path)) as connection, connection:
        connection.execute("UPDATE events SET timestamp = 1 WHERE seq = 70")
    with open_store(project.store) as store:
        other = store.add(Manifest(id="killed"), [])
        done = project.retape("copy", "--all", "--store", source.path, "--to", store.path, "--json", code=2)
        assert json.loads(done.stdout) == {"copied": ["fork"], "known": [], "refused": ["whole", "killed"]}
        assert "is damaged" in done.stderr and "holds another session" in done.stderr
        assert store.sessions() == [source.manifest("fork"), other]
