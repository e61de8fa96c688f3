"""Everything that leaves the program is compared, and what cannot be is said."""

import array
import functools
import io
import json
import re
import subprocess
import threading
import weakref
from email.message import EmailMessage

import pytest
from support.web import Web

import retape
from retape.engine.runtime.outcome import describe_notices
from retape.model.masks import Masks


@pytest.fixture
def replays():
    """Records the first function, replays the second, and gives the path of the divergence, if there is one."""

    def check(recorded, replayed, **options):
        with retape.open_store(":memory:") as store:
            with retape.record(store=store) as session:
                recorded()
            try:
                with retape.replay(session.id, store=store, **options):
                    replayed()
            except retape.ReplayDiverged as error:
                return error.divergences[0].path or error.divergences[0].code
        return None

    return check


@retape.tool
def send(what):
    return "sent"


def letter(subject):
    message = EmailMessage()
    message["Subject"] = subject
    return message


def long_array(middle):
    numbers = pytest.importorskip("numpy").zeros(5000)
    numbers[2500] = middle
    return numbers


@pytest.mark.parametrize(
    "make",
    [
        lambda n: io.BytesIO(b"x" * 9000 + bytes([n])),
        lambda n: io.StringIO(str(n)),
        lambda n: array.array("i", [0] * 99 + [n]),
        lambda n: memoryview(bytes([n])),
        lambda n: letter(f"Order {n}"),
        lambda n: functools.partial(print, n),
        lambda n: re.compile("a", re.I if n == 1 else re.M),
        lambda n: {n: 0}.keys(),
        long_array,
    ],
)
def test_a_tools_argument_counts_by_its_content(replays, make):
    assert replays(lambda: send(make(1)), lambda: send(make(1)), exact=True) is None
    assert replays(lambda: send(make(1)), lambda: send(make(2))).startswith("arguments.what")


class Table:
    def __init__(self, name):
        self.name, self.drops, self.lock = name, 0, threading.Lock()

    @retape.tool
    def drop(self):
        self.drops += 1


def method(name):
    table = Table(name)
    table.drop()
    table.drop()


def class_attribute(name):
    type("Shop", (Table,), {"region": name})("orders").drop()


def child_option(name):
    subprocess.run(["true"], umask=len(name))


def closure(name):
    retape.tool(lambda: name, name="drop")()


def partial(name):
    retape.tool(functools.partial(str.upper, name), name="drop")()


def reading(name):
    retape.value("size", len, name)


@pytest.mark.parametrize("call", [method, class_attribute, child_option, closure, partial, reading])
def test_the_data_that_a_call_is_bound_to_counts(replays, call):
    assert replays(lambda: call("scratch"), lambda: call("scratch"), exact=True) is None
    assert replays(lambda: call("scratch"), lambda: call("users")) is not None


class Disk:
    @staticmethod
    @retape.tool(name="wipe")
    def wipe(): ...


class Cache:
    @staticmethod
    @retape.tool(name="wipe")
    def wipe(): ...


def test_what_a_tool_is_bound_to_is_finalized_when_the_program_drops_it(replays):
    def use(table):
        table.drop()
        retape.tool(lambda: table.name, name="name")()
        return weakref.ref(table), weakref.ref(table.lock)

    def program():
        assert [one() for one in use(Table("users"))] == [None, None]

    assert replays(program, program) is None


def test_two_tools_of_one_name_are_told_apart(replays):
    assert replays(Cache.wipe, Disk.wipe) == "source"


def test_an_argument_that_cannot_be_compared_is_named_and_fails_an_exact_replay(replays):
    def call():
        send({"rows": iter([1])})

    with pytest.warns(retape.RetapeWarning, match=r"Not compared: .*arguments\.what\.rows"):
        assert replays(call, call) is None
    assert replays(call, call, exact=True) is not None
    assert replays(call, call, exact=True, ignore=["arguments.what.rows"]) is None


@pytest.mark.filterwarnings("ignore:(?s).*may call back")
def test_a_lambda_is_said_not_to_be_compared(replays):
    with pytest.warns(retape.RetapeWarning, match="arguments.what is a lambda"):
        assert replays(lambda: send(lambda n: n > 1), lambda: send(lambda n: n < 1)) is None


