"""A long, fast stream keeps every chunk border, though many chunks share an event."""

import ast

import pytest
from support.web import BURST, Web

AGENT = """
import itertools, os, httpx2
chunks = []
try:
    with httpx2.stream("GET", os.environ["WEB"] + "/burst?{query}") as response:
        chunks.extend(itertools.islice(response.iter_raw(), {most}))
except httpx2.RemoteProtocolError:
    chunks.append("cut")
httpx2.get(os.environ["WEB"] + "/echo?step=first")
print(chunks)
"""
REDACTED = [*BURST[:-2], b" __redacted_api_key__", b" ."]


def record(project, *, query="", most=None):
    project.write("agent.py", AGENT.format(query=query, most=most))
    with Web() as web:
        return ast.literal_eval(project.record(env=web.environ).stdout)


@pytest.mark.parametrize("query", ["", "cut=1"])
def test_borders_survive(project, query):
    cut = ["cut"] * bool(query)
    assert record(project, query=query) == BURST + cut
    chunks = [event["payload"] for event in project.events(type="http:chunk")]
    assert len(chunks) < len(BURST)
    assert not any("sizes" in chunk for chunk in chunks[:255])
    assert ast.literal_eval(project.replay().stdout) == REDACTED + cut


def test_stopping_one_chunk_sooner_or_later_diverges(project):
    assert record(project, most=1500) == BURST[:1500]
    assert ast.literal_eval(project.replay().stdout) == BURST[:1500]
    for before, after, code in [("1500", "1499", "event_missing"), ("1499", "1501", "event_unexpected")]:
        project.edit("agent.py", before, after)
        assert project.diverges()[0][0]["code"] == code


def test_a_fork_keeps_the_borders(project):
    record(project)
    project.edit("agent.py", "step=first", "step=second")
    with Web() as web:
        assert ast.literal_eval(project.retape("fork", env=web.environ).stdout) == REDACTED
    assert [path for _, path, *_ in web.seen] == ["/echo"]
    assert ast.literal_eval(project.replay().stdout) == REDACTED


def test_a_stream_that_stalls_is_stored_before_its_program_is_killed(project):
    project.write(
        "agent.py",
        """
        import os, httpx2
        with httpx2.stream("GET", os.environ["WEB"] + "/forever") as response:
            for line in response.iter_lines():
                print(line, flush=True)
        """,
    )
    lines = ["first\n", "second\n", "last\n"]
    with Web() as web, project.start("retape", "record", "--", "python", "agent.py", env=web.environ) as recorder:
        try:
            for line in lines:
                web.mail.put(line.encode())
            assert [recorder.stdout.readline() for _ in lines] == lines
            assert any("last" in str(project.events(type="http:chunk")) for _ in range(30))
        finally:
            recorder.kill()
