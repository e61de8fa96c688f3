"""`retape fork` and `retape replay --accept`."""

import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest
from support import random_programs
from support.web import Web

from retape.engine.core.session_index import RecordedEffect
from retape.engine.replay.replacing import replaced
from retape.model import values
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.server.mock import MockProvider, Reply

AGENT = """
import os, subprocess, sys, time, uuid, httpx2, retape

def ask(text):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    response = httpx2.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body, headers=headers)
    return response.json()["choices"][0]["message"]["content"] if response.is_success else response.status_code

@retape.tool
def send(to):
    open("sent.log", "a").write(to + "\\n")
    return uuid.uuid4().hex

began = time.monotonic()
for step in ("one", "two", "three"):
    print(ask("step " + step), time.time())
    try:
        print(send(step))
    except TimeoutError as error:
        print("failed:", error)
print(subprocess.run("echo ran >> sent.log; echo $$", shell=True, capture_output=True, text=True).stdout.strip())
assert time.monotonic() > began
"""


@pytest.fixture
def provider():
    answers = iter(range(1000))
    with MockProvider(lambda request: Reply(f"answer {next(answers)}")) as provider:
        yield provider


@pytest.fixture
def parent(project, provider):
    project.write("agent.py", AGENT)
    project.env |= provider.environ
    recorded = project.record("--name", "parent")
    (project.folder / "sent.log").write_text("")
    return recorded


def sent(project):
    return (project.folder / "sent.log").read_text().split()


def asked(provider):
    return [seen.request.messages[0].text for seen in provider.requests[3:]]


def test_a_fork_pays_only_from_the_edit_and_replays_on_its_own(project, provider, parent):
    project.edit("agent.py", '"step " + step', '"step " + step.replace("two", "2")')
    forked = project.retape("fork", "parent", "--name", "fork")
    assert forked.stdout.splitlines()[:2] == parent.stdout.splitlines()[:2]
    assert (asked(provider), sent(project)) == (["step 2", "step three"], ["two", "three", "ran"])
    assert "body.messages[0].content" in forked.stderr
    project.same_again(forked, "fork")
    assert len(asked(provider)) == 2


def test_two_forks_share_the_prefix_leave_the_parent_alone_and_outlive_it(project, parent):
    at = project.events(type="llm:request")[2]["seq"]
    before = project.events("parent"), project.sessions()[0]
    forks = {name: project.retape("fork", "parent", "--at", at, "--name", name) for name in ("a", "b")}
    assert (project.events("parent"), project.sessions()[2]) == before
    assert project.events("a")[:at] == project.events("b")[:at] == before[0][:at]
    with closing(sqlite3.connect(project.store)) as database:
        rows, events = database.execute(
            "SELECT (SELECT count(*) FROM events), sum(event_count) FROM sessions"
        ).fetchone()
    assert rows == events - 2 * at
    project.retape("rm", "parent")
    project.retape("export", "a", "-o", "a.jsonl")
    project.same_again(forks["a"], "a.jsonl", "--", "python", "agent.py")
    for name, forked in forks.items():
        project.same_again(forked, name)
    again = project.retape("fork", "a.jsonl", "--at", at, "--store", "new.db", "--", "python", "agent.py")
    project.same_again(again, "--store", "new.db")


@pytest.mark.parametrize(
    ("type", "index", "result", "line", "expected", "live"),
    [
        ("tool:result", 1, "no such address", 3, "no such address", ["three", "ran"]),
        ("tool:call", 1, {"$raise": "TimeoutError", "message": "slow"}, 3, "failed: slow", ["three", "ran"]),
        ("llm:request", 2, {"choices": [{"message": {"content": "what if"}}]}, 4, "what if", ["three", "ran"]),
        ("llm:request", 2, {"$status": 500}, 4, "500", ["three", "ran"]),
        ("process:spawn", 0, {"stdout": "made up"}, 6, "made up", []),
    ],
)
def test_a_result_replaces_the_recorded_one(project, parent, type, index, result, line, expected, live):
    at = project.events(type=type)[index]["seq"]
    forked = project.retape("fork", "--at", at, "--result", json.dumps(result))
    lines = forked.stdout.splitlines()
    assert (lines[:line], lines[line].startswith(expected)) == (parent.stdout.splitlines()[:line], True)
    assert sent(project) == live
    project.same_again(forked)


def test_keep_tools_asks_the_model_and_runs_nothing_else(project, provider, parent):
    project.edit("agent.py", '"step "', '"stage "')
    forked = project.retape("fork", "--keep-tools")
    assert (asked(provider), sent(project)) == (["stage one", "stage two", "stage three"], [])
    assert forked.stdout.splitlines()[1::2] == parent.stdout.splitlines()[1::2]
    project.same_again(forked)
    project.edit("agent.py", '"three"', '"four"')
    stopped = project.retape("fork", "parent", "--keep-tools", code=1)
    assert "does not hold tool:call send" in stopped.stderr
    assert sent(project) == []


def test_a_fork_refuses_to_send_a_placeholder(project, provider, parent):
    del project.env["OPENAI_API_KEY"]
    refused = project.retape("fork", "--at", 0, code=1)
    assert "Set OPENAI_API_KEY" in refused.stderr
    assert asked(provider) == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fork", "nobody"], "(parent)"),
        (["fork", "--at", "9999"], "Calls start at"),
        (["fork", "--result", "1"], "add --at"),
        (["fork", "--at", "0", "--result", "1"], "not part of a call"),
        (["fork", "--at", "0", "--result", "{oops"], "--result takes JSON"),
        (["replay", "--break-at", "9999"], "an event from 0 to"),
        (["replay", "--accept", "--lenient"], "not both"),
    ],
)
def test_bad_input_exits_2_and_names_the_choices(project, parent, arguments, words):
    refused = project.retape(*arguments, code=2)
    assert (words in refused.stderr, refused.stdout) == (True, "")


