"""`subprocess` and `os.system`. A replay starts no process.

The program's Popen runs nothing itself. Its pipes and waits are parts of an effect, and when that is live a second,
hidden Popen serves them.
"""

import errno
import inspect
import io
import os
import select
import selectors
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from retape.engine import port
from retape.engine.port import END, Answer, Port
from retape.seams.patching import patch
from retape.seams.process.output_files import OutputFiles, descriptor_of
from retape.seams.process.relay import Relay
from retape.seams.process.spawning import PIPE, Child, passes_through, spawning_lane

Real = Callable[..., Any]

_STAND_IN = "_retape_stand_in"
_RELAY = "_retape_relay"
_READ_SIZE = 65536
_TEXT_OPTIONS = ("text", "encoding", "errors", "universal_newlines")

_by_descriptor: "WeakValueDictionary[int, _Pipe]" = WeakValueDictionary()


class _Pipe(io.RawIOBase):
    def __init__(self, stand_in: "_StandIn", channel: str) -> None:
        self._stand_in = stand_in
        self.child = stand_in.child
        self._channel = channel
        self._unread = bytearray()
        self._spare: int | None = None
        self.at_end = False

    @property
    def _real(self) -> Any:
        return getattr(self._stand_in.hidden, self._channel, None)

    def readable(self) -> bool:
        return self._channel != "stdin"

    def writable(self) -> bool:
        return self._channel == "stdin"

    def fileno(self) -> int:
        if self._real is None and self._spare is None:
            # A pipe that leads nowhere, for the program to name in `select` and `os.read`.
            self._spare, other = os.pipe()[:: -1 if self.writable() else 1]
            os.close(other)
        descriptor: int = self._real.fileno() if self._spare is None else self._spare
        _by_descriptor[descriptor] = self
        return descriptor

    def fill(self, fetch: Callable[[], Answer]) -> None:
        child = self._stand_in.child
        answer = child.effect.receive(fetch, self._channel)
        self._unread += child.output(self._channel, answer)
        self.at_end = not answer.data or "eof" in answer.payload

    def readinto(self, buffer: Any) -> int | None:
        if not self._unread and not self.at_end:
            try:
                self.fill(lambda: Answer("chunk", data=os.read(self._real.fileno(), _READ_SIZE)))
            except BlockingIOError:
                return None
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        del self._unread[:size]
        return size

    def write(self, data: Any) -> int:
        child, given = self._stand_in.child, bytes(data)
        unwritten = memoryview(child.write(given))

        def write() -> Answer:
            rest = unwritten
            while rest:
                rest = rest[self._real.write(rest) :]
            return Answer("chunk")

        child.effect.receive(write, "stdin")
        return len(given)

    def close(self) -> None:
        if not self.closed:
            super().close()
            for descriptor in [descriptor for descriptor, pipe in _by_descriptor.items() if pipe is self]:
                del _by_descriptor[descriptor]
            if self._spare is not None:
                os.close(self._spare)
            if self._real is not None:
                self._real.close()


