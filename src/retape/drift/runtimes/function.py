"""A Python function, sync or async, from a user turn's text to the answer's. Each session has a process of its own.

A function at the top of a module is imported again there, so it can be jailed. Any other callable exists only in this
process, which has to be forked for it.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from retape.drift import programs
from retape.drift.process import Process
from retape.drift.runtimes import function_host
from retape.drift.runtimes.base import Variant
from retape.drift.runtimes.command import Lines
from retape.launch.jail import Scratch
from retape.model.errors import InvalidInput

_HOSTED = "RETAPE_RUNTIME_FUNCTION"


class Function(Lines):
    def __init__(self, function: Callable[[str], object], variant: Variant, *, jailed: bool) -> None:
        if _HOSTED in os.environ:
            raise InvalidInput('a runtime\'s module is imported again, so compare under `if __name__ == "__main__":`')
        self._function = function
        python, mounts = programs.python()
        super().__init__(variant, programs.Program([], [], [os.path.dirname(python)]))
        if not jailed:
            return
        module, name = sys.modules.get(getattr(function, "__module__", "")), getattr(function, "__name__", "")
        if module is None or getattr(module, name, None) is not function or not getattr(module, "__file__", None):
            raise InvalidInput(
                f"{function!r} cannot be imported in the jail. Define it at a module's top, or give sandbox=False."
            )
        file = Path(str(module.__file__)).absolute()
        root = str(file.parents[module.__name__.count(".") + (file.stem == "__init__")])
        host = os.path.abspath(function_host.__file__)
        self.program.command.extend([python, "-P", "-B", host, str(file), root, module.__name__, name])
        self.program.mounts.extend([*mounts, host, str(file), *programs.sources(root, ".py")])

    def start(self, process: Process, scratch: Scratch, provider: dict[str, str]) -> None:
        environ = self.environ(scratch, provider) | {_HOSTED: "1"}
        if scratch.jailed:
            self.spawn(process, [], environ)
        else:
            process.fork(lambda: function_host.serve(lambda: self._function), cwd=scratch.workspace, env=environ)
