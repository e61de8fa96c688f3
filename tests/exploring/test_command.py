"""`retape explore`, `replay --fault` and `--order`, and the pytest marker, as a user runs them."""

import json
import re
import shlex

import pytest
from support.project import Project
from support.web import Web

AGENT = """
import asyncio, os, sys, urllib.request
import retape

@retape.tool
def charge_card():
    return "paid"

@retape.tool
async def look(name, seconds):
    await asyncio.sleep(seconds)
    return name

def pay():
    for attempt in range(3):
        try:
            charge_card()
            return urllib.request.urlopen(os.environ["WEB"] + "/echo/receipt").status
        except urllib.error.HTTPError as error:
            if error.code == 429:
                return urllib.request.urlopen(os.environ["WEB"] + "/echo/elsewhere").status
        except TimeoutError:
            sys.exit(3)
        except ConnectionResetError:
            os.abort()

async def race():
    return [await one for one in asyncio.as_completed([look("a", 0), look("b", 0.05)])]

def main():
    return pay(), asyncio.run(race())

if __name__ == "__main__":
    with open("runs.txt", "a") as file:
        print(main(), file=file)
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory, web):
    project = Project(tmp_path_factory.mktemp("shop") / "project")
    project.write("agent.py", AGENT)
    (temporary := project.folder.parent / "temporary").mkdir()
    project.env |= {"TMPDIR": str(temporary), **web.environ}
    project.record("--name", "triage")
    project.call = project.events(type="http:request")[0]["seq"]
    return project


def files(project):
    paths = project.folder.parent.rglob("*")
    return {path: path.read_bytes() for path in paths if path.is_file() and ".retape" not in path.parts}


def test_findings_are_grouped_reported_and_reproduced(shop, web):
    before, seen, report = files(shop), len(web.seen), shop.folder / ".retape" / "trials.json"
    lines = shop.retape("explore", "triage", "--jobs", 2, "--report", report, code=1).stdout.splitlines()
    assert (files(shop), len(web.seen), len(shop.sessions())) == (before, seen, 1)
    assert re.fullmatch(r"\d+ trials: \d+ same, 1 unanswered, \d+ findings in 6 groups", lines[0])
    assert lines[2] == (
        f"repeated   charge_card ran twice after a 500 at event {shop.call} "
        f"(http:request GET {web.url}/echo/receipt), agent.py:18"
    )
    assert lines[4] == f"           retape replay triage --fault 500@{shop.call}"
    assert lines[-1].endswith(f"retape fork triage --fault 429@{shop.call}")

    trials = json.loads(report.read_text())["trials"]
    by_fault = {trial["fault"]: trial for trial in trials if trial["seq"] == shop.call and "fault" in trial}
    outcomes = {"429": "unanswered", "500": "repeated", "timeout": "different", "drop": "crashed"}
    assert {kind: trial["outcome"] for kind, trial in by_fault.items()} == outcomes
    reordered = next(trial for trial in trials if "order" in trial and trial["outcome"] == "different")
    assert "the file runs.txt depends on which of two calls ends first" in reordered["summary"]
    for trial, code in ((by_fault["500"], 1), (by_fault["429"], 0), (reordered, 1)):
        assert trial["summary"] in shop.run(*shlex.split(trial["replay"]), code=code).stderr
    assert files(shop) == before


def test_a_fork_settles_what_a_trial_cannot(project, web):
    project.write("agent.py", AGENT.replace("file=file", "flush=True"))
    project.env |= web.environ
    assert project.record("--name", "good").stdout == "(200, ['a', 'b'])\n"
    project.retape("fork", "good", "--fault", f"429@{project.events(type='http:request')[0]['seq']}")
    assert web.seen[-1][1] == "/echo/elsewhere"
    assert [event["payload"]["status"] for event in project.events(type="http:open")] == [429, 200]
    forked = project.retape("fork", "good", "--order", 1)
    assert forked.stdout == "(200, ['b', 'a'])\n"
    project.same_again(forked)


def test_a_trial_stops_at_a_breakpoint_and_at_its_finding(shop):
    flags = ("--fault", f"500@{shop.call}", "--break-at", shop.call, "--break-on-divergence")
    stopped = shop.replay("triage", *flags, input="p 'first', attempt\nc\np 'second', attempt\nc\n", code=1)
    assert "('first', 0)" in stopped.stdout
    assert "('second', 1)" in stopped.stdout
    assert "retape: repeated: charge_card ran twice" in stopped.stderr


def test_a_session_that_does_not_replay_is_not_explored(shop):
    shop.write("edited.py", AGENT.replace("/receipt", "/invoice"))
    failed = shop.retape("explore", "--all", "--", "python", "edited.py", code=2)
    assert "does not replay as it is" in failed.stderr
    assert "/invoice" in failed.stderr


def test_the_time_budget_stops_it(shop):
    assert "Stopped early, out of time" in shop.retape("explore", "triage", "--time-budget", "0.01s").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("explore --faults 429,teapot", "not 'teapot'"),
        ("explore --time-budget soon", "--time-budget takes"),
        ("explore triage --all", "not both"),
        ("explore --report .", "cannot write"),
        ("replay --fault 500", "KIND@SEQ"),
        ("replay --fault 500@9999", "The calls that can start at"),
        ("replay --fault cut@0", "No call of this session can"),
        ("replay --fault 500@1 --order 1", "not both"),
        ("fork --at 1 --order 1", "do not go with --at"),
        ("replay --all --order 1", "one session"),
    ],
)
def test_bad_input_is_named(shop, words, message):
    assert message in shop.retape(*words.split(), code=2).stderr


def test_a_call_of_an_entry_is_explored_by_its_result(project, web):
    project.write("agent.py", AGENT)
    project.write("server.py", "import agent\nagent.main()")
    project.record("--entry", "agent:main", script="server.py", env=web.environ)
    found = project.retape("explore", "--orders", 1, code=1).stdout
    assert "different  the result depends on which of two calls ends first" in found
    assert "repeated" not in found


def test_a_program_that_computes_without_end_has_hung(project):
    project.write(
        "agent.py",
        """
        import retape, retape.engine.timing
        retape.engine.timing.MOST_COMPUTING = 0.2
        try:
            retape.tool(lambda: 1)()
        except OSError:
            while True:
                pass
        """,
    )
    project.record()
    fault = f"raise@{project.events(type='tool:call')[0]['seq']}"
    assert "hung       the program computed without end" in project.replay("--fault", fault, code=1).stderr


TESTS = """
import asyncio, os, unittest, urllib.request
import pytest
import agent

