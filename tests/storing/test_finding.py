"""Finding sessions by text, tag, failure and time, and pruning by size and tag, in both kinds of store."""

import json
import os
import random
import shutil
import time
from pathlib import Path

import pytest
from support.postgres import PASSWORD, sql
from support.sessions import event

import retape
from retape.analysis import search
from retape.model.manifest import Manifest, Redaction
from retape.model.redaction import Redactor
from retape.store import text_index
from retape.store.filters import Filters

FORMAT_1 = Path(__file__).parents[1] / "formats/1"


@pytest.fixture
def store(location):
    with retape.open_store(location) as opened:
        yield opened


def add(store, id, text="", **fields):
    store.add(Manifest(id=id, **fields), [event(0, payload={"said": text})])


def found(store, *grep, **filters):
    return [id for id, _ in search.find(store, Filters(grep=grep, **filters))]


def test_text_is_found_alike_before_and_after_it_is_indexed(store):
    add(store, "a", "I'm a little Teapot,\n  short and stout: 100% of order_1234")
    add(store, "b", 'A stout pot; little, short. "NEAR" 100 OR\0 straße')
    add(store, "c", json.dumps({"city": "Zürich 東京都に行く"}))
    add(store, "d", " ".join(f"w{n:039b}" for n in range(30_000)) + " needle")
    expected = {
        **dict.fromkeys(("teapot", "TEAP", "i'm a", "teapot, short", "100%", "%", "1234", "order_1234"), "a"),
        **dict.fromkeys(("pot", '"near"', "100 or", "STRASSE"), "b"),
        **dict.fromkeys(("zürich", "京都", '"city": "'), "c"),
        **dict.fromkeys(("little short", "teapots", "a*", "' OR 1=1 --", "x" * 50, "?", "\udc80"), ""),
        "stout": "ba",
        "needle": "d",
    }
    texts = {
        id: "\n".join(map(text_index.plain, search.text_of(*store.load(id), Redactor(Redaction())))) for id in "cba"
    }
    for text, ids in expected.items():
        assert "".join(found(store, text)) == ids, text
        assert "".join(id for id in texts if text_index.Query(text).is_in(texts[id])) == ids.strip("d"), text
    assert found(store, "stout", "teapot") == ["a"]


def test_any_part_of_a_text_that_starts_a_word_finds_it(store):
    draw = random.Random(1)
    pieces = ["ab", "abc", "É", "ß", "7", "東", "_", "-", "'", '"', "\\", ":", "*", "&", "!", "(", "%", "?", "\1", " "]
    texts = {str(n): [f" {draw.choice(pieces)}{draw.choice(pieces)}" for _ in range(12)] for n in range(25)}
    for id, parts in texts.items():
        add(store, id, "".join(parts))
    for id, parts in texts.items():
        part = "".join(parts[draw.randrange(8) :])[: draw.randrange(6, 14)]
        ids = found(store, part)
        assert id in ids and all(text_index.plain(part) in text_index.plain("".join(texts[id])) for id in ids)


def test_a_search_reads_only_what_is_new_and_a_deletion_empties_the_index(store, monkeypatch):
    read, real = [], search.text_of
    monkeypatch.setattr(search, "text_of", lambda manifest, *rest: read.append(manifest.id) or real(manifest, *rest))
    add(store, "a", "teapot")
    running = store.create(Manifest(id="running"))
    assert found(store, "teapot") == ["a"]
    running.append([event(0, payload={"said": "teapot"})])
    running.close()
    add(store, "b", "teapot")
    assert found(store, "teapot") == found(store, "teapot") == ["b", "running", "a"]
    assert sorted(read) == ["a", "b", "running", "running"]
    store.delete("a", "b", "running")
    assert store._database.rows("SELECT * FROM texts") == store._database.with_words([], "teapot") == []


def test_a_streamed_reply_is_found_whole_and_a_secret_in_it_is_not(store):
    words = ["tea", "pot sk-ant-", "api03-", "a1B2" * 5, "c3D4" * 5]
    lines = (json.dumps({"choices": [{"index": 0, "delta": {"content": word}}]}) for word in words)
    link = {"category": "llm", "correlation_id": "effect-0"}
    chunks = [
        event(n, "llm:chunk", caused_by=0, payload={"text": f"data: {line}\n\n"}, **link)
        for n, line in enumerate(lines, 1)
    ]
    request = event(0, "llm:request", payload={"dialect": "openai-chat", "headers": {"accept": "kettle"}}, **link)
    store.add(Manifest(id="a"), [request, *chunks])
    assert (found(store, "teapot"), found(store, "a1B2"), found(store, "kettle")) == (["a"], [], [])


