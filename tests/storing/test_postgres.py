"""What is particular to a store on a PostgreSQL server. The contract that it shares is in test_store.py."""

import json
import socket
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.postgres import PASSWORD, SECRET, sql
from support.sessions import conversation

import retape
from retape.mock import MockProvider, Reply
from retape.model import store_passwords
from retape.model.errors import Damaged, InvalidInput, RetapeError, StoreError
from retape.model.manifest import Manifest, Redaction
from retape.model.redaction import Redactor

AGENT = """
import asyncio, os, random, time, httpx2, retape

@retape.tool
def look_up(n):
    return random.random()

async def ask(client, n):
    body = {"model": "m", "messages": [{"role": "user", "content": f"question {n}"}]}
    response = await client.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    print(response.json()["choices"][0]["message"]["content"], look_up(n), time.monotonic())

async def main():
    async with httpx2.AsyncClient() as client:
        await asyncio.gather(*(ask(client, n) for n in range(3)))

asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def no_passwords_yet(monkeypatch):
    monkeypatch.setattr(store_passwords, "known", {})


def test_it_is_recorded_forked_and_replayed_as_in_sqlite(project, postgres_url):
    def shape(session, store):
        return sorted((each["type"], each.get("lane", "")) for each in project.events(session, "--store", store))

    project.write("agent.py", AGENT)
    project.write("pyproject.toml", f'[tool.retape]\nstore = "{postgres_url.replace("postgresql", "postgres")}"')
    assert "No sessions in postgresql://tester@127.0.0.1" in project.retape("ls").stderr
    with MockProvider(lambda request: Reply("answer")) as provider:
        shared = project.record("--name", "shared", env=provider.environ)
        local = project.record("--name", "local", "--store", "local.db", env=provider.environ)
        forked = project.retape("fork", "shared", "--at", "6", "--name", "fork", env=provider.environ)
    assert shared.stderr.startswith("Recorded") and not project.store.exists()
    assert {*shape("shared", postgres_url)} == {*shape("local", "local.db")}
    project.retape("copy", "fork", "--to", "local.db")
    project.retape("copy", "local", "--store", "local.db", "--to", postgres_url)
    project.same_again(forked, "fork", "--store", "local.db")
    project.same_again(local, "local")
    project.same_again(shared, "shared", "--isolate")


def test_the_programs_own_use_of_psycopg_is_still_named_and_refused(project, postgres_url):
    project.write("agent.py", "import os, psycopg\npsycopg.connect(os.environ['RETAPE_STORE']).execute('SELECT 1')")
    project.env["RETAPE_STORE"] = postgres_url
    assert "agent.py:2: used the native client psycopg" in project.record().stderr
    [found], said = project.diverges()
    assert "psycopg" in found["detail"] and SECRET not in said


def test_a_store_can_be_used_inside_a_block_without_being_part_of_it(postgres_url):
    with retape.open_store(postgres_url) as store:
        with retape.record("a", store=store) as block:
            assert store.count() == retape.open_store(postgres_url).count() == 1
        assert (block.manifest.hazards, block.manifest.event_count) == ((), 0)
        with retape.replay("a", store=postgres_url):
            assert store.count() == 1


@pytest.mark.parametrize("given", ["userinfo", "query", "PGPASSWORD"])
def test_the_password_is_kept_nowhere_even_without_redaction(project, postgres_url, given):
    userinfo = postgres_url.partition("tester")[2].partition("@")[0]
    bare = postgres_url.replace(userinfo, "")
    url = {"userinfo": postgres_url, "query": f"{bare}?password={userinfo[1:]}", "PGPASSWORD": bare}[given]
    env = {"PGPASSWORD": PASSWORD} if given == "PGPASSWORD" else {"DATABASE": url}
    script = """
        import os, sys, retape
        told = [sys.argv, os.environ.get("PGPASSWORD"), os.environ.get("DATABASE")]
        print(retape.tool(lambda told: told)(told), "sk-ant-api03-" + "a1" * 20)
    """
    project.write("agent.py", script)
    recorded = project.record("--redact", "none", "--store", url, "--notes", url, args=[url], env=env)
    assert SECRET in recorded.stdout
    exported = project.retape("export", "-o", "run.jsonl", "--store", url, env=env)
    project.retape("export", "-o", "run.html", "--store", url, env=env)
    replayed = project.replay("--store", url, "--report", "report.json", env=env)
    kept = [(project.folder / name).read_text() for name in ("run.jsonl", "run.html", "report.json")]
    assert "sk-ant-api03-a1a1" in kept[0]
    assert SECRET not in "".join([recorded.stderr, exported.stderr, replayed.stderr, *kept])


def test_a_password_that_is_a_word_is_redacted_only_where_it_is_a_password():
    store_passwords.remember("postgresql://postgres:postgres@db/postgres")
    redactor = Redactor(Redaction(profile="none"))
    data = {"text": "use postgres at postgresql://me:postgres@db", "password": "other"}
    assert redactor.data(data) == {**data, "text": "use postgres at postgresql://me:__redacted_password__@db"}


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql://tester:{secret}@{server}/postgres", "password authentication failed"),
        ("postgresql://tester:{password}@{server}/absent", 'database "absent" does not exist'),
        ("postgresql://tester:{password}@{silent}/postgres?connect_timeout=2", "timeout expired"),
        ("postgresql://tester:{password}@{closed}/postgres", "Connection refused"),
        ("postgresql://tester:a@{secret}@{server}/postgres", "cannot be read"),
        ("postgresql://tester:a/{secret}@{server}/postgres", "cannot be read"),
        ("postgresql://tester:%zz{secret}@{server}/postgres", "cannot be read"),
        ("postgresql://tester:%ff{secret}@{server}/postgres", "cannot be read"),
        ("postgresql://127.0.0.1:{secret}/postgres", "cannot be read"),
        ("postgresql://{server}?password=a@{secret}", "cannot be read"),
        ("postgresql://{server}/postgres?password=a&{secret}", "cannot be read"),
        ("postgresql:/tester:{secret}@{server}/postgres", "cannot be read"),
        ("postgresql+psycopg://tester:{secret}@{server}/postgres", "cannot be read"),
        ("host=127.0.0.1 password={secret}", "cannot be read"),
        ("mysql://tester:{secret}@{server}/postgres", "not a mysql:// URL"),
    ],
)
def test_a_store_that_cannot_be_opened_says_why_without_its_password(postgres, url, words):
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ports = {"server": postgres.port, "silent": silent.getsockname()[1], "closed": closed.getsockname()[1]}
        hosts = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
        url = url.format(secret=SECRET, password=postgres.url().split(":")[2].partition("@")[0], **hosts)
        with pytest.raises(RetapeError, match=words) as refusal:
            retape.open_store(url)
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


def test_a_test_that_cannot_open_its_store_is_reported_without_the_password(project, postgres):
    project.write("test_it.py", "import retape\ndef test_it():\n    with retape.record(): pass")
    env = {"RETAPE_STORE": postgres.url("absent"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    said = project.run("pytest", "--tb=long", env=env, code=1).stdout
    assert "does not exist" in said and SECRET not in said


def test_a_url_is_never_taken_for_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match="open_store"):
        retape.Store(f"postgresql://me:{SECRET}@127.0.0.1/a")
    assert not [*tmp_path.iterdir()]


def test_without_the_extra_it_says_what_to_install(project):
    project.write("absent/psycopg.py", "raise ModuleNotFoundError(\"No module named 'psycopg'\")")
    said = project.retape("ls", "--store", "postgresql://127.0.0.1/a", env={"PYTHONPATH": "absent"}, code=2).stderr
    assert said.endswith("pip install '.[postgres]'\n") and said.count("\n") == 1


def test_several_can_make_a_new_store_at_once(postgres_url):
    def record(number):
        with retape.open_store(postgres_url) as store:
            return store.add(Manifest(id=str(number)), conversation(2))

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(record, range(8)))) == 8
    with retape.open_store(postgres_url) as store:
        assert store.verify_all() == 8 and SECRET not in repr(store) + store.path


def test_a_recorder_waits_for_no_other_and_for_no_deletion(postgres_url):
    with retape.open_store(postgres_url) as store, retape.open_store(postgres_url) as other:
        with other._database.transaction():
            writer = store.create(Manifest(id="a"))
        with other._database.transaction(deleting=True):
            writer.append(conversation(2))
            assert writer.close() == store.verify("a")


def test_a_role_that_only_reads_can_replay_and_sees_a_dead_recording_as_sealed(postgres, postgres_url):
    with retape.open_store(postgres_url) as store:
        with retape.record("whole", store=store):
            pass
        store.create(Manifest(id="dead")).append(conversation(2))
    sql(postgres_url, f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}'")
    url = postgres_url.replace("tester", "reader")
    with pytest.raises(StoreError, match="lacks USAGE"):
        retape.open_store(url)
    sql(postgres_url, "GRANT USAGE ON SCHEMA retape TO reader; GRANT SELECT ON ALL TABLES IN SCHEMA retape TO reader")
    with retape.open_store(url) as store, retape.replay("whole", store=store):
        seen = store.verify("dead")
        for refused in (lambda: store.create(Manifest(id="new")), lambda: store.delete("whole")):
            with pytest.raises(StoreError, match="permission denied"):
                refused()
    with retape.open_store(postgres_url) as store:
        assert (seen, seen.state) == (store.verify("dead"), "interrupted")


def test_the_documented_rights_are_enough_to_make_a_store_and_to_write(postgres_url):
    for role in ("maker", "writer"):
        sql(postgres_url, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    sql(postgres_url, "CREATE SCHEMA retape; GRANT ALL ON SCHEMA retape TO maker")
    retape.open_store(postgres_url.replace("tester", "maker")).close()
    sql(postgres_url, "GRANT USAGE ON SCHEMA retape TO writer")
    sql(postgres_url, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA retape TO writer")
    with retape.open_store(postgres_url.replace("tester", "writer")) as store:
        store.create(Manifest(id="a")).abandon("failed")
        assert store.amend("a", exit_code=1).state == "failed"
        assert store.delete("a") == ["a"]


def test_its_tables_keep_to_their_own_schema_or_the_one_that_the_url_names(postgres_url):
    sql(postgres_url, "CREATE TABLE public.sessions (theirs int); CREATE SCHEMA team")
    named = postgres_url + "?options=-csearch_path%3D"
    with retape.open_store(postgres_url) as ours, retape.open_store(named + "team") as teams:
        writers = [store.create(Manifest(id="a")) for store in (ours, teams)]
        writers[0].append(conversation(1))
        assert [writer.close().event_count for writer in writers] == [2, 0]
    assert sql(postgres_url, "SELECT id, event_count FROM retape.sessions") == [("a", 2)]
    for schema, words in (("public", "another program's tables"), ("absent", "has no schema")):
        with pytest.raises(InvalidInput, match=words):
            retape.open_store(named + schema)


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("UPDATE retape_format SET version = 9", InvalidInput, "format 9.*Upgrade"),
        ("DELETE FROM events WHERE seq = 3", Damaged, "3 of its 4 events"),
        ("DROP TABLE events", Damaged, "Restore it"),
    ],
)
def test_an_altered_or_newer_store_is_refused(postgres_url, statement, error, words):
    with retape.open_store(postgres_url) as store:
        store.add(Manifest(id="a"), conversation(2))
    sql(postgres_url, statement)
    with pytest.raises(error, match=words), retape.open_store(postgres_url) as store:
        store.load("a")


def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    with pytest.raises(InvalidInput, match="needs a database in UTF8"):
        retape.open_store(postgres.new_database("ENCODING LATIN1 TEMPLATE template0"))


def test_a_bundle_is_imported_and_pruned(project, postgres_url):
    with retape.open_store(project.store) as store:
        store.add(Manifest(id="a"), conversation(2))
    project.retape("export", "-o", "run.jsonl")
    project.retape("import", "run.jsonl", "--store", postgres_url)
    pruned = project.retape("prune", "--keep", "0", "--json", "--store", postgres_url)
    assert json.loads(pruned.stdout)["sessions"] == ["a"]
    assert sql(postgres_url, "SELECT 1 FROM events UNION SELECT 1 FROM logs UNION SELECT 1 FROM lifecycle") == []
