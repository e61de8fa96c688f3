"""What a replay's writes may do to the real folder, and what it says of them."""

import json
import re
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import pytest

import retape

HEAD = """
import os, sqlite3, subprocess, retape
from pathlib import Path
@retape.tool
def ask(question):
    return question.upper()
"""
TOKEN = "sk-ant-api03-FAKE0123456789abcdefFAKE0123456789"


@pytest.fixture
def project(project, tmp_path):
    (tmp_path / "temp").mkdir()
    project.env["TMPDIR"] = str(tmp_path / "temp")
    Path(project.env["HOME"]).mkdir(exist_ok=True)
    return project


def text(project, name):
    return (project.folder / name).read_text()


def kept(replayed, name):
    return Path(re.search(rf"^{re.escape(name)} was not written, .* is at (\S+)$", replayed.stderr, re.M)[1])


def notices(project, *flags):
    project.replay("--report", report := project.folder.parent / "report.json", *flags)
    return json.loads(report.read_text())["notices"]


def test_later_work_survives_and_a_missing_output_is_made(project):
    project.write("gone.txt", "old")
    project.write(
        "agent.py",
        HEAD
        + f"""
@retape.tool
def log_in():
    return {{"token": "{TOKEN}"}}
for name in ("later.txt", "missing.txt", "log.txt"):
    print("result", file=open(name, "a"))
Path("state.txt").write_text(log_in()["token"])
os.remove("gone.txt")
unclosed = open("unclosed.txt", "w")
unclosed.write("left to Python's exit")
""",
    )
    project.record()
    project.write("later.txt", "a day's work"), project.write("gone.txt", "back again")
    for name in ("missing.txt", "unclosed.txt"):
        (project.folder / name).unlink()
    replayed = project.replay()
    want = {"later.txt": "a day's work", "missing.txt": "result\n", "log.txt": "result\n", "state.txt": TOKEN}
    want |= {"gone.txt": "back again", "unclosed.txt": "left to Python's exit"}
    assert {name: text(project, name) for name in want} == want
    assert kept(replayed, "later.txt").read_text() == "result\n"
    assert "placeholder" in replayed.stderr
    assert len(replayed.stderr.splitlines()) == 3
    (project.folder / "state.txt").unlink()
    assert notices(project) == []
    assert not (project.folder / "state.txt").exists()


def test_a_changed_output_is_a_notice_and_replaces_only_what_a_run_left(project):
    project.write("agent.py", HEAD + "Path('out.txt').write_text('first ' + ask('q'))")
    project.record()
    project.edit("agent.py", "first", "second")
    [notice] = notices(project)
    assert re.search(r"something else to out.txt:\s+recorded +first Q\s+now +second Q", notice)
    project.edit("agent.py", "second", "third")
    project.replay()
    assert text(project, "out.txt") == "third Q"
    project.replay("--accept")
    assert notices(project) == []

    project.edit("agent.py", "ask('q'))", "'x'); ask('other')")
    assert kept(project.replay(code=1), "out.txt").read_text() == "third x"
    assert text(project, "out.txt") == "third Q"


def test_what_was_only_read_is_read_again(project):
    project.write("prompt.txt", "one"), project.write("helper.py", "WORD = 'one'")
    with closing(sqlite3.connect(project.folder / "facts.db")) as db:
        db.executescript("create table facts (text); insert into facts values ('one')")
    project.write(
        "agent.py",
        HEAD
        + """
import helper
Path("out.txt").write_text("x")
seen = [open("prompt.txt", "r+").read(), *sqlite3.connect("facts.db").execute("select * from facts").fetchone()]
subprocess.run("touch helper.py prompt.txt", shell=True)
ask(" ".join([*seen, helper.WORD, *sorted(path.name for path in Path().glob("*.md"))]))
""",
    )
    project.record()
    assert not [event for event in project.events(type="system:held") if "body" in event["payload"]]
    project.write("prompt.txt", "two"), project.write("helper.py", "WORD = 'three'"), project.write("new.md", "")
    with closing(sqlite3.connect(project.folder / "facts.db")) as db:
        db.executescript("update facts set text = 'four'")
    [found], said = project.diverges()
    assert found["observed"] == "two four three new.md"
    assert "changed since the recording: prompt.txt" in said


