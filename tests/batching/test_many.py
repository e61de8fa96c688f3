"""`retape replay --all` as a user runs it."""

import json
import os
import pty
import shlex
import shutil
import signal
import sqlite3
from contextlib import closing, suppress
from xml.etree import ElementTree

import pytest
from support.batches import eventually, multiply, record, replay_all, statuses, working_in
from support.project import Project

import retape
from retape.mock import MockProvider, Reply

CITIES = ("Lisbon", "Faro", "Porto", "hotel-Rome", "hotel-Paris")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("batch") / "project")
    record(project, *CITIES)
    return project


@pytest.fixture
def project(recorded, tmp_path):
    return Project(shutil.copytree(recorded.folder, tmp_path / "project"))


def ids(project):
    with retape.open_store(project.store) as store:
        return {manifest.name: manifest.id for manifest in store.sessions()}


def damage(project, statement, name):
    with closing(sqlite3.connect(project.store)) as database, database:
        assert database.execute(f"{statement} log = (SELECT log FROM sessions WHERE name = ?)", [name]).rowcount


def test_unchanged_code_passes_and_each_replay_counts_once(project):
    report, stderr = replay_all(project, "--jobs", 2)
    assert (report["ok"], report["divergences"], report["findings"]) == (True, [], [])
    assert list(statuses(report).items()) == [(city, "passed") for city in CITIES]
    assert stderr.endswith("Finished 5/5 sessions.\n5 sessions: 5 passed.\n")
    assert [session["replay_count"] for session in project.sessions()] == [1] * 5


def test_each_edit_is_one_finding_with_an_example_that_replays(project):
    project.edit("agent.py", "cheapest", "fastest")
    project.edit("agent.py", "quiet", "sunny")
    report, stderr = replay_all(project, "--jobs", 2, "--junit", "out/junit.xml", "--ignore", "body.user", code=1)
    flights, hotels = report["findings"]
    named = ids(project)
    assert (flights["sessions"], hotels["sessions"]) == ([*map(named.get, CITIES[:3])], [*map(named.get, CITIES[3:])])
    assert len({(each["seq"], each["path"]) for each in report["divergences"] if each["finding"] == 1}) == 3
    assert report["ok"] is False
    assert {"code", "seq", "path", "expected", "observed", "location", "detail"} < set(report["divergences"][0])
    assert flights["replay"] == f"retape replay {named['Lisbon']} --ignore body.user"
    assert flights["replay"] in stderr
    assert stderr.count("Replay diverged") == 2
    assert "sunny" in project.run(*shlex.split(hotels["replay"]), code=1).stderr
    junit = ElementTree.parse(project.folder / "out" / "junit.xml").getroot()
    assert (junit.get("tests"), junit.get("failures")) == ("5", "5")
    assert "fastest" in junit.find(".//failure").text


@pytest.mark.parametrize(("line", "raised"), [("{}[sys.argv[1]]", "KeyError"), ("(]", "SyntaxError")])
def test_one_crash_is_one_finding_that_names_it(project, line, raised):
    project.edit("agent.py", "hang_if_told(city)\n", f"{line}\n")
    report, _ = replay_all(project, "--limit", 3, code=1)
    [finding] = report["findings"]
    assert (finding["count"], finding["summary"].split(": ")[1]) == (3, raised)
    assert "agent.py:" in finding["summary"]


def test_filters_pick_sessions(project):
    multiply(project.store, 1, name="old[1]", agent="clerk", started=1000.0, state="failed", command=())
    project.edit("agent.py", "cheapest", "fastest")
    assert [*statuses(replay_all(project, "--name", "hotel-*")[0])] == ["hotel-Rome", "hotel-Paris"]
    assert [*statuses(replay_all(project, "--since", "2000-01-01T00:00Z", "--limit", 1)[0])] == ["hotel-Paris"]
    for flags in (("--name", "old[1]"), ("--agent", "cl*"), ("--state", "failed"), ("--until", 1000)):
        assert statuses(replay_all(project, *flags, code=2)[0]) == {"old[1]": "skipped"}
    report, stderr = replay_all(project, "--name", "Faro", "--model", "none", "--junit", "junit.xml", code=2)
    assert (report["ok"], report["sessions"]) == (False, [])
    assert "nothing was replayed" in stderr
    assert ElementTree.parse(project.folder / "junit.xml").getroot().get("errors") == "1"


