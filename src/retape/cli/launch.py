"""Starts the program under a job, waits for it, and finds out how its run ended."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from retape.cli import job as jobs
from retape.cli.job import JOB_VARIABLE, Folder, Job
from retape.engine.outcome import Outcome
from retape.model.errors import InvalidInput, RetapeError

_BOOT_FOLDER = os.path.join(os.path.dirname(__file__), "boot")
_PR_SET_PDEATHSIG = 1


class Ended(NamedTuple):
    # Negative if a signal killed it.
    status: int
    # None if it died before it could say.
    outcome: Outcome | None
    # Where other Python processes of the command reached outside.
    notes: list[str]


def exit_code(status: int) -> int:
    return status if status >= 0 else 128 - status


def _die_with_parent() -> Any:
    """If retape is killed, an agent must not go on spending unwatched."""
    if sys.platform != "linux" or threading.current_thread() is not threading.main_thread():
        return None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _has_terminal() -> bool:
    """Whether Ctrl-C reaches the program by itself."""
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


def run(
    command: Sequence[str],
    environment: Mapping[str, str],
    started: Callable[[subprocess.Popen[bytes]], object] = lambda child: None,
) -> int:
    """Run a command to its end, passing on the signals that were meant for it."""
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=_die_with_parent())
    except OSError as error:
        hint = f" Try: retape record -- python {command[0]}" if command[0].endswith(".py") else ""
        raise InvalidInput(f"cannot run {command[0]!r}: {error.strerror}.{hint}") from None

    started(child)

    def pass_on(number: int, _: object) -> None:
        if number != signal.SIGINT:
            child.send_signal(number)
        elif not _has_terminal():
            # If it was sent to the whole group, the program has had it already, and will be gone by then.
            later = threading.Timer(0.5, child.send_signal, [number])
            later.daemon = True
            later.start()

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        return child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _check_flags(command: Sequence[str]) -> None:
    for index, word in enumerate(command):
        if os.path.basename(word).startswith("python"):
            for flag in command[index + 1 :]:
                if not flag.startswith("-") or flag[1:2] in ("m", "c"):
                    return
                if flag[1:2] not in ("-", "W", "X") and set(flag) & set("IES"):
                    raise InvalidInput(f"Python's {flag} keeps retape out of the program. Leave it off.")


def launch(job: Job, command: Sequence[str], *, hash_seed: str | None, prefix: Sequence[str] = ()) -> Ended:
    _check_flags(command)
    folder = Folder(tempfile.mkdtemp(prefix="retape-"))
    try:
        jobs.write(folder.job, job)
        open(folder.notes, "w").close()
        environment = {**os.environ, JOB_VARIABLE: folder.path}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, (_BOOT_FOLDER, os.environ.get("PYTHONPATH"))))
        if hash_seed is not None:
            environment["PYTHONHASHSEED"] = hash_seed
        status = run([*prefix, *command], environment)
        return _read_ending(folder, command, status)
    finally:
        shutil.rmtree(folder.path, ignore_errors=True)


def _read_ending(folder: Folder, command: Sequence[str], status: int) -> Ended:
    if os.path.exists(folder.missing):
        with open(folder.missing) as file:
            python, _, why = file.read().partition("\n")
        raise InvalidInput(
            f"the program's Python, {python}, lacks retape ({why}), so the program was not run. "
            "Install retape in that environment, which needs Python 3.11 or later."
        )
    result = jobs.read_result(folder)
    if result is not None and result.error is not None:
        raise RetapeError(result.error)
    if not os.path.exists(folder.claim):
        raise InvalidInput(
            f"{command[0]} ended with status {exit_code(status)} and started no Python that retape could enter, so "
            "whatever it did was live and unrecorded. For a program in another language, record with --proxy."
        )
    notes = []
    if os.path.getsize(folder.notes):
        from retape.seams.children import read_notes

        notes = read_notes(folder.notes)
    return Ended(status, result.outcome if result else None, notes)
