"""What a replay matches, and what it says when the program does something else."""

import json
import time

import pytest
from support.web import Web

from retape.server.mock import MockProvider, Reply

TOOLS = """
import logging, os, sys, time, uuid, retape

@retape.tool
def look(what, depth=1):
    return uuid.uuid4().hex

@retape.tool
def act(what):
    return uuid.uuid4().hex

def main():
    print(look("a"))
    # insert
    print(look("b"))
    print(act("c"))
    print(look("d"))

main()
"""


@pytest.fixture
def recorded(project):
    project.write("agent.py", TOOLS)
    return project.record()


def codes(divergences):
    return [found["code"] for found in divergences]


def test_the_report_has_the_contracts_keys_and_the_users_frames(project, recorded):
    project.edit("agent.py", 'look("b")', 'look("b", True)')
    [found], report = project.diverges()
    seq = project.events(type="tool:call")[1]["seq"]
    assert {key: found[key] for key in ("code", "seq", "path", "expected", "observed", "location")} == {
        "code": "event_payload_mismatch",
        "seq": seq,
        "path": "arguments.depth",
        "expected": 1,
        "observed": True,
        "location": "agent.py:15",
    }
    assert found["observed"] is True
    assert report.startswith(
        f"Replay diverged at event {seq} (tool:call), agent.py:15 in main()\n  called from agent.py:19"
    )
    assert "retape fork" in report


def test_a_matching_replay_reports_ok_and_is_logged(project, recorded):
    project.edit("agent.py", 'look("a")', 'look(depth=1, what="a")')
    project.same_again(recorded, "--report", "report.json")
    assert json.loads((project.folder / "report.json").read_text())["ok"] is True
    assert project.sessions()[0]["replay_count"] == 1


@pytest.mark.parametrize(
    ("old", "new", "strict", "lenient"),
    [
        ("# insert", 'look("new")', "event_payload_mismatch", ["event_unexpected"]),
        ("# insert", 'act("new")', "event_payload_mismatch", ["event_unexpected"]),
        ("# insert", 'os.system("true")', "event_type_mismatch", ["event_unexpected"]),
        ('print(look("b"))', "pass", "event_payload_mismatch", ["event_missing"]),
        ('print(look("d"))', "pass", "event_missing", ["event_missing"]),
        ("\nmain()", '\nmain(); act("e")', "event_unexpected", ["event_unexpected"]),
        ('look("', 'look("x', "event_payload_mismatch", ["event_payload_mismatch"] * 3),
    ],
)
def test_strict_stops_at_the_first_and_lenient_lists_each_once(project, recorded, old, new, strict, lenient):
    project.edit("agent.py", old, new)
    assert codes(project.diverges()[0]) == [strict]
    assert codes(project.diverges("--lenient")[0]) == lenient


def test_a_used_up_recording_says_who_used_it(project, recorded):
    project.edit("agent.py", "\nmain()", '\nmain(); look("d")')
    _, report = project.diverges()
    assert "recorded once, and the recording was used up by lane main, at agent.py:17 in main()" in report


@pytest.mark.parametrize("handler", ["sys.exit(0)", "os._exit(0)", "continue"])
def test_a_divergence_cannot_be_swallowed(project, handler):
    project.write(
        "agent.py",
        f"""
        import os, sys, retape
        while True:
            try:
                retape.tool(len)("old")
                break
            except BaseException:
                {handler}
        """,
    )
    project.record()
    project.edit("agent.py", "old", "new")
    assert codes(project.diverges()[0]) == ["event_payload_mismatch"]


def test_added_logging_is_no_divergence_and_other_output_is_a_notice(project, recorded):
    added = "logging.warning('at %s %s', time.time(), uuid.uuid4()); retape.Recorder().emit('state:seen')"
    project.edit("agent.py", "# insert", added)
    assert project.replay().stdout == recorded.stdout
    project.edit("agent.py", added, "print('something new')")
    notice = project.replay().stderr
    assert "printed something else, first at line 2" in notice
    assert "now       something new" in notice


def test_a_missing_reading_is_reported_beside_the_mismatch_that_it_causes(project, recorded):
    project.edit("agent.py", 'act("c")', "act(time.time())")
    found, _ = project.diverges()
    assert codes(found) == ["event_payload_mismatch", "nondeterministic_underflow"]
    assert found[1]["location"] == "agent.py:16"


def test_a_missing_value_cannot_be_made_up(project, recorded):
    project.edit("agent.py", "# insert", 'retape.value("load", os.getloadavg)')
    assert codes(project.diverges()[0]) == ["nondeterministic_underflow"]


def test_a_failing_run_replays_as_the_same_failure(project):
    project.write("agent.py", TOOLS + "raise KeyError(look('last'))")
    project.record(code=1)
    assert "KeyError" in project.replay().stderr
    project.edit("agent.py", "raise KeyError", "raise ValueError")
    assert project.diverges()[0][0]["path"] == "error"
    project.write("agent.py", TOOLS + "sys.exit(3)")
    project.record(code=3)
    assert "failed as it did before, with status 3" in project.replay().stderr
    project.edit("agent.py", "exit(3)", "exit(0)")
    assert project.diverges()[0][0]["path"] == "exit_code"


