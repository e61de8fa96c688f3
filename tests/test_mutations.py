"""Edits each of tests/programs after recording it. RETAPE_LONG=1 tries every edit, and not a seeded sample."""

import os
import random
from pathlib import Path

import pytest
from support import mutations
from support.web import Web

FOLDER = Path(__file__).with_name("programs")
LONG = bool(os.environ.get("RETAPE_LONG"))


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("*.py")))
def test_a_change_diverges_and_a_harmless_edit_does_not(project, name):
    source, chooser = (FOLDER / name).read_text(), random.Random(name)
    # A program with two ways to run is recorded in both, and a change shows in the way that reaches it.
    ways = {"plain": {}} | ({"threads": {"THREADS": "1"}} if "THREADS" in source else {})
    project.write("agent.py", source)
    for way, env in ways.items():
        with Web() as web:
            project.record("--name", way, env=web.environ | env, input="Ada\nsecond line\nthird\nlast")

    def exit_codes(edits, sample):
        codes = {}
        for edit in sorted(edits) if LONG else chooser.sample(sorted(edits), min(sample, len(edits))):
            for file, text in edits[edit].items():
                (project.folder / file).write_text(text)
            codes[edit] = max(project.replay(way, code=None).returncode for way in ways)
        return codes

    changed, harmless = exit_codes(mutations.changes(source), 1), exit_codes(mutations.harmless(source), 1)
    print(f"{name}: {len(changed)} changes, {len(harmless)} harmless edits")
    assert (changed, harmless) == (dict.fromkeys(changed, 1), dict.fromkeys(harmless, 0))
