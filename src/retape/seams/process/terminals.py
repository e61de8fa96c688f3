"""Terminals and pipes that the program opens itself and hands to a child, and the terminals of pexpect.

The end that the program keeps is real on replay too, so that it can be configured and closed, but it has a stand-in.
"""

import io
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.engine.port import Answer, Local, Port
from retape.seams import descriptors, pairs
from retape.seams.patching import patch
from retape.seams.process.output_files import descriptor_of
from retape.seams.process.spawning import Child, passes_through, spawning_lane
from retape.seams.process.streams import Stream

Real = Callable[..., Any]

_CHILD = "_retape_child"


class _OwnEnd(Stream):
    def __init__(self, child: Child, channel: str, descriptor: int) -> None:
        with port.unrecorded():
            super().__init__(child, channel, io.FileIO(descriptor, closefd=False))
        self._identity = pairs.identity(descriptor)
        child.lane.local(_OwnEnds).by_descriptor[self.fileno()] = self

    def serves(self, descriptor: int) -> bool:
        return super().serves(descriptor) and pairs.identity(descriptor) == self._identity


class _OwnEnds(Local):
    def __init__(self, main: Port) -> None:
        super().__init__(main)
        self.by_descriptor: dict[int, _OwnEnd] = {}


def adopt(child: Child, options: Mapping[str, Any]) -> None:
    """Give a stand-in to the other end of each pipe or terminal in these options of `subprocess.Popen`."""
    given = {name: descriptor_of(options.get(name)) for name in ("stdout", "stderr", "stdin")}
    given |= {f"passed {place}": one for place, one in enumerate(options.get("pass_fds") or ())}
    seen = set()
    for channel, descriptor in given.items() if child.lane.manifest.format_version > 1 else ():
        if (end := pairs.other_end(descriptor)) is not None and end not in seen and end not in given.values():
            seen.add(end)
            _OwnEnd(child, channel, end)
            if end in pairs.opened:
                pairs.opened_as_file(child.lane, end)


def _spawn(real: Real, cls: Any, argv: Any, cwd: Any = None, env: Any = None, *args: Any, **options: Any) -> Any:
    lane = spawning_lane()
    if lane is None or lane.manifest.format_version == 1:
        return real(cls, argv, cwd, env, *args, **options)
    if passes_through(lane, argv):
        return lane.pass_through(lambda: real(cls, argv, cwd, env, *args, **options))
    # pexpect has looked the program up, and it may be elsewhere on another machine.
    first = os.fsdecode(argv[0])
    is_on_path = os.path.dirname(first) in os.get_exec_path(env)
    child = Child(lane, [os.path.basename(first) if is_on_path else first, *argv[1:]], {"cwd": cwd, "env": env})

    def spawn() -> Answer:
        process = real(cls, *lane.with_secrets((argv, cwd, env)), *args, **options)
        return Answer("open", {"pid": process.pid}, value=process)

    answer = child.effect.receive(spawn)
    pid, process = child.opened(answer), answer.value
    with port.unrecorded():
        if process is None:
            own, other = os.openpty()
            os.close(other)
            process = cls(pid, own)
            process.argv, process.env, process.launch_dir = argv, env, cwd
            process.setwinsize(*options.get("dimensions", args[2] if args[2:] else (24, 80)))
        # Its own file object would read past the stand-in. That is closed, and the descriptor put back.
        copy = os.dup(process.fd)
        process.fileobj.close()
        os.dup2(copy, process.fd, inheritable=False)
        os.close(copy)
    reader = descriptors.open_file(process.fd, "rb", 0)
    process.fileobj = io.BufferedRWPair(reader, descriptors.open_file(process.fd, "wb", 0, closefd=False))
    vars(process)[_CHILD] = (child, _OwnEnd(child, "stdout", process.fd))
    return process


def _setting(real: Real, process: Any) -> Any:
    """The child may have changed it."""
    if _CHILD not in vars(process) or (lane := port.here()) is None:
        return real(process)
    value = lane.read(f"terminal {real.__name__}", lambda: real(process))
    return value if isinstance(value, bool) else tuple(value)


def _collected(real: Real, process: Any) -> None:
    """When the garbage collector closes a terminal is no part of a session."""
    if _CHILD not in vars(process):
        real(process)
        return
    with port.unrecorded(), suppress(OSError):
        real(process) if vars(process)[_CHILD][0].effect.live else process.fileobj.close()


def install(module: ModuleType) -> None:
    cls = module.PtyProcess
    cls.spawn = vars(cls)["spawn"].__func__
    patch(cls, "spawn")(_spawn)
    cls.spawn = classmethod(cls.spawn)
    patch(cls, "__del__")(_collected)
    for name in ("getecho", "getwinsize"):
        patch(cls, name)(_setting)
