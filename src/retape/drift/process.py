"""A runtime's process, spoken to in JSON lines. No call waits past the turn's deadline, and closing kills it all."""

import os
import re
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from retape.drift import programs
from retape.launch import jail, supervisor
from retape.launch.supervised import Supervised
from retape.model.excerpt import one_line
from retape.server.loopback import LoopbackServer
from retape.wire.dialects.loose import Object, as_text, decode

_LONGEST_LINE = 2**26
_STDERR_KEPT = 2000
_POLL_SECONDS = 0.1
# How long a runtime that has closed its output may take to end and say why.
_ENDING_SECONDS = 5.0
_MISSING = re.compile("No such file|No module named|Cannot find (?:module|package)|: not found")


class TurnFailed(Exception):
    """The runtime reported that a turn failed, and can take another."""


class Lost(TurnFailed):
    """The runtime crashed or timed out, and has to be started again."""


class Stopped(Exception):
    """The whole run is being abandoned."""


class Process(Supervised):
    """`provider` is the server that the runtime calls."""

    def __init__(self, scratch: jail.Scratch, provider: LoopbackServer, stop: threading.Event) -> None:
        super().__init__()
        self._scratch, self._provider, self._stop = scratch, provider, stop
        self._lines: deque[bytes] = deque()
        self._outgoing, self._line = bytearray(), bytearray()
        self._stderr = self._stray = b""
        self._ended_streams: set[int] = set()
        self._inside_jail = ExitStack()
        self.allow(0)

    def allow(self, seconds: float) -> None:
        self._allowed, self._deadline = seconds, time.monotonic() + seconds

    def start(self, command: Sequence[str], environ: Mapping[str, str], mounts: Sequence[str]) -> None:
        (python, needed), scratch = programs.python(), self._scratch
        words = scratch.jail([*needed, supervisor.PACKAGE, *mounts]) if scratch.jailed else []
        port, folder = (self._provider.port, scratch.root) if scratch.jailed else (0, scratch.workspace)
        self.spawn([*words, *supervisor.program(python)], [str(port), *command], piped=True, cwd=folder, env=environ)
        for descriptor in socket.recv_fds(self.control, 1, 1)[1] if port else ():
            listener = socket.socket(fileno=descriptor)
            self._inside_jail.enter_context(LoopbackServer(self._provider.app, listener=listener))

    def send(self, message: Object) -> None:
        self._outgoing += as_text(message).encode() + b"\n"

    def receive(self) -> Object:
        """The next line that is a JSON object. Others are passed over, as a program's logging would be."""
        while not self._stop.is_set():
            if time.monotonic() > self._deadline:
                raise Lost(f"timed out after {self._allowed:g} s{self._last_words()}")
            if self._lines:
                line = self._lines.popleft()
                if isinstance(message := decode(line.removeprefix(b"\xef\xbb\xbf")), dict):
                    return message
                self._stray = line.strip() or self._stray
            elif self.streams[1] in self._ended_streams or not self._exchange():
                deadline = time.monotonic() + _ENDING_SECONDS
                while self._exchange() and time.monotonic() < deadline:
                    pass
                how = "closed its output" if self.code is None else f"exited with code {self.code}"
                raise Lost(f"{how} before the turn ended{self._last_words()}")
        raise Stopped

    def _exchange(self) -> bool:
        """Write and read what the pipes allow. Returns False once the runtime has ended and they hold no more."""
        (stdin, stdout, stderr), running, pipes = self.streams, self.code is None, select.poll()
        for stream in {stdout, stderr} - self._ended_streams:
            pipes.register(stream, select.POLLIN)
        if self._outgoing:
            pipes.register(stdin, select.POLLOUT)
        for stream, _ in (ready := pipes.poll(1000 * _POLL_SECONDS)):
            if stream == stdin:
                try:
                    del self._outgoing[: os.write(stdin, self._outgoing[: select.PIPE_BUF])]
                except BrokenPipeError:
                    self._outgoing.clear()
                continue
            if not (data := os.read(stream, 2**16)):
                self._ended_streams.add(stream)
            if stream == stderr:
                self._stderr = (self._stderr + data)[-_STDERR_KEPT:]
                continue
            self._line += data
            if b"\n" in data:
                *lines, self._line = self._line.split(b"\n")
                self._lines += map(bytes, lines)
            elif not data or len(self._line) > _LONGEST_LINE:
                self._lines.append(bytes(self._line))
                self._line.clear()
        return running or bool(ready)

    def _last_words(self) -> str:
        stray = one_line(self._stray.decode(errors="replace"))
        stderr = self._stderr.decode(errors="replace").strip()
        if self._scratch.jailed and _MISSING.search(stderr):
            stderr += "\nIf the jail hides a file that the runtime needs, show it with --mount PATH."
        return f"; it printed {stray!r}, which is no JSON object" * bool(stray) + f"; stderr: {stderr}" * bool(stderr)

    def close(self) -> None:
        with self._inside_jail:
            super().close()