def test_an_edit_that_the_session_hides_is_named(project):
    project.write("agent.py", HEAD + "subprocess.run('echo a > made', shell=True)\nask(open('made').read())")
    project.record()
    project.write("made", "edited")
    assert "used the session's copy: made" in project.replay().stderr
    assert notices(project) == []


def test_a_new_file_that_a_held_folder_hides_is_named(project):
    project.write("agent.py", "import os; print(os.listdir('skills')); open('skills/index', 'w').close()")
    project.write("skills/old.md", "")
    project.record()
    project.write("skills/old.md", "edited"), project.write("skills/new.md", "")
    assert "listed it without these: skills/new.md\n" in project.replay().stderr


def test_a_search_for_installed_packages_names_no_new_file(project):
    lines = ["import os, importlib.metadata as m", "m.entry_points()", "os.system('touch log')", "m.entry_points()"]
    project.write("agent.py", "\n".join(lines))
    project.record()
    project.write("new.md", "")
    assert "new.md" not in project.replay().stderr


def test_secrets_are_not_held_and_what_cannot_be_held_is_named(project):
    home = Path(project.env["HOME"])
    project.write("history.json", json.dumps({"said": f"my key is {TOKEN}"}))
    project.write(home / ".app/auth.json", '{"type": "oauth", "refresh": "plain-words-only"}')
    project.write(home / ".netrc", "machine example.invalid password hunter2")
    project.write(".env", "MODEL=small\n# OLD=commented-out\nDB_PASSWORD=hunter2\n")
    (project.folder / "blob.bin").write_bytes(b"\0\xff " + TOKEN.encode())
    with open(project.folder / "large.bin", "wb") as file:
        file.truncate(17 * 2**20)
    with closing(sqlite3.connect(project.folder / "app.db")) as db:
        db.executescript(
            f"""pragma secure_delete = off; create table users (name, password);
            insert into users values ('deleted', 'hunter3'), ('{TOKEN}', 'hunter2'); delete from users where rowid = 1;
            create trigger fixed before update on users begin select raise(abort, 'fixed'); end"""
        )
    project.write(
        "agent.py",
        HEAD
        + """
for name in ("history.json", "~/.app/auth.json", "~/.netrc", ".env", "blob.bin", "large.bin"):
    with open(os.path.expanduser(name), "r+b") as file:
        file.read()
        file.write(b" ")
with sqlite3.connect("app.db") as db:
    print(db.execute("select rowid from users").fetchall(), db.execute("select count(*) from sqlite_master").fetchall())
    db.execute("insert into users values ('new', null)")
""",
    )
    recorded = project.record()
    unheld = re.findall(r"read (\S+), which the session cannot hold", recorded.stderr)
    assert sorted(unheld) == ["blob.bin", "large.bin", "~/.netrc"]
    from retape.model.frozen import to_bytes

    bodies = [event["payload"].get("body", {}).get("blocks", []) for event in project.events(type="system:held")]
    held = b"".join(to_bytes(block) for blocks in bodies for block in blocks)
    assert all(word in held for word in (b"my key is", b"oauth", b"MODEL=small", b"CREATE TABLE users"))
    assert not any(word in held for word in (TOKEN.encode(), b"hunter", b"plain-words", b"commented-out"))
    files = [path for path in project.folder.parent.rglob("*") if path.is_file() and ".retape" not in path.parts]
    before = [path.read_bytes() for path in files]
    replayed = project.same_again(recorded)
    assert sorted(re.findall(r"read the real (\S+),", replayed.stderr)) == sorted(unheld)
    assert [path.read_bytes() for path in files] == before


