"""`--cluster`, on a real Dask scheduler with real workers, and PostgreSQL as the store."""

import json
import signal
import socket
from urllib.parse import quote

import pytest
from support.batches import Dask, ancestors, eventually, multiply, record, replay_all, statuses, working_in
from support.drift import FIXTURES, agent, installed
from support.postgres import PASSWORD, SECRET
from support.project import Project

import retape

pytest.importorskip("distributed")

IMPATIENT = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with Dask(Project(tmp_path_factory.mktemp("dask") / "cluster")) as cluster:
        cluster.workers = cluster.add_workers(2)
        yield cluster


@pytest.fixture
def shared(project, postgres_url):
    project.env["RETAPE_STORE"] = postgres_url
    return project


def start(project, dask, **options):
    return project.start("retape", "replay", "--all", "--cluster", dask.address, "--report", "r.json", **options)


def finish(project, process):
    stderr = process.communicate(timeout=120)[1]
    assert "Traceback" not in stderr
    return json.loads((project.folder / "r.json").read_text()), stderr


def hanging(project, city):
    path = project.folder / f"hanging-{city}"
    eventually(path.exists)
    return int(path.read_text())


def test_findings_are_those_of_a_local_run_and_show_no_password(shared, dask, postgres_url):
    record(shared, "Faro", "Porto", "hotel-Rome")
    shared.edit("agent.py", "cheapest", "fastest")
    shared.edit("agent.py", "city, messages =", f"print({postgres_url!r})\ncity, messages =")
    flags = ("--store", postgres_url, "--junit", "junit.xml")
    local, _ = replay_all(shared, *flags, code=1)
    remote, stderr = replay_all(shared, *flags, "--cluster", dask.address, code=1)
    assert statuses(remote) == {"Faro": "diverged", "Porto": "diverged", "hotel-Rome": "passed"}
    assert remote["findings"] == local["findings"]
    assert "postgresql://" in remote["sessions"][0]["output"]
    assert SECRET not in json.dumps(remote) + stderr + (shared.folder / "junit.xml").read_text() + dask.log.read_text()


def test_every_session_is_reported_once_when_a_worker_is_killed(shared, dask, postgres_url):
    record(shared, "Porto", "Faro", "Lisbon")
    multiply(postgres_url, 3)
    hang = shared.write("hang-Faro", "")
    with start(shared, dask) as process:
        above = [*ancestors(hanging(shared, "Faro"))]
        [worker] = [worker for worker in dask.workers if worker.pid in above]
        hang.unlink()
        dask.kill(worker)
        report, _ = finish(shared, process)
    dask.workers += dask.add_workers(1)
    assert process.returncode == 0
    with retape.open_store(postgres_url) as store:
        manifests = store.sessions()[::-1]
    assert [(each["id"], each["status"]) for each in report["sessions"]] == [(m.id, "passed") for m in manifests]
    assert [manifest.replay_count for manifest in manifests] == [1] * 6
    eventually(lambda: not working_in(shared.folder))
    assert SECRET not in dask.log.read_text()


def test_ctrl_c_stops_the_programs_on_the_workers(shared, dask):
    record(shared, "Faro")
    shared.write("hang-Faro", "")
    with start(shared, dask) as process:
        hanging(shared, "Faro")
        process.send_signal(signal.SIGINT)
        report, _ = finish(shared, process)
    assert (process.returncode, statuses(report)) == (130, {"Faro": "unfinished"})
    eventually(lambda: not working_in(shared.folder))


def test_workers_need_the_code_and_may_have_it_elsewhere(shared, dask, tmp_path):
    record(shared, "Faro")
    flags = ("--all", "--cluster", dask.address, "--worker-dir", tmp_path / "there")
    assert "cannot enter the folder" in shared.replay(*flags, code=2).stderr
    there = Project(tmp_path / "there")
    there.write("agent.py", "# An older version.")
    assert "another version of" in shared.replay(*flags, code=2).stderr
    there.copy(shared.folder / "agent.py")
    shared.replay(*flags)


@installed("bwrap")
def test_drift_runs_on_the_cluster_and_is_stored_once(shared, dask):
    for name in ("tool-loop.jsonl", "partial-session.jsonl"):
        shared.write(f"t/{name}", (FIXTURES / name).read_text())
    flags = ("--runtime-pair", "a,b", "--runtime", f"a={agent()}", "--transcripts", "t", "--cluster", dask.address)
    ran = shared.retape("drift", *flags, "--runtime", f"b={agent('result', 2)}", "--json", "--jobs", 1, code=1)
    assert json.loads(ran.stdout)["transcripts"][1]["drift"] == ["none", "tool-result-shape", "none"]
    assert len(shared.sessions()) == 4
    refused = shared.retape("drift", *flags, "--runtime", "b=no-such-program", code=2).stderr
    assert "the worker tcp://127.0.0.1" in refused
    assert "cannot run no-such-program" in refused


def test_a_cluster_that_cannot_do_the_work_says_why(project, tmp_path):
    record(project, "Faro")
    home = Project(tmp_path / "cluster")
    # Workers import from their working folder first. Each attempt finds this file as it is then.
    home.write("retape.py", "raise ModuleNotFoundError('No module named retape')")
    with Dask(home) as dask:

        def refusal(env=None):
            return project.replay("--all", "--cluster", dask.address, env=env, code=2).stderr

        # On a busy machine so little patience may run out while it connects.
        eventually(lambda: "has no workers" in refusal(IMPATIENT))
        dask.add_workers(1)
        assert "lacks retape" in refusal()
        home.write("retape.py", "__version__ = '0.0.1'")
        assert "it has retape 0.0.1" in refusal()


def test_a_store_out_of_reach_and_a_scheduler_that_dies_end_the_run(project, postgres_url, tmp_path):
    url = postgres_url.replace(f":{quote(PASSWORD, safe='')}", "")
    project.env |= {"RETAPE_STORE": postgres_url}
    record(project, "Faro")
    project.write("hang-Faro", "")
    with Dask(Project(tmp_path / "cluster")) as dask:
        dask.add_workers(1)
        # Only this side knows the password.
        private = {"RETAPE_STORE": url, "PGPASSWORD": PASSWORD}
        assert "cannot read the store" in project.replay("--all", "--cluster", dask.address, env=private, code=2).stderr
        with start(project, dask) as process:
            hanging(project, "Faro")
            dask.kill(dask.scheduler)
            report, stderr = finish(project, process)
    assert (process.returncode, statuses(report)) == (2, {"Faro": "unfinished"})
    assert "has gone" in stderr
    eventually(lambda: not working_in(project.folder))


def test_a_missing_extra_and_an_absent_scheduler_are_explained(project):
    record(project, "Faro")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        flags = ("--all", "--cluster", f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
        assert "cannot reach a Dask scheduler" in project.replay(*flags, env=IMPATIENT, code=2).stderr
        hidden = project.write("without/distributed.py", "raise ImportError").parent
        assert "[dask]" in project.replay(*flags, env={"PYTHONPATH": str(hidden)}, code=2).stderr
        deaf.listen()
        assert "cannot reach a Dask scheduler" in project.replay(*flags, env=IMPATIENT, code=2).stderr
