"""A runtime's process, spoken to in JSON lines. No call waits past the turn's deadline, and closing kills it all."""

import os
import queue
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, NoReturn

from retape.drift import programs
from retape.launch import jail, supervisor
from retape.model.excerpt import one_line
from retape.wire.dialects.loose import Object, as_text, decode

_LONGEST_LINE = 2**26
_STDERR_KEPT = 2000
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 5.0
_MISSING = re.compile("No such file|No module named|Cannot find (?:module|package)|: not found")
# A fork made while another process is being started would keep that one's pipes open.
_STARTING = threading.Lock()


class TurnFailed(Exception):
    """The runtime reported that a turn failed, and can take another."""


class Lost(TurnFailed):
    """The runtime crashed or timed out, and has to be started again."""


class Stopped(Exception):
    """The whole run is being abandoned."""


class Process:
    def __init__(self, scratch: jail.Scratch, port: int, stop: threading.Event) -> None:
        self._scratch, self._port, self._stop = scratch, port, stop
        self._lines: queue.Queue[bytes] = queue.Queue(1000)
        self._outgoing: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._stderr = self._stray = b""
        self._listener: socket.socket | None = None
        self._closed = False
        self._code: int | None = None
        self.allow(0)

    def allow(self, seconds: float) -> None:
        self._allowed, self._deadline = seconds, time.monotonic() + seconds

    def _connect(self) -> socket.socket:
        """Returns the supervisor's end."""
        self._control, theirs = socket.socketpair()
        return theirs

    def spawn(self, command: Sequence[str], environ: Mapping[str, str], mounts: Sequence[str]) -> None:
        python, needed = programs.python()
        jailed, script = self._scratch.jailed, os.path.abspath(supervisor.__file__)
        words = self._scratch.jail([*needed, script, *mounts]) if jailed else []
        with _STARTING, self._connect() as theirs:
            words += [python, "-I", "-S", script, str(theirs.fileno()), str(self._port if jailed else 0), *command]
            child = subprocess.Popen(
                words,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self._scratch.root if jailed else self._scratch.workspace,
                env=environ,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        assert child.stdin and child.stdout and child.stderr
        self._attach(child.pid, child.wait, child.stdin, child.stdout, child.stderr)
        for descriptor in socket.recv_fds(self._control, 1, 1)[1] if jailed else ():
            self._listener = socket.socket(fileno=descriptor)
            threading.Thread(target=jail.bridge, args=(self._listener, self._port), daemon=True).start()

    def fork(self, run: Callable[[], object], environ: Mapping[str, str]) -> None:
        """Run a function in a copy of this process, which cannot be jailed."""
        with _STARTING, self._connect() as theirs:
            stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
            ends = (stdin[0], stdout[1], stderr[1])
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                pid = os.fork()
            if not pid:
                try:
                    self._become(run, environ, ends, theirs)
                finally:
                    os._exit(1)
            for end in ends:
                os.close(end)

        def wait() -> int:
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

        self._attach(pid, wait, os.fdopen(stdin[1], "wb"), os.fdopen(stdout[0], "rb"), os.fdopen(stderr[0], "rb"))

    def _become(
        self, run: Callable[[], object], environ: Mapping[str, str], ends: Sequence[int], control: socket.socket
    ) -> NoReturn:
        os.setsid()
        self._control.close()
        for number, end in enumerate(ends):
            os.dup2(end, number)
            os.close(end)
        sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False)
        os.environ.clear()
        os.environ.update(environ)
        os.chdir(self._scratch.workspace)
        supervisor.supervise(control, run)

    def _attach(
        self, pid: int, wait: Callable[[], int], stdin: IO[bytes], stdout: IO[bytes], stderr: IO[bytes]
    ) -> None:
        def write() -> None:
            with suppress(OSError), stdin:
                for line in iter(self._outgoing.get, b""):
                    stdin.write(line)
                    stdin.flush()

        def read() -> None:
            with stdout:
                while not self._closed:
                    line = stdout.readline(_LONGEST_LINE)
                    while not self._closed:
                        with suppress(queue.Full):
                            self._lines.put(line, timeout=_POLL_SECONDS)
                            break
                    if not line:
                        return

        def watch() -> None:
            with stderr:
                while data := os.read(stderr.fileno(), 2**16):
                    self._stderr = (self._stderr + data)[-_STDERR_KEPT:]
            self._code = wait()

        self._pid, self._watcher = pid, threading.Thread(target=watch, daemon=True)
        for thread in (self._watcher, *(threading.Thread(target=job, daemon=True) for job in (write, read))):
            thread.start()

    def send(self, message: Object) -> None:
        self._outgoing.put(as_text(message).encode() + b"\n")

    def receive(self) -> Object:
        """The next line that is a JSON object. Others are passed over, as a program's logging would be."""
        while not self._stop.is_set():
            if time.monotonic() > self._deadline:
                raise Lost(f"timed out after {self._allowed:g} s{self._last_words()}")
            try:
                line = self._lines.get(timeout=_POLL_SECONDS) if self._code is None else self._lines.get(timeout=1)
            except queue.Empty:
                if self._code is None:
                    continue
                line = b""
            if not line:
                self._watcher.join(_GRACE_SECONDS)
                how = "closed its output" if self._code is None else f"exited with code {self._code}"
                raise Lost(f"{how} before the turn ended{self._last_words()}")
            if isinstance(message := decode(line.removeprefix(b"\xef\xbb\xbf")), dict):
                return message
            self._stray = line.strip() or self._stray
        raise Stopped

    def _last_words(self) -> str:
        stray = one_line(self._stray.decode(errors="replace"))
        stderr = self._stderr.decode(errors="replace").strip()
        if self._scratch.jailed and _MISSING.search(stderr):
            stderr += "\nIf the jail hides a file that the runtime needs, show it with --mount PATH."
        return f"; it printed {stray!r}, which is no JSON object" * bool(stray) + f"; stderr: {stderr}" * bool(stderr)

    def close(self) -> None:
        self._closed = True
        self._outgoing.put(b"")
        for each in filter(None, (self._control, self._listener)):
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)
        self._watcher.join(_GRACE_SECONDS)
        if self._code is None:
            with suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)
            self._watcher.join(_GRACE_SECONDS)
