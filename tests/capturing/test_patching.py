"""What retape patches, and what happens when a library is not as it expects."""

import pytest
from support.project import ROOT

from retape.seams.install import ON_IMPORT


def test_every_target_is_found_in_the_real_libraries(project):
    libraries = [*ON_IMPORT, "getpass", "multiprocessing.util", "psycopg", "random", "shutil", "tempfile", "uuid"]
    project.write("agent.py", f"import {', '.join(libraries)}")
    # eventlet and its dependencies warn that they are deprecated.
    assert project.record("--files", env={"PYTHONWARNINGS": "ignore"}).stderr.startswith("Recorded")


@pytest.mark.parametrize(
    ("library", "named"),
    [
        ("class HTTPTransport: pass\nclass AsyncHTTPTransport: pass", "httpx.HTTPTransport.handle_request"),
        ("", "has no attribute 'HTTPTransport'"),
    ],
)
def test_a_missing_target_is_named_and_the_program_runs(project, library, named):
    project.write("httpx.py", library and library + "\nclass SyncByteStream: pass\nclass AsyncByteStream: pass")
    project.write("agent.py", "import httpx; print('ran')")
    for result in (project.record(), project.replay()):
        assert result.stdout == "ran\n"
        assert "cannot hook" in result.stderr and named in result.stderr


def test_a_time_machine_that_does_not_work_is_refused_at_the_start(project):
    project.write("other/_time_machine.py", "def patch(): pass\ndef unpatch(): pass")
    project.write("agent.py", "print('ran')")
    refused = project.record(env={"PYTHONPATH": "other"}, code=2)
    assert refused.stdout == ""
    assert "cannot record the clock with time-machine" in refused.stderr and "Traceback" not in refused.stderr


@pytest.mark.parametrize("early", ["import shop", ""])
def test_a_named_tool_is_one_only_in_the_block_that_names_it(project, early):
    project.write("shop.py", "def buy():\n    print('bought')")
    project.write(
        "agent.py",
        f"""
        import retape
        {early}
        for tools in (["shop:buy"], [], ["shop:buy"]):
            with retape.record(tools=tools) as block:
                import shop
                shop.buy()
            print(block.manifest.counts.get("tool", 0))
        """,
    )
    assert project.run("python", "agent.py").stdout.split() == ["bought", "2", "bought", "0", "bought", "2"]


QUICKHTTP = """
import collections, uuid
Reply = collections.namedtuple("Reply", "status headers content")

def request(method, url, headers=(), body=b""):
    open("../sent", "a").close()
    return Reply(201, [("x-kind", "new")], uuid.uuid4().bytes + body)
"""
WITH_THE_SEAM = """
import os, quickhttp, retape, seam
seam.install(quickhttp)
with retape.record("a"):
    reply = quickhttp.request("POST", "http://shop.test/orders", body=b"tea")
os.remove("../sent")
with retape.replay("a"):
    assert quickhttp.request("POST", "http://shop.test/orders", body=b"tea") == reply
assert not os.path.exists("../sent")
with retape.replay("a"):
    quickhttp.request("POST", "http://shop.test/orders", body=b"coffee")
"""


def test_the_example_seam_records_replays_and_diverges(project):
    example = (ROOT / "CONTRIBUTING.md").read_text().split("```")[1].removeprefix("python\n")
    assert example.count("\n") < 60
    project.write("seam.py", example)
    project.write("quickhttp.py", QUICKHTTP)
    assert "now       coffee" in project.run("python", "-c", WITH_THE_SEAM, code=1).stderr.replace('"', "")
