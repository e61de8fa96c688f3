"""Serves a Python function as a runtime. It runs as a script, and needs only the standard library."""

import asyncio
import importlib
import inspect
import json
import os
import runpy
import sys
from collections.abc import Callable


def serve(load: Callable[[], Callable[[str], object]]) -> None:
    # What the function prints must not be taken for its answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    function = load()
    with asyncio.Runner() as runner, answers:
        for line in os.fdopen(0, "rb"):
            try:
                text = function(json.loads(line)["text"])
                answer = {"text": runner.run(text) if inspect.iscoroutine(text) else text}
            except Exception as error:
                answer = {"error": repr(error)}
            print(json.dumps(answer, default=str), file=answers, flush=True)


def _load(file: str, root: str, module: str, name: str) -> Callable[[str], object]:
    sys.path.insert(0, root)
    names = (
        runpy.run_path(file, run_name="__runtime__") if module == "__main__" else vars(importlib.import_module(module))
    )
    function: Callable[[str], object] = names[name]
    return function


if __name__ == "__main__":
    serve(lambda: _load(*sys.argv[1:]))
