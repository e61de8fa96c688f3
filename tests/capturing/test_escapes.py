"""What a replay cannot answer is named while recording and, if it reaches outside, refused on replay."""

import pytest
from support.web import Web, closed_port

# The second space makes it no HTTP that retape knows, though the server understands it.
RAW = """
import os, socket
def ping():
    with socket.create_connection(("127.0.0.1", int(os.environ["WEB"].rpartition(":")[2]))) as raw:
        raw.sendall(b"GET  /echo HTTP/1.0\\r\\n\\r\\n")
        return raw.recv(12)
try:
    print(ping())
except Exception:
    pass
"""


def test_another_protocol_is_named_then_refused(project):
    project.write("agent.py", RAW)
    with Web() as web:
        recorded = project.record(env=web.environ)
        assert f"agent.py:4 in ping(): opened a socket to 127.0.0.1:{web.server_port}" in recorded.stderr
        assert "@retape.tool" in recorded.stderr
        for flags in ([], ["--lenient"]):
            [found], _ = project.diverges(*flags)
            assert (found["code"], found["location"]) == ("event_unexpected", "agent.py:4")
    assert len(web.seen) == 1


@pytest.mark.parametrize("remedy", [("--tool", "agent:ping"), ("--pass-through", "127.0.0.1")])
def test_either_remedy_works(project, remedy):
    project.write("agent.py", RAW)
    with Web() as web:
        recorded = project.record(*remedy, env=web.environ)
        assert recorded.stderr.startswith("Recorded")
        project.same_again(recorded)
    assert len(web.seen) == (1 if "--tool" in remedy else 2)


def test_a_native_database_client_is_named_then_refused(project):
    project.write(
        "agent.py",
        f"""
        import psycopg
        def query():
            try:
                psycopg.connect("host=127.0.0.1 port={closed_port()} password=hunter2hunter2")
            except psycopg.OperationalError:
                return "the real client ran"
        print(query())
        """,
    )
    recorded = project.record()
    assert "agent.py:5 in query(): used the native client psycopg" in recorded.stderr
    [found], _ = project.diverges()
    assert "psycopg" in found["detail"]
    project.same_again(recorded, "--pass-through", "psycopg")
    project.same_again(project.record("--tool", "agent:query"))


def test_what_a_block_does_again_on_replay_is_listed_with_its_line_and_remedy(project):
    project.write(
        "agent.py",
        """
        import os, sqlite3, tempfile, threading, retape
        with retape.record():
            open("out.txt", "w").close()
            os.remove("out.txt")
            sqlite3.connect("state.db")
            retape.tool(lambda: open("inside.txt", "w").close())()
            with tempfile.TemporaryDirectory() as folder, open(folder + "/scratch", "w"), open(os.devnull, "w"):
                pass
            retape.tool(lambda: {"handle": [threading.Lock()]}, name="grab")()
            retape.tool(lambda items: items.append(1), name="grow")([])
        """,
    )
    lines = [line.strip() for line in project.run("python", "agent.py").stderr.splitlines()]
    assert lines[1].startswith("agent.py:4: wrote out.txt; agent.py:5: deleted out.txt; agent.py:6: opened the data")
    assert 'Record with files="changed", or move it' in lines[1]
    assert "grab: result.handle[0]" in lines[2]
    assert "grow changed its argument items" in lines[3]
    assert len(project.sessions()[0]["hazards"]) == 5


def test_a_second_python_of_the_same_command_is_guarded(project):
    project.write("first.py", "print(1)")
    project.write("second.py", "import os, urllib.request\nurllib.request.urlopen(os.environ['WEB'])")
    with Web() as web:
        recorded = project.retape(
            "record", "--", "sh", "-c", "python first.py; python second.py; true", env=web.environ
        )
        assert "second.py:2: a child Python process reached outside" in recorded.stderr
        assert project.diverges(env=web.environ)[0][0]["location"] == "second.py:2"
    assert len(web.seen) == 1


def test_isolate_cuts_off_what_no_hook_can_see(project):
    """Where the system has no network namespaces, it has to refuse rather than run without one."""
    with Web() as web:
        project.write(
            "agent.py",
            f"""
            import ctypes, socket, struct
            address = struct.pack("=H", socket.AF_INET) + struct.pack("!H4B8x", {web.server_port}, 127, 0, 0, 1)
            with socket.socket() as raw:
                print(ctypes.CDLL(None).connect(raw.fileno(), address, len(address)))
            """,
        )
        assert project.record().stdout == project.replay("--no-seal").stdout == "0\n"
        isolated = project.replay("--isolate", "--no-seal", code=None)
    assert (isolated.returncode, isolated.stdout) == ((2, "") if "namespaces" in isolated.stderr else (0, "-1\n"))
