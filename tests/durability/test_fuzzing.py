"""Readers give clear refusals and nothing worse, whatever their input. RETAPE_LONG=1 runs each for three minutes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

QUICK = {"bundles": 200, "streams": 1000, "values": 2000, "importers": 300}


@pytest.mark.parametrize("target", QUICK)
def test_mutated_input_is_read_or_clearly_refused(target):
    length = ["--seconds", "180"] if os.environ.get("RETAPE_LONG") else ["--inputs", str(QUICK[target])]
    command = [sys.executable, "-m", "support.fuzz", target, *length]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True)
    report = json.loads(done.stdout)
    print(target, report)
    assert report["faults"] == {}
    # Input that is all refused at the door would show nothing.
    assert report["read"] > report["refused"] / 10
