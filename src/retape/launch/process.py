"""The program's process, seen from the command. It imports little, so that it can run before all else has loaded."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from retape.base import boot, system
from retape.launch.folder import Folder
from retape.model.errors import InvalidInput

if TYPE_CHECKING:
    from retape.launch.seal.keeper import Seal

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def handling(signals: Iterable[int], handler: Callable[[int], object]) -> Iterator[None]:
    before = {number: signal.signal(number, lambda number, _: handler(number)) for number in signals}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def exit_code(status: int) -> int:
    return status if status >= 0 else 128 - status


def _has_terminal() -> bool:
    """Whether Ctrl-C reaches the program by itself."""
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


def start(
    command: Sequence[str], environment: Mapping[str, str], seal: "Seal | None" = None, *, quiet: bool = False
) -> subprocess.Popen[bytes]:
    # If retape is killed, an agent must not go on spending unwatched.
    tie = system.die_with_parent() if threading.current_thread() is threading.main_thread() else None

    def spawn() -> subprocess.Popen[bytes]:
        output = subprocess.DEVNULL if quiet else None
        return subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=tie, stdout=output, stderr=output)

    try:
        return spawn() if seal is None else seal.start(spawn)
    except OSError as error:
        hint = f" Try: retape record -- python {command[0]}" if command[0].endswith(".py") else ""
        raise InvalidInput(f"cannot run {command[0]!r}: {error.strerror}.{hint}") from None


def wait(child: subprocess.Popen[bytes]) -> int:
    """Wait for its end, passing on the signals that were meant for it."""

    def pass_on(number: int) -> None:
        if number != signal.SIGINT:
            child.send_signal(number)
        elif not _has_terminal():
            # If it was sent to the whole group, the program has had it already, and will be gone by then.
            later = threading.Timer(0.5, child.send_signal, [number])
            later.daemon = True
            later.start()

    with handling(STOPPING, pass_on):
        return child.wait()


class Waiting:
    """A command whose Python will load retape, and then wait for its job before it runs a line of the program."""

    def __init__(
        self, command: Sequence[str], hash_seed: str | None, seal: "Seal | None" = None, *, quiet: bool = False
    ) -> None:
        self._seal = seal
        self.command = list(command)
        self.folder = Folder.new()
        self._job = open(self.folder.job, "wb")  # noqa: SIM115 (its lock is what the program waits for)
        system.lock(self._job.fileno())
        environment = {**os.environ, boot.JOB_VARIABLE: self.folder.path, "PYTHONPATH": boot.python_path()}
        if hash_seed is not None:
            environment["PYTHONHASHSEED"] = hash_seed
        self._child: subprocess.Popen[bytes] | None = None
        try:
            if seal is not None:
                seal.talk_through(self.folder)
            self._child = start(command, environment, seal, quiet=quiet)
        except BaseException:
            self.close()
            raise

    def give(self, job: bytes) -> subprocess.Popen[bytes]:
        assert self._child is not None
        with self._job:
            self._job.write(job)
        return self._child

    def run(self, job: bytes) -> int:
        return wait(self.give(job))

    def close(self) -> None:
        if self._child is not None and self._child.returncode is None:
            self._child.kill()
            self._child.wait()
        if self._seal is not None:
            self._seal.close()
        self._job.close()
        self.folder.remove()


# The program, if it was started before its command line was read.
ahead: list[Waiting] = []


def recording_seed() -> str:
    """The user's hash seed, or else a random one that a replay can use again."""
    return boot.hash_seed() or str(int.from_bytes(os.urandom(4)))


@contextmanager
def started_ahead(arguments: Sequence[str]) -> Iterator[None]:
    """Let the Python of `record -- python agent.py` load while this one does, which shortens the wait for it.

    Only a plain script is sure to do nothing until it has its job.
    """
    options, command = arguments[: (cut := arguments.index("--"))], arguments[cut + 1 :]
    is_python = os.path.basename(command[0]).rstrip("0123456789.") == "python" if command[1:] else False
    if is_python and command[1].endswith(".py") and not command[1].startswith("-") and "--proxy" not in options:
        with suppress(InvalidInput):
            ahead.append(Waiting(command, recording_seed()))
    try:
        yield
    finally:
        while ahead:
            ahead.pop().close()
