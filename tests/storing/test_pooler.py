"""A store behind PgBouncer in transaction mode, where every client gets the same one connection."""

import json
import time
from pathlib import Path

import pytest
from support.postgres import pgbouncer, sql
from support.sessions import conversation

import retape
from retape.model.errors import StoreError
from retape.model.manifest import Manifest

psycopg = pytest.importorskip("psycopg")

LEFT_BEHIND = """
SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')
UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
UNION ALL SELECT name FROM pg_prepared_statements
"""


@pytest.fixture
def pooled(postgres, postgres_url):
    if pgbouncer() is None:
        pytest.skip("PgBouncer is not installed")
    with postgres.pooled(postgres_url) as url:
        yield url


def left_behind(url):
    with psycopg.connect(url, autocommit=True) as neighbour:
        return neighbour.execute(LEFT_BEHIND).fetchall()


def test_commands_work_and_a_killed_program_is_sealed_at_once(project, pooled):
    project.env["RETAPE_STORE"] = pooled
    project.write("agent.py", "import os, retape\nprint(retape.tool(lambda: 'teapot')())\nos.kill(os.getpid(), 9)")
    project.record(code=137)
    [found] = json.loads(project.retape("ls", "--grep", "teapot", "--failed", "--json").stdout)
    assert (found["state"], found["exit_code"]) == ("interrupted", 137)
    project.replay()
    project.retape("prune", "--max-size", "1b")
    assert project.sessions() == [] and left_behind(pooled) == []


def test_a_recording_leaves_nothing_on_the_connection_and_takes_nothing_from_it(pooled, postgres_url):
    with retape.open_store(pooled) as store, retape.open_store(postgres_url) as direct:
        writer = store.create(Manifest(id="a"))
        writer.append(conversation(2))
        assert left_behind(pooled) == []
        with psycopg.connect(pooled, autocommit=True) as neighbour:
            neighbour.execute("SET search_path = public; SET extra_float_digits = -10")
        with retape.open_store(pooled) as other:
            assert other.manifest("a").state == direct.manifest("a").state == "recording"
        writer.close()
        assert store.load("a").events == conversation(2)
        direct.create(Manifest(id="b"))
        assert store.manifest("b").state == "recording"


def test_a_lease_is_renewed_and_a_recorder_whose_lease_ran_out_writes_no_more(pooled, postgres_url, monkeypatch):
    def lease():
        return sql(postgres_url, "SELECT leased_until FROM logs")

    monkeypatch.setattr("retape.store.postgres_claims.LEASE_SECONDS", 0.1)
    with retape.open_store(pooled) as store, retape.open_store(postgres_url) as reader:
        writer, first = store.create(Manifest(id="a")), lease()
        writer.append(conversation(1))
        while lease() == first:
            time.sleep(0.01)
        # As if its process were suspended.
        with store._database._lock:
            while reader.manifest("a").state == "recording":
                time.sleep(0.01)
        with pytest.raises(StoreError, match="sealed meanwhile"):
            writer.append(conversation(1, first=2))
        assert reader.load("a").events == conversation(1)


def test_a_store_of_format_1_and_a_named_schema_work_too(pooled, postgres_url):
    sql(postgres_url, (Path(__file__).parents[1] / "formats/1/store.sql").read_text() + "; CREATE SCHEMA team")
    for url in (pooled, pooled + "?options=-csearch_path%3Dteam"):
        with retape.open_store(url) as store:
            store.create(Manifest(id="new")).close()
            assert store.verify_all() == store.count()
    assert sql(postgres_url, "SELECT id FROM team.sessions") == [("new",)] and left_behind(pooled) == []


def test_a_batch_of_entries_is_stored_whole_and_leaves_nothing_behind(pooled):
    event = retape.Event(seq=0, timestamp=1.0, type="entry:result", category="user", payload={"value": "x" * 70_000})
    with retape.open_store(pooled) as store:
        store.add_all([(Manifest(id=id, state="complete"), [event]) for id in "ab"])
        with pytest.raises(retape.InvalidInput):
            store.add_all([(Manifest(id=id, state="complete"), [event]) for id in "cb"])
        assert store.verify_all() == 2 and store.load("b").events == [event]
    with psycopg.connect(pooled, prepare_threshold=None) as other:
        assert other.execute(LEFT_BEHIND).fetchall() == []
