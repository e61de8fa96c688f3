"""`retape record`: the ways to start a program, tools named from outside, the environment, secrets and faults."""

import json
import os
import resource
import signal
import sqlite3
import sys
from contextlib import closing

import pytest
from support.web import Web

SHOP = """
import functools, os, sys, uuid

def register(function):
    TOOLS[function.__name__] = function
    return function.__name__

TOOLS = {}

@register
def send(to):
    open("sent.log", "a").write("sent\\n")
    return uuid.uuid4()

class Shop:
    async def buy(self):
        open("sent.log", "a").write("bought\\n")
        return os.getpid()

def main():
    import asyncio
    print(TOOLS["send"]("ada"), asyncio.run(Shop().buy()), os.getppid(), sys.argv[1:], __name__)

if __name__ == "__main__":
    main()
"""
CONSOLE_SCRIPT = f"#!{sys.executable}\nimport sys\nfrom shop import main\nsys.exit(main())\n"


@pytest.mark.parametrize(
    "command",
    [
        ["python", "shop.py"],
        ["python", "-m", "shop"],
        ["python", "-c", "import shop; shop.main()"],
        ["bin/shop"],
        ["uv", "run", "--no-project", "--python", sys.executable, "shop.py"],
    ],
    ids=["script", "module", "command", "console-script", "uv"],
)
def test_tools_named_from_outside_however_the_program_starts(project, command):
    project.write("shop.py", SHOP)
    project.write("bin/shop", CONSOLE_SCRIPT).chmod(0o755)
    project.env["PYTHONPATH"] = str(project.folder)
    tools = ("--tool", "shop:send", "--tool", "shop:Shop.buy", "--tool", "os:getppid")
    recorded = project.retape("record", *tools, "--", *command, "--flag")
    assert recorded.stderr.startswith("Recorded")
    assert "['--flag']" in recorded.stdout
    project.same_again(recorded)
    assert (project.folder / "sent.log").read_text() == "sent\nbought\n"
    assert [event["payload"]["name"] for event in project.events(type="tool:call")] == ["send", "Shop.buy", "getppid"]


def test_a_tool_that_is_never_defined_is_pointed_out(project):
    project.write("agent.py", "print(1)")
    assert "never defined the tool agent:nothing" in project.record("--tool", "agent:nothing").stderr


def test_a_python_that_lacks_retape_is_named_and_the_program_is_not_run(project, tmp_path):
    project.run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    refused = project.retape("record", "--", tmp_path / "bare/bin/python", "-c", "print('ran')", code=2)
    assert f"{tmp_path}/bare/bin/python, lacks retape" in refused.stderr
    assert refused.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["record"], "say what to run"),
        (["record", "--", "no-such-program"], "cannot run 'no-such-program'"),
        (["record", "--", "true"], "started no Python"),
        (["record", "--", "python", "-I", "x.py"], "-I keeps retape out"),
        (["record", "--tool", "send", "--", "python", "x.py"], "MODULE:FUNCTION"),
        (["record", "--redact", "some", "--", "python", "x.py"], "none, default or strict"),
        (["replay"], "retape record"),
        (["replay", "gone.jsonl"], "cannot read gone.jsonl"),
    ],
)
def test_bad_usage_exits_2_with_the_remedy(project, arguments, words):
    refused = project.retape(*arguments, code=2)
    assert words in refused.stderr
    assert "Traceback" not in refused.stderr


def test_the_program_sees_nothing_of_retape_and_keeps_its_own_sitecustomize(project):
    project.write("site/sitecustomize.py", "import builtins; builtins.MINE = True")
    project.write(
        "agent.py",
        """
        import os, sys
        print(MINE, os.environ["PYTHONPATH"], [n for n in os.environ if "RETAPE" in n], sys.path[1:])
        print([name for name in ("click", "rich", "pytest", "asyncio") if name in sys.modules])
        """,
    )
    env = {"PYTHONPATH": "site"}
    assert project.record(env=env).stdout == project.run("python", "agent.py", env=env).stdout
    assert (project.store.parent / ".gitignore").read_text() == "*\n"


def test_importing_retape_patches_nothing(project):
    project.write(
        "agent.py",
        """
        import os, sys, threading, time
        before = (time.sleep, os.urandom, threading.Thread.start, sys.stdin, list(sys.meta_path))
        from retape import *
        assert tool(len)("abc") == value("three", lambda: 3)
        assert before == (time.sleep, os.urandom, threading.Thread.start, sys.stdin, list(sys.meta_path))
        """,
    )
    assert project.run("python", "agent.py").stderr == ""


