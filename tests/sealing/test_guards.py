"""Python's own guards, which are all that pytest and a block have."""

import multiprocessing
import os
import signal
import subprocess
from concurrent.futures import ProcessPoolExecutor

import pytest
from support.counter import Counter
from support.ways_out import SEEN

import retape

WAYS = """
import contextlib, os, pytest, ways_out

@pytest.mark.retape
@pytest.mark.parametrize("way", list(ways_out.SEEN))
def test_way(way):
    if os.path.exists("go"):
        with contextlib.suppress(BaseException):
            ways_out.SEEN[way]()
"""
OLDER = """
import asyncio, os, socket, pytest, uvloop, ways_out
from ways_out import HERE, REQUEST, UNIX

def connected(family, kind, address):
    made = socket.socket(family, kind)
    made.connect(address)
    return made

tcp = socket.create_connection(HERE)
udp = connected(socket.AF_INET, socket.SOCK_DGRAM, HERE)
unix = connected(socket.AF_UNIX, socket.SOCK_STREAM, UNIX)
loops = {"asyncio": asyncio.new_event_loop(), "uvloop": uvloop.new_event_loop()}
streams = {name: loop.run_until_complete(asyncio.open_connection(*HERE))[1] for name, loop in loops.items()}

async def write(name):
    streams[name].write(REQUEST)
    await streams[name].drain()

WAYS = {
    "send": lambda: tcp.send(REQUEST),
    "sendall": lambda: tcp.sendall(REQUEST),
    "sendmsg": lambda: tcp.sendmsg([REQUEST]),
    "sendfile": lambda: tcp.sendfile(open(__file__, "rb")),
    "makefile": lambda: tcp.makefile("wb", 0).write(REQUEST),
    "udp": lambda: udp.send(REQUEST),
    "unix": lambda: unix.send(REQUEST),
    "asyncio": lambda: loops["asyncio"].run_until_complete(write("asyncio")),
    "uvloop": lambda: loops["uvloop"].run_until_complete(write("uvloop")),
}

@pytest.mark.retape
@pytest.mark.parametrize("way", list(WAYS))
def test_way(way):
    WAYS[way]()
"""


@pytest.fixture
def counter(project):
    project.copy("tests/support/ways_out.py", "ways_out.py")
    with Counter() as counter:
        project.env |= counter.environ
        yield counter


def test_nothing_arrives_under_pytest(project, counter):
    project.write("test_ways.py", WAYS)
    project.run("pytest", "--retape", "record")
    project.write("go", "")
    assert f"{len(SEEN)} failed" in project.run("pytest", code=1).stdout
    assert not counter.arrived()


@pytest.mark.parametrize("flags", [(), ("--no-seal",)])
def test_nothing_arrives_under_the_command(project, counter, flags):
    project.copy("tests/support/ways_out.py")
    project.record()
    found, _ = project.diverges("--lenient", *flags, "--", "python", "agent.py", *SEEN)
    assert len(found) == len(SEEN)
    assert not counter.arrived()


def test_each_way_does_arrive_without_retape(project, counter):
    for way in SEEN:
        project.run("python", "ways_out.py", way)
        assert counter.arrived(), way


def test_a_connection_from_before_the_test_is_named_then_refused(project, counter):
    project.write("test_older.py", OLDER)
    project.run("pytest", "--retape", "record")
    assert any(isinstance(one, bytes) for one in counter.arrived())
    said = project.run("pytest", code=1).stdout
    assert "9 failed" in said and f"wrote to an open connection to 127.0.0.1:{counter.port}" in said
    assert set(counter.arrived()) == {"connection"}


