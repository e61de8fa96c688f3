"""The calls of `os` that name a process by its pid: signals and waits.

A recorded pid may by now be a stranger's, so a replay signals only itself and the children that it really has.
"""

import errno
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from signal import SIGKILL
from typing import Any

from retape.base import frames
from retape.engine import port
from retape.engine.port import END, Answer, Port
from retape.model import effects
from retape.seams.net import guard
from retape.seams.process.spawning import Child, Children, attempt, child_with, fail

Real = Callable[..., Any]

_REMEDY = "Record it again, and a replay will leave that process alone."


def _caller() -> str:
    modules = (frames.module_of(frame) for frame in frames.stack(sys._getframe()))
    return next((module for module in modules if not module.startswith("retape.")), "")


def _is_really_own(lane: Port, pid: int) -> bool:
    """Whether it is this process, or a child that a replay starts too, as one of multiprocessing is."""
    if pid == os.getpid() or _caller().startswith("multiprocessing."):
        return True
    if pid in lane.local(Children).started_by_tools:
        return False
    with port.unrecorded(), suppress(OSError, AttributeError):
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def kill(real: Real, pid: int, number: int) -> Any:
    if not isinstance(pid, int) or not isinstance(number, int):
        return real(pid, number)
    if (child := child_with(abs(pid))) is not None:
        return child.signal(number, lambda: real(pid, number))
    lane, is_group = port.acting(), real.__name__ == "killpg" or pid <= 0
    if lane is not None and is_group and abs(pid) in (0, os.getpgrp()):
        # The rest of its group is whatever started the replay.
        return os.kill(os.getpid(), number) if lane.replaying else real(pid, number)
    if lane is None or _is_really_own(lane, abs(pid)):
        return real(pid, number)
    if number == 0:
        # This only asks whether the process is there.
        return fail(lane.read("process exists", lambda: attempt(lambda: real(pid, 0))))
    if lane.manifest.format_version == 1:
        guard.refuse(lane, "process", f"sent signal {number} to process {pid}", _REMEDY, since_format=2)
        return real(pid, number)
    target = "its parent" if pid == os.getppid() else f"{'group' if is_group else 'process'} {abs(pid)}"
    effect = lane.start(effects.SIGNAL, {"name": f"{int(number)} to {target}"}, (Answer(END),))
    effect.receive(lambda: Answer(END, value=real(pid, number)))
    return None


def group_of(real: Real, pid: int) -> Any:
    child, lane = child_with(pid), port.here()
    if lane is None or lane.manifest.format_version == 1 or (child is None and (not pid or _is_really_own(lane, pid))):
        return real(pid) if child is None or child.effect.live else pid

    def really() -> list[int]:
        try:
            group = real(pid) if child is None or child.effect.live else pid
        except OSError as error:
            return [0, error.errno or errno.ESRCH]
        # Zero stands for the program's own group, which has another number in every run.
        return [0 if group == os.getpgrp() else group, 0]

    group, failure = lane.read("process group", really)
    fail(failure)
    return group or os.getpgrp()


def _waited_for(name: str, args: tuple[Any, ...]) -> Child | None:
    """The child whose effect holds the result. For a wait for any child, that is the oldest which may be running."""
    if name == "waitid":
        pid = {os.P_PID: args[1], os.P_PGID: -args[1], os.P_ALL: -1}.get(args[0]) if len(args) == 3 else None
    else:
        pid = -1 if name in ("wait", "wait3") else args[0] if args else None
    if (lane := port.here()) is None or lane.manifest.format_version == 1 or not isinstance(pid, int):
        return None
    # A real Popen polls its child as it is collected.
    if _caller() == "subprocess":
        return None
    if pid in (0, -1):
        return next((child for child in lane.local(Children).by_pid.values() if child.returncode is None), None)
    return child_with(abs(pid))


def wait(real: Real, *args: Any, **options: Any) -> Any:
    """`waitpid` and its relatives."""
    name = real.__name__
    if (child := _waited_for(name, args)) is None:
        try:
            return real(*args, **options)
        except ChildProcessError:
            # A replayed child that outlives its run counts as killed.
            if name == "waitpid" and port.owner() is None and child_with(args[0]) is not None:
                return args[0], int(SIGKILL)
            raise

    def really() -> Answer:
        found = real(*args, **options)
        return Answer("chunk", {"result": found and [[*one] if isinstance(one, tuple) else one for one in found]})

    result = child.receive(really, "wait").payload.get("result", [child.pid, 0] if name != "waitid" else None)
    if result is None:
        return None
    if name == "waitid":
        return os.waitid_result(result)
    pid, status, *usage = result
    if (ended := child_with(pid)) is not None and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
        ended.ask(lambda: os.waitstatus_to_exitcode(status))
        ended.waited_for = True
    if usage:
        from resource import struct_rusage

        return pid, status, struct_rusage(usage[0])
    return pid, status
