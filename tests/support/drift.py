"""Transcripts and runtimes for drift's tests."""

import json
import os
import shlex
import sys

import pytest

from retape.drift.programs import find
from support.project import ROOT

FIXTURES = ROOT / "examples" / "transcripts"
AGENT = ROOT / "tests" / "drifting" / "agent.py"


def installed(*programs):
    """CI installs them all, so nothing is skipped there."""
    missing = [name for name in programs if not find(name)]
    return pytest.mark.skipif(bool(missing) and not os.environ.get("CI"), reason=f"no {missing}: see docs/drift.md")


def agent(*arguments):
    return shlex.join([sys.executable, str(AGENT), *map(str, arguments)])


def shell(command):
    return "bash", {"command": command}


def transcript(path, *turns, **header):
    """Each turn is a list of calls, made one after another. Its answer is `Done N.`"""
    rows = [{"role": "system", "content": "Synthetic.", **header}]
    for number, calls in enumerate(turns, 1):
        rows.append({"role": "user", "content": f"Step {number}."})
        for name, arguments in calls:
            use = {"type": "tool_use", "id": f"c{len(rows)}", "name": name, "input": arguments}
            rows += [
                {"role": "assistant", "content": [use]},
                {"role": "tool", "tool_call_id": use["id"], "content": "ok"},
            ]
        rows.append({"role": "assistant", "content": f"Done {number}."})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def outputs(cell):
    return [call.result.output for call in cell.tool_calls]
