"""Standard input, whose reads are effects, and standard output, which is recorded as it is written."""

import builtins
import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from retape.engine import port
from retape.engine.port import END, Answer, Effect, Port, Unrecorded
from retape.model import effects, values
from retape.model.patterns import deferred
from retape.seams import descriptors
from retape.seams.callers import site
from retape.seams.patching import patch, when_imported

Real = Callable[..., Any]

_ASKS_FOR_A_SECRET = deferred(r"(?i)(?:api[ _-]?key|password|passphrase|access token)\W{0,4}$")


def _read(lane: Port, name: str, read: Callable[[], Any], *, secret: bool = False) -> Any:
    def fetch() -> Answer:
        # Not this effect's output: a prompt is the program's own, and an echo is the terminal's.
        with port.unrecorded():
            value = read()
        if secret and lane.redactor.enabled:
            lane.redactor.learn("password", value)
        kept = lane.redactor.hide("password", value) if secret and lane.redactor.enabled else value
        return Answer(END, {"value": values.dump(kept)[0]}, value=[value])

    answer = lane.start(effects.INPUT, {"name": name}, (Answer(END, {"value": ""}),)).receive(fetch)
    return answer.value[0] if answer.value else values.load(answer.payload["value"])


class _Input:
    """Stands in for `sys.stdin`, or for its buffer."""

    def __init__(self, real: Any) -> None:
        vars(self)["_real"] = real

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._real.__class__

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._real, name)
        if name in ("buffer", "raw"):
            return vars(self).setdefault(name, _Input(found))
        return partial(self._call, name) if name in ("read", "read1", "readline", "readlines") else found

    def _call(self, name: str, *args: Any) -> Any:
        lane, read = port.acting(), partial(getattr(self._real, name), *args)
        return read() if lane is None else _read(lane, name, read)

    def readinto(self, buffer: Any) -> int:
        data = self._call("read1" if hasattr(self._real, "read1") else "read", len(buffer))
        buffer[: len(data)] = data
        return len(data)

    readinto1 = readinto

    def isatty(self) -> Any:
        at = site()
        return self._real.isatty() if at is None else at.read("isatty", self._real.isatty)

    def __iter__(self) -> "_Input":
        return self

    def __next__(self) -> Any:
        if line := self._call("readline"):
            return line
        raise StopIteration

    def __enter__(self) -> "_Input":
        return self

    def __exit__(self, *_: object) -> None:
        self._real.close()


def _input(real: Real, prompt: object = "") -> Any:
    lane = port.acting()
    # A program that has put something else in place of sys.stdin is reading its own data.
    if lane is None or type(sys.stdin) is not _Input:
        return real(prompt)
    text, asked = str(prompt), []
    # On a terminal, readline has to draw the prompt itself to redraw the line.
    editing = not lane.replaying and vars(sys.stdin)["_real"].isatty() and sys.stdout.isatty()
    if editing:
        lane.printed(text.encode(errors="replace"))
    else:
        print(text, end="", flush=True)

    def ask() -> Any:
        asked.append(True)
        return real(text if editing else "")

    secret = _ASKS_FOR_A_SECRET.search(text) is not None
    line = _read(lane, "input", ask, secret=secret)
    if not asked and sys.stdout.isatty():
        with port.unrecorded():
            print(line)
    return line


def _getpass(real: Real, *args: Any, **kwargs: Any) -> Any:
    lane = port.acting()
    return (
        real(*args, **kwargs) if lane is None else _read(lane, "getpass", partial(real, *args, **kwargs), secret=True)
    )


def _write(real: Real, data: Any) -> Any:
    where, lane = port.place(), port.owner()
    if lane is not None and data:
        content = data.encode(errors="replace") if isinstance(data, str) else bytes(data)
        lane.printed(content, where.seq if isinstance(where, Unrecorded) else None)
    return real(data)


def _write_redirected(real: Real, text: Any) -> Any:
    where = port.place()
    if isinstance(where, Unrecorded) and where.seq is not None and isinstance(text, str):
        where.redirected.append(text)
    return real(text)


def watch_redirection() -> None:
    """Before a tool runs: if the program has put its own stream in `sys.stdout`, note what the tool writes there."""
    stdout: Any = sys.stdout
    with suppress(AttributeError, TypeError):
        hooks = (
            getattr(vars(stream).get("write"), "func", None) for stream in (stdout, getattr(stdout, "buffer", stdout))
        )
        # A stream that only passes text on to the real one, as Rich's does, is seen there already.
        if not any(hooks) and isinstance(stdout, io.StringIO | io.TextIOWrapper):
            vars(stdout)["write"] = partial(_write_redirected, stdout.write)


def reads_descriptor(descriptor: object) -> None:
    """Refuse a read of standard input that no stand-in sees."""
    if descriptor == 0 and (lane := port.here()) is not None:
        remedy = "Use sys.stdin or os.read, or read it in a tool."
        lane.refuse_on_replay("file", "read standard input by its descriptor", remedy)


class _Descriptor:
    """Stands in for descriptor 0, which prompt_toolkit waits for and reads."""

    name = "standard input"

    def serves(self, descriptor: int) -> bool:
        return port.here() is not None

    def waits_on(self, *, writing: bool) -> int:
        return 0

    def take(self, size: int) -> bytes | None:
        lane = port.here()
        if lane is not None and lane.manifest.format_version > 1:
            with suppress(BlockingIOError):
                return _read(lane, "os.read", lambda: os.read(0, size)) or b""
            return None
        reads_descriptor(0)
        with port.unrecorded():
            return os.read(0, size)

    def give(self, data: bytes) -> int:
        return os.write(0, data)

    def effect_for_wait(self, lane: Port) -> tuple[Effect, str]:
        return lane.start(effects.INPUT, {"name": "wait"}), ""


_DESCRIPTOR = _Descriptor()


def write_directly(data: bytes) -> None:
    """As a child process would: to the descriptor, past Python's buffer."""
    with suppress(OSError), open(1, "wb", closefd=False) as output:
        output.write(data)


def attach(main: Port) -> None:
    """Streams are swapped by test runners and notebooks, so each run hooks the ones that it finds."""
    if sys.stdin is not None and type(sys.stdin) is not _Input:
        sys.stdin = _Input(sys.stdin)
    stdout: Any = sys.stdout
    target = getattr(stdout, "buffer", stdout)
    with suppress(AttributeError, TypeError, ValueError, OSError):
        if getattr(vars(target).get("write"), "func", None) is not _write:
            target.write = partial(_write, target.write)
        # Text has to reach the buffer in the context that wrote it.
        if target is not stdout:
            stdout.reconfigure(write_through=True)

    def echo(data: bytes, direct: bool) -> None:
        if direct:
            write_directly(data)
        elif target is stdout:
            stdout.write(data.decode(errors="replace"))
        else:
            target.write(data)
            if stdout.line_buffering:
                target.flush()

    main.print_with(echo)


def install() -> None:
    patch(builtins, "input")(_input)
    descriptors.install()
    descriptors.known[0] = _DESCRIPTOR
    when_imported("getpass", lambda module: patch(module, "getpass")(_getpass))