def test_what_cannot_be_replayed_is_skipped_with_its_reason(project):
    multiply(project.store, 1, name="hotel-bare", command=())
    multiply(project.store, 1, name="hotel-file", source="run.jsonl", command=("touch", "ran"))
    with retape.open_store(project.store) as store:
        writer = store.create(retape.Manifest(id="live", name="hotel-live", command=("python", "agent.py")))
        report, stderr = replay_all(project, "--name", "hotel-*", "--junit", "junit.xml")
        writer.close()
    reasons = [session["reason"] for session in report["sessions"] if session["status"] == "skipped"]
    for reason, words in zip(reasons, ("no command", "came from a file", "still being recorded"), strict=True):
        assert words in reason
        assert reason in stderr
    assert "2 passed, 3 skipped" in stderr
    assert ElementTree.parse(project.folder / "junit.xml").getroot().get("skipped") == "3"
    assert not (project.folder / "ran").exists()
    typed, _ = replay_all(project, "--name", "hotel-[bf]*", "--", "python", "agent.py", "hotel-Paris")
    assert statuses(typed) == {"hotel-bare": "passed", "hotel-file": "passed"}


def test_damage_is_an_error_for_its_session_alone(project):
    damage(project, "UPDATE events SET timestamp = 5 WHERE seq = 0 AND", "Faro")
    damage(project, "UPDATE sessions SET manifest = '{' WHERE", "Porto")
    report, stderr = replay_all(project, "--jobs", 2, code=2)
    assert [each["status"] for each in report["sessions"]] == ["passed", "error", "error", "passed", "passed"]
    assert stderr.count("is damaged") == 2


@pytest.mark.parametrize("command", [(), ("sh", "-c", "touch ran; python agent.py"), ("python9",)])
def test_one_damaged_session_is_refused_before_anything_runs(project, command):
    damage(project, "UPDATE events SET timestamp = 5 WHERE seq = 0 AND", "Faro")
    project.edit("agent.py", "import os", "open('ran', 'w'); import os")
    assert "is damaged" in project.replay("Faro", "--", *command, code=2).stderr
    assert not (project.folder / "ran").exists()


def test_lenient_lists_each_cause_of_a_session_and_ignore_hides_them(project):
    project.edit("agent.py", "cheapest", "fastest")
    project.edit("agent.py", '"assistant"', '"model"')
    project.edit("agent.py", "ask(messages)})", "ask(messages or [1])})")
    report, _ = replay_all(project, "--name", "Porto", "--lenient", code=1)
    assert report["sessions"][0]["findings"] == [1, 2]
    replay_all(project, "--name", "Porto", "--ignore", "**.messages")


def test_accepted_sessions_replace_the_old_ones(project):
    project.edit("agent.py", "quiet", "sunny")
    accepted, _ = replay_all(project, "--name", "hotel-*", "--accept", "--jobs", 2)
    again, _ = replay_all(project, "--name", "hotel-*")
    assert [each["status"] for each in again["sessions"]] == ["skipped"] * 2 + ["passed"] * 2
    assert {each["accepted"] for each in accepted["sessions"]} == {each["id"] for each in again["sessions"][2:]}


def test_sessions_recorded_by_proxy_replay_too(project):
    source = """
        import json, os, sys, urllib.request
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": f"Visit {sys.argv[1]}"}]})
        print(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode()).read())
    """
    project.write("ask.py", source)
    with MockProvider(lambda request: Reply("Yes.")) as provider:
        project.record("--proxy", "--name", "proxy", script="ask.py", args=["Faro"], env=provider.environ)
    multiply(project.store, 2)
    assert replay_all(project, "--model", "m")[0]["counts"]["passed"] == 3
    project.edit("ask.py", "Visit", "Avoid")
    [finding] = replay_all(project, "--model", "m", "--jobs", 2, code=1)[0]["findings"]
    assert finding["count"] == 3
    assert "Avoid" in finding["summary"]


