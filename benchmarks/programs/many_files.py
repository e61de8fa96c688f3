"""Reads every file in data/ and changes none, in a block. Usage: many_files.py record|replay none|changed"""

import os
import sys
from pathlib import Path

import retape

verb, kind = sys.argv[1:]
with retape.record(kind, files=kind == "changed" and kind) if verb == "record" else retape.replay(kind):
    print(sum(len(Path("data", name).read_text()) for name in sorted(os.listdir("data"))))
