"""`subprocess` and `os.system`. A replay starts no process.

The program's Popen runs nothing itself. Its pipes and waits are parts of an effect, and when that is live a second,
hidden Popen serves them.
"""

import inspect
import io
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.engine.port import Answer, Port
from retape.seams.patching import patch
from retape.seams.process import format_1, terminals
from retape.seams.process.output_files import descriptor_of
from retape.seams.process.relay import Relay
from retape.seams.process.spawning import PIPE, Child, Children, passes_through, spawning_lane
from retape.seams.process.streams import READ_SIZE, Reader, Stream

Real = Callable[..., Any]

_STAND_IN = "_retape_stand_in"
_RELAY = "_retape_relay"
_TEXT_OPTIONS = ("text", "encoding", "errors", "universal_newlines")
# The private functions that really start a child. A replay cannot stand in for a program's own.
_EXECUTE_CHILD, _FORK_EXEC = vars(subprocess.Popen)["_execute_child"], getattr(subprocess, "_fork_exec", None)
_REMEDY = "Start the child inside a function marked @retape.tool."


class _StandIn:
    def __init__(self, lane: Port, popen: Any, real_init: Real, options: dict[str, Any]) -> None:
        self.hidden: Any = None
        self._pipes: dict[str, Stream] = {}
        self._input_sent = False
        self._collected: tuple[Any, Any] | None = None
        popen.stdin = popen.stdout = popen.stderr = popen.pid = popen.returncode = None
        popen._sigint_wait_secs = 0.25
        if not isinstance(options["args"], str | bytes | os.PathLike):
            options["args"] = list(options["args"])
        popen.args, popen.encoding, popen.errors = options["args"], options.get("encoding"), options.get("errors")
        popen.text_mode = any(options.get(name) for name in _TEXT_OPTIONS)
        if not isinstance(bufsize := options.get("bufsize"), int | None):
            raise TypeError("bufsize must be an integer")
        self.child = Child(lane, options["args"], options)
        binary = {name: value for name, value in options.items() if name not in _TEXT_OPTIONS} | {"bufsize": 0}

        def spawn() -> Answer:
            hidden = subprocess.Popen.__new__(subprocess.Popen)
            _spawn_relayed(real_init, hidden, lane.with_secrets(binary) | self.child.files.for_the_child())
            self.hidden = hidden
            return Answer("open", {"pid": hidden.pid})

        popen.pid = self.child.opened(self.child.effect.receive(spawn))
        for channel in ("stdin", "stdout", "stderr"):
            if options.get(channel) == PIPE:
                setattr(popen, channel, self._open(popen, channel, bufsize))
        terminals.adopt(self.child, options)
        if lane.manifest.format_version == 1:
            format_1.install()

    def _open(self, popen: Any, channel: str, bufsize: int | None) -> Any:
        stream: Any = self._pipes.setdefault(channel, Stream(self.child, channel, getattr(self.hidden, channel, None)))
        stream.by_lines = bufsize != 0 or popen.text_mode
        if bufsize != 0:
            buffered = io.BufferedWriter if channel == "stdin" else io.BufferedReader if popen.text_mode else Reader
            is_larger = (bufsize or 0) > READ_SIZE and self.child.lane.manifest.format_version > 1
            stream = buffered(stream, bufsize if bufsize and is_larger else READ_SIZE)
        if popen.text_mode:
            lines = channel == "stdin" and bufsize == 1
            stream = io.TextIOWrapper(stream, popen.encoding, popen.errors, line_buffering=lines, write_through=True)
        return stream

    def _ask(self, popen: Any, fetch: Callable[[], int | None]) -> Any:
        # Popen takes it for success if something else has collected the exit code.
        returncode = 0 if self.child.waited_for else self.child.ask(fetch)
        if popen.returncode is None:
            popen.returncode = returncode
        return returncode and popen.returncode

    def poll(self, popen: Any) -> Any:
        return self._ask(popen, lambda: self.hidden.poll())

    def wait(self, popen: Any, timeout: float | None = None) -> Any:
        while self._ask(popen, lambda: self.hidden.wait(timeout)) is None:
            pass
        return popen.returncode

    def send_signal(self, popen: Any, sig: int) -> None:
        if self.child.returncode is None:
            with suppress(ProcessLookupError):
                self.child.signal(sig, lambda: self.hidden.send_signal(sig))

    def communicate(self, popen: Any, input: Any = None, timeout: float | None = None) -> tuple[Any, Any]:
        data = None
        if popen.stdin is not None and not popen.stdin.closed and not self._input_sent:
            self._input_sent = True
            with suppress(BrokenPipeError):
                popen.stdin.flush()
            if input:
                data = self.child.write(
                    input.encode(popen.stdin.encoding, popen.stdin.errors) if popen.text_mode else bytes(input)
                )

        def collect() -> tuple[Any, Any]:
            if self._collected is None:
                for channel, pipe in self._pipes.items():
                    if pipe.closed:
                        setattr(self.hidden, channel, None)
                self._collected = self.hidden.communicate(data, timeout)
            return self._collected

        outputs = [self._pipes.get(channel) for channel in ("stdout", "stderr")]
        for index, pipe in enumerate(outputs):
            while pipe is not None and not pipe.closed and not pipe.at_end:
                pipe.fill(lambda index=index: Answer("chunk", {"eof": True}, collect()[index] or b"", last=True))  # type: ignore[misc]
        while self._ask(popen, lambda: collect() and self.hidden.returncode) is None:
            pass
        streams = (popen.stdout, popen.stderr)
        empty = "" if popen.text_mode else b""
        stdout, stderr = (stream and (empty if stream.closed else stream.read()) for stream in streams)
        for stream in (popen.stdin, *streams):
            if stream is not None:
                stream.close()
        return stdout, stderr


