"""Follows docs/tutorial.md and the first screen of the README, as they are written."""

import re
import shlex
import shutil

from support.project import ROOT

from retape.model.conversation import ToolCall
from retape.server.mock import MockProvider, Reply


def model(request):
    results = [result.content for message in request.messages for result in message.tool_results]
    if len(results) == 2 or any("means done" in result for result in results):
        return Reply("Order 17 is refunded.")
    return Reply(tool_calls=[ToolCall(name="refund", arguments={"order": "17"})])


def test_the_tutorial(project):
    blocks = re.findall(r'```(\w+)(?: title="(.+?)")?\n(.*?)```', (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    with MockProvider(model) as provider:
        for language, name, text in blocks:
            if language == "python":
                project.write(name, text)
            elif language == "diff":
                sides = ("\n".join(line[1:] for line in text.splitlines() if line[0] == sign) for sign in "-+")
                project.edit(name, *sides)
            for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                live = command.startswith(("retape record", "retape fork"))
                done = project.run(*shlex.split(command), env=provider.environ if live else {}, code=None)
                for line in shown.splitlines():
                    pattern = ".*".join(map(re.escape, line.split("…")))
                    assert re.search(pattern, done.stdout + done.stderr), (line, done.stdout, done.stderr)
    assert done.args == ("pytest",)
    assert (project.folder / "refunds.log").read_text() == "17\n17\n"
    assert len(provider.requests) == 4


def test_the_first_screen_of_the_readme(project):
    ignored = shutil.ignore_patterns(".*", "recordings")
    shutil.copytree(ROOT / "examples", project.folder, dirs_exist_ok=True, ignore=ignored)
    screen = (ROOT / "README.md").read_text().split("```")[1].partition("cd examples\n")[2]
    commands = filter(None, (shlex.split(line, comments=True) for line in screen.splitlines()))
    recorded, replayed, _, tested, _, found, explored = (
        project.run(*command, code=1 if "explore" in command else 0).stdout for command in commands
    )
    assert "Both rooms are held" in recorded and replayed == recorded
    assert "1 passed in" in tested
    assert found.count("booking:answer") == 1
    assert "hold_room ran twice" in explored
