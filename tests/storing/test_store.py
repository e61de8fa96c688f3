"""The contract that every store keeps, then what is particular to a SQLite file.

To add a database, give BACKENDS a function from pytest's `request` to an open, empty store, and add it to the
`location` fixture, whose tests open one store several times.
"""

import os
import random
import sqlite3
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sessions import conversation, event, exactly, json_data, quick

from retape import open_store
from retape.model.errors import Damaged, InvalidInput
from retape.model.manifest import Manifest
from retape.store import reading, rows
from retape.store.store import Store, new_id

BACKENDS = {
    "file": lambda request: Store(str(request.getfixturevalue("tmp_path") / "store.db")),
    "memory": lambda request: Store(":memory:"),
    "postgres": lambda request: open_store(request.getfixturevalue("postgres_url")),
}


@pytest.fixture(params=BACKENDS)
def store(request):
    with BACKENDS[request.param](request) as opened:
        yield opened


def add(store, id, events, **fields):
    return store.add(Manifest(id=id, **fields), events)


def fork(store, id, parent, prefix, events):
    writer = store.create(Manifest(id=id, parent=parent, forked_at=prefix), parent=parent, prefix=prefix)
    writer.append(events)
    return writer.close()


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


def test_events_come_back_exactly(store):
    odd = {"body": {"a": {"$piece": 0}, "b": [{"x": 1}, 2], "c": "é\0" * 200}, "headers": {"$pieces": 1}, "n": [1, 1.0]}
    events = conversation(100)
    events.append(event(200, "future:kind", payload=odd, lane="main/é\0", duration=-0.0))
    events.append(event(201, payload={"text": noise(200_000)}))
    written = add(store, "a", events, name="run", notes="naïve", started=5)
    assert store.load("a").manifest == written
    assert exactly(store.load("a").events) == exactly(events)


@quick
@given(st.lists(st.dictionaries(st.sampled_from(["body", "arguments", "headers", "a"]), json_data), max_size=4))
def test_any_payload_comes_back_exactly(store, payloads):
    events = [event(seq, payload=payload) for seq, payload in enumerate(payloads)]
    assert exactly(store.load(add(store, new_id(), events).id).events) == exactly(events)


def test_a_session_is_found_by_id_prefix_or_newest_name(store):
    with pytest.raises(InvalidInput, match="holds no sessions"):
        store.manifest()
    for id, name in [("abc1", "triage"), ("abd2", "triage"), ("ff3", None)]:
        add(store, id, [], name=name)
    assert [store.manifest(name).id for name in (None, "abc", "triage", "abc1")] == ["ff3", "abc1", "abd2", "abc1"]
    assert [manifest.id for manifest in store.sessions(limit=2, offset=1)] == ["abd2", "abc1"]
    with pytest.raises(InvalidInput, match="several ids: abc1, abd2"):
        store.manifest("ab")
    for name in ("%", "", "' OR 1 --", "\udcff"):
        with pytest.raises(InvalidInput, match=r"The latest are: ff3, abd2 \(triage\)"):
            store.manifest(name)
    with pytest.raises(InvalidInput, match="already holds"):
        add(store, "ff3", [])
    with pytest.raises(InvalidInput, match="`name`"):
        add(store, "new", [], name=5)


def test_states_and_order_are_enforced_and_the_lifecycle_is_kept_apart(store):
    writer = store.create(Manifest(id="a"))
    writer.append([event(0)])
    assert (store.manifest("a").state, store.manifest("a").event_count) == ("recording", 1)
    for refused in (lambda: writer.append([event(2)]), lambda: store.load("a"), lambda: store.delete("a")):
        with pytest.raises(InvalidInput):
            refused()
    sealed = writer.close()
    for refused in (lambda: writer.append([event(1)]), writer.close, lambda: store.amend("a", state="failed")):
        with pytest.raises(InvalidInput, match="is complete"):
            refused()
    for action in ("replayed", "diverged", "exported"):
        store.log("a", action)
    assert [entry.action for entry in store.lifecycle("a")] == [
        "started",
        "stopped",
        "replayed",
        "diverged",
        "exported",
    ]
    assert store.verify("a") == sealed.with_(replay_count=2)
    assert store.amend("a", exit_code=3) == store.verify("a")


def test_a_session_is_added_whole_or_not_at_all(store):
    with pytest.raises(InvalidInput, match="seq 1500"):
        add(store, "a", [*map(event, range(1500)), event(7)])
    assert store.count() == 0
    assert add(store, "a", [event(0)]) == store.verify("a")


def test_a_session_that_is_being_added_is_not_seen_and_holds_nobody_up(location):
    def slowly():
        yield from map(event, range(500))
        with open_store(location) as other:
            assert other.delete(add(other, "meanwhile", []).id, "a") and other.count() == 0
        yield event(500)

    with open_store(location) as store:
        add(store, "a", [])
        add(store, "slow", slowly())
        assert len(store.load("slow").events) == 501


