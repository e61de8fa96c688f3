"""A child that nobody watches at a terminal, such as a batch's runner or a drift runtime, seen from its parent.

It has a session of its own, and holds one end of a socket. When the other end closes, because retape is done or dead,
the child kills all that it started and ends. `supervisor` and `runner` are the two programs that keep this rule.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from retape.launch import supervisor

# How long a child has to clear up once its socket has closed.
GRACE_SECONDS = 10.0
# A fork made while another child is being started would keep that one's pipes open.
_STARTING = threading.Lock()


class Supervised:
    """Start it with `spawn` or `fork`. `streams` are its stdin, stdout and stderr, and `code` is None until it ends."""

    def __init__(self) -> None:
        self.code: int | None = None
        # Our ends of the child's standard streams, if they are piped.
        self.streams: list[int] = []

    @contextmanager
    def _starting(self, piped: bool) -> Iterator[tuple[socket.socket, list[int]]]:
        """Gives the child's ends of the socket and of the pipes."""
        with _STARTING:
            self.control, control = socket.socketpair()
            ends = []
            if piped:
                stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
                self.streams, ends = [stdin[1], stdout[0], stderr[0]], [stdin[0], stdout[1], stderr[1]]
            try:
                yield control, ends
            except OSError:
                self._close_streams()
                raise
            finally:
                for descriptor in (control.detach(), *ends):
                    os.close(descriptor)

    def spawn(self, program: Sequence[str], arguments: Sequence[str] = (), *, piped: bool, **options: Any) -> None:
        """The socket's descriptor goes between `program` and `arguments`. `options` are Popen's."""
        with self._starting(piped) as (control, ends):
            options |= zip(("stdin", "stdout", "stderr"), ends or [subprocess.DEVNULL], strict=False)
            command = [*program, str(control.fileno()), *arguments]
            child = subprocess.Popen(command, pass_fds=[control.fileno()], start_new_session=True, **options)
        self._watch(child.pid, child.wait)

    def fork(self, run: Callable[[], object], *, cwd: str, env: Mapping[str, str]) -> None:
        """Run a function under the supervisor, in a copy of this process."""
        with self._starting(piped=True) as (control, ends):
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                pid = os.fork()
            if not pid:
                try:
                    os.setsid()
                    self.control.close()
                    for number, end in enumerate(ends):
                        os.dup2(end, number)
                        os.close(end)
                    sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False)
                    os.environ.clear()
                    os.environ.update(env)
                    os.chdir(cwd)
                    supervisor.supervise(control, run)
                finally:
                    os._exit(1)
        self._watch(pid, lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

    def _watch(self, pid: int, wait: Callable[[], int]) -> None:
        def watch() -> None:
            self.code = wait()

        self._pid, self._watcher = pid, threading.Thread(target=watch, daemon=True)
        self._watcher.start()

    def close(self) -> None:
        # A fork of this process may hold the socket too, so closing is not enough.
        with suppress(OSError), self.control:
            self.control.shutdown(socket.SHUT_RDWR)
        self._watcher.join(GRACE_SECONDS)
        if self.code is None or self.code < 0:
            with suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)
            self._watcher.join(GRACE_SECONDS)
        self._close_streams()

    def _close_streams(self) -> None:
        while self.streams:
            os.close(self.streams.pop())