def _spawn_relayed(real: Real, popen: Any, options: dict[str, Any]) -> None:
    relay = Relay.for_here() if descriptor_of(options.get("stdout", 1) or 1) == 1 else None
    if relay is None:
        real(popen, **options)
        return
    try:
        real(popen, **options | {"stdout": relay.descriptor})
    finally:
        relay.start()
    vars(popen)[_RELAY] = relay


def _init(real: Real, popen: Any, *args: Any, **kwargs: Any) -> None:
    lane = spawning_lane()
    if lane is None and port.place() is None:
        real(popen, *args, **kwargs)
        return
    options = dict(inspect.signature(real).bind(popen, *args, **kwargs).arguments)
    del options["self"]
    if lane is None:
        with port.within(port.UNRECORDED if port.here() else port.place()):
            _spawn_relayed(real, popen, options)
        if port.here() is None and (owner := port.owner()) is not None:
            owner.local(Children).started_by_tools.add(popen.pid)
    elif passes_through(lane, options["args"]):
        lane.pass_through(partial(real, popen, **options))
        vars(popen)[_STAND_IN] = None
    elif type(popen)._execute_child is not _EXECUTE_CHILD and lane.manifest.format_version > 1:
        lane.refuse_on_replay("process", "started a child with its own Popen._execute_child", _REMEDY)
        with port.unrecorded():
            real(popen, **options)
    else:
        if getattr(subprocess, "_fork_exec", None) is not _FORK_EXEC:
            lane.hazard("process", "replaced subprocess._fork_exec", f"A replay does not call that. {_REMEDY}")
        vars(popen)[_STAND_IN] = _StandIn(lane, popen, real, options)


def _method(name: str, real: Real, popen: Any, *args: Any, **kwargs: Any) -> Any:
    state = vars(popen)
    if stand_in := state.get(_STAND_IN):
        return getattr(stand_in, name)(popen, *args, **kwargs)
    lane = port.here()
    if lane is not None and _STAND_IN in state:
        return lane.pass_through(partial(real, popen, *args, **kwargs))
    with port.within(port.UNRECORDED if lane else port.place()):
        result = real(popen, *args, **kwargs)
    if _RELAY in state and popen.returncode is not None:
        state[_RELAY].drain()
    return result


def _interrupted_wait(real: Real, popen: Any, timeout: float | None) -> Any:
    """Popen waits briefly for its child after Ctrl-C, by a private route."""
    return None if vars(popen).get(_STAND_IN) else real(popen, timeout)


def system(real: Real, command: Any) -> Any:
    if port.acting() is None and port.owner() is None:
        return real(command)
    code = subprocess.call(command, shell=True)
    return code << 8 if code >= 0 else -code


def install(module: ModuleType) -> None:
    # gevent and eventlet put classes of their own here, which work in other ways. Their children are hazards.
    if module.Popen.__module__.startswith(("gevent.", "eventlet.")):
        return
    patch(module.Popen, "__init__")(_init)
    for name in ("poll", "wait", "communicate", "send_signal"):
        patch(module.Popen, name)(partial(_method, name))
    patch(module.Popen, "_wait")(_interrupted_wait)