def test_a_summary_counts_without_reading(store):
    add(store, "a", conversation(3))
    fork(store, "b", "a", 4, [event(4)])
    assert store.summary("b", types="[!l]*") == [("state:step", 1, 1004, 1004)]
    assert store.summary("b", categories=["llm"], since=1002) == [
        ("llm:request", 1, 1002, 1002),
        ("llm:response", 1, 1003, 1003),
    ]


@pytest.mark.parametrize("state", ["failed", "interrupted"])
def test_an_abandoned_session_is_sealed_by_the_next_reader(store, state):
    writer = store.create(Manifest(id="a"))
    writer.append(conversation(2))
    writer.abandon(state)
    assert store.load("a").events == conversation(2)
    assert store.manifest("a").state == state


def test_filters_and_pages_reach_across_a_fork(store):
    add(store, "a", conversation(20))
    fork(store, "b", "a", 25, conversation(10, first=25, word="else"))
    events = store.load("b").events
    answers = [each for each in events if each.type == "llm:response"]
    for offset in (0, 11, 12, 13, 40):
        assert list(store.events("b", types=["*:response"], offset=offset, limit=5)) == answers[offset : offset + 5]
    assert list(store.events("b", since=1020, until=1030)) == events[20:31]
    assert list(store.events("b", categories=["tool"])) == list(store.events("b", limit=0)) == []


@pytest.mark.parametrize("seed", range(3))
def test_forks_outlive_any_of_their_ancestors(store, seed):
    chance, expected = random.Random(seed), {"0": conversation(50)}
    add(store, "0", expected["0"])
    for id in "123456":
        parent = chance.choice([*expected])
        prefix = chance.randint(0, len(expected[parent]))
        own = conversation(40, first=prefix, word=chance.choice(["turn", id]))
        own.append(event(prefix + 80, payload={"text": noise(70_000)}))
        fork(store, id, parent, prefix, own)
        expected[id] = expected[parent][:prefix] + own
    for id in chance.sample([*expected], len(expected)):
        for other, events in expected.items():
            assert store.load(other).events == events
            assert list(store.events(other, offset=len(events) - 3)) == events[-3:]
        store.delete(id)
        del expected[id]
    assert store.count() == 0


def test_500_of_100_000_events_are_read_without_the_rest(store, monkeypatch):
    kinds = ["tool:error" if seq % 200 == 0 else "state:step" for seq in range(100_000)]
    add(store, "a", (event(seq, kind) for seq, kind in enumerate(kinds)))
    built, real = [], rows.RowReader.event
    monkeypatch.setattr(rows.RowReader, "event", lambda self, row: built.append(row.seq) or real(self, row))
    assert [each.seq for each in store.events("a", types=["tool:*"])] == built == list(range(0, 100_000, 200))
    built.clear()
    assert [each.seq for each in store.events("a", offset=90_000, limit=500)] == built == list(range(90_000, 90_500))


def test_any_text_and_number_is_kept_and_found(store):
    texts = ["a\0b", "a\1\1", "a\1\2", "A", "a-b", "a'b\\", "a%s?", "é", "😀"]
    for text in texts:
        fields = {"lane": text, "correlation_id": text, "caused_by": 2**63 - 1, "duration": 5e-324}
        events = [event(0, text, timestamp=0.1 + 0.2, **fields), event(1, timestamp=1766678400.1234567)]
        add(store, f"{text}.", events, name=f"named {text}", replay_count=2**40)
        store.log(f"{text}.", "exported", f"{text}\udcff")
        assert store.load(f"{text}.").events == events
    for text in texts:
        assert store.manifest(text).id == store.manifest(f"named {text}").id == f"{text}."
        assert store.lifecycle(text)[-1].detail == f"{text}\\udcff"
        assert [each.seq for each in store.events(text, until=0.1 + 0.2)] == [0]
        assert list(store.events(text, until=0.3)) == list(store.events(text, offset=2**70)) == []
    assert store.sessions(offset=2**70) == []


def test_a_session_that_is_deleted_while_it_is_read_is_not_taken_for_whole_or_damaged(store):
    add(store, "a", map(event, range(1001)))
    events = store.events("a")
    next(events)
    assert store.delete("a", "gone", missing_ok=True) == ["a"]
    with pytest.raises(InvalidInput, match="has been deleted"):
        list(events)


def test_a_scan_goes_oldest_first_across_pages(store, monkeypatch):
    monkeypatch.setattr(reading, "_PAGE", 2)
    added = [(id, add(store, id, [])) for id in "edcba"]
    assert list(store.scan()) == added


def test_a_forked_child_neither_ends_its_parents_claim_nor_keeps_it(location, project):
    script = """
import os, sys
from retape import Event, Manifest, open_store
store = open_store()
writer = store.create(Manifest(id="a"))
if not os.fork():
    store.close()
    sys.exit()
os.wait()
writer.append([Event(seq=0, timestamp=7, type="a", category="state")])
if not os.fork():
    print(flush=True)
sys.stdin.read()
"""
    with project.start(sys.executable, "-c", script) as process, open_store(location) as store:
        process.stdout.readline()
        assert store.manifest("a").state == "recording"
        process.kill()
        process.wait()
        assert store.amend("a", exit_code=137).state == "interrupted"
        assert len(store.load("a").events) == 1


# A SQLite file