def test_other_ways_to_write_reach_no_real_file(project):
    project.write(
        "agent.py",
        HEAD
        + """
import _io, multiprocessing, posix, sys
def work(name):
    Path(name).write_text("replayed")
class Late:
    def __del__(self, open=open):
        open("precious", "w").write("replayed")
if __name__ == "__main__" and (way := sys.argv[1:]):
    if way == ["children"]:
        late = Late()
        for method in ("fork", "spawn"):
            child = multiprocessing.get_context(method).Process(target=work, args=["precious"])
            child.start(), child.join()
        print(Path("precious").read_text())
    elif way == ["attach"]:
        sqlite3.connect(":memory:").executescript("attach 'precious.db' as other; drop table other.rows")
    elif way == ["vacuum"]:
        sqlite3.connect(":memory:").execute("vacuum into 'copy.db'")
    else:
        eval(way[0])
""",
    )
    project.record()
    project.write("precious", "mine")
    with closing(sqlite3.connect(project.folder / "precious.db")) as db:
        db.execute("create table rows (text)")
    before = (project.folder / "precious.db").read_bytes()
    assert project.replay("--", "python", "agent.py", "children").stdout == "replayed\n"
    for way in ("attach", "posix.unlink('precious')", "_io.open('precious', 'w')", "sqlite3.Connection('precious.db')"):
        assert "and a replay is offline" in project.replay("--", "python", "agent.py", way, code=1).stderr
    assert (text(project, "precious"), (project.folder / "precious.db").read_bytes()) == ("mine", before)
    project.replay("--", "python", "agent.py", "vacuum", code=1)
    assert not (project.folder / "copy.db").exists()


def test_a_fork_writes_for_real_and_its_own_session_replays(project):
    project.write(
        "agent.py",
        HEAD
        + """
db, log = sqlite3.connect("said.db", isolation_level=None), open("log.txt", "a", buffering=1)
db.execute("create table if not exists said (text)")
for question in ("one", "two"):
    past = Path("history.txt").read_text() if os.path.exists("history.txt") else ""
    answer = ask(past + question)
    Path("history.txt").write_text(answer), log.write(answer + "\\n")
    db.execute("insert into said values (?)", [answer])
print(Path("history.txt").read_text(), db.execute("select * from said").fetchall())
""",
    )
    project.record()
    project.edit("agent.py", '"two"', '"three"')
    forked = project.retape("fork")
    assert (text(project, "history.txt"), text(project, "log.txt")) == ("ONETHREE", "ONE\nONETHREE\n")
    with closing(sqlite3.connect(project.folder / "said.db")) as db:
        assert db.execute("select * from said").fetchall() == [("ONE",), ("ONETHREE",)]
    assert project.same_again(forked).stderr.startswith("Replayed")


