"""Pruning, help, completion and colour."""

import json
import os
import pty
import sqlite3
import time
from contextlib import closing
from importlib import import_module

import pytest
from support.sessions import conversation, event

from retape.cli import app
from retape.cli.app import COMMANDS
from retape.model.manifest import Manifest
from retape.store.store import Store


@pytest.fixture
def store(project):
    with Store(str(project.store)) as opened:
        for id, days in [("old", 40), ("middle", 10), ("new", 1)]:
            events = [*conversation(2), event(4, payload={"text": os.urandom(100_000).hex()})]
            opened.add(Manifest(id=id, name=f"{id}-name", ended=time.time() - days * 86400), events)
        opened.create(Manifest(id="fork"), parent="old", prefix=4).close()
    with Store(str(project.store)) as opened:
        yield opened


def test_prune_by_age_or_count_with_a_dry_run(project, store):
    def pruned(*flags):
        return json.loads(project.retape("prune", *flags, "--json").stdout)["sessions"]

    size, _ = project.store.stat().st_size, store.create(Manifest(id="running"))
    assert pruned("--keep", "0", "--dry-run") == ["fork", "new", "middle", "old"]
    assert pruned("--older-than", "12 hours", "--keep", "3", "-n") == ["old"]
    assert store.count() == 5
    assert pruned("--older-than", "1w") == ["middle", "old"]
    assert "Deleted 1 session of 2" in project.retape("prune", "--keep", "1").stderr
    assert [manifest.id for manifest in store.sessions()] == ["running", "fork"]
    assert store.load("fork").events == conversation(2)
    assert project.store.stat().st_size < size - 250_000


@pytest.mark.parametrize("flags", [[], ["--older-than", "30"], ["--older-than", "1 month"], ["--keep", "-1"]])
def test_prune_deletes_nothing_unless_it_is_told_clearly(project, store, flags):
    assert "Traceback" not in project.retape("prune", *flags, code=2).stderr
    assert store.count() == 4


def test_the_help_lists_every_command_once_under_its_job(capsys):
    with pytest.raises(SystemExit, match="0"):
        app.run(["--help"])
    sections = [section.splitlines() for section in capsys.readouterr().out.split("\n\n")]
    jobs = {title: [line.split()[0] for line in lines] for title, *lines in sections if title.endswith(":")}
    del jobs["Options:"]
    assert jobs["Record and replay:"] == ["demo", "record", "replay", "serve"]
    assert sorted(name for names in jobs.values() for name in names) == sorted(set(COMMANDS) - {"jsonl-replay"})


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_examples_that_use_its_real_options(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        app.run([name, "--help"])
    options, _, examples = capsys.readouterr().out.partition("Examples:")
    assert f"retape {name}" in examples
    for example in import_module(f"retape.cli.commands.{COMMANDS[name]}").EXAMPLES:
        own = example.partition(f"retape {name}")[2].partition(" -- ")[0].partition("|")[0]
        assert all(word in options for word in own.split() if word.startswith("--"))


@pytest.mark.parametrize(
    ("words", "offered"), [("retape pru", ["prune"]), ("retape diff old mi", ["middle-name", "middle"])]
)
def test_the_shell_completes_commands_and_sessions(project, store, words, offered):
    env = {"_RETAPE_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert project.retape(env=env).stdout.split() == [f"plain,{word}" for word in offered]
    assert "_RETAPE_COMPLETE=bash_complete" in project.retape("completion", "bash").stdout


def test_colour_is_only_for_a_terminal_that_wants_it(project, store):
    def on_a_terminal(**env):
        ours, theirs = pty.openpty()
        project.retape("ls", stdout=theirs, env=env)
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal:
            return terminal.read(4096)

    assert b"\x1b[1mID" in on_a_terminal()
    assert on_a_terminal(NO_COLOR="1").startswith(b"ID")
    assert "\x1b" not in project.retape("ls").stdout


def test_a_damaged_manifest_hides_no_other_session(project):
    project.write("agent.py", "")
    for name in ("bad", "good"):
        project.record("--name", name)
    with closing(sqlite3.connect(project.store, isolation_level=None)) as database:
        database.execute("UPDATE sessions SET manifest = '{x' WHERE name = 'bad'")
    listed = project.retape("ls", code=2)
    assert " good " in listed.stdout and "is damaged" in listed.stderr