def test_notices_take_five_lines_at_most():
    long = [f"Notice {n}:\n    recorded  a\n    now       b" for n in range(9)]
    assert describe_notices(long[:1], "") == long[:1]
    assert describe_notices(long[:2], "")[1] == "Notice 1: recorded  a now       b"
    assert describe_notices(long, "Ask.")[3:] == ["Notice 3: recorded  a now       b", "There are 5 more notices. Ask."]


def test_a_folder_is_masked_in_a_url_too():
    masks = Masks([{"cwd": "/srv/app"}, {"cwd": "/home/zoë/my app"}])
    assert masks.neutral("file:///srv/app/a") == masks.neutral("file:///home/zo%C3%AB/my%20app/a")


def test_an_exit_handler_that_crashes_as_before_is_no_notice(project):
    project.write("agent.py", "import atexit; atexit.register(lambda: 1 / 0)")
    project.record()
    project.replay("--exact")
    project.edit("agent.py", "1 / 0", "0")
    assert "recorded  an exit handler crashed\n" in project.replay().stderr


def test_a_lane_keeps_its_order_after_calls_that_overlapped(replays):
    def program(*last):
        threads = [threading.Thread(target=send, args=[n]) for n in range(3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        [send(step) for step in last]

    assert replays(lambda: program("copy", "delete"), lambda: program("delete", "copy")) == "arguments.what"


BACKGROUND = """
import atexit, os, sys, threading, urllib.request
sys.path.insert(0, "site-packages")
import library

def get(path):
    urllib.request.urlopen(os.environ["WEB"] + path).read()

library.in_background(os.environ["WEB"] + "/echo?thread=1")
library.in_background(os.environ["WEB"] + "/v1/traces?spans=1")
timer = threading.Timer(0.01, get, ["/echo?timer=1"])
timer.start()
timer.join()
atexit.register(get, "/echo?exit=1")
"""
LIBRARY = """
import threading, urllib.request

def _send(url):
    urllib.request.urlopen(url).read()

def in_background(url):
    thread = threading.Thread(target=_send, args=[url], daemon=True)
    thread.start()
    thread.join()
"""


def test_library_threads_timers_and_exit_handlers_count_and_telemetry_does_not(project):
    project.write("site-packages/library.py", LIBRARY)
    project.write("agent.py", BACKGROUND)
    with Web() as web:
        project.record(env=web.environ)
    for name, code in {"thread": 1, "timer": 1, "exit": 1, "spans": 0}.items():
        project.write("agent.py", BACKGROUND.replace(f"{name}=1", f"{name}=2"))
        project.replay(code=code)


def test_a_module_that_a_child_runs_is_compared(project):
    project.write("helper.py", "print('dry run')")
    project.write("agent.py", "import subprocess; subprocess.run(['python', '-m', 'helper'])")
    project.record()
    project.edit("helper.py", "dry", "real")
    assert project.diverges()[0][0]["path"] == "files[0].text"


ENDINGS = """
import os, sys, threading
print("total 3", flush=True)
os.write(1, b"raw 3")
thread = threading.Thread(target=lambda: 1 / 1)
thread.start()
thread.join()
sys.exit("no seats")
"""


def test_exact_makes_each_notice_a_failure(project):
    project.write("agent.py", ENDINGS)
    project.record(code=1)
    project.replay("--exact")
    for old, new in [("total 3", "total 4"), ("raw 3", "raw 4"), ("1 / 1", "1 / 0"), ("no seats", "no money")]:
        project.write("agent.py", ENDINGS.replace(old, new))
        assert "1 notice" in project.replay("--report", "report.json").stderr
        assert len(json.loads((project.folder / "report.json").read_text())["notices"]) == 1
        project.replay("--exact", code=1)
    project.replay("--all", "--junit", "junit.xml")
    assert "no money" in (project.folder / "junit.xml").read_text()
    project.replay("--all", "--exact", code=1)


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("psql localhost:41234", "psql localhost:52345", True),
        ("psql localhost:5432", "psql localhost:5433", False),
        ("rm /tmp/tmpab12cd34/out", "rm /tmp/tmpzz99yy88/out", True),
        ("rm /tmp/tmpab12cd34/out", "rm /tmp/tmpzz99yy88/all", False),
        ("rm /tmp/job-scratch1", "rm /tmp/job-customer", False),
    ],
)
def test_only_what_the_system_chose_is_masked(old, new, same):
    masks = Masks([{"temp": "/tmp"}])
    assert (masks.neutral(old) == masks.neutral(new) and not masks.chosen(old, new, is_address=False)) is same