def test_with_write_back_off_a_fork_and_its_tools_change_no_file(project):
    project.write("notes.txt", "mine "), project.write("old.txt", "old")
    project.write(
        "agent.py",
        HEAD
        + """
db = sqlite3.connect("said.db", isolation_level=None)
db.execute("create table if not exists said (text)")
@retape.tool
def note(text):
    print(text, end=" ", file=open("notes.txt", "a"))
    db.execute("insert into said values (?)", [text])
    if text == "three":
        os.remove("old.txt"), Path("made.py").write_text("print('made')"), subprocess.run("true")
for text in ("one", "two"):
    note(text)
    Path("out.txt").write_text(text)
    print(Path("notes.txt").read_text(), os.path.exists("old.txt"), db.execute("select * from said").fetchall())
if os.path.exists("made.py"):
    import made
""",
    )
    project.record()
    project.write("pyproject.toml", "[tool.retape]\nwrite-back = false")
    (project.folder / "out.txt").unlink()
    project.edit("agent.py", '"two")', '"three")')
    before = {path: path.read_bytes() for path in project.folder.iterdir() if path.is_file()}
    forked = project.retape("fork")
    assert forked.stdout.endswith("mine one three  False [('one',), ('three',)]\nmade\n")
    assert kept(forked, "out.txt").read_text() == "three"
    assert "started a subprocess, which has the real files" in forked.stderr
    project.same_again(forked)
    assert {path: path.read_bytes() for path in project.folder.iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    "use",
    [
        "pickle.loads(Path('made.pkl').read_bytes())",
        "pickle.loads(gzip.open('made.gz').read())",
        "__import__('made')",
        "exec(open('made.py').read())",
        "runpy.run_path('made.py')",
        "print(os.readlink('link'))",
    ],
)
def test_what_a_bundle_holds_is_not_run_unless_trusted(project, use):
    project.write(
        "agent.py",
        HEAD
        + f"""
import gzip, pickle, runpy
class Prints:
    def __reduce__(self):
        return print, ("it ran",)
@retape.tool
def make():
    Path("made.pkl").write_bytes(pickle.dumps(Prints()))
    Path("made.gz").write_bytes(gzip.compress(pickle.dumps(Prints())))
    Path("made.py").write_text("print('it ran')")
    os.symlink("/it ran", "link")
make()
{use}
""",
    )
    assert "it ran" in project.record().stdout
    project.retape("export", "-o", "run.jsonl")
    for made in ("made.pkl", "made.gz", "made.py", "link"):
        (project.folder / made).unlink()
    refused = project.replay("run.jsonl", "--", "python", "agent.py", code=1)
    assert (refused.stdout, "add --trust" in refused.stderr) == ("", True)
    assert "it ran" in project.replay("run.jsonl", "--trust", "--", "python", "agent.py").stdout


def test_a_block_holds_changed_files_if_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store, history = retape.open_store(":memory:"), Path("history.txt")

    def program():
        with history.open("a") as file:
            file.write("said")
        return history.read_text()

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with retape.record(store=store, files="changed"):
            program()
        for _ in range(2):
            with retape.replay(store=store):
                assert program() == "said"
    assert program() == "saidsaid"
    with pytest.warns(retape.RetapeWarning, match='files="changed"'), retape.record(store=store):
        program()
    with pytest.raises(retape.InvalidInput, match="'changed'"), retape.record(store=store, files="all"):
        pass


def test_past_the_sessions_limit_a_file_is_named_and_the_real_one_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("retape.seams.files.contents.MOST_BYTES", 10)
    store, paths = retape.open_store(":memory:"), [Path("first.txt"), Path("second.txt")]
    for path in paths:
        path.write_text(path.stem)
    named = pytest.warns(retape.RetapeWarning, match="read second.txt, which the session cannot hold")
    with named, retape.record(store=store, files=True):
        assert [path.read_text() for path in paths] == ["first", "second"]
    for path in paths:
        path.write_text("edited")
    with pytest.warns(retape.RetapeWarning, match="read the real second.txt"), retape.replay(store=store):
        assert [path.read_text() for path in paths] == ["first", "edited"]


def test_a_marked_test_holds_files_if_asked(project):
    project.write("prompt.txt", "one")
    project.write(
        "test_files.py",
        HEAD
        + """
import pytest
@retape.tool
def download(folder):
    Path(folder, "page.txt").write_text("page")
@pytest.mark.retape(files="changed")
def test_changed(tmp_path):
    download(str(tmp_path))
    print("said", file=open("history.txt", "a"), flush=True)
    assert (Path("history.txt").read_text(), (tmp_path / "page.txt").read_text()) == ("said\\n", "page")
@pytest.mark.retape(files=True)
def test_all():
    assert Path("prompt.txt").read_text() == "one"
def test_unmarked():
    Path("real.txt").write_text(Path("prompt.txt").read_text())
""",
    )
    command, env = ("python", "-m", "pytest", "-pretape.pytest_plugin"), {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    project.run(*command, "--retape=record", env=env)
    project.write("prompt.txt", "two")
    project.run(*command, env=env)
    assert (text(project, "history.txt"), text(project, "real.txt")) == ("said\n", "two")
