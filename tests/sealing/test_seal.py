"""Under the command, the kernel refuses what a replay may not reach."""

import time

import pytest
from support.counter import Counter
from support.ways_out import UNSEEN

from retape.model.hashes import Totals
from retape.store.bundle import read_bundle, write_bundle

NATIVE = "import ways_out\nways_out.c_connect()\nprint('done')"
REACH = "bash -c ': </dev/tcp/127.0.0.1/$PORT'"


@pytest.fixture
def counter(project):
    project.copy("tests/support/ways_out.py", "ways_out.py")
    with Counter() as counter:
        project.env |= counter.environ
        yield counter


def recorded(project, counter, source, *flags):
    project.write("agent.py", source)
    result = project.record(*flags)
    counter.arrived()
    return result


def test_nothing_arrives_by_a_way_that_only_the_kernel_sees(project, counter):
    project.copy("tests/support/ways_out.py")
    project.record()
    for way in UNSEEN:
        project.run("python", "agent.py", way)
        assert counter.arrived(), way
        [found], _ = project.diverges("--", "python", "agent.py", way)
        assert not counter.arrived(), way
        assert found["code"] == "event_unexpected"
        assert (counter.path if "unix" in way else f"127.0.0.1:{counter.port}") in found["detail"]
        assert found["detail"].startswith("bash tried" if way == "c_system" else "python agent.py tried")
        if way not in ("c_system", "c_connect_holding_the_gil"):
            assert found["location"].startswith("agent.py:"), way


def test_it_can_be_turned_off_or_told_of_a_host(project, counter):
    recorded(project, counter, NATIVE)
    assert "not sealed (it was turned off)" in project.replay("--no-seal").stderr
    assert counter.arrived()
    for host in ("127.0.0.1", f"localhost:{counter.port}"):
        assert "sealed" not in project.replay("--pass-through", host).stderr
        assert counter.arrived()
    project.replay("--pass-through", f"127.0.0.1:{counter.port + 1}", "--pass-through", "python", code=1)
    assert not counter.arrived()


def test_a_batch_is_sealed(project, counter):
    recorded(project, counter, NATIVE)
    assert f"127.0.0.1:{counter.port}" in project.replay("--all", code=1).stderr
    assert not counter.arrived()
    assert "not sealed" in project.replay("--all", "--no-seal").stderr


def test_the_verdict_says_so_if_the_kernel_will_not_seal(project, counter):
    """The kernel allows one listener for a process, so a replay inside a replay is a real case of that."""
    recorded(project, counter, "print(1)", "--name", "inner")
    project.write("outer.py", "import subprocess\nsubprocess.run(['retape', 'replay', 'inner'], check=True)")
    project.record("--pass-through", "retape", script="outer.py")
    inner, outer = project.replay().stderr.splitlines()
    assert inner.startswith("Replayed inner") and "not sealed (another program already answers" in inner
    assert "sealed" not in outer


@pytest.mark.parametrize("script", [f"{REACH}; python agent.py", f"python agent.py; {REACH}; true"])
def test_a_wrapper_is_sealed_unless_its_program_is_passed_through(project, counter, script):
    project.write("agent.py", "print(1)")
    project.retape("record", "--", "sh", "-c", script)
    assert counter.arrived()
    [found], _ = project.diverges()
    assert found["detail"].startswith(f"bash tried to connect to 127.0.0.1:{counter.port}")
    assert not counter.arrived()
    project.replay("--pass-through", "bash")
    assert counter.arrived()


def test_a_python_that_retape_cannot_enter_is_sealed(project, counter):
    recorded(project, counter, NATIVE)
    said = project.replay("--", "env", "PYTHONPATH=src", "python", "agent.py", code=2).stderr
    assert f"python agent.py tried to connect to 127.0.0.1:{counter.port}" in said
    assert not counter.arrived()


def test_an_inherited_connection_is_cut(project, counter):
    recorded(project, counter, "import os\nos.write(9, b'x') if os.path.exists('/proc/self/fd/9') else 0")
    said = project.run("bash", "-c", "exec 9<>/dev/tcp/127.0.0.1/$PORT; retape replay", code=1).stderr
    assert "a connection that it inherited" in said
    assert counter.arrived() == ["connection"]


def test_what_is_passed_through_may_connect_and_nothing_after_it(project, counter):
    source = f"""
        import asyncio, retape, subprocess, sys, ways_out
        retape.tool(ways_out.c_connect, pass_through=True)()
        @retape.tool(pass_through=True)
        async def later():
            await asyncio.to_thread(ways_out.c_connect)
        asyncio.run(later())
        subprocess.run({REACH!r}, shell=True, check=True)
        if sys.argv[1:]:
            ways_out.c_connect()
        """
    recorded(project, counter, source, "--pass-through", "bash")
    project.replay()
    assert counter.arrived() == ["connection"] * 3
    project.diverges("--", "python", "agent.py", "more")
    assert counter.arrived() == ["connection"] * 3


def test_a_fork_goes_live_at_a_refusal_and_what_it_leaves_running_can_connect(project, counter):
    recorded(project, counter, "print(1)")
    later = f"(for n in $(seq 3000); do [ -e ../go ] && break; sleep 0.02; done; {REACH}) >/dev/null 2>&1 &"
    project.write("agent.py", f"{NATIVE}\nways_out.libc.system({later.encode()!r})")
    said = project.retape("fork").stderr
    assert "where it diverged (event_unexpected ways_out.py:" in said
    assert counter.arrived() == ["connection"]
    (project.folder.parent / "go").touch()
    deadline = time.monotonic() + 60
    while not counter.arrived():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_fork_does_not_begin_after_its_wrapper_was_refused(project, counter):
    recorded(project, counter, "print(1)")
    command = ("--", "sh", "-c", f"{REACH}; python agent.py")
    refused = project.retape("fork", *command, code=2)
    assert "bash tried to connect" in refused.stderr and not refused.stdout and not counter.arrived()
    assert project.retape("fork", "--pass-through", "bash", *command).stdout == "1\n"
    assert counter.arrived()


def test_a_call_that_bypasses_the_proxy_is_refused(project, counter):
    project.retape("record", "--proxy", "--", "sh", "-c", f"{REACH}; true")
    assert counter.arrived()
    [found], _ = project.diverges()
    assert found["detail"].startswith(f"bash tried to connect to 127.0.0.1:{counter.port}")
    assert not counter.arrived()


def test_format_1_gets_a_notice_unless_it_is_a_strangers(project, counter):
    recorded(project, counter, NATIVE)
    project.retape("export", "-o", "old.jsonl")
    manifest, events = read_bundle(path := project.folder / "old.jsonl")
    totals = Totals()
    for event in events:
        totals.add(event)
    write_bundle(path, totals.seal(manifest.with_(format_version=1)), events)
    project.replay("old.jsonl", "--", "python", "agent.py", code=1)
    assert not counter.arrived()
    said = project.replay("old.jsonl", "--trust", "--", "python", "agent.py").stderr
    assert f"127.0.0.1:{counter.port}. That was let through only because the session is of format 1" in said
    assert counter.arrived()
