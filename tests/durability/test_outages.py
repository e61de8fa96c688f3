"""A full disk, a read-only folder, and a server that goes away. RETAPE_LONG=1 tries more moments, and a real disk."""

import os
import resource
import shutil
import signal

import pytest
from support.postgres import SECRET
from support.sessions import conversation

from retape import open_store
from retape.model.errors import StoreError
from retape.model.manifest import Manifest

LONG = bool(os.environ.get("RETAPE_LONG"))
AGENT = """
import os, sys, retape

@retape.tool
def draw():
    return os.urandom(10_000).hex()

for _ in range(int(sys.argv[1])):
    print(draw()[:16], flush=True)
"""
# Root may write anywhere, until it gives that up.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []


@pytest.fixture
def earlier(project):
    project.write("agent.py", AGENT)
    return project.record("--name", "earlier", args=[3])


def check_after_a_full_disk(project, earlier, stdout, stderr):
    assert "free space" in stderr and "Traceback" not in stderr
    project.same_again(earlier, "earlier")
    with open_store(project.store) as store:
        assert store.verify_all() == store.count()
        if stdout:
            manifest, events = store.load()
            results = [each.payload["value"][:16] for each in events if each.type == "tool:result"]
            assert manifest.state == "failed" and "Recording has failed" in stderr
            assert (len(stdout.split()), stdout.split()[: len(results)]) == (100, results)


@pytest.mark.parametrize("limit", range(20_000, 1_000_000, 40_000) if LONG else [20_000, 300_000])
def test_a_file_that_cannot_grow_stops_the_recording_and_not_the_program(project, earlier, limit):
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))}
    done = project.record(args=[100], code=None, **limited)
    assert done.returncode == (0 if done.stdout else 2)
    check_after_a_full_disk(project, earlier, done.stdout, done.stderr)


if LONG:

    @pytest.mark.parametrize("kilobytes", range(128, 1100, 48))
    def test_so_does_a_disk_that_is_full(project, earlier, kilobytes):
        script = f"""
            mv .retape before; mkdir .retape; mount -t tmpfs -o size={kilobytes}k small .retape; cp before/* .retape
            retape record -- python agent.py 100; cp -r .retape after
        """
        done = project.run("unshare", "--mount", "--map-root-user", "sh", "-c", script)
        shutil.copytree(project.folder / "after", project.store.parent, dirs_exist_ok=True)
        check_after_a_full_disk(project, earlier, done.stdout, done.stderr)


def test_a_read_only_folder_can_be_replayed_from_and_refuses_a_recording_before_it_starts(project, earlier):
    before = project.store.read_bytes()
    project.store.parent.chmod(0o500)
    assert project.run(*AS_A_USER, "retape", "replay").stdout == earlier.stdout
    for command in (
        ["record", "--", "python", "agent.py", "1"],
        ["record", "--store", ".retape/new.db", "--", "python", "agent.py", "1"],
        ["rm", "earlier"],
    ):
        refused = project.run(*AS_A_USER, "retape", *command, code=2)
        assert "permissions" in refused.stderr and not refused.stdout
    project.store.parent.chmod(0o700)
    assert project.store.read_bytes() == before


@pytest.mark.parametrize("crash", [False, True] * (10 if LONG else 1))
def test_a_recording_carries_on_when_the_server_has_restarted(project, postgres, postgres_url, crash):
    project.write("agent.py", AGENT + "sys.stdin.read()\nprint(draw()[:16])")
    with open_store(postgres_url) as store:
        before = store.add(Manifest(id="earlier"), conversation(2))
        with project.start("retape", "record", "--store", postgres_url, "--", "python", "agent.py", 100) as process:
            first = process.stdout.readline()
            postgres.restart(crash=crash)
            process.stdin.close()
            lines, said = [first, *process.stdout], process.stderr.read()
        manifest, events = store.load()
        assert (manifest.state, said.split()[0], store.verify("earlier")) == ("complete", "Recorded", before)
    assert [each.payload["value"][:16] + "\n" for each in events if each.type == "tool:result"] == lines


def test_a_session_that_was_sealed_during_a_restart_takes_no_more_and_says_so(project, postgres, postgres_url):
    project.write("agent.py", AGENT + "sys.stdin.read()\nprint(draw()[:16])")
    command = ("retape", "record", "--store", postgres_url, "--", "python", "agent.py", 1)
    with open_store(postgres_url) as store, project.start(*command, start_new_session=True) as process:
        process.stdout.readline()
        # Or it could commit what it has printed, and so be back before the reader.
        os.killpg(process.pid, signal.SIGSTOP)
        try:
            postgres.restart()
            sealed = store.load()
        finally:
            os.killpg(process.pid, signal.SIGCONT)
        last, said = process.communicate("")
        assert store.load().events == sealed.events
    assert (sealed.manifest.state, len(last), process.returncode) == ("interrupted", 17, 0)
    assert "Recording has failed" in said and "was lost" in said and SECRET not in said


def test_a_server_that_stays_away_is_given_up(postgres, postgres_url, monkeypatch):
    monkeypatch.setattr("retape.store.postgres_database._SECONDS_TO_RECONNECT", 0.3)
    with open_store(postgres_url) as store:
        writer = store.create(Manifest(id="a"))
        writer.append(conversation(2))
        postgres.stop()
        try:
            with pytest.raises(StoreError, match=r"Connection refused.*server is running"):
                writer.append(conversation(1, first=4))
            writer.abandon("failed")
        finally:
            postgres.start()
        assert store.load("a").events == conversation(2)


def test_a_write_whose_answer_was_lost_is_stored_once(postgres_url, monkeypatch):
    import psycopg

    def execute_then_hang_up(cursor, query):
        monkeypatch.undo()
        cursor.execute(query)
        cursor.connection.close()
        raise psycopg.OperationalError("the connection is lost")

    with open_store(postgres_url) as store:
        writer = store.create(Manifest(id="a"))
        monkeypatch.setattr(psycopg.ClientCursor, "execute", execute_then_hang_up)
        writer.append(conversation(2))
        writer.close()
        assert store.load("a").events == conversation(2)