def test_variables_that_were_read_come_back_and_the_rest_are_not_kept(project):
    project.write(
        "agent.py",
        """
        import os
        if "FROM_FILE" not in os.environ and os.path.exists(".env"):
            os.environ["FROM_FILE"] = "loaded"
        everything = [dict(os.environ), os.environ.copy(), list(os.environ.items())]
        print(os.environ["REGION"], os.getenv("SERVICE_TOKEN"), os.getenv("UNSET"), os.environ["FROM_FILE"])
        """,
    )
    project.write(".env", "")
    project.record(env={"REGION": "north", "SERVICE_TOKEN": "t0p-secret", "UNREAD": "private"})
    (project.folder / ".env").unlink()
    assert project.replay().stdout == "north __redacted_SERVICE_TOKEN__ None loaded\n"
    assert project.replay(env={"REGION": "south"}).stdout.startswith("south ")
    assert "private" not in json.dumps(project.events())


LEAKY = """
import os, subprocess, sys, httpx2, requests, retape
WEB, KEY = os.environ["WEB"], os.environ["SERVICE_API_KEY"]

@retape.tool
def fail(key):
    print("using", key)
    raise PermissionError(f"bad key {key}")

headers = {"Authorization": "Bearer header-0123456789abcdef", "Cookie": "id=cookie-0123456789abcdef"}
body = {"note": f"my key is {KEY}", "password": "in-the-body", "max_tokens": 5, "shape": "sk-proj-" + "a1" * 20}
httpx2.post(WEB + "/echo", params={"key": os.environ["MAPS_KEY"]}, headers=headers, json=body)
note = requests.get(WEB + "/leak", params={"secret": KEY[::-1]}).json()["note"]
with httpx2.stream("GET", WEB + "/leak", params={"secret": KEY[::-1], "split": 1}) as response:
    for chunk in response.iter_text():
        # Each call commits, with half of the key received and printed.
        print(chunk, end="")
        httpx2.post(WEB + "/echo", content=note)
subprocess.run(["echo", KEY, "--token", "argument-0123456789"])
try:
    fail(KEY)
except PermissionError as error:
    retape.Recorder().emit("state:failed", {"why": str(error)})
    httpx2.post(WEB + "/echo", json={"last": "first", "error": str(error)})
    raise
"""
KEY = "env-key-0123456789abcdef"
SECRETS = [
    KEY[:9],
    KEY[9:],
    "header-0123",
    "cookie-0123",
    "c00k1e-0123",
    "in-the-body",
    "a1a1a1a1",
    "query-key-A",
    "argument-0123",
    "argv-0123",
]


def test_secrets_reach_no_store_bundle_fork_or_report(project):
    project.write("agent.py", LEAKY)
    env = {"SERVICE_API_KEY": KEY, "MAPS_KEY": "query-key-A"}
    with Web() as web:
        recorded = project.record(
            "--name", "leaky", args=["--api-key", "argv-0123456789"], env=web.environ | env, code=1
        )
        assert f"the key is {KEY}, keep it safe" in recorded.stdout
        assert KEY.encode() in web.seen[0][2]
        for key in ({"MAPS_KEY": "query-key-B"}, {"MAPS_KEY": ""}, {}):
            project.replay(env=key)
        project.edit("agent.py", '"first"', '"second"')
        report = project.diverges(env=env)
        project.retape("fork", "leaky", "--name", "fork", env=env, code=1)
        assert KEY.encode() in web.seen[-1][2]
    for name in ("leaky", "fork"):
        project.retape("export", name, "-o", f"{name}.jsonl")
    files = [*project.store.parent.iterdir(), *project.folder.glob("*.jsonl")]
    kept = b"".join(path.read_bytes() for path in files).decode("latin-1") + str(report)
    assert [secret for secret in SECRETS if secret in kept] == []
    assert '"max_tokens":5' in kept


