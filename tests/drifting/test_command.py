"""`retape drift` as a user runs it."""

import json
import signal
import time
from pathlib import Path
from uuid import uuid4
from xml.etree import ElementTree

import pytest
from support.drift import FIXTURES, agent, installed, shell, transcript
from support.project import BIN

pytestmark = installed("bwrap")
LOOP = FIXTURES / "tool-loop.jsonl"


def arguments(place, *fault):
    runtimes = ("--runtime", f"a={agent()}", "--runtime", f"b={agent(*fault)}")
    return "--runtime-pair", "a,b", *runtimes, "--transcripts", place, "--output-dir", "out"


def summary(project):
    return json.loads((project.folder / "out" / "summary.json").read_text())["transcripts"]


def test_every_report_names_the_turn_and_the_sessions_open(project):
    ran = project.retape("jsonl-replay", *arguments(LOOP, "result", 2), "--provider-mode", "mock-openai", code=1)
    [result] = summary(project)
    assert (result["transcript_path"], result["user_turn_count"]) == (str(LOOP), 3)
    assert (result["drift"], result["first_drift_at_turn"]) == (["none", "tool-result-shape", "none"], 2)
    for text in (ran.stdout, (project.folder / "out" / "report.md").read_text()):
        assert "first drift at turn 2 (tool-result-shape)" in text
        assert "apples 12\\n!" in text
    junit = ElementTree.parse(project.folder / "out" / "junit.xml").getroot()
    assert (junit.get("tests"), junit.get("failures")) == ("3", "1")
    assert junit.find(".//testcase[@name='turn 2']/failure").get("type") == "tool-result-shape"
    assert (project.folder / "out" / "report.html").read_text().lower().startswith("<!doctype html")
    assert "!" in project.retape("diff", *result["sessions"].values(), code=1).stdout
    starts = [event["seq"] for event in project.events(result["sessions"]["b"], type="message:user")]
    assert starts == [cell["seq"] for cell in result["cells"]["b"]]


@pytest.mark.parametrize(("fault", "line", "code"), [("words", "text-only", 1), ("silent", "tool-result-shape", 0)])
def test_fail_on_moves_the_line(project, fault, line, code):
    project.retape("drift", *arguments(LOOP, fault, 1), "--fail-on", line, code=code)


def test_a_bad_transcript_does_not_stop_the_rest(project):
    project.write("t/a.jsonl", "not a transcript\n")
    project.write("t/package.json", "{}")
    project.write("t/b.jsonl", "").write_bytes(b"\xef\xbb\xbf" + LOOP.read_bytes().replace(b"\n", b"\r\n\r\n"))
    project.retape("drift", *arguments("t"), code=2)
    bad, good = summary(project)
    assert "a.jsonl" in bad["error"]
    assert good["drift"] == ["none"] * 3


def test_a_stored_side_and_hostile_text_go_through(project):
    transcript(project.folder / "t" / "<b>|x.jsonl", [shell(r"printf '\033[2J\0```\n<script>\357\277\277'")])
    ran = project.retape("drift", *arguments("t", "result", 1), code=1)
    assert "\x1b" not in ran.stdout
    report = (project.folder / "out" / "report.md").read_text()
    assert "| &lt;b>\\|x.jsonl |" in report
    assert "````text" in report
    assert "<script>" in ElementTree.parse(project.folder / "out" / "junit.xml").find(".//failure").text
    project.retape("export", summary(project)[0]["sessions"]["a"], "-o", "side.jsonl")
    project.retape("drift", *arguments("side.jsonl"), "--runtime-pair", "recorded,a")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--transcripts", "."), "no user turns"),
        (("--transcripts", "nowhere"), "no folder or file at nowhere"),
        (("--runtime-pair", "a"), "two names"),
        (("--runtime-pair", "a,c"), "no runtime 'c'"),
        (("--runtime", "b"), "NAME=COMMAND"),
        (("--runtime", "b=no-such-program"), "cannot run no-such-program"),
        (("--provider-mode", "live"), "--provider-url"),
        (("--fail-on", "none"), "--fail-on is one of"),
        (("--repeat", "0"), "at least 1"),
    ],
)
def test_bad_usage_is_explained(project, flags, message):
    assert message in project.retape("drift", *arguments(LOOP), *flags, code=2).stderr


def test_without_a_jail_it_refuses(project):
    ran = project.retape("drift", *arguments(LOOP), env={"PATH": str(BIN)}, code=2)
    assert "--no-sandbox" in ran.stderr
    assert not (project.folder / "out").exists()
    project.retape("drift", *arguments(LOOP), "--no-sandbox", env={"PATH": str(BIN)})


def running(marker):
    def command_line(path):
        try:
            return path.read_bytes()
        except OSError:
            return b""

    return sum(command_line(path).startswith(marker.encode()) for path in Path("/proc").glob("[0-9]*/cmdline"))


def eventually(check):
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("flags", [(), ("--no-sandbox",)])
@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_run(project, flags, ending):
    marker = f"daemon-{uuid4().hex}"
    daemon = shell(f"setsid bash -c 'exec -a {marker} sleep 300' >/dev/null 2>&1 &")
    path = transcript(project.folder / "t.jsonl", [daemon], [shell("sleep 300" if ending else "sleep 0.2")])
    # A shell starts its background jobs, which these tests may be, with Ctrl-C ignored.
    options = {
        "env": {"TMPDIR": str(project.folder)},
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with project.start("retape", "drift", *arguments(path), *flags, **options) as process:
        if ending:
            eventually(lambda: running(marker) == 2)
            process.send_signal(ending)
        assert process.wait(90) == {None: 0, signal.SIGINT: 130, signal.SIGKILL: -9}[ending]
    eventually(lambda: not running(marker))
