"""What the seams for child processes share: the effect and its channels.

A process is one effect. It opens with its pid, and then has these channels: `stdout` and `stderr`, which end with an
empty chunk, `stdin` and `drain`, which confirm writes, `wait` and `exit`. What the program writes and signals is sent,
and compared. What a tool does to the child bypasses the effect, since a replay runs no tool.
"""

import errno
import os
from collections.abc import Callable, Mapping
from signal import SIGKILL
from typing import Any
from weakref import WeakValueDictionary

from retape.engine import port
from retape.engine.port import END, Answer, Local, Port
from retape.engine.protocols.mcp import McpCalls
from retape.model import effects
from retape.model.errors import RetapeError
from retape.model.frozen import from_bytes
from retape.seams.callers import is_housekeeping
from retape.seams.process import inputs
from retape.seams.process.output_files import OutputFiles
from retape.seams.process.tool_reads import ToolReads
from retape.seams.process.variables import word
from retape.wire import mcp
from retape.wire.dialects.loose import decode

PIPE = -1

_BLANK = (Answer("open", {"pid": 2**22 + 1}), *[Answer(END, {"returncode": 0, "eof": True})] * 8)
# These only ask what machine or commit they are running on.
_ASK_ABOUT_MACHINE = ("platform", "ctypes", "uuid", "distro", "sysconfig", "langsmith.env._git")
# By pid, for as long as the program keeps them, which may be longer than their run lasts.
_replayed: "WeakValueDictionary[int, Child]" = WeakValueDictionary()


class Children(Local):
    def __init__(self, main: Port) -> None:
        super().__init__(main)
        self.by_pid: dict[int, Child] = {}
        self.started_by_tools: set[int] = set()


def child_with(pid: int) -> "Child | None":
    lane = port.owner()
    return _replayed.get(pid) if lane is None else lane.local(Children).by_pid.get(pid)


def spawning_lane() -> Port | None:
    """Libraries run `uname` or `git describe` once in a process, which a replay cannot count on.

    Nor can a block count on a library's import. The command can, since it sees every import.
    """
    if port.place() is not None:
        sees_imports = bool(port.everywhere) and port.everywhere[0].manifest.format_version > 1  # type: ignore[attr-defined]
        if is_housekeeping(*_ASK_ABOUT_MACHINE, imports=not sees_imports):
            return None
    return port.acting()


def passes_through(lane: Port, command: Any) -> bool:
    words = word(command).split() if inputs.is_line(command) else [*map(word, command)]
    return bool(words) and lane.passes_through(os.path.basename(words[0]))


def attempt(call: Callable[[], object]) -> int:
    """The number of the error that the call gives, or zero."""
    try:
        with port.unrecorded():
            call()
    except OSError as error:
        return error.errno or errno.ESRCH
    return 0


def fail(number: int) -> None:
    if number:
        raise OSError(number, os.strerror(number))


class Child:
    def __init__(self, lane: Port, command: Any, options: Mapping[str, Any]) -> None:
        """`options` are those of `subprocess.Popen`."""
        self.lane, self.name = lane, lane.count("process")
        self.files = OutputFiles(options)
        self.effect = lane.start(effects.PROCESS, inputs.request(lane, command, options), _BLANK)
        self.pid = 0
        # As the effect has given it. The program has `waited_for` it if it used `os.waitpid`.
        self.returncode: int | None = None
        self.waited_for = False
        self._mcp = McpCalls(lane)
        self._sent, self._received = mcp.Lines(), mcp.Lines()
        self._reads: dict[str, ToolReads] = {}

    def opened(self, answer: Answer) -> int:
        self.pid = int(answer.payload["pid"])
        self.lane.local(Children).by_pid[self.pid] = self
        if not self.effect.live:
            _replayed[self.pid] = self
        return self.pid

    @property
    def is_bypassed(self) -> bool:
        """Whether the calling code is inside a tool, or the run is over."""
        return type(port.place()) is port.Unrecorded or self.lane.status.closed

    def receive(self, fetch: Callable[[], Answer], channel: str) -> Answer:
        if not self.is_bypassed:
            return self.effect.receive(fetch, channel)
        if self.effect.live:
            with port.within(self.effect.inside):
                return fetch()
        self._check_not_needed()
        return Answer(END, {"returncode": -SIGKILL})

    def _check_not_needed(self) -> None:
        """A replayed child that outlives its run counts as killed. A fork's tool would need a real one."""
        if not self.lane.status.closed:
            problem = "A tool uses a child process that was only replayed. Fork from before that child is started."
            self.lane.warn(problem)
            raise RetapeError(problem)

    def write(self, data: bytes) -> bytes:
        """Note a write to its standard input, and return what to really write."""
        if not self.is_bypassed:
            # JSON, as MCP sends, is kept parsed: its keys can then come in any order, and a report can give a path.
            message = decode(data) if data.startswith(b"{") and data.endswith(b"}\n") and len(data) < 2**22 else None
            self.effect.send(from_bytes(data) if message is None or data.count(b"[") > 150 else {"body": message})
            self._mcp.sent(self._sent.feed(data))
        elif not self.effect.live:
            self._check_not_needed()
        return self.lane.with_secrets(data) if self.effect.live and not self.lane.status.closed else data

    def signal(self, number: int, really: Callable[[], object]) -> None:
        """Signal 0 only asks whether the process is there."""

        def outcome() -> int:
            if self.effect.live:
                return attempt(really)
            is_over = self.returncode is not None or self.lane.status.closed
            return errno.ESRCH if is_over and number == 0 else 0

        if self.is_bypassed:
            return fail(outcome())
        if number:
            self.effect.send({"signal": int(number)})
        return fail((port.here() or self.lane).read("signal", outcome))

    def output(self, channel: str, answer: Answer) -> bytes:
        """What the program gets of an answer. A replay leaves out what a tool read."""
        data = answer.data or b""
        if not data or self.is_bypassed:
            return data
        if self._mcp and channel == "stdout":
            self._mcp.received(self._received.feed(data))
        return self.reads(channel).arrived(data, live=self.effect.live)

    def reads(self, channel: str) -> ToolReads:
        if channel not in self._reads:
            self._reads[channel] = ToolReads(self.lane, f"{self.name} {channel}")
        return self._reads[channel]

    def exited(self, returncode: int | None) -> Answer:
        return Answer("chunk") if returncode is None else Answer(END, {"returncode": returncode} | self.files.written())

    def ended(self, answer: Answer) -> int | None:
        """Take an answer on the channel `exit`, and return its code if it has one."""
        returncode: int | None = answer.payload.get("returncode")
        if returncode is not None and not self.is_bypassed:
            self.returncode = returncode
            self.files.finish(answer.payload, live=self.effect.live)
        return returncode

    def ask(self, fetch: Callable[[], int | None]) -> int | None:
        """Its exit code, if it has ended."""
        if self.returncode is not None:
            return self.returncode
        return self.ended(self.receive(lambda: self.exited(fetch()), "exit"))
