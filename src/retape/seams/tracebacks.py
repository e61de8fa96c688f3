"""Hides the tracebacks of `Unwind`, the exception that ends the program's lanes after a divergence.

The report says what went wrong, and a traceback would only bury it. The hooks are wrapped at the moment that the run
stops, so that any hook which the program has set by then is covered too.
"""

import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from retape.engine.port import Local, is_unwinding
from retape.seams.patching import patch


class _Filter:
    def __init__(self, hook: Callable[..., object]) -> None:
        self._hook = hook

    def __call__(self, *args: Any) -> None:
        if not is_unwinding(args[1] if len(args) == 3 else args[0].exc_value):
            self._hook(*args)


class HiddenTracebacks(Local):
    def stop(self) -> None:
        for module, name in ((sys, "excepthook"), (sys, "unraisablehook"), (threading, "excepthook")):
            hook = getattr(module, name, None)
            if hook is not None and not isinstance(hook, _Filter):
                setattr(module, name, _Filter(hook))


def _log(real: Callable[..., None], logger: Any, record: Any) -> None:
    if not (isinstance(record.exc_info, tuple) and is_unwinding(record.exc_info[1])):
        real(logger, record)


def install(logging: ModuleType) -> None:
    """Futures, servers and frameworks log the exceptions that end their workers."""
    patch(logging.Logger, "callHandlers")(_log)
