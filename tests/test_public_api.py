"""What is public stays: names, parameters, fields, flags and settings."""

import re

import pytest
from support import public_api
from support.project import ROOT

from retape.cli.app import group


def test_every_promise_is_kept():
    promised = public_api.promised()
    assert {"retape.record", "$ retape replay", "Tape.step", "Analysis.summary.total_events"} <= set(promised)
    assert list(public_api.broken(promised, public_api.current())) == []


def test_the_page_names_exactly_what_the_modules_export():
    rows = re.findall(r"^\| `(retape[.\w]*)` \| (.*?) \|", public_api.PAGE.read_text(), re.MULTILINE)
    named = {(module, name) for module, names in rows for name in re.findall(r"`(\w+)`", names)}
    assert named == set(public_api.exported())


def test_the_docs_and_examples_import_only_what_is_public():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")]
    imports = re.findall(r"^ *from (retape[.\w]*) import (.*)", "\n".join(file.read_text() for file in files), re.M)
    used = {(module, name) for module, names in imports for name in names.split(", ")}
    assert ("retape.workflow", "Workflow") in used
    assert used <= set(public_api.exported())


def test_the_docs_use_only_real_commands_and_flags():
    text = "\n".join(file.read_text() for file in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    shown = re.findall(r"(?:`|\$ |\.py )retape ([a-z-]+)([^`#\n]*)", text)
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        shown += re.findall(r"^retape ([a-z-]+)([^#\n]*)", block, re.MULTILINE)
    assert len(shown) > 50
    for name, rest in shown:
        flags = {flag for parameter in group.get_command(None, name).params for flag in parameter.opts}
        assert set(re.findall(r" (--?[a-z][\w-]*)", rest.partition(" -- ")[0])) <= flags, (name, rest)


@pytest.mark.parametrize(
    ("now", "problem"),
    [
        ("a / b=1 * c=None", None),
        ("renamed=0 / b=1 c=None d=2 * e=3", None),
        ("a b=1 *rest c=None **more", None),
        ("a / b=1", "c is gone or has moved"),
        ("a / d=0 b=1 * c=None", "b is gone or has moved"),
        ("a b=1 / * c=None", "b is gone or has moved"),
        ("a / * b=1 c=None", "b is gone or has moved"),
        ("a / b=2 * c=None", "b had the default 1"),
        ("a / b=1 * c", "c had the default None"),
        ("a / b=1 * c=None d", "d is required"),
    ],
)
def test_only_an_incompatible_change_breaks_a_promise(now, problem):
    found = list(public_api.broken({"f": "a / b=1 * c=None", "g": None}, {"f": now}))
    assert found == [*([f"f: {problem}"] if problem else []), "g is gone"]