@pytest.fixture
def path(tmp_path):
    path = str(tmp_path / "store.db")
    with Store(path) as store:
        add(store, "a", conversation(5))
    return path


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_the_file_is_in_wal_mode_and_open_to_plain_sql(path):
    assert sql(path, "SELECT id, event_count FROM sessions") == [("a", 10)]
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]


def test_all_that_is_created_is_for_its_owner_alone(project):
    project.write("agent.py", "import subprocess; subprocess.run('ls -ld .retape .retape/*', shell=True)")
    listed = project.record(umask=0).stdout.splitlines()
    assert [line.split("/")[-1] for line in listed[1:]] == [
        f"store.db{end}" for end in ("", "-1.recording", "-shm", "-wal")
    ]
    assert {line[4:10] for line in listed} == {"------"}


def test_deleting_costs_the_same_however_many_sessions_there_are(tmp_path):
    def steps(count):
        with Store(str(tmp_path / f"{count}.db")) as store:
            ids, taken = [add(store, str(n), [event(0)]).id for n in range(count)], []
            store._database._connection.set_progress_handler(lambda: taken.append(1), 100)
            store.delete(*ids)
        return len(taken) / count

    assert steps(400) < 1.5 * steps(50)


def test_context_prefixes_and_large_payloads_are_stored_once_and_deleting_frees_them(path):
    def grows(change):
        before = os.path.getsize(path)
        with Store(path) as store:
            change(store)
        return os.path.getsize(path) - before

    empty = os.path.getsize(path)
    messages = [{"content": noise(2000, seed)} for seed in range(100)]
    talk = [event(seq, payload={"body": {"messages": messages[: seq + 1]}}) for seq in range(100)]
    large = [event(0, payload={"text": noise(400_000)})]
    assert 100_000 < grows(lambda store: add(store, "talk", talk)) < 200_000
    assert grows(lambda store: fork(store, "fork", "talk", 99, talk[99:])) < 20_000
    assert grows(lambda store: add(store, "one", large)) > 190_000
    assert grows(lambda store: add(store, "two", large)) < 20_000
    grows(lambda store: store.delete("talk", "one", "fork", "two"))
    assert os.path.getsize(path) <= empty + 8192


def test_a_killed_writer_leaves_an_interrupted_session_and_no_side_file(path, project):
    script = f"""
import sys
from retape import Event, Manifest, open_store
writer = open_store({path!r}).create(Manifest(id="killed"))
writer.append([Event(seq=0, timestamp=7, type="a", category="state")])
print(flush=True)
sys.stdin.read()
"""
    with project.start(sys.executable, "-c", script) as process, Store(path) as store:
        process.stdout.readline()
        assert store.manifest("killed").state == "recording"
        process.kill()
        process.wait()
        manifest, events = store.load("killed")
    assert (manifest.state, manifest.ended, len(events)) == ("interrupted", 7, 1)
    assert not [name for name in os.listdir(os.path.dirname(path)) if name.endswith(".recording")]


def test_damage_to_an_abandoned_session_is_not_sealed_in(path):
    with Store(path) as store:
        store.create(Manifest(id="b")).append(conversation(2))
    sql(path, "UPDATE events SET timestamp = 1 WHERE seq = 1")
    with Store(path) as store, pytest.raises(Damaged):
        store.load("b")


def test_closing_the_store_interrupts_its_writers_and_a_damaged_one_blocks_no_other(path):
    with Store(path) as store:
        store.create(Manifest(id="b"))
        store.create(Manifest(id="c"))
    sql(path, "UPDATE sessions SET manifest = '{' WHERE id = 'c'")
    with Store(path) as store:
        assert store.verify("b").state == "interrupted"
        with pytest.raises(Damaged, match="retape rm c"):
            store.sessions()
        store.delete("c")
        assert len(store.sessions()) == 2


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("PRAGMA user_version = 9", InvalidInput, "format 9.*Upgrade"),
        ("PRAGMA application_id = 1", InvalidInput, "another program's"),
        ("UPDATE sessions SET manifest = json_set(manifest, '$.format_version', 9)", InvalidInput, "format 9"),
        ("UPDATE sessions SET manifest = json_set(manifest, '$.notes', 'x')", Damaged, "integrity hash"),
        ("UPDATE events SET timestamp = 1 WHERE seq = 3", Damaged, "integrity hash"),
        ("UPDATE events SET data = x'00' WHERE seq = 2", Damaged, "cannot be read"),
        ("DELETE FROM events WHERE seq = 9", Damaged, "9 of its 10 events"),
        ("UPDATE logs SET prefix = 'x'", Damaged, "where its events begin"),
        ("DROP TABLE events", Damaged, "Restore it"),
    ],
)
def test_an_altered_or_newer_store_is_refused(path, statement, error, words):
    sql(path, statement)
    with pytest.raises(error, match=words), Store(path) as store:
        store.load("a")


def test_a_file_that_is_no_store_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes").write_text("not a database\n" * 100)
    with pytest.raises(Damaged, match="is not a retape store"):
        Store(str(tmp_path / "notes"))
    assert (tmp_path / "notes").read_text() == "not a database\n" * 100