modules = []

@pytest.fixture(scope="module")
def wide():
    modules.append("set up")
    yield
    assert modules == ["set up"]

@pytest.fixture
def basket(wide):
    return []

@pytest.mark.retape(explore="500")
def test_repeats(basket):
    assert agent.pay() == 200

@pytest.mark.retape(explore={"orders": 3})
def test_depends_on_order():
    assert asyncio.run(agent.race()) == ["a", "b"]

@pytest.mark.retape(explore=["raise"])
def test_crashes():
    agent.charge_card(), agent.charge_card()

@pytest.mark.retape(explore="often")
def test_misspelt():
    pass

@pytest.fixture
def tidy():
    yield
    urllib.request.urlopen(os.environ["WEB"] + "/echo/tidy")

@pytest.mark.retape(explore="429@CALL")
def test_unanswered(tidy):
    assert agent.pay() == 200

@pytest.mark.retape(explore=3)
class TestSound:
    @pytest.mark.asyncio
    async def test_any_order(self, basket):
        assert not vars(self)
        self.basket = basket
        basket += await agent.race()
        assert sorted(basket) == ["a", "b"]

@pytest.mark.retape(explore=3)
class Classic(unittest.TestCase):
    def test_order(self):
        self.assertEqual(asyncio.run(agent.race()), ["a", "b"])
"""


def test_the_marker_runs_a_tests_own_assertions_in_its_trials(project):
    project.write("agent.py", AGENT)
    project.write("test_agent.py", TESTS)
    pytest_ = ("pytest", "-q", "-rA", "-p", "no:cacheprovider", "-p", "asyncio", "-p", "retape")
    project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with Web() as web:
        project.run(*pytest_, "--retape=record", env=web.environ)
        bundle = project.folder / "recordings" / "test_agent" / "test_unanswered.jsonl"
        project.edit("test_agent.py", "CALL", str(project.events(bundle, type="http:request")[0]["seq"]))
        seen = len(web.seen)
        output = project.run(*pytest_, env=web.environ, code=1).stdout
        assert len(web.seen) == seen
    assert "5 failed, 2 passed" in output
    assert re.findall(r"PASSED \S+::(\w+)", output) == ["test_unanswered", "test_any_order"]
    for words in (
        "repeated   charge_card ran twice after a 500",
        "different  an assertion failed when calls end in another order",
        'To run only this trial: explore={"order": 1}',
        "crashed    ConnectionError was not caught",
        "unanswered it made a call that the session lacks",
        "not 'often'",
    ):
        assert words in output
