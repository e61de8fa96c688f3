"""asyncio's child processes, and so anyio's and MCP's. The program's protocol is driven from the effect."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from signal import SIGKILL, SIGTERM
from typing import Any

from retape.engine import port
from retape.engine.port import END, Answer, Port
from retape.seams.patching import patch
from retape.seams.process import terminals
from retape.seams.process.relay import Relay
from retape.seams.process.spawning import PIPE, Child, passes_through, spawning_lane

Real = Callable[..., Any]

_CHANNELS = ("stdin", "stdout", "stderr")
_FITS_IN_PIPE = 65536


class _Collector(asyncio.SubprocessProtocol):
    """Takes what the real process gives, for the effect to fetch."""

    def __init__(self) -> None:
        self._taken: dict[str, deque[bytes]] = {name: deque() for name in (*_CHANNELS, "exit")}
        self._waiting: dict[str, asyncio.Future[None]] = {}
        self._full = self.broken = False

    async def drained(self) -> Answer:
        """Wait until the child has taken most of what was written to it, or cannot."""
        while self._full:
            await self.next("stdin")
        return Answer("chunk", {"broken": True} if self.broken else {})

    def pause_writing(self) -> None:
        self._full = True

    def resume_writing(self) -> None:
        self._full = False
        self._take("stdin", b"")

    async def next(self, channel: str) -> bytes:
        # Not an asyncio.Queue, whose abandoned reader complains if the loop has closed by the time it is collected.
        if not self._taken[channel]:
            self._waiting[channel] = asyncio.get_running_loop().create_future()
            await self._waiting[channel]
        return self._taken[channel].popleft()

    def _take(self, channel: str, data: bytes) -> None:
        self._taken[channel].append(data)
        if (waiting := self._waiting.pop(channel, None)) is not None and not waiting.done():
            waiting.set_result(None)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._take(_CHANNELS[fd], data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 0:
            self._full, self.broken = False, self.broken or exc is not None
        self._take(_CHANNELS[fd], b"")

    def process_exited(self) -> None:
        self._take("exit", b"")


class _Pipe(asyncio.Transport):
    def __init__(self, process: "_Process", fd: int) -> None:
        super().__init__()
        self._process = process
        self._fd = fd
        self._closed = False

    def _real(self) -> Any:
        return self._process.real and self._process.real.get_pipe_transport(self._fd)

    def write(self, data: Any) -> None:
        if data and not self._closed:
            size, data = len(data), self._process.child.write(bytes(data))
            if real := self._real():
                with port.unrecorded():
                    real.write(data)
                self._process.collector.broken |= real.is_closing()
            if size > _FITS_IN_PIPE:
                self._process.hold_back_writer()

    def close(self, error: Exception | None = None) -> None:
        if not self._closed:
            self._closed = True
            if real := self._real():
                with port.unrecorded():
                    real.close()
            self._process.lose_pipe(self._fd, error)

    write_eof = abort = close

    def is_closing(self) -> bool:
        return self._closed

    def can_write_eof(self) -> bool:
        return True

    def get_write_buffer_size(self) -> int:
        return 0

    def pause_reading(self) -> None:
        """The session holds all of the output anyway."""

    resume_reading = pause_reading


class _Handle:
    """What `get_extra_info("subprocess")` gives in place of a Popen."""

    def __init__(self, process: "_Process") -> None:
        self._process, self._waited = process, None
        self.send_signal, self.terminate, self.kill = process.send_signal, process.terminate, process.kill

    @property
    def pid(self) -> int:
        return self._process.get_pid()

    def poll(self) -> int | None:
        return self._process.child.returncode if self._waited is None else self._waited

    returncode = property(poll)

    def wait(self, timeout: float | None = None) -> int | None:
        def really() -> Answer:
            return Answer("chunk", {"returncode": self._process.real.get_extra_info("subprocess").wait(timeout)})

        if self.poll() is None:
            self._waited = self._process.child.receive(really, "wait").payload["returncode"]
        return self.poll()


class _Process(asyncio.SubprocessTransport):
    def __init__(self, child: Child, protocol: Any, options: dict[str, Any]) -> None:
        super().__init__({"subprocess": _Handle(self)})
        self.child = child
        self.real: Any = None
        self.relay: Relay | None = None
        self.collector = _Collector()
        self._loop = asyncio.get_running_loop()
        self._protocol = protocol
        self._pid = 0
        self._closed = False
        self._pipes = {fd: _Pipe(self, fd) for fd, name in enumerate(_CHANNELS) if options.get(name, PIPE) == PIPE}
        self._open = set(self._pipes)
        self._pending: dict[str, Any] = {}
        self._with_reader: set[str] = set()
        self._waiters: list[asyncio.Future[int]] = []

    def start(self, pid: int) -> None:
        self._pid = pid
        self._protocol.connection_made(self)
        for channel in (*(_CHANNELS[fd] for fd in self._pipes if fd), "exit"):
            self._pull(channel)
            if isinstance(reader := getattr(self._protocol, channel, None), asyncio.StreamReader):
                self._with_reader.add(channel)
                vars(reader)["_maybe_resume_transport"] = partial(self._was_read, channel, vars(reader)["_buffer"])

    def _was_read(self, channel: str, unread: bytearray) -> None:
        """A StreamReader calls this after each read. It has nothing to resume here."""
        self.child.reads(channel).read_up_to(len(unread), by_tool=self.child.is_bypassed)

    def hold_back_writer(self) -> None:
        """After a large write, `drain` waits for the child to read it, and fails if the child ends first."""
        if "drain" not in self._pending and not self.child.is_bypassed and self.child.lane.manifest.format_version > 1:
            self._protocol.pause_writing()
            self._pull("drain")

    def _pull(self, channel: str) -> None:
        async def fetch() -> Answer:
            if channel == "drain":
                return await self.collector.drained()
            data = await self.collector.next(channel)
            if channel != "exit":
                return Answer("chunk", data=data)
            if self.relay is not None:
                self.relay.drain()
            return self.child.exited(self.real.get_returncode())

        self._pending[channel] = self.child.effect.pull(fetch, channel)
        self._pending[channel].add_done_callback(partial(self._answered, channel))

    def _answered(self, channel: str, pending: asyncio.Future[Answer]) -> None:
        del self._pending[channel]
        # If the run has stopped, what waits for the process must not wait for ever.
        failed = pending.cancelled() or pending.exception() is not None
        answer = Answer(END, {"returncode": -SIGKILL}) if failed else pending.result()
        if channel == "exit":
            returncode = self.child.ended(answer)
            self._pull(channel) if returncode is None else self._exited(returncode)
            return
        if channel == "drain":
            if answer.payload.get("broken"):
                self._pipes[0].close(BrokenPipeError())
            elif 0 in self._open:
                self._protocol.resume_writing()
            if self.child.returncode is not None:
                self._pipes[0].close()
            return
        fd = _CHANNELS.index(channel)
        if fd in self._open and (data := self.child.output(channel, answer)):
            self._protocol.pipe_data_received(fd, data)
            if channel not in self._with_reader:
                self.child.reads(channel).read_up_to(0)
        if fd in self._open and answer.data and "eof" not in answer.payload:
            self._pull(channel)
        else:
            self._pipes[fd].close()

    def _exited(self, returncode: int) -> None:
        self.child.returncode = returncode
        self._protocol.process_exited()
        if 0 in self._pipes and "drain" not in self._pending:
            self._pipes[0].close()
        self._finish_if_over()
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(returncode)

    def lose_pipe(self, fd: int, error: Exception | None) -> None:
        if pending := self._pending.get(_CHANNELS[fd] if fd else "drain"):
            pending.abandon()
        self._open.discard(fd)
        if not self._loop.is_closed():
            self._loop.call_soon(self._protocol.pipe_connection_lost, fd, error)
            self._finish_if_over()

    def _finish_if_over(self) -> None:
        if self.child.returncode is not None and not self._open:
            self._open = {-1}
            self._loop.call_soon(self._protocol.connection_lost, None)

    async def _wait(self) -> int:
        if self.child.returncode is not None:
            return self.child.returncode
        self._waiters.append(waiter := self._loop.create_future())
        returncode: int = await waiter
        return returncode

    def get_pid(self) -> int:
        return self._pid

    def get_returncode(self) -> int | None:
        return self.child.returncode

    def get_pipe_transport(self, fd: int) -> Any:
        return self._pipes.get(fd)

    def get_protocol(self) -> Any:
        return self._protocol

    def send_signal(self, signal: int) -> None:
        if self.child.returncode is not None:
            raise ProcessLookupError

        def really() -> None:
            # It may have ended already, though the program has not yet been told.
            with suppress(ProcessLookupError):
                self.real.send_signal(signal)

        self.child.signal(signal, really)

    def terminate(self) -> None:
        self.send_signal(SIGTERM)

    def kill(self) -> None:
        self.send_signal(SIGKILL)

    def is_closing(self) -> bool:
        return self._closed

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            for pipe in self._pipes.values():
                pipe.close()
            # The garbage collector may be the caller, so this is no part of the session.
            with port.unrecorded():
                if (handle := self.get_extra_info("subprocess")).poll() is None:
                    handle.kill()
                if self.real is not None:
                    self.real.close()


async def _spawn(shell: bool, real: Real, loop: Any, factory: Real, *words: Any, **options: Any) -> Any:
    lane: Port | None = spawning_lane()
    command = words[0] if shell else words
    if lane is None:
        return await real(loop, factory, *words, **options)
    if passes_through(lane, command):
        transport, protocol = await lane.waits.aoutside(partial(real, loop, factory, *words, **options))
        lane.waits.expect(transport, lambda: transport.get_returncode() is None)
        return transport, protocol
    protocol = factory()
    process = _Process(Child(lane, command, options | {"shell": shell}), protocol, options)

    async def spawn() -> Answer:
        given, extra = lane.with_secrets((words, options))
        extra = extra | process.child.files.for_the_child()
        if extra.get("stdout", PIPE) is None and (relay := Relay.for_here()):
            process.relay, extra = relay, extra | {"stdout": relay.descriptor}
        try:
            process.real, _ = await real(loop, lambda: process.collector, *given, **extra)
        finally:
            if process.relay is not None:
                process.relay.start()
        return Answer("open", {"pid": process.real.get_pid()})

    process.start(process.child.opened(await process.child.effect.areceive(spawn)))
    terminals.adopt(process.child, options)
    return process, protocol


def install(loop: type) -> None:
    patch(loop, "subprocess_exec")(partial(_spawn, False))
    patch(loop, "subprocess_shell")(partial(_spawn, True))
