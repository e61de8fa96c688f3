"""What the run changed, the session holds: a replay sees it as it was, wherever and however often it runs."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from support.project import Project

HEAD = """
import os, pathlib, shutil, sqlite3, subprocess, retape
from pathlib import Path
def sh(command):
    subprocess.run(command, shell=True, check=True)
@retape.tool
def tell(*what):
    return len(repr(what))
def show(*what):
    print(*what, tell(*what))
"""

# Each runs in a folder of its own, which starts with `START`.
PROGRAMS = {
    "history": """
        show(Path("old.txt").read_text(), os.path.exists("new.txt"))
        for name in ("old.txt", "new.txt", os.path.expanduser("~/history")):
            with open(name, "a") as file:
                file.write("more")
            show(Path(name).read_text(), os.stat(name).st_mtime_ns, os.path.getsize(name))
        with open("tree/a.txt", "r+b") as file:
            file.write(b"X")
        show(Path("tree/a.txt").read_text())
    """,
    "moves": """
        show(sorted(os.listdir()), os.path.exists("moved/deep/b.txt"))
        os.rename("tree", "moved")
        Path("moved/deep/b.txt").write_text(Path("moved/deep/b.txt").read_text() + "!")
        shutil.copytree("moved", "copy")
        show(list(os.walk("copy")), os.listdir(), Path("copy/deep/b.txt").read_text())
        shutil.rmtree("moved")
        os.remove("old.txt")
        os.symlink("copy/deep", "link")
        Path("link/c.txt").write_text("through")
        show(os.listdir("copy/deep"), list(Path().glob("c*/**/*.txt")), os.path.exists("moved"), os.readlink("link"))
    """,
    "errors": """
        for call, *paths in [(open, "no"), (os.mkdir, "tree"), (os.rmdir, "tree"), (os.remove, "no"),
                             (os.rename, "no", "old.txt"), (os.rename, "tree/deep", "tree"), (open, "no/x", "w"),
                             (open, "old.txt", "x"), (os.remove, "tree"), (os.rmdir, "old.txt"), (os.chdir, "no"),
                             (os.listdir, "no")]:
            try:
                call(*paths)
            except OSError as error:
                show(str(error))
        show(Path("old.txt").read_text(), sorted(os.listdir("tree")))
    """,
    "new_folder": """
        os.makedirs("made/inner")
        os.chdir("made/inner")
        Path("x").write_text("x")
        show(os.getcwd().endswith("new_folder/made/inner"), Path("x").resolve().read_text())
        show(Path("../../old.txt").read_text())
    """,
    "other_doors": """
        import io, gzip, tarfile, tempfile, asyncio, dbm.dumb
        with io.FileIO("raw", "w") as file:
            file.write(b"raw")
        with gzip.open("z.gz", "at") as file:
            file.write("zipped")
        folder = os.open("tree", os.O_RDONLY)
        os.close(os.open("by_descriptor", os.O_CREAT | os.O_EXCL | os.O_WRONLY, dir_fd=folder))
        with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
            file.write(Path("old.txt").read_text() * 2)
        os.replace(file.name, "old.txt")
        with tempfile.NamedTemporaryFile("w", dir="."):
            asyncio.run(asyncio.to_thread(Path("pooled").write_text, "in a pool"))
        show(io.FileIO("raw").read(), gzip.open("z.gz").read(), os.listdir(folder), Path("old.txt").read_text())
    """,
    "sqlite": """
        for mode in ("delete", "wal"):
            db = sqlite3.connect(f"{mode}.db")
            db.execute(f"pragma journal_mode = {mode}")
            db.execute("create table if not exists said (text)")
            db.execute("insert into said values ('now')")
            db.commit()
            show(db.execute("select rowid, * from said").fetchall())
        again = sqlite3.connect("file:wal.db?mode=ro", uri=True)
        show(again.execute("select count(*) from said").fetchall())
    """,
    "sqlite_and_tools": """
        shared = sqlite3.connect("wal.db", isolation_level=None)
        @retape.tool
        def remember(text):
            shared.execute("insert into said values (?)", [text])
        for text in "ab":
            shared.execute("insert into said values ('own')")
            remember(text)
            show(shared.execute("select * from said").fetchall())
    """,
    "shelve": """
        import shelve
        with shelve.open(os.path.expanduser("~/cache")) as cache:
            show(dict(cache))
            cache["answer"] = [42]
    """,
    "children": """
        show(Path("old.txt").read_text(), os.path.exists("born.txt"), os.listdir("tree"))
        sh("printf NEW > old.txt; echo born > born.txt; rm tree/a.txt tree/deep/b.txt")
        sh("mkdir tree/more; echo x > tree/more/x")
        show(Path("old.txt").read_text(), Path("born.txt").read_text(), os.path.exists("tree/deep/b.txt"))
        show(list(os.walk("tree")), [entry.stat().st_size for entry in os.scandir("tree/more")])
        Path("own.txt").write_text("mine")
        sh("printf MINE > own.txt; rm born.txt")
        with open("own.txt", "a") as file:
            file.write(" again")
        show(Path("own.txt").read_text(), os.path.exists("born.txt"))
    """,
    "unseen_change": """
        show(Path("old.txt").read_text(), os.path.exists("late.txt"), sorted(os.listdir("tree")))
        sh("echo later > old.txt; touch late.txt tree/late.txt")
    """,
    "tools": """
        @retape.tool
        def edit(name, text):
            Path(name).write_text(text)
        @retape.tool
        def move():
            os.rename("tree", "elsewhere")
        for text in ("one", "two"):
            show(Path("old.txt").read_text())
            edit("old.txt", text)
        move()
        show(Path("old.txt").read_text(), Path("elsewhere/deep/b.txt").read_text(), os.path.exists("tree/a.txt"))
    """,
    "temporary": """
        import tempfile
        with tempfile.TemporaryDirectory() as folder:
            sh(f"echo made > {folder}/out")
            show(Path(folder, "out").read_text(), os.listdir(folder))
        @retape.tool
        def make():
            with tempfile.NamedTemporaryFile("w", delete=False) as file:
                file.write("by a tool")
            return file.name
        show(Path(name := make()).read_text())
        os.remove(name)
    """,
    "own_module": """
        import importlib, sys
        os.makedirs("plugins/inner")
        Path("plugins/inner/made.py").write_text("WORD = 'made'")
        sys.path.insert(0, os.getcwd())
        importlib.invalidate_caches()
        show(importlib.import_module("plugins.inner.made").WORD)
    """,
}
START = {"old.txt": "old", "tree/a.txt": "a", "tree/deep/b.txt": "b"}


def prepare(project):
    source = HEAD
    for name, program in PROGRAMS.items():
        for path, text in START.items():
            project.write(f"{name}/{path}", text)
        if "sqlite" in name:
            with closing(sqlite3.connect(project.folder / name / "wal.db")) as db:
                db.executescript("pragma journal_mode = wal; create table said (text); insert into said values ('old')")
                db.executescript("insert into said values ('kept'); delete from said where rowid = 1")
        source += (
            f"\ndef {name}():{program}\nprint('== {name}'); os.chdir(Path(__file__).parent / '{name}'); {name}()\n"
        )
    project.write("agent.py", source)
    (project.folder.parent / "home").mkdir(exist_ok=True)


def snapshot(project):
    paths = (path for path in project.folder.parent.rglob("*") if not {".retape", "tmp"} & set(path.parts[-4:]))
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("held") / "first" / "project")
    prepare(project)
    run = project.record()
    assert run.stderr.startswith("Recorded")
    return project, run


def test_a_replay_in_place_sees_what_the_recording_saw_and_touches_nothing(recorded):
    project, run = recorded
    before = snapshot(project)
    for _ in range(2):
        assert project.same_again(run).stderr.startswith("Replayed")
    assert snapshot(project) == before


def test_recording_changes_nothing_that_the_program_does(recorded, tmp_path):
    bare = Project(tmp_path / "bare" / "project")
    prepare(bare)
    bare.run("python", "agent.py")

    def files(project):
        paths = (path for path in project.folder.rglob("*") if path.is_file() and ".retape" not in path.parts)
        return {
            path.relative_to(project.folder): path.suffix in (".gz", ".pyc", ".db-wal", ".db-shm") or path.read_bytes()
            for path in paths
        }

    assert files(bare) == files(recorded[0])


def test_a_bundle_replays_in_a_fresh_checkout_with_another_home(recorded, tmp_path):
    project, run = recorded
    other = Project(tmp_path / "second" / "project")
    prepare(other)
    project.retape("export", "-o", bundle := tmp_path / "run.jsonl")
    other.same_again(run, bundle, "--", "python", "agent.py")
    assert (other.folder / "history/new.txt").read_text() == "more"
    assert (other.folder / "moves/old.txt").read_text() == "old"
    assert list((tmp_path / "second" / "home").iterdir()) == []


def test_held_files_need_not_be_there_at_all(recorded, tmp_path):
    project, run = recorded
    other = Project(tmp_path / "third" / "project")
    other.env["RETAPE_STORE"] = str(project.store)
    prepare(other)
    for name in ("history/old.txt", "sqlite/wal.db", "children/old.txt", "tools/old.txt"):
        (other.folder / name).unlink()
    shutil.rmtree(other.folder / "moves/tree")
    other.same_again(run)
