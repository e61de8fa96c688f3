"""Breakpoints, on a real terminal, and bisecting with git."""

import os
import pty
import select
import shutil
import time
from contextlib import contextmanager

import pytest
from support.web import Web

AGENT = """\
import asyncio, os, threading, time, uuid, httpx2

def ask(question):
    answer = httpx2.post(os.environ["WEB"] + "/echo?jitter=0.02", json=question).json()
    return answer, time.time()

async def later(question):
    return (await httpx2.AsyncClient().post(os.environ["WEB"], json=question)).json()

other = threading.Thread(target=lambda: [ask("other") for _ in range(3)])
other.start()
print(ask("first"), uuid.uuid4())
# pause
print(ask("second"), time.time(), asyncio.run(later("third")))
other.join()
"""


class Terminal:
    def __init__(self, descriptor):
        self._descriptor = descriptor
        self.shown = ""

    def until(self, text):
        start = len(self.shown)
        while text not in self.shown[start:]:
            assert select.select([self._descriptor], [], [], 60)[0], self.shown
            self.shown += os.read(self._descriptor, 4096).decode().replace("\r", "")
        return self.shown[start:]

    def type(self, line, until="(Pdb) "):
        os.write(self._descriptor, line.encode() + b"\n")
        return self.until(until)


@contextmanager
def on_a_terminal(project, *arguments, code=0, env=None):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with project.start("retape", *arguments, env={"TERM": "dumb", **(env or {})}, **streams) as process:
        try:
            yield Terminal(ours)
            assert process.wait(60) == code
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.fixture
def recorded(project):
    project.write("agent.py", AGENT)
    with Web() as web:
        return project.record(env=web.environ)


def request(project, question):
    return next(event for event in project.events(type="http:request") if question in event["payload"]["body"])


def test_break_at_stops_in_the_users_frame_and_the_debugger_consumes_nothing(project, recorded):
    with on_a_terminal(project, "replay", "--break-at", request(project, "second")["seq"]) as terminal:
        assert "agent.py(4)ask()" in terminal.until("(Pdb) ")
        assert "'second'" in terminal.type("p question")
        terminal.type("p time.time(), uuid.uuid4(), os.environ.get('OTHER')")
        # Longer than the watchdog would wait for a thread, or for the replay.
        time.sleep(4)
        assert "agent.py(5)ask()" in terminal.type("next")
        assert "'size': 8" in terminal.type("p answer")
        terminal.type("continue", until="matched")
    assert all(line in terminal.shown for line in recorded.stdout.splitlines())
    assert "printed something else" not in terminal.shown


def test_a_breakpoint_in_the_code_consumes_nothing(project, recorded):
    project.edit("agent.py", "# pause", "breakpoint()")
    with on_a_terminal(project, "replay") as terminal:
        terminal.until("(Pdb) ")
        terminal.type("p time.time()")
        time.sleep(4)
        terminal.type("continue", until="matched")
    assert all(line in terminal.shown for line in recorded.stdout.splitlines())
    assert "printed something else" not in terminal.shown


def test_break_on_divergence_stops_where_the_run_parts(project, recorded):
    project.edit("agent.py", '"third"', '"changed"')
    with on_a_terminal(project, "replay", "--break-on-divergence", code=1) as terminal:
        shown = terminal.until("(Pdb) ")
        assert "Replay diverged" in shown
        assert "agent.py(8)later()" in shown
        assert "'changed'" in terminal.type("p question")
        terminal.type("continue", until="events matched")


def test_pythonbreakpoint_names_the_debugger(project, recorded):
    project.write(
        "spy.py",
        """
        import sys
        def look():
            frame = sys._getframe(1)
            print("stopped in", frame.f_code.co_name, frame.f_lineno, frame.f_locals["question"])
        """,
    )
    start = request(project, "third")["seq"]
    end = next(event["seq"] for event in project.events(type="http:response") if event["caused_by"] == start)
    for seq in (start, end):
        stopped = project.replay("--break-at", seq, env={"PYTHONBREAKPOINT": "spy.look"})
        assert "stopped in later 8 third\n" in stopped.stdout
    project.same_again(recorded, "--break-at", start, env={"PYTHONBREAKPOINT": "0"})


def test_input_and_children_keep_their_terminal_while_recording(project):
    project.write(
        "agent.py", "import os\nname = input('name? ')\nos.system('test -t 1 && echo terminal')\nprint('hi', name)"
    )
    with on_a_terminal(project, "record", "--", "python", "agent.py") as terminal:
        terminal.until("name? ")
        terminal.type("Ada", until="Recorded")
    with on_a_terminal(project, "replay") as again:
        again.until("matched")
    assert terminal.shown.startswith("name? Ada\nterminal\nhi Ada\nRecorded")
    assert again.shown.startswith("name? Ada\nterminal\nhi Ada\nReplayed")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_bisect_finds_the_commit_that_changed_a_request(project, recorded):
    def git(*arguments):
        return project.run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments).stdout

    git("init")
    for number in range(5):
        project.write(f"note{number}.txt", "")
        if number == 3:
            project.edit("agent.py", '"second"', '"2nd"')
        git("add", ".")
        git("commit", "-m", f"change {number}")
    git("bisect", "start", "HEAD", "HEAD~4")
    assert "change 3" in git("bisect", "run", "retape", "replay").partition("is the first bad commit")[2]