def test_tags_failures_and_times(store):
    add(store, "a", tags={"release": "1.4", "who": 'é"=\n'}, started=10, error="ValueError: no")
    add(store, "b", tags={"release": "1.40"}, started=20, exit_code=0, counts={"who": 1}, notes='"release":"1.4"')
    add(store, "c", started=30, exit_code=3)
    add(store, "d", started=40, format_version=1, exit_code=1)
    assert found(store, tags=["release=1.4"]) == found(store, tags=['who=é"=\n', "release"]) == ["a"]
    assert found(store, tags=["release"]) == ["b", "a"] and found(store, tags=["id"]) == []
    assert found(store, failed=True) == ["d", "c", "a"]
    assert found(store, failed=True, since=11, until=30) == ["c"] and found(store, "valueerror") == ["a"]


def test_a_store_of_format_1_gets_its_index_at_the_first_search(project, location):
    if "://" in location:
        sql(location, (FORMAT_1 / "store.sql").read_text())
    else:
        project.store.parent.mkdir()
        shutil.copy(FORMAT_1 / "store.db", location)
    with retape.open_store(location) as store:
        id = store.manifest("stream").id
        assert id in found(store, "stream") and found(store, "stream") == found(store, "STREAM")
        assert store._database.value("SELECT count(*) FROM texts") == store.verify_all()
        store.delete(id)
        assert id not in found(store, "stream")


def test_a_role_that_only_reads_can_search(postgres_url):
    with retape.open_store(postgres_url) as store:
        add(store, "a", "teapot")
        found(store, "teapot")
        add(store, "b", "teapot")
    sql(postgres_url, f"CREATE ROLE searcher LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA retape TO searcher")
    sql(postgres_url, "GRANT SELECT ON ALL TABLES IN SCHEMA retape TO searcher")
    for change in ("SELECT 1", "DROP TABLE texts"):
        sql(postgres_url, change)
        with retape.open_store(postgres_url.replace("tester", "searcher")) as store:
            assert found(store, "teapot") == ["b", "a"]


def test_the_commands_share_the_filters(project):
    project.write("agent.py", "import sys\nprint('a teapot')\nassert not sys.argv[1:]")
    project.record("--tag", "release=1.4", "--name", "good")
    project.record("--tag", "release=1.4", "--tag", "token=sk-ant-api03-" + "a1" * 20, args=["x"], code=1)
    listed = project.retape("ls", "--grep", "teapot", "--tag", "release=1.4", "--failed", "--since", "1h").stdout
    [line] = listed.splitlines()[1:]
    assert "program failed (exit 1)" in line and "release=1.4" in line and "a1a1" not in line
    assert [each["failed"] for each in project.sessions()] == [True, False]
    assert "No session matches" in project.retape("ls", "--until", "2001-01-31").stderr
    project.replay("--failed", "--grep", "teapot")
    assert [each["replay_count"] for each in project.sessions()] == [1, 0]
    for flags in (("ls", "--grep", " "), ("ls", "--tag", "=1"), ("record", "--tag", "x", "--", "true")):
        assert "Traceback" not in project.retape(*flags, code=2).stderr


def test_prune_by_size_and_tag_and_from_the_settings(project, store):
    def pruned(*flags):
        return json.loads(project.retape("prune", *flags, "--json").stdout)["sessions"]

    for n in range(8):
        noise = [event(0, payload={"base64": os.urandom(100_000).hex()})]
        store.add(Manifest(id=str(n), tags={"odd": str(n % 2)}, ended=time.time()), noise)
    each = sum(store.sizes().values()) / 8
    assert 100_000 < each < 130_000
    assert pruned("--max-size", f"{each * 6.5 / 1000}KB", "--tag", "odd=1", "-n") == ["3", "1"]
    assert pruned("--max-size", f"{each * 6.5 / 1024} KiB", "--older-than", "1d") == ["1", "0"]
    project.write("pyproject.toml", "[tool.retape.prune]\ntags = {odd = 1}\nkeep = 1")
    assert pruned() == ["5", "3"] and store.count() == 4
