"""The recorders that are compared, and how each records and replays a program. Each runs in a folder of its own."""

import sys
from dataclasses import dataclass
from pathlib import Path

from measure import BIN, RETAPE

PROGRAMS = Path(__file__).with_name("programs")
PROGRAM = "PROGRAM"
TAPE = str(BIN / "tape")


@dataclass(eq=False)
class Recorder:
    label: str
    # PROGRAM stands for the program's path.
    record: list[str]
    replay: list[str]

    def command(self, verb, program):
        return [str(PROGRAMS / program) if word == PROGRAM else word for word in getattr(self, verb)]


def in_block(label, name):
    start = [sys.executable, str(PROGRAMS / "in_block.py"), name]
    return Recorder(label, [*start, "record", PROGRAM], [*start, "replay", PROGRAM])


COMMAND = Recorder("retape command", [RETAPE, "record", "--", sys.executable, PROGRAM], [RETAPE, "replay"])
OWN = [COMMAND, in_block("retape block", "retape")]
OTHERS = [
    in_block("vcrpy bodies", "vcr+bodies"),
    in_block("vcrpy no bodies", "vcr"),
    in_block("cassetter bodies", "cassetter+bodies"),
    in_block("cassetter no bodies", "cassetter"),
    Recorder("reeltime", [TAPE, "run", sys.executable, PROGRAM], [TAPE, "replay", "--strict"]),
]
