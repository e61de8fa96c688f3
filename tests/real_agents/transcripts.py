"""Usage: transcripts.py NAME  Has a coding agent work, resume, fork and compact, and prints what the mock was asked."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from retape.mock import MockProvider, Reply, ToolCall, Usage

SHELLS = {"Bash": "command", "bash": "command", "exec_command": "cmd"}
HOME = Path.home()


def reply(request):
    """Each prompt gets one tool call and then an answer. Every call costs the same."""
    usage, shell = Usage(1000, 10, cached_tokens=200), next((name for name in SHELLS if name in request.tools), None)
    latest = [message for message in request.messages if message.role != "system"][-1]
    if not shell or not re.search(r"\b(Count|Delegate) the \w+\.\s*$", latest.text):
        return Reply("Stock checked.", usage=usage)
    call = ToolCall(name=shell, arguments={SHELLS[shell]: "cat stock.txt"})
    if "Delegate the" in latest.text:
        task = {"description": "Count", "prompt": "Count the pins.", "run_in_background": False}
        call = ToolCall(name="Agent", arguments=task)
    return Reply(tool_calls=[call], usage=usage)


def run(command, *words):
    return subprocess.run(
        [*command.split(), *words], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True
    ).stdout


def claude_code(mock):
    claude = "claude --allowedTools Bash,Agent --permission-mode default --print"
    run(claude, "Count the bolts.")
    run(claude, "--continue", "Delegate the pins.")
    run(claude, "--continue", "--fork-session", "Count the nuts.")


def codex(mock):
    with (HOME / ".codex" / "config.toml").open("a") as config:
        config.write(
            f'model_provider = "mock"\nmodel_providers.mock = {{ name = "mock", base_url = "{mock.url}/v1",'
            ' env_key = "OPENAI_API_KEY", wire_api = "responses" }\n'
        )
    command = "codex exec --json --skip-git-repo-check"
    thread = json.loads(run(command, "Count the bolts.").splitlines()[0])["thread_id"]
    run(command, "resume", thread, "Count the pins.")
    run(command, "-c", "model_auto_compact_token_limit=500", "fork", thread, "Count the nuts.")


def pi(mock):
    folder = HOME / ".pi" / "agent"
    provider = {"baseUrl": f"{mock.url}/v1", "api": "openai-responses", "apiKey": "fake", "models": [{"id": "gpt-5.5"}]}
    (folder / "models.json").write_text(json.dumps({"providers": {"mock": provider}}))
    command = "pi --provider mock --model gpt-5.5 --offline --print"
    run(command, "--session-id", "first", "Count the bolts.")
    run(command, "--session-id", "first", "Count the pins.")
    settings = json.loads((folder / "settings.json").read_text())
    settings["compaction"] = {"reserveTokens": 127_500, "keepRecentTokens": 1}
    (folder / "settings.json").write_text(json.dumps(settings))
    run(command, "--fork", "first", "Count the nuts.")


if __name__ == "__main__":
    with MockProvider(reply) as mock:
        os.environ.update(mock.environ)
        {"claude-code": claude_code, "codex": codex, "pi": pi}[sys.argv[1]](mock)
        print(len(mock.requests))