class _StandIn:
    def __init__(self, lane: Port, popen: Any, real_init: Real, options: dict[str, Any]) -> None:
        self.hidden: Any = None
        self._pipes: dict[str, _Pipe] = {}
        self._input_sent = False
        self._collected: tuple[Any, Any] | None = None
        popen.stdin = popen.stdout = popen.stderr = popen.pid = popen.returncode = None
        popen._sigint_wait_secs = 0.25
        if not isinstance(options["args"], str | bytes | os.PathLike):
            options["args"] = list(options["args"])
        popen.args, popen.encoding, popen.errors = options["args"], options.get("encoding"), options.get("errors")
        popen.text_mode = any(options.get(name) for name in _TEXT_OPTIONS)
        self.child = Child(lane, options["args"], options)
        binary = {name: value for name, value in options.items() if name not in _TEXT_OPTIONS} | {"bufsize": 0}

        self._files = OutputFiles(options)

        def spawn() -> Answer:
            hidden = subprocess.Popen.__new__(subprocess.Popen)
            _spawn_relayed(real_init, hidden, lane.with_secrets(binary) | self._files.for_the_child())
            self.hidden = hidden
            return Answer("open", {"pid": hidden.pid})

        popen.pid = self.child.opened(self.child.effect.receive(spawn))
        for channel in ("stdin", "stdout", "stderr"):
            if options.get(channel) == PIPE:
                setattr(popen, channel, self._open(popen, channel, options.get("bufsize", -1)))

    def _open(self, popen: Any, channel: str, bufsize: int | None) -> Any:
        stream: Any = self._pipes.setdefault(channel, _Pipe(self, channel))
        if bufsize != 0:
            stream = (io.BufferedWriter if channel == "stdin" else io.BufferedReader)(stream, _READ_SIZE)
        if popen.text_mode:
            lines = channel == "stdin" and bufsize == 1
            stream = io.TextIOWrapper(stream, popen.encoding, popen.errors, line_buffering=lines, write_through=True)
        return stream

    def _ask(self, popen: Any, fetch: Callable[[], int | None]) -> None:
        def ended() -> Answer:
            answer = Child.exited(fetch())
            return answer._replace(payload=answer.payload | self._files.written()) if answer.step == END else answer

        answer = self.child.effect.receive(ended, "exit")
        if answer.step == END and "returncode" in answer.payload:
            popen.returncode = self.child.returncode = answer.payload["returncode"]
            self._files.finish(answer.payload, live=self.child.effect.live)

    def poll(self, popen: Any) -> Any:
        if popen.returncode is None:
            self._ask(popen, lambda: self.hidden.poll())
        return popen.returncode

    def wait(self, popen: Any, timeout: float | None = None) -> Any:
        while popen.returncode is None:
            self._ask(popen, lambda: self.hidden.wait(timeout))
        return popen.returncode

    def send_signal(self, popen: Any, sig: int) -> None:
        if popen.returncode is None:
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
        while popen.returncode is None:
            self._ask(popen, lambda: collect() and self.hidden.returncode)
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
    elif passes_through(lane, options["args"]):
        lane.pass_through(partial(real, popen, **options))
        vars(popen)[_STAND_IN] = None
    else:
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


def _read(real: Real, descriptor: int, size: int) -> Any:
    pipe = _by_descriptor.get(descriptor)
    data = real(descriptor, size) if pipe is None or port.here() is None else pipe.read(size)
    if data is None:
        raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    return data


def _ready(watched: list[Any], really: Callable[[], list[Any]]) -> list[Any] | None:
    """If a child's pipe is being watched, what is ready is part of that child's effect. It has to be JSON data."""
    if not _by_descriptor or port.here() is None:
        return None
    for thing in watched:
        if pipe := _by_descriptor.get(thing if isinstance(thing, int) else thing.fileno()):
            answer = pipe.child.effect.receive(lambda: Answer("chunk", {"ready": really()}), "select")
            return list(answer.payload.get("ready", ()))
    return None


def _select(real: Real, *args: Any) -> Any:
    lists = [list(things) for things in args[:3]]

    def really() -> list[Any]:
        return [
            [things.index(one) for one in found] for things, found in zip(lists, real(*lists, *args[3:]), strict=True)
        ]

    # Asking a pipe for its descriptor is what makes it known.
    descriptors = [thing if isinstance(thing, int) else thing.fileno() for things in lists for thing in things]
    ready = _ready(descriptors, really)
    if ready is None:
        return real(*lists, *args[3:])
    return tuple([things[index] for index in found] for things, found in zip(lists, ready, strict=False))


def _select_keys(real: Real, selector: Any, timeout: float | None = None) -> Any:
    keys = list((selector.get_map() or {}).values()) if _by_descriptor else []
    ready = _ready(
        [key.fd for key in keys], lambda: [[keys.index(key), int(mask)] for key, mask in real(selector, timeout)]
    )
    return real(selector, timeout) if ready is None else [(keys[index], mask) for index, mask in ready]


def _write(real: Real, descriptor: int, data: Any) -> Any:
    pipe = _by_descriptor.get(descriptor)
    return real(descriptor, data) if pipe is None or port.here() is None else pipe.write(data)


def system(real: Real, command: Any) -> Any:
    if port.acting() is None and port.owner() is None:
        return real(command)
    code = subprocess.call(command, shell=True)
    return code << 8 if code >= 0 else -code


def install(module: ModuleType) -> None:
    patch(module.Popen, "__init__")(_init)
    for name in ("poll", "wait", "communicate", "send_signal"):
        patch(module.Popen, name)(partial(_method, name))
    patch(module.Popen, "_wait")(_interrupted_wait)
    patch(select, "select", in_lanes=True)(_select)
    patch(selectors.DefaultSelector, "select", in_lanes=True)(_select_keys)
    patch(os, "read")(_read)
    patch(os, "write")(_write)
