"""Third-party agents, unedited: each is recorded, replayed in place, and replayed from a bundle in another folder.

`make test-agents` runs this. Each agent of agents.toml is installed once, into an environment of its own under
.venv/agents. It then runs with loopback as its only network, and its replays have no provider and no key.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from real_agents.provider import AGENTS, HOSTS
from support.project import BIN, ROOT, Project

HERE = Path(__file__).parent
RUNTIMES = ROOT / ".runtimes"
PROMPT = "How many bolts and nuts are in stock?"


def installed(name):
    """The folder of the agent's packages. It has this checkout of retape too."""
    agent, folder = AGENTS[name], ROOT / ".venv" / "agents" / name
    uv = [BIN / "uv", "--quiet", "--no-config"]
    online = {variable: value for variable, value in os.environ.items() if variable != "UV_OFFLINE"}
    commands = [
        [*uv, "venv", "--allow-existing", "--python", sys.executable, folder],
        [*uv, "pip", "install", "-p", folder, "-e", f"{ROOT}[https]", *agent.get("pip", ())],
    ]
    if "npm" in agent:
        flags = "--ignore-scripts --no-audit --no-fund --no-update-notifier --silent"
        commands.append(["npm", "install", *flags.split(), "--prefix", folder, *agent["npm"]])
    for command in commands:
        subprocess.run(command, env=online, check=True)
    return folder


class Machine(Project):
    """A working folder and a home with the agent's files in them, and a network that is only loopback."""

    def __init__(self, root, name, packages):
        super().__init__(root / "project")
        agent = AGENTS[name]
        folders = [packages / "bin", *packages.glob("lib/*/site-packages/claude_agent_sdk/_bundled")]
        folders += [RUNTIMES / "node" / "bin", RUNTIMES / "node_modules" / ".bin"]
        self.env |= {"PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]), **agent.get("variables", {})}
        self.write("../hosts", f"127.0.0.1 localhost {' '.join(HOSTS)}\n")
        self.write("stock.txt", "bolts 40\nnuts 75\n")
        (root / "home").mkdir()
        for path, text in agent.get("home", {}).items():
            self.write(f"../home/{path}", text)
        for word in shlex.split(agent["command"]):
            if word.endswith((".py", ".mjs")):
                shutil.copy(HERE / "programs" / word, self.folder)
        if "npm" in agent:
            (self.folder / "node_modules").symlink_to(packages / "node_modules")

    def start(self, *command, **options):
        jail = "bwrap --dev-bind / / --proc /proc --unshare-net --unshare-pid --die-with-parent"
        jail += " --cap-add CAP_NET_BIND_SERVICE" * (os.getuid() != 0)
        hosts = ["--ro-bind", self.folder.parent / "hosts", "/etc/hosts"]
        return super().start(*jail.split(), *hosts, *command, **options)

    def run(self, *command, **options):
        return super().run(*command, timeout=400, **options)

    def retape(self, *arguments, **options):
        """Always the installed command, inside the jail."""
        return self.run("retape", *arguments, **options)


@pytest.mark.parametrize("name", AGENTS)
def test_it_replays_in_place_and_from_a_bundle_elsewhere(name, tmp_path):
    agent, packages = AGENTS[name], installed(name)
    command = [*shlex.split(agent["command"]), PROMPT]
    here = Machine(tmp_path / "here", name, packages)
    record = ["retape", "record", *["--proxy"] * agent.get("proxy", False), "--", *command]
    recorded = here.run(sys.executable, HERE / "provider.py", name, *record)
    assert "Stock checked" in recorded.stdout, recorded.stderr
    assert "Stock checked" in here.retape("show", "--full").stdout

    replayed = here.replay()
    if agent.get("proxy"):
        # Such a program reads its own clock and makes its own ids, and may print them.
        assert "Stock checked" in replayed.stdout
        assert {event["payload"]["url"] for event in here.events(type="llm:request")} == {agent["url"]}
    else:
        assert replayed.stdout == recorded.stdout

    here.retape("export", "-o", tmp_path / "run.jsonl")
    elsewhere = Machine(tmp_path / "far" / "away", name, packages)
    assert "Stock checked" in elsewhere.replay(tmp_path / "run.jsonl", "--", *command).stdout

    # The replays above could have failed: another question is a divergence.
    divergences, report = here.diverges("--", *command[:-1], PROMPT.replace("nuts", "washers"))
    assert "washers" in f"{divergences}{report}"


def test_the_docs_list_every_package_with_its_version():
    page = (ROOT / "docs" / "frameworks.md").read_text()
    packages = {package for agent in AGENTS.values() for kind in ("pip", "npm") for package in agent.get(kind, ())}
    assert [package for package in packages if f"`{package}`" not in page] == []


@pytest.mark.parametrize(
    ("name", "folder"),
    [("claude-code", ".claude/projects"), ("codex", ".codex/sessions"), ("pi", ".pi/agent/sessions")],
)
def test_its_own_transcripts_import_with_every_call_counted_once(name, folder, tmp_path):
    here = Machine(tmp_path, name, installed(name))
    worked = here.run(sys.executable, HERE / "transcripts.py", name)
    assert worked.returncode == 0, worked.stderr
    files = json.loads(here.retape("import", "--strict", "--json", tmp_path / "home" / folder).stdout)
    assert [(file["unknown"], file["warnings"]) for file in files] == [(0, [])] * 2
    found, calls = json.loads(here.retape("analyze", "--all", "--json").stdout)["conversation"], int(worked.stdout)
    assert [found["token_usage"][f"{kind}_tokens"] / calls for kind in ("input", "output", "cached")] == [1000, 10, 200]
    assert found["user_turns"] == found["tool_calls"] == 3
    # Pi writes one entry for a compaction, although it may take two calls.
    assert found["model_calls"] == calls or (name == "pi" and calls - 3 <= found["model_calls"] < calls)


def test_phoenix_takes_an_exported_session_and_its_own_export_imports_again(tmp_path):
    packages, here = ROOT / ".venv" / "agents" / "phoenix", Machine(tmp_path, "pi", ROOT / ".venv")
    uv = [BIN / "uv", "--quiet", "--no-config"]
    online = {variable: value for variable, value in os.environ.items() if variable != "UV_OFFLINE"}
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, packages], check=True)
    subprocess.run(
        [*uv, "pip", "install", "-p", packages, "arize-phoenix==20.26.1", "opentelemetry-sdk<1.45"],
        env=online,
        check=True,
    )
    ran = here.run(sys.executable, HERE / "trace_server.py", packages / "bin" / "phoenix")
    assert ran.returncode == 0, ran.stderr
    spans = json.loads((here.folder / "phoenix.json").read_text())["data"]
    [root] = (span["context"]["span_id"] for span in spans if not span["parent_id"])
    assert sorted((span["name"], span["span_kind"]) for span in spans if span["parent_id"] == root) == [
        *[("chat small", "LLM")] * 2,
        ("execute_tool count", "TOOL"),
    ]
    assert sum(span["attributes"].get("llm.token_count.prompt", 0) for span in spans) == 250
    here.retape("import", "phoenix.json")
    before, after = (
        json.loads(here.retape("analyze", name, "--json").stdout)["conversation"] for name in ("stock", "phoenix")
    )
    assert after | {"http_calls": 2} == before
