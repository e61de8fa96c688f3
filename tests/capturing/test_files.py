"""`record --files`: the working folder is answered from the recording, and a replay leaves it alone."""

import pytest
from support.project import ROOT, Project

from retape.model.conversation import ToolCall
from retape.server.mock import MockProvider, Reply


@pytest.fixture
def empty(project, tmp_path):
    """Another folder, which shares the project's store."""
    other = Project(tmp_path / "other" / "empty")
    other.env["RETAPE_STORE"] = str(project.store)
    return other


def test_a_coding_agent_replays_in_an_empty_folder_and_leaves_it_empty(project, empty):
    project.write("calc.py", "def add(a, b):\n    return a - b\n")
    project.write(
        "test_calc.py",
        """
        import unittest, calc
        class Add(unittest.TestCase):
            def test(self):
                self.assertEqual(calc.add(1, 2), 3)
        """,
    )
    steps = [
        ("list_files", {}),
        ("run_tests", {}),
        ("read_file", {"path": "calc.py"}),
        ("read_file", {"path": "notes.md"}),
        ("edit_file", {"path": "calc.py", "old": "a - b", "new": "a + b"}),
        ("read_file", {"path": "calc.py"}),
        ("run_tests", {}),
    ]
    script = [*(Reply(tool_calls=[ToolCall(name=name, arguments=given)]) for name, given in steps), Reply("Fixed.")]
    with MockProvider(script) as provider:
        agent = ROOT / "examples/coding_agent.py"
        recorded = project.record("--files", script=agent, args=["Fix it."], env=provider.environ)
    assert "run_tests: FAILED" in recorded.stdout
    assert recorded.stdout.endswith("run_tests: OK\nFixed.\n")
    assert recorded.stderr.startswith("Recorded")
    assert "a + b" in (project.folder / "calc.py").read_text()
    empty.same_again(recorded)
    assert list(empty.folder.iterdir()) == []


EVERYTHING = """
import csv, glob, json, os, shutil, subprocess, tempfile, zipfile
from pathlib import Path

os.makedirs("out/deep", exist_ok=True)
Path("out/deep").mkdir(parents=True, exist_ok=True)
with open("out/a.json", "w") as file:
    json.dump({"é": 1}, file)
    file.flush()
    os.fsync(file.fileno())
with open("data.txt", "a") as file:
    file.write("appended\\n")
with open("data.txt", "r+b") as file:
    file.seek(1)
    file.write(b"X")
    file.seek(0)
    print(file.read(), file.truncate(9))
with tempfile.NamedTemporaryFile("w", dir="out", delete=False) as file:
    file.write("swapped in")
os.replace(file.name, "out/b.txt")
with tempfile.TemporaryDirectory() as scratch:
    Path(scratch, "real").write_text("outside the folder")
    print(Path(scratch, "real").read_text())
    shutil.copy("data.txt", scratch)
shutil.copy2("data.txt", "out/deep/copy.txt")
shutil.copytree("out/deep", "out/again")
Path("out/empty").touch()
os.symlink("data.txt", "link")
subprocess.run("echo made,by,a,child > made.csv", shell=True)
with zipfile.ZipFile("out/a.zip", "w") as archive:
    archive.writestr("name", "content")
print(zipfile.ZipFile("out/a.zip").read("name"), list(csv.reader(open("made.csv", newline=""))))
print(os.listdir(), list(os.walk("out")), glob.glob("**/*.txt", recursive=True), list(Path("out").iterdir()))
print(list(Path().glob("out/**/*.txt")), [(entry.name, entry.stat().st_size) for entry in os.scandir("out/deep")])
print(os.path.getmtime("data.txt"), Path("link").resolve().name, Path("no").exists(), os.access("data.txt", os.R_OK))
try:
    open("missing.txt")
except FileNotFoundError as error:
    print(error)
shutil.rmtree("out/deep")
Path("made.csv").unlink()
print(Path("data.txt").read_text(), Path("out/b.txt").read_text())
"""


def snapshot(folder):
    files = (path for path in folder.rglob("*") if ".retape" not in path.parts)
    return {path.relative_to(folder): path.is_file() and path.suffix != ".zip" and path.read_bytes() for path in files}


def test_files_end_up_as_without_a_recorder_and_a_replay_changes_none(project, empty, tmp_path):
    agent, bare = tmp_path / "agent.py", Project(tmp_path / "bare" / "project")
    agent.write_text(EVERYTHING)
    for folder in (project, bare):
        folder.write("data.txt", "first\n")
    bare.run("python", agent)
    recorded = project.record("--files", script=agent)
    assert recorded.stderr.startswith("Recorded")
    assert snapshot(project.folder) == snapshot(bare.folder)
    for folder in (project, empty):
        folder.same_again(recorded)
    assert snapshot(project.folder) == snapshot(bare.folder)
    assert snapshot(empty.folder) == {}

    agent.write_text(EVERYTHING.replace("swapped in", "swapped out"))
    [found], _ = empty.diverges()
    assert (found["expected"], found["observed"]) == ("swapped in", "swapped out")


def test_code_is_never_replayed(project):
    project.write("helper.py", "WORD = 'old'")
    project.write("agent.py", "import helper, traceback\ntraceback.format_stack()\nprint(helper.WORD)")
    project.record("--files", env={"PYTHONDONTWRITEBYTECODE": "1"})
    project.edit("helper.py", "old", "newer")
    assert project.replay().stdout == "newer\n"
