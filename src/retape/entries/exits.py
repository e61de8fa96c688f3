"""Calls a function before the process ends, in each of the ways that servers end it."""

import atexit
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from retape.seams.patching import patch


def before_exit(flush: Callable[[], None]) -> None:
    raise_signal = signal.raise_signal

    def terminate(number: int, _: object) -> None:
        flush()
        signal.signal(number, signal.SIG_DFL)
        raise_signal(number)

    # Celery's workers end like this, and so does any process that multiprocessing has forked.
    @patch(os, "_exit")
    def exit_at_once(real: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        try:
            flush()
        finally:
            real(*args, **kwargs)

    # uvicorn shuts down, and then has the signal end the process after all.
    @patch(signal, "raise_signal")
    def raise_again(real: Callable[[int], None], number: int) -> None:
        if number in (signal.SIGTERM, signal.SIGINT) and signal.getsignal(number) == signal.SIG_DFL:
            flush()
        real(number)

    atexit.register(flush)
    # Only the main thread may set a handler.
    with suppress(ValueError):
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, terminate)
