"""All that a child is given is compared, and what it only inherits is not."""

import os
import subprocess
import warnings
from pathlib import Path

import pytest

import retape


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a", "b"):
        Path(name).mkdir()
        Path(f"{name}.sql").write_text(f"select '{name}'")
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


def run(*command, **options):
    return subprocess.run(command, capture_output=True, **options).stdout


def from_file(name):
    with open(f"{name}.sql") as file:
        run("cat", stdin=file)


def in_folder(name):
    os.chdir(name)
    run("true")
    os.chdir("..")


def with_variable(name):
    os.environ["STAGE"] = name
    run("true")
    del os.environ["STAGE"]


GIVEN = {
    "stdin.text": from_file,
    "cwd": in_folder,
    "env.STAGE": with_variable,
    "env.PATH": lambda name: run("true", env={**os.environ, "PATH": f"/{name}:{os.environ['PATH']}"}),
    "executable": lambda name: run("x", executable={"a": "true", "b": "false"}[name]),
    "unset": lambda name: run("true", env={k: v for k, v in os.environ.items() if k != "HOME" or name == "a"}),
}


@pytest.mark.parametrize("path", GIVEN)
def test_what_a_child_is_given_is_compared(path, tmp_path):
    store = tmp_path / "store.db"
    with retape.record("t", store=store):
        GIVEN[path]("a")
    os.environ["ONLY_ON_THIS_MACHINE"] = "1"
    os.environ["PATH"] += ":/elsewhere"
    with retape.replay("t", store=store):
        GIVEN[path]("a")
    with pytest.raises(retape.ReplayDiverged, match=path), retape.replay("t", store=store):
        GIVEN[path]("b")


@pytest.mark.parametrize(
    ("command", "file"),
    [
        (["sh", "job.sh"], "job.sh"),
        (["sh", "-c", "cd a && X=1 timeout 5 sh ./job.sh | cat"], "a/job.sh"),
        (["sed", "-f", "edit.sed", "a.sql"], "edit.sed"),
        (["b/claude", "-p", "hello"], "CLAUDE.md"),
    ],
)
def test_an_edited_script_diverges_and_a_missing_one_is_named(command, file):
    Path("b/claude").symlink_to("/bin/true")
    Path(file).write_text("# one\n")
    with retape.record("t", store="store.db"):
        run(*command)
    Path("a.sql").write_text("The child's data is not compared.")
    with retape.replay("t", store="store.db"):
        run(*command)
    Path(file).write_text("# two\n")
    with pytest.raises(retape.ReplayDiverged, match="# two"), retape.replay("t", store="store.db"):
        run(*command)
    Path(file).unlink()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with retape.replay("t", store="store.db"):
            run(*command)
    assert any(f"not compared: {file}" in str(one.message) for one in caught)


def test_a_passed_descriptor_may_have_another_number():
    def program(number, lines=1):
        with open("a.sql") as file:
            os.dup2(file.fileno(), number)
        try:
            return run("head", f"-{lines}", f"/dev/fd/{number}", pass_fds=[number])
        finally:
            os.close(number)

    with retape.record("t", store="store.db"):
        program(200)
    with retape.replay("t", store="store.db"):
        assert program(201) == b"select 'a'"
    with pytest.raises(retape.ReplayDiverged, match="command"), retape.replay("t", store="store.db"):
        program(201, lines=2)
