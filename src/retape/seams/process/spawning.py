"""What the seams for child processes share: the effect, its channels, and signals.

A process is one effect. It opens with its pid, and then has four channels: `stdout` and `stderr`, which end with an
empty chunk, `stdin`, which confirms writes, and `exit`. What the program writes and signals is sent, and compared.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

from retape.engine import port
from retape.engine.port import END, Answer, Port
from retape.engine.protocols.mcp import McpCalls
from retape.model import effects
from retape.model.frozen import from_bytes
from retape.seams.callers import is_housekeeping
from retape.seams.process import inputs
from retape.seams.process.variables import word
from retape.wire import mcp
from retape.wire.dialects.loose import decode

PIPE, STDOUT = -1, -2

_BLANK = (Answer("open", {"pid": 2**22 + 1}), *[Answer(END, {"returncode": 0, "eof": True})] * 8)
# These only ask what machine or commit they are running on.
_ASK_ABOUT_MACHINE = ("platform", "ctypes", "uuid", "distro", "sysconfig", "langsmith.env._git")
# By pid. A replayed pid may by now be a stranger's, so signals to it must never be sent.
_by_pid: "WeakValueDictionary[int, Child]" = WeakValueDictionary()


def spawning_lane() -> Port | None:
    """Libraries run `uname` or `git describe` once in a process, which a replay cannot count on."""
    if port.place() is not None and is_housekeeping(*_ASK_ABOUT_MACHINE):
        return None
    return port.acting()


def passes_through(lane: Port, command: Any) -> bool:
    words = word(command).split() if inputs.is_line(command) else [*map(word, command)]
    return bool(words) and lane.passes_through(os.path.basename(words[0]))


class Child:
    def __init__(self, lane: Port, command: Any, options: Mapping[str, Any]) -> None:
        """`options` are those of `subprocess.Popen`."""
        self.lane = lane
        self.effect = lane.start(effects.PROCESS, inputs.request(lane, command, options), _BLANK)
        self.returncode: int | None = None
        self._mcp = McpCalls(lane)
        self._sent, self._received = mcp.Lines(), mcp.Lines()

    def opened(self, answer: Answer) -> int:
        pid: int = answer.payload["pid"]
        _by_pid[pid] = self
        return pid

    def write(self, data: bytes) -> bytes:
        """Note a write to its standard input, and return what to really write."""
        # JSON, as MCP sends, is kept parsed: its keys can then come in any order, and a report can give a path.
        message = decode(data) if data.startswith(b"{") and data.endswith(b"}\n") and len(data) < 2**22 else None
        self.effect.send(from_bytes(data) if message is None or data.count(b"[") > 150 else {"body": message})
        self._mcp.sent(self._sent.feed(data))
        restored: bytes = self.lane.with_secrets(data) if self.effect.live else data
        return restored

    def signal(self, number: int, really: Callable[[], object]) -> None:
        self.effect.send({"signal": int(number)})
        if self.effect.live:
            with port.unrecorded():
                really()

    def output(self, channel: str, answer: Answer) -> bytes:
        if self._mcp and channel == "stdout" and answer.data:
            self._mcp.received(self._received.feed(answer.data))
        return answer.data or b""

    @staticmethod
    def exited(returncode: int | None) -> Answer:
        return Answer("chunk") if returncode is None else Answer(END, {"returncode": returncode})


def kill(real: Callable[[int, int], None], pid: int, number: int) -> None:
    child = _by_pid.get(abs(pid))
    if child is None or (child.effect.live and port.here() is None):
        return real(pid, number)
    if number == 0:
        # Asking whether it is still there.
        if child.returncode is not None:
            raise ProcessLookupError(3, "No such process")
        return None
    return child.signal(number, lambda: real(pid, number))


def group_of(real: Callable[[int], int], pid: int) -> int:
    child = _by_pid.get(pid)
    return pid if child is not None and not child.effect.live else real(pid)
