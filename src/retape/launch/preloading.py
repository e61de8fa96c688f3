"""The program's side of a warm start: it imports the libraries once, and then forks a copy of itself for each replay.

This happens before the program's first line, so each copy runs all of the user's code afresh.
"""

import gc
import os
import socket
import sys
import threading
import warnings
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module

from retape.base import frames
from retape.launch.job import Imports

READY = b"ready"


def imports_so_far(variables: Iterable[str]) -> Imports:
    """`variables` names those that the program has read."""
    modules = {name: vars(module) for name, module in list(sys.modules.items()) if type(module) is type(sys)}
    own = [name for name, namespace in modules.items() if frames.is_user_module(namespace)]
    left_out = {*own, "__mp_main__"}
    return Imports(
        libraries=[name for name in modules if name not in left_out and not name.endswith(".__main__")],
        own=own,
        variables={name: os.environ[name] for name in variables if name in os.environ},
        arguments=sys.orig_argv,
    )


def _preload(imports: Imports) -> bool:
    """Returns whether a copy of this process can stand for a new one."""
    not_yet = [name for name in imports.own if name not in sys.modules]
    before = {name: os.environ.get(name) for name in imports.variables}
    os.environ.update(imports.variables)
    for name in imports.libraries:
        with suppress(Exception):
            import_module(name)
    for name, value in before.items():
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})
    return threading.active_count() == 1 and not any(name in sys.modules for name in not_yet)


def serve(imports: Imports, descriptor: int) -> str:
    """Returns only in a copy, with the folder that holds its job. This process then reports the copy's exit status."""
    with socket.socket(fileno=descriptor) as control:
        if _preload(imports):
            sys.stdout.flush()
            gc.collect()
            gc.freeze()
            control.send(READY)
            while (order := socket.recv_fds(control, 4096, 1))[0]:
                folder, [output], *_ = order
                with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                    copy = os.fork()
                if not copy:
                    os.dup2(output, 1)
                    os.dup2(output, 2)
                    os.close(output)
                    return os.fsdecode(folder)
                os.close(output)
                control.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1]))
    os._exit(0)
