"""A user's folder, in which the installed `retape` command and plain Python are run."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from support import commands

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent

# No SDK or framework may call home.
QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_TELEMETRY": "False",
    "AWS_EC2_METADATA_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "DO_NOT_TRACK": "1",
    "NO_UPDATE_NOTIFIER": "1",
    "UV_OFFLINE": "1",
}


class Project:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.store = self.folder / ".retape" / "store.db"
        self.env = {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder.parent / "home"),
            "LANG": "C.UTF-8",
            # These plugins come with the tests' packages, and are slow to load.
            "PYTEST_ADDOPTS": "-p no:langsmith_plugin -p no:hypothesispytest -p no:huggingface_hub -p no:respx",
            **QUIET,
        }

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def edit(self, name, old, new):
        path = self.folder / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def copy(self, source, name="agent.py"):
        """Copy in a file, given by its path from the repository's root."""
        return shutil.copy(ROOT / source, self.folder / name)

    def start(self, *command, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": self.folder, "text": True, **pipes, **options}
        return subprocess.Popen([*map(str, command)], env=self.env | (env or {}), **options)

    def run(self, *command, env=None, input="", code=0, timeout=90, **options):
        """Run a command to its end, and check its exit code unless `code` is None."""
        with self.start(*command, env=env, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout)
            except subprocess.TimeoutExpired:
                process.kill()
                raise
        assert code in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def retape(self, *arguments, env=None, input="", code=0, timeout=90, **options):
        """Like `run`. Unless something is to be different about Python's start, it skips that."""
        env = self.env | (env or {})
        starting = [name for name in env if name.startswith(("PYTHON", "LC_", "LD_"))]
        if options or starting or env.get("LANG") != "C.UTF-8" or not env["PATH"].startswith(str(BIN)):
            return self.run("retape", *arguments, env=env, input=input, code=code, timeout=timeout, **options)
        done = commands.run([str(BIN / "retape"), *map(str, arguments)], self.folder, env, input, timeout)
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def record(self, *flags, script="agent.py", args=(), **options):
        return self.retape("record", *flags, "--", "python", script, *args, **options)

    def replay(self, *flags, **options):
        return self.retape("replay", *flags, **options)

    def same_again(self, recorded, *flags, **options):
        """Replay, and check that it printed what was recorded, with nothing to remark on."""
        replayed = self.replay(*flags, **options)
        assert replayed.stdout == recorded.stdout
        assert "printed something else" not in replayed.stderr
        assert "made up" not in replayed.stderr
        assert "another order" not in replayed.stderr
        return replayed

    def diverges(self, *flags, **options):
        """Replay, expecting exit 1. Returns the report's divergences, and stderr."""
        report = self.folder.parent / "report.json"
        replayed = self.replay("--report", report, *flags, code=1, **options)
        content = json.loads(report.read_text())
        assert content["ok"] is False
        return content["divergences"], replayed.stderr

    def events(self, *session, type=None):
        events = [json.loads(line) for line in self.retape("show", *session, "--json").stdout.split("\n") if line]
        return [event for event in events if type in (None, event["type"])]

    def sessions(self):
        return json.loads(self.retape("ls", "--json").stdout)
