"""Runs a program inside a recorder's `with` block: in_block.py RECORDER record|replay PROGRAM"""

import runpy
import sys

recorder, action, program = sys.argv[1:]
name, _, bodies = recorder.partition("+")
if name == "retape":
    import retape

    block = getattr(retape, action)("bench")
else:
    body = {"vcr": "body", "cassetter": "json_body"}[name]
    block = __import__(name).use_cassette(
        "cassette.yaml",
        record_mode="once" if action == "record" else "none",
        match_on=["method", "uri", *[body] * bool(bodies)],
    )
with block:
    runpy.run_path(program)
