"""The driver for tests/programs: each runs bare, recorded, and replayed with its server gone."""

from pathlib import Path

import pytest
from support.web import Web

PROGRAMS = sorted(path.name for path in Path(__file__).with_name("programs").glob("*.py"))


@pytest.mark.parametrize(("name", "env"), [*((name, {}) for name in PROGRAMS), ("open_stream.py", {"THREADS": "1"})])
def test_program(project, name, env):
    project.copy(f"tests/programs/{name}")
    given = "Ada\nsecond line\nthird\nlast"
    with Web() as web:
        bare = project.run("python", "agent.py", env=web.environ | env, input=given)
    with Web() as web:
        recorded = project.record(env=web.environ | env | {"TZ": "Asia/Kathmandu"}, input=given)
    assert recorded.stdout.count("\n") == bare.stdout.count("\n") > 0
    assert recorded.stderr.startswith("Recorded")
    log = project.folder / "effects.log"
    log.unlink(missing_ok=True)
    replayed = project.replay(input="never read")
    assert replayed.stdout == recorded.stdout
    assert replayed.stderr.startswith("Replayed") or name == "unseen_waits.py"
    assert not log.exists()