def test_the_programs_own_listeners_and_clients_are_not_outside(project):
    project.write(
        "agent.py",
        """
        import retape, socket
        older = socket.create_server(("127.0.0.1", 0))
        client = socket.create_connection(older.getsockname())
        served, pair = older.accept()[0], socket.socketpair()
        for block in (retape.record, retape.replay):
            with block(), socket.create_server(("127.0.0.1", 0)) as own:
                with socket.create_connection(own.getsockname()) as raw:
                    raw.sendall(b"\\0own")
                    print(own.accept()[0].recv(9), served.send(b"reply"), pair[0].send(b"pair"))
        """,
    )
    ran = project.run("python", "agent.py")
    assert ran.stdout == "b'\\x00own' 5 4\n" * 2 and "socket" not in ran.stderr and "connection" not in ran.stderr


def test_every_method_of_a_native_driver_is_refused(project, postgres_url):
    project.write(
        "agent.py",
        """
        import os, psycopg, retape
        db = psycopg.connect(os.environ["DB"], autocommit=True)
        db.execute("create table sent (n int)")
        insert = "insert into sent values (1)"

        def copy():
            with db.cursor().copy("copy sent from stdin") as rows:
                rows.write_row([1])

        def piped():
            with db.pipeline():
                db.execute(insert)

        ways = [
            lambda: db.cursor().executemany("insert into sent values (%s)", [[1]]),
            lambda: list(db.cursor().stream(insert + " returning n")),
            lambda: db.pgconn.exec_(insert.encode()),
            copy,
            piped,
        ]
        count = lambda: db.execute("select count(*) from sent").fetchone()[0]
        for way in ways:
            with retape.record():
                way()
            try:
                with retape.replay():
                    way()
            except retape.ReplayDiverged as error:
                print("native client psycopg" in str(error), count())
        with retape.record(pass_through=["127.0.0.1"]):
            copy()
        with retape.replay():
            copy()
        print(count())
        """,
    )
    ran = project.run("python", "agent.py", env={"DB": postgres_url})
    assert ran.stdout.split("\n") == [*(f"True {number}" for number in range(1, 6)), "7", ""]


def test_a_host_that_a_pattern_passes_through_gets_past_the_seal(project, counter):
    project.write("agent.py", "import os, socket\nsocket.create_connection(('localhost', int(os.environ['PORT'])))")
    project.record("--pass-through", "local*")
    assert counter.arrived()
    project.replay()
    assert counter.arrived()


@pytest.fixture
def store():
    with retape.open_store(":memory:") as store:
        yield store


def test_a_named_pipe_is_written_on_replay_only_if_the_run_made_it(store, tmp_path, monkeypatch):
    def program():
        os.mkfifo("own")
        own = os.open("own", os.O_RDWR)
        assert all(isinstance(entry, os.DirEntry) for entry in os.scandir())
        os.close(own)
        with open("jobs", "w") as pipe:
            pipe.write("job")

    monkeypatch.chdir(tmp_path)
    os.mkfifo("jobs")
    with open(os.open("jobs", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as reader:
        with pytest.warns(match="named pipe jobs") as said, retape.record(store=store, files="changed"):
            program()
        assert "pipe own" not in str(said[0].message)
        with pytest.raises(retape.ReplayDiverged, match="named pipe jobs"), retape.replay(store=store):
            program()
        assert reader.read() == b"job"


def test_no_signal_goes_through_a_descriptor(store):
    with retape.record(store=store):
        pass
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        handle = os.pidfd_open(other.pid)
        with pytest.raises(retape.ReplayDiverged, match="sent a signal"), retape.replay(store=store):
            signal.pidfd_send_signal(handle, signal.SIGKILL)
        os.close(handle)
    assert other.returncode == 0


@pytest.mark.parametrize("make", [ProcessPoolExecutor, multiprocessing.Pool])
def test_an_older_process_pool_is_named(store, make):
    with make(1) as pool:
        list(pool.map(abs, [1]))
        for block in (retape.record, retape.replay):
            with pytest.warns(match="process pool that was started outside"), block(store=store):
                assert list(pool.map(abs, [-1])) == [1]