def test_output_is_bounded_redacted_and_inert_and_there_is_no_input(project):
    noise = r"sys.stdout.write('x' * 5_000_000); print('\0\x1b[2J\uffff<', os.environ['MY_API_KEY'], flush=True)"
    project.edit(
        "agent.py", "    if os.path.exists", f"    assert not os.read(0, 9)\n    {noise}\n    if os.path.exists"
    )
    project.edit("agent.py", "print(ask(messages), city)", "ask([city + chr(1)])")
    key = {"MY_API_KEY": "k3y-0f-the-user-4711"}
    report, stderr = replay_all(project, "--limit", 1, "--junit", "junit.xml", env=key, input="typed", code=1)
    output = report["sessions"][0]["output"]
    assert "xxx\0\x1b[2J" in output
    assert len(output) <= 8000
    assert key["MY_API_KEY"] not in output
    assert "\x01" not in stderr
    assert "\\x00\\x1b[2J" in ElementTree.parse(project.folder / "junit.xml").find(".//system-out").text


def test_a_replay_that_hangs_times_out_and_leaves_nothing(project):
    project.write("hang-Faro", "")
    report, stderr = replay_all(project, "--name", "Faro", "--timeout", 1, code=1)
    assert statuses(report) == {"Faro": "timeout"}
    assert "did not end within 1 s" in stderr
    assert not working_in(project.folder)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_orphan_and_reports_what_finished(project, number):
    project.write("hang-Faro", "")
    temporary = project.folder.parent / "temporary"
    temporary.mkdir()
    with project.start("retape", "replay", "--all", "--report", "r.json", env={"TMPDIR": str(temporary)}) as process:
        eventually((project.folder / "hanging-Faro").exists)
        eventually(lambda: project.sessions()[-1]["replay_count"])
        process.send_signal(number)
        stderr = process.communicate(timeout=90)[1]
    eventually(lambda: not working_in(project.folder))
    assert not list(temporary.iterdir())
    if number != signal.SIGKILL:
        report = json.loads((project.folder / "r.json").read_text())
        assert (process.returncode, report["ok"]) == (128 + number, False)
        assert [*statuses(report).values()] == ["passed"] + ["unfinished"] * 4
        assert "1 passed, 4 unfinished" in stderr


def test_a_program_that_kills_its_runner_costs_only_its_own_session(project):
    project.edit("agent.py", "    if os.path.exists", "    city == 'Faro' and os.killpg(0, 9)\n    if os.path.exists")
    report, _ = replay_all(project, "--name", "Faro", "--name", "Porto", code=2)
    assert statuses(report) == {"Faro": "error", "Porto": "passed"}


def test_a_session_that_is_deleted_meanwhile_is_skipped(project):
    project.edit("agent.py", "    if os.path.exists", "    os.system('retape rm hotel-Paris')\n    if os.path.exists")
    report, _ = replay_all(project, "--name", "hotel-*")
    assert statuses(report) == {"hotel-Rome": "passed", "hotel-Paris": "skipped"}


def test_isolate_and_accept_work_with_a_store_on_a_server(project, postgres_url):
    with retape.open_store(project.store) as local, retape.open_store(postgres_url) as shared:
        local.copy("Faro", to=shared)
        project.edit("agent.py", "cheapest", "fastest")
        ran = project.replay("--all", "--isolate", "--accept", "--store", postgres_url, code=None)
        assert (ran.returncode, shared.count()) == ((2, 1) if "namespaces" in ran.stderr else (0, 2))


def test_a_terminal_gets_a_bar(project):
    ours, theirs = pty.openpty()
    shown = b""
    with project.start("retape", "replay", "--limit", 1, stderr=theirs, env={"TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                shown += data
    assert process.returncode == 0
    assert b"Replaying" in shown
    assert b"Finished" not in shown


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("Faro",), "not both"),
        (("--break-at", 1), "breakpoint"),
        (("--timeout", "nan"), "more than 0"),
        (("--since", "yesterday"), "an age such as 2h"),
        (("--worker-dir", "/code"), "needs --cluster"),
        (("--cluster", ""), "scheduler's address"),
        (("--junit", "agent.py/junit.xml"), "cannot write"),
    ],
)
def test_bad_usage_is_explained(project, flags, message):
    assert message in project.replay("--all", *flags, code=2).stderr


def test_a_script_that_is_not_there_is_an_error_and_no_finding(project):
    (project.folder / "agent.py").unlink()
    said = project.replay("--all", "--limit", 2, code=2).stderr
    assert "Could not replay 2 sessions: can't open file" in said and "Finding" not in said
