"""Runs whole processes, and says what they cost."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

BIN = Path(sys.executable).parent
RETAPE = str(BIN / "retape")


class Cost(NamedTuple):
    """CPU seconds, user and system, of a command and its children; the largest one's peak memory in MB."""

    cpu: float
    wall: float
    memory: float
    output: str


def run(folder, command, **variables):
    """Raises CalledProcessError if the command fails."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=os.environ | variables, text=True, **pipes) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - began, usage.ru_maxrss / 1000, output)


def mean(costs):
    """A virtual machine's speed drifts both ways, so the least of a few runs says mostly which was lucky."""
    cpu, wall, memory, output = zip(*costs, strict=True)
    return Cost(fmean(cpu), fmean(wall), fmean(memory), output[0])