SDKS = """
import anthropic, openai
client = openai.OpenAI()
TOOL = {"type": "function", "function": {"name": "f"}}
LONG = "lorem ipsum " * 9000 + "cheapest flight " + "dolor " * 18000
def ask(model="a", system="be brief", **more):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": LONG}]
    return client.chat.completions.create(model=model, messages=messages, **more).choices[0].message.content
print(ask(), ask(), ask(model="b"), ask(system="be kind"), ask(tools=[TOOL], user="u1"))
try:
    messages = [{"role": "user", "content": "hi"}]
    print(anthropic.Anthropic().messages.create(model="c", max_tokens=9, messages=messages).content[-1].text)
except Exception:
    print("swallowed")
"""


def test_model_calls_through_the_real_sdks(project):
    project.write("agent.py", SDKS)
    slow_retry = Reply("busy", status=429, headers={"retry-after-ms": "20"})
    with MockProvider([slow_retry, *(Reply(str(n), reasoning="hmm") for n in range(6))]) as provider:
        recorded = project.record(env=provider.environ)
    assert recorded.stdout.startswith("0 1 2 3 4\n")
    project.same_again(recorded)
    assert project.sessions()[0]["models"] == ["a", "b", "c"]
    reply = project.events(type="llm:response")[-1]["payload"]
    assert (reply["model"], reply["reasoning"], reply["usage"]["output_tokens"] > 0) == ("c", "hmm", True)

    project.edit("agent.py", '"hi"', '"ho"')
    assert project.diverges()[0][0]["path"] == "body.messages[0].content"
    project.edit("agent.py", '"ho"', '"hi"')

    project.edit("agent.py", "u1", "u2")
    project.diverges()
    project.write("pyproject.toml", '[tool.retape]\nignore = ["body.user"]')
    project.same_again(recorded)

    project.edit("agent.py", "cheapest", "fastest")
    _, report = project.diverges()
    assert len(report) < 700
    assert "ipsum cheapest flight dolor" in report
    assert "ipsum fastest flight dolor" in report


def test_an_upload_matches_whatever_its_boundary_and_a_changed_byte_names_the_part(project):
    project.write(
        "agent.py",
        """
        import os, httpx2
        headers = {"Content-Type": "multipart/form-data; boundary=" + os.environ["BOUNDARY"]}
        files = {"audio": ("a.wav", bytes([255, 0, 1]))}
        print(httpx2.post(os.environ["WEB"], data={"model": "w"}, files=files, headers=headers).json())
        """,
    )
    with Web() as web:
        recorded = project.record(env=web.environ | {"BOUNDARY": "one"})
    project.same_again(recorded, env={"BOUNDARY": "another"})
    project.edit("agent.py", "0, 1]", "0, 2]")
    assert project.diverges()[0][0]["path"].startswith("body.audio.")


def test_a_body_recorded_with_brotli_replays_without_it(project):
    project.write(
        "agent.py",
        """
        import os, httpx2, requests
        for client in httpx2, requests:
            print(client.get(os.environ["WEB"] + "/packed?as=br").text)
        """,
    )
    with Web() as web:
        recorded = project.record(env=web.environ)
    project.write("brotli.py", "raise ImportError")
    assert "squeezed" in project.same_again(recorded).stdout


def test_folders_ports_and_key_order_do_not_count(project, tmp_path):
    source = """
        import os, sys, tempfile, httpx2
        with tempfile.TemporaryDirectory() as scratch:
            body = {"cwd": os.getcwd() + "/a", "home": os.path.expanduser("~")}
            body |= {"scratch": scratch, "url": os.environ["WEB"]}
            print(httpx2.post(os.environ["WEB"], json=dict(sorted(body.items(), reverse=len(sys.argv) > 1))).json())
        """
    project.write("agent.py", source)
    with Web() as web:
        recorded = project.record(env=web.environ)
    other = type(project)(tmp_path / "elsewhere" / "project")
    other.write("agent.py", source)
    moved = {"RETAPE_STORE": str(project.store), "WEB": "http://localhost:1"}
    other.same_again(recorded, "--", "python", "agent.py", "reversed", env=moved)


def test_a_call_made_only_with_a_cold_cache_names_the_pass_through_setting(project):
    project.write(
        "agent.py",
        "import os, requests\nurl = os.environ['WEB']\nos.path.exists('cache') or print(requests.get(url).ok)",
    )
    project.write("cache", "")
    with Web() as web:
        project.record(env=web.environ)
        (project.folder / "cache").unlink()
        assert "--pass-through 127.0.0.1" in project.diverges()[1]
        assert not web.seen
        assert project.replay("--pass-through", "127.0.0.1").stdout == "True\n"


def test_changed_files_and_variables_are_named_when_a_replay_diverges(project):
    project.write("agent.py", TOOLS + "look(open('notes.txt').read() + open('same.txt').read() + os.environ['MODE'])")
    project.write("same.txt", "same")
    project.write("notes.txt", "old")
    project.record(env={"MODE": "a"})
    project.write("notes.txt", "new")
    _, report = project.diverges(env={"MODE": "b"})
    assert "have changed since the recording: notes.txt\n" in report
    assert "other values now: MODE\n" in report


def test_a_sleep_before_a_pass_through_call_is_really_waited(project):
    project.write(
        "agent.py",
        """
        import time, retape
        now = retape.tool(pass_through=True)(time.monotonic)
        before = now()
        time.sleep(0.3)
        print(now() - before >= 0.3, before)
        """,
    )
    project.record()
    started = time.monotonic()
    waited, before = project.replay().stdout.split()
    assert (waited, float(before) > started) == ("True", True)
