"""Sessions of one command and hash seed replay from a process that has imported their libraries."""

import os

import pytest
from support.batches import multiply, replay_all, statuses
from support.web import Web

LIBRARY = """
import os, uuid
PID, ID = os.getpid(), uuid.uuid4().hex
"""
AGENT = """
import ctypes, os, socket, struct, sys, library, retape
print("warm" if library.PID != os.getpid() else "cold", file=sys.stderr)
retape.tool(lambda text: 1, name="send")("hello")
"""


@pytest.fixture
def record(project):
    def make(program):
        project.write("site-packages/library.py", LIBRARY)
        project.env["PYTHONPATH"] = str(project.folder / "site-packages")
        project.write("agent.py", program)
        project.record()
        multiply(project.store, 3)

    return make


def starts(report):
    return sorted(row["output"].split()[0] for row in report["sessions"])


def test_all_but_the_first_start_warm_and_still_diverge(project, record):
    record(AGENT)
    assert set(statuses(replay_all(project)[0]).values()) == {"passed"}
    project.edit("agent.py", "hello", "goodbye")
    assert starts(replay_all(project, code=1)[0]) == ["cold", "warm", "warm", "warm"]


def test_a_library_that_reads_entropy_on_import_causes_no_false_alarm(project, record):
    record(AGENT.replace('"hello"', "library.ID"))
    assert set(statuses(replay_all(project)[0]).values()) == {"passed"}


def test_a_warm_replay_is_sealed(project, record):
    record(AGENT)
    with Web() as web:
        address = f"struct.pack('=H', 2) + struct.pack('!H4B8x', {web.server_port}, 127, 0, 0, 1)"
        request = r"ctypes.CDLL(None).write(s, b'GET /echo HTTP/1.0\r\n\r\n', 22)"
        native = f"s = ctypes.CDLL(None).socket(2, 1, 0)\nctypes.CDLL(None).connect(s, {address}, 16) or {request}"
        project.write("agent.py", AGENT + native + os.linesep)
        assert starts(replay_all(project, code=1)[0]) == ["cold", "warm", "warm", "warm"]
    assert not web.seen
