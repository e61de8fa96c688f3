"""Runs a program with and without each recorder, turn about, and gives the ratios of their costs."""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from measure import mean, run
from recorders import PROGRAMS

FLOOR = "floor"
TOO_SLOW_TO_REPEAT = 10


def write_script(folder, calls):
    """Questions and answers of a kilobyte each, whose words are as common or rare as a language's are."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlucmfwypvbgk", k=chance.randint(2, 9))) for _ in range(5000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    script = [[" ".join(chance.choices(words, weights, k=250))[:1000] for _ in range(calls)] for _ in range(2)]
    os.environ["SCRIPT"] = str(folder / "script.json")
    Path(os.environ["SCRIPT"]).write_text(json.dumps(script))
    return script


def python(program, *arguments):
    return [sys.executable, str(PROGRAMS / program), *arguments]


@contextmanager
def provider(folder):
    write_script(folder, 200)
    with subprocess.Popen(python("provider.py"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield json.loads(process.stdout.readline())


def new_folder(parent):
    return Path(tempfile.mkdtemp(dir=parent))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def turn_about(rounds, measures):
    """Run each function in turn, and return its mean cost by its label."""
    costs = defaultdict(list)
    for _ in range(rounds):
        for label, measure in measures.items():
            if not costs[label] or costs[label][0].wall < TOO_SLOW_TO_REPEAT:
                costs[label].append(measure())
    return {label: mean(found) for label, found in costs.items()}


def recording(folder, rounds, recorders, program, **variables):
    """The costs, and the folder that holds each recorder's last recording."""
    homes = {}

    def record(recorder):
        homes[recorder] = new_folder(folder)
        return run(homes[recorder], recorder.command("record", program), **variables)

    measures = {recorder.label: partial(record, recorder) for recorder in recorders}
    return turn_about(rounds, {FLOOR: partial(run, folder, python(program), **variables), **measures}), homes


def ratios(values, unit="s"):
    floor = values[FLOOR]
    return {label: f"{value / floor:.2f}x" for label, value in values.items()} | {FLOOR: f"{floor:.3g} {unit}"}


def cpu(costs):
    return ratios({label: cost.cpu for label, cost in costs.items()})


def wall(costs):
    return ratios({label: cost.wall for label, cost in costs.items()})