@pytest.mark.parametrize("seed", range(100, 108))
def test_a_fork_in_the_middle_of_a_concurrent_program(project, seed):
    project.write("agent.py", random_programs.program(seed))
    with Web() as web:
        recorded = project.record(env=web.environ)
        starts = [event["seq"] for event in project.events() if event["type"] in ("http:request", "tool:call")]
        at = starts[len(starts) // 2]
        forked = project.retape("fork", "--at", at)
    printed = "".join(event["payload"]["text"] for event in project.events(type="system:output") if event["seq"] < at)
    assert recorded.stdout.startswith(printed)
    assert forked.stdout.startswith(printed)
    assert project.sessions()[0]["forked_at"] == at
    project.same_again(forked)


def test_a_fork_resumes_a_crashed_run(project):
    project.write(
        "agent.py",
        """
        import asyncio, os, httpx2, retape
        @retape.tool
        async def work(name):
            while name == "slow" and not os.path.exists("go"):
                await asyncio.sleep(0.01)
            open("sent.log", "a").write(name + "\\n")
        async def stream(client):
            async with client.stream("GET", os.environ["WEB"] + "/lockstep") as response:
                print([line async for line in response.aiter_lines()])
        async def quick():
            for name in "abc":
                await asyncio.sleep(0.1)
                await work(name)
            print("halfway", flush=True)
        async def main():
            await asyncio.gather(work("slow"), stream(httpx2.AsyncClient()), quick())
            await work("last")
        asyncio.run(main())
        """,
    )
    with Web() as web:
        with project.start(
            "retape", "record", "--", "python", "agent.py", env=web.environ, start_new_session=True
        ) as process:
            assert process.stdout.readline() == "halfway\n"
            os.killpg(process.pid, signal.SIGKILL)
        project.write("go", "")
        web.mail.put(b"")
        web.mail.put(b"")
        resumed = project.retape("fork")
    assert resumed.stdout == "halfway\n['one', 'two']\n"
    assert sent(project) == ["a", "b", "c", "slow", "last"]
    assert [session["state"] for session in project.sessions()] == ["complete", "interrupted"]
    project.same_again(resumed)


def test_accept_keeps_the_answers_and_takes_the_new_requests(project, provider, parent):
    project.retape("export", "-o", "run.jsonl")
    project.edit("agent.py", '"step " + step', 'f"please do step {step} ({uuid.uuid4()})"')
    project.diverges()
    for session, command in (("parent", []), ("run.jsonl", ["--", "python", "agent.py"])):
        assert "marked as edited" in project.replay(session, "--accept", *command).stderr
        project.same_again(parent, session, *command)
    assert (asked(provider), sent(project)) == ([], [])
    assert [(session["name"], session["edited"]) for session in project.sessions()] == [
        ("parent", True),
        ("parent", False),
    ]
    assert "please do step one" in (project.folder / "run.jsonl").read_text()


def test_accept_does_not_take_a_new_call(project, parent):
    project.edit("agent.py", "began = ", "ask('first'); began = ")
    project.diverges("--accept")
    assert len(project.sessions()) == 1


STREAMS = """
    import os, subprocess, urllib.request, retape

    @retape.tool
    def rows():
        yield from "abc"

    def words():
        body = b'{"model": "m", "messages": [], "stream": true}'
        yield from urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)

    def lines():
        with subprocess.Popen("echo a; sleep .2; echo b", shell=True, stdout=subprocess.PIPE) as child:
            yield from child.stdout

    for stream in (rows, words, lines):
        seen = []
        try:
            for item in stream():
                seen.append(item)
        except TimeoutError as error:
            print(stream.__name__, seen, error)
            break
"""


def test_an_exception_at_a_chunk_comes_after_the_chunks_before_it(project):
    project.write("agent.py", STREAMS)
    with MockProvider(lambda _: Reply("one two three", chunk_delay=0.02)) as provider:
        project.record("--name", "whole", env=provider.environ)
    events = project.events()
    for family, first in (("tool", "rows ['a']"), ("llm", "words [b'data: {"), ("process", "lines [b'a\\n']")):
        at = [event["seq"] for event in events if event["type"] == f"{family}:chunk"][1]
        forked = project.retape("fork", "whole", "--at", at, "--result", '{"$raise": "TimeoutError", "message": "cut"}')
        assert forked.stdout.startswith(first) and forked.stdout.endswith("] cut\n")
    project.same_again(forked)


@pytest.mark.parametrize(
    "result", [{"$rasie": "OSError"}, {"$status": 500}, {"$raise": "OSError", "mesage": ""}, {"$value": 1, "a": 2}]
)
def test_a_result_with_an_unknown_word_is_refused(result):
    start = Event(seq=0, timestamp=0, type="tool:call", category="tool", lane="main", payload={})
    with pytest.raises(InvalidInput, match=r"\$"):
        replaced(RecordedEffect(start), result)
    assert replaced(RecordedEffect(start), {"$value": result}).events[0].payload == {"value": values.dump(result)[0]}