LOOP = """
import asyncio, sys, time, uuid, retape
step = retape.tool(lambda number: uuid.uuid4().hex, name="step")
def work():
    for number in range(5):
        print(step(number), time.time(), flush=True)
{ending}
"""
ENDINGS = {
    "sleeping": "work(); time.sleep(600)",
    "computing": "work()\nwhile True: pass",
    "in a tool": "work(); retape.tool(time.sleep)(600)",
    "in asyncio": "async def main():\n    work(); await retape.tool(asyncio.sleep)(600)\nasyncio.run(main())",
    "calling": "work()\nwhile True: step(0)",
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_stopped_recording_is_interrupted_and_replays_to_its_end(project, ending, number):
    project.write("agent.py", LOOP.format(ending=ENDINGS[ending]))
    with project.start("retape", "record", "--", "python", "agent.py", start_new_session=True) as process:
        seen = [process.stdout.readline() for _ in range(5)]
        assert project.sessions()[0]["state"] == "recording"
        os.killpg(process.pid, number)
        process.communicate(timeout=60)
    assert process.returncode == (130 if number == signal.SIGINT else -9)
    assert project.sessions()[0]["state"] == "interrupted"
    project.retape("verify")
    replayed = project.replay()
    assert [line.split()[0] for line in replayed.stdout.splitlines()] == [line.split()[0] for line in seen]
    assert "interrupted, and the replay has reached its end" in replayed.stderr


def test_a_ctrl_c_that_the_program_catches_happens_again(project):
    project.write(
        "agent.py", "import time\ntry:\n    print(flush=True); input()\nexcept KeyboardInterrupt:\n    print('bye')"
    )
    with project.start("retape", "record", "--", "python", "agent.py") as process:
        process.stdout.readline()
        while not project.events(type="user:read"):
            pass
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == "bye\n"
    assert project.replay().stdout == "\nbye\n"


def test_if_the_store_fails_the_agent_runs_on_with_one_warning(project):
    project.write("agent.py", "import os, retape\nfor n in range(40): retape.tool(os.urandom)(20_000)\nprint('done')")

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    recorded = project.record(preexec_fn=fill_the_disk, restore_signals=False)
    assert recorded.stdout == "done\n"
    assert len(recorded.stderr.splitlines()) == 1
    assert "Recording has failed" in recorded.stderr
    assert project.sessions()[0]["state"] == "failed"


@pytest.mark.parametrize("command", [["record", "--", "python", "agent.py"], ["replay"]], ids=["record", "replay"])
def test_a_newer_or_corrupt_store_is_refused_before_the_program_starts(project, command):
    project.write("agent.py", "print('ran')")
    project.record()
    with closing(sqlite3.connect(project.store)) as database:
        assert database.execute("SELECT id, event_count FROM sessions").fetchall()[0][1] > 0
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        database.execute("PRAGMA user_version = 99")
    newer = project.retape(*command, code=2)
    project.store.write_bytes(b"not a database" * 99)
    corrupt = project.retape(*command, code=2)
    assert newer.stdout == corrupt.stdout == ""
    assert "Upgrade retape" in newer.stderr
    assert "damaged" in corrupt.stderr


def test_the_command_in_a_bundle_runs_only_when_it_is_typed(project):
    project.write("agent.py", "import uuid; print(uuid.uuid4())")
    recorded = project.record()
    project.retape("export", "-o", "run.jsonl")
    project.retape("import", "run.jsonl", "--store", "other.db")
    for source in (["run.jsonl"], ["--store", "other.db"]):
        refused = project.replay(*source, code=2)
        assert (refused.stdout, "-- python agent.py" in refused.stderr) == ("", True)
        project.same_again(recorded, *source, "--", "python", "agent.py")


def test_the_demo_needs_nothing_and_leaves_nothing(project):
    shown = project.retape("demo").stdout
    assert shown.count("is booked") == 2
    assert "book the fastest flight" in shown
    assert "1 finding in 1 group\n\nrepeated   book ran twice" in shown
    assert list(project.folder.iterdir()) == []


def test_a_script_that_was_started_ahead_never_runs_if_the_command_is_refused(project, tmp_path):
    project.write("agent.py", "open('ran', 'w')")
    (temporary := tmp_path / "temporary").mkdir()
    for flags, code in [(["--help"], 0), (["--no-such-flag"], 2), (["--store", ":memory:"], 2), (["--redact", "x"], 2)]:
        project.record(*flags, env={"TMPDIR": str(temporary)}, code=code)
    assert not (project.folder / "ran").exists() and not any(temporary.iterdir())


def test_the_store_is_named_in_no_temporary_file_while_the_program_runs(project, tmp_path):
    project.write(
        "agent.py", "import glob, os\nprint([open(f).read() for f in glob.glob(os.getenv('TMPDIR') + '/*/job')])"
    )
    (temporary := tmp_path / "temporary").mkdir()
    printed = project.record("--store", "hush.db", env={"TMPDIR": str(temporary)}).stdout
    assert '"record"' in printed and "hush" not in printed
