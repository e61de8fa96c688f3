"""retape on a system that is not Linux: one that is POSIX, and one that is not supported."""

import subprocess
import sys

# Python as it is on Windows, as far as a program that has already started can be made so.
LIKE_WINDOWS = """
import os, signal, sys
import asyncio, pytest
for name in ("fcntl", "termios", "tty", "pty", "resource", "pwd", "grp"):
    sys.modules[name] = None
for name in ("fork", "register_at_fork", "openpty", "getuid", "killpg", "setsid", "O_ACCMODE", "O_NONBLOCK", "WNOHANG"):
    delattr(os, name)
for name in ("SIGHUP", "SIGKILL", "SIGCHLD", "SIGALRM", "SIGPIPE"):
    delattr(signal, name)
"""
WHY = "this system is not supported: it needs fork and file locks. On Windows, use WSL."


def run(folder, program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=100)


def test_on_an_unsupported_system_every_name_imports_and_a_block_says_why_it_cannot_run(tmp_path):
    program = """
from retape import *
import retape.mock, retape.workflow

@tool
def add(a, b):
    return a + b

print(add(1, 2), value("name", lambda: "plain"))
for block in (record, replay, fork):
    try:
        with block("any"):
            pass
    except RetapeError as error:
        print(error)
"""
    done = run(tmp_path, LIKE_WINDOWS + program)
    assert done.stdout.splitlines() == ["3 plain", WHY, WHY, WHY], done.stderr
    assert list(tmp_path.iterdir()) == []


def test_on_an_unsupported_system_a_command_says_so_in_one_line(tmp_path):
    done = run(tmp_path, LIKE_WINDOWS + "from retape.cli import main; main()", "record", "--", "python", "agent.py")
    assert (done.returncode, done.stdout, done.stderr) == (2, "", f"retape: {WHY}\n")


def test_on_an_unsupported_system_pytest_starts_and_only_marked_tests_fail(tmp_path):
    (tmp_path / "test_it.py").write_text("import pytest\ndef test_a(): pass\n@pytest.mark.retape\ndef test_b(): pass\n")
    program = 'os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"; pytest.main(sys.argv[1:])'
    done = run(tmp_path, LIKE_WINDOWS + program, "-p", "retape.pytest_plugin", "--retape=new", "--basetemp=temp")
    assert "1 failed, 1 passed" in done.stdout, done.stdout + done.stderr
    assert f"retape: {WHY}" in done.stdout


def test_the_portable_fallback_records_and_replays_threads_and_a_child(tmp_path):
    program = """
import random, subprocess, sys
from concurrent.futures import ThreadPoolExecutor, as_completed

sys.platform, here = "darwin", sys.platform
from retape.base import system
sys.platform = here
assert system.children is system.portable.children
import retape

def ask(number):
    return number, random.random(), subprocess.check_output(["sh", "-c", "echo $$"])

def agent():
    with ThreadPoolExecutor(3) as pool:
        return [future.result() for future in as_completed([pool.submit(ask, number) for number in range(3)])]

with retape.record("a"):
    recorded = agent()
with retape.replay("a"):
    replayed = agent()
print(replayed == recorded)
"""
    done = run(tmp_path, program)
    assert (done.stdout, done.stderr) == ("True\n", "")
