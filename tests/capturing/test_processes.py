"""Signals, terminals, standard input by its descriptor, and children at the edges of a run."""

import asyncio
import multiprocessing
import os
import signal
import subprocess

import pexpect
import pytest

import retape


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store.db"


def test_a_signal_to_a_stranger_is_compared_and_not_sent_again(store):
    # The shell is this process's child. What it starts is not.
    script = 'sh -c \'trap "echo got" USR1; echo $$; while read x; [ "$x" != end ]; do echo $x; done\'; true'
    with subprocess.Popen(script, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as shell:
        pid = int(shell.stdout.readline())

        def program(number=signal.SIGUSR1):
            os.kill(pid, 0)
            os.kill(pid, number)
            with pytest.raises(ProcessLookupError):
                os.kill(2**22 + 5, number)
            # A replay really has this one, and has to end it.
            worker = multiprocessing.get_context("fork").Process(target=signal.pause)
            worker.start()
            worker.kill()
            worker.join()

        with pytest.warns(retape.RetapeWarning), retape.record("t", store=store):
            program()
        assert shell.stdout.readline() == b"got\n"
        with retape.replay("t", store=store):
            program()
        with pytest.raises(retape.ReplayDiverged, match="9 to process"), retape.replay("t", store=store):
            program(signal.SIGKILL)
        assert b"got" not in shell.communicate(b"alive\nend\n")[0]
        assert shell.returncode == 0


def test_what_is_typed_into_a_terminal_is_compared(store):
    def program(line):
        terminal = pexpect.spawn("cat")
        terminal.sendline(line)
        terminal.expect(line)
        return terminal

    with retape.record("t", store=store):
        recorded = program("hello")
    # It has outlived its run, and goes on.
    recorded.sendline("more")
    assert recorded.expect("more") == 0
    recorded.close()
    with retape.replay("t", store=store):
        replayed = program("hello")
    assert not replayed.isalive()
    with pytest.raises(retape.ReplayDiverged, match="goodbye"), retape.replay("t", store=store):
        program("goodbye")


def test_a_file_object_that_no_stand_in_sees_is_named(store):
    with pytest.warns(retape.RetapeWarning, match="a file object of its own"), retape.record("t", store=store):
        reader, writer = os.pipe()
        with open(reader) as file:
            subprocess.run(["echo", "hello"], stdout=writer)
            os.close(writer)
            assert file.read() == "hello\n"


def test_children_of_an_import_and_of_a_tool_and_one_that_outlives_the_run(project):
    project.write("site-packages/shop.py", "import os\nos.system('echo ran >> effects.log')")
    project.write(
        "agent.py",
        """
        import os, subprocess, retape, shop
        os.kill(retape.tool(lambda: subprocess.Popen(["sleep", "60"]).pid)(), 9)
        subprocess.Popen("while kill -0 $PPID 2>/dev/null; do sleep 0.05; done; echo late", shell=True)
        """,
    )
    project.env["PYTHONPATH"] = str(project.folder / "site-packages")
    assert project.record().stdout == "late\n"
    (project.folder / "effects.log").unlink()
    assert project.replay().stderr.startswith("Replayed")
    assert not (project.folder / "effects.log").exists()


def test_what_was_typed_at_a_prompt_replays_with_no_terminal(project):
    project.write(
        "agent.py",
        """
        import os, select, subprocess, prompt_toolkit
        answers = [prompt_toolkit.prompt("first? "), prompt_toolkit.prompt("second? ")]
        print("third?", flush=True)
        answers.append(select.select([0], [], [])[0] and os.read(0, 99).decode().strip())
        subprocess.run(["true", *answers])
        """,
    )
    terminal = pexpect.spawn("retape record -- python agent.py", cwd=project.folder, env=project.env, timeout=60)
    for prompt, keys in (("first", "hxx\x7f\x7fi\r"), ("second", "there\r"), ("third", "you\r")):
        terminal.expect(prompt)
        terminal.send(keys)
    terminal.expect(pexpect.EOF)
    assert b"Recorded" in terminal.before
    assert b"cannot" not in terminal.before
    assert project.events(type="process:spawn")[0]["payload"]["command"] == ["true", "hi", "there", "you"]
    assert "events matched" in project.replay().stderr


def test_a_large_write_to_an_asyncio_child_waits_for_it(store):
    # It stays, since asyncio ends a wait quietly if it hears first that the child has ended.
    closes = "exec sleep 60 <&-"

    async def program():
        failures = []
        for command in ("exec cat > /dev/null", closes):
            child = await asyncio.create_subprocess_shell(command, stdin=subprocess.PIPE)
            child.stdin.write(b"a line of text\n" * 20_000)
            try:
                await child.stdin.drain()
            except ConnectionError:
                failures.append(command)
            child.kill()
            await child.wait()
        return failures

    for block in (retape.record, retape.replay):
        with block("t", store=store):
            assert asyncio.run(program()) == [closes]


def test_what_a_tool_read_is_left_out_in_another_folder_too(store, tmp_path, monkeypatch):
    def program():
        lines = "pwd; pwd; pwd | od -An -tx1 | tr -d ' \\n'; echo"
        with subprocess.Popen(f'printf "%s\\n" "$({lines})"', shell=True, stdout=subprocess.PIPE) as shell:
            first = shell.stdout.readline()
            retape.tool(lambda: shell.stdout.readline(), name="skip")()
            return first, bytes.fromhex(shell.stdout.read().decode())

    for block, name in ((retape.record, "a"), (retape.replay, "a-longer-name")):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        with block("t", store=store):
            assert program() == (f"{tmp_path / name}\n".encode(),) * 2


def test_a_popen_that_starts_children_in_its_own_way_runs_and_is_refused_on_replay(store):
    started = []

    class Counting(subprocess.Popen):
        def _execute_child(self, *args):
            started.append(super()._execute_child(*args))

    with pytest.warns(retape.RetapeWarning, match="_execute_child"), retape.record("t", store=store):
        assert Counting(["false"]).wait() == 1
    with pytest.raises(retape.ReplayDiverged, match="_execute_child"), retape.replay("t", store=store):
        Counting(["false"])
    assert len(started) == 1
