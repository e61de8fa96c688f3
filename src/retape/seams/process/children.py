"""Python processes that a run forks or spawns, which are not recorded.

Such a child never writes to the store. If it reaches outside, it leaves a note in a file for its parent: while
recording that is a hazard, and on replay the call is refused and the replay fails.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakSet

from retape.base import boot, frames
from retape.engine import port
from retape.engine.port import Local, Port
from retape.model.errors import RetapeError
from retape.seams import pairs
from retape.seams.patching import patch, when_imported
from retape.seams.process import variables

_mains: WeakSet[Port] = WeakSet()
# The guard of the child that is being forked or, in a child, its own.
_guard: list[str] = []


def guard(setting: str) -> None:
    """In a child. `setting` is `record:NOTES` or `replay:NOTES`."""
    mode, _, notes = setting.partition(":")
    noted = set()

    def reach() -> None:
        # The file goes when the run ends, and a pool of processes can outlast that.
        with port.unrecorded():
            if not os.path.exists(notes):
                return
            if (location := frames.location() or "") not in noted:
                noted.add(location)
                with suppress(OSError), open(notes, "a", errors="replace") as file:
                    file.write(location + "\n")
        if mode == "replay":
            raise RetapeError("retape: a replay is offline, and that holds for its child processes too")

    port.guards[:] = [reach]
    _guard[:] = [setting]


def read_notes(notes: str) -> list[str]:
    """The lines of code at which children reached outside. An unknown one is an empty string."""
    with suppress(OSError), open(notes, errors="replace") as file:
        return list(dict.fromkeys(file.read().splitlines()))
    return []


class _Notes(Local):
    def __init__(self, main: Port) -> None:
        super().__init__(main)
        with port.unrecorded():
            import tempfile

            descriptor, self.path = tempfile.mkstemp(prefix="retape-")
            os.close(descriptor)

    def finish(self) -> None:
        for location in read_notes(self.path):
            self.main.child_reached_outside(location)
        with suppress(OSError):
            os.unlink(self.path)


def _guard_for_child() -> str | None:
    lane = port.here()
    if lane is None:
        return _guard[0] if port.guards and type(port.place()) is not port.Unrecorded else None
    lane.started_child()
    remedy = "A replay starts it again, and does not answer its clock or entropy. To skip it, start it inside a tool."
    lane.hazard("process", "started a child Python process, or forked", remedy)
    return f"{'replay' if lane.replaying else 'record'}:{lane.local(_Notes).path}"


_forking: list[str | None] = [None]


def _before_fork() -> None:
    _forking[0] = _guard_for_child()


def _in_child() -> None:
    for main in _mains:
        main.leave_to_parent()
    port.everywhere.clear()
    port.guards.clear()
    if _forking[0] is not None:
        guard(_forking[0])


def _spawn(real: Callable[..., Any], path: Any, args: Any, descriptors: Any) -> Any:
    """multiprocessing's new interpreters find their guard in the environment."""
    setting = None if "resource_tracker" in str(args) else _guard_for_child()
    if setting is None:
        return real(path, args, descriptors)
    with port.unrecorded():
        before = os.environ.get("PYTHONPATH")
        os.putenv(boot.GUARD_VARIABLE, setting)
        os.putenv("PYTHONPATH", boot.python_path())
        try:
            return real(path, args, descriptors)
        finally:
            os.unsetenv(boot.GUARD_VARIABLE)
            os.unsetenv("PYTHONPATH") if before is None else os.putenv("PYTHONPATH", before)


def _install_spawning(module: ModuleType) -> None:
    patch(module, "spawnv_passfds")(_spawn)


class _Pools(Local):
    """The process pools whose workers this run has started. Only those have its guard."""

    def __init__(self, main: Port) -> None:
        super().__init__(main)
        self.own: WeakSet[Any] = WeakSet()


def _start_pool(real: Callable[..., Any], pool: Any, *args: Any, **kwargs: Any) -> Any:
    if (lane := port.here()) is not None:
        lane.local(_Pools).own.add(pool)
    return real(pool, *args, **kwargs)


def _use_pool(real: Callable[..., Any], pool: Any, *args: Any, **kwargs: Any) -> Any:
    if (lane := port.here()) is not None and pool not in (own := lane.local(_Pools).own):
        # An executor starts its workers when it gets its first job.
        if getattr(pool, "_processes", None):
            what = "gave work to a process pool that was started outside the run"
            lane.hazard("process", what, "Its calls are live on replay. Start the pool inside, or use it in a tool.")
            if lane.replaying:
                lane.notice(f"The program {what}, so any calls of that work were live.")
        else:
            own.add(pool)
    return real(pool, *args, **kwargs)


def _install_pool(module: ModuleType) -> None:
    patch(module.Pool, "__init__")(_start_pool)
    patch(module.Pool, "_check_running")(_use_pool)


def _signal_by_descriptor(real: Callable[..., Any], descriptor: int, number: int, *args: Any) -> Any:
    if number and (lane := port.here()) is not None:
        from retape.seams.net.guard import refuse

        refuse(lane, "process", "sent a signal through a process's descriptor", "Use os.kill.", since_format=2)
    return real(descriptor, number, *args)


def _lazily(name: str, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls of `os` that belong to the process seams, which are loaded only if they are needed."""
    if name == "system":
        import subprocess  # noqa: F401 (installs its seam)

        from retape.seams.process.processes import system

        return system(real, *args, **kwargs)
    is_idle = name == "wait" or not (port.place() or port.everywhere)
    if is_idle and "retape.seams.process.spawning" not in sys.modules:
        return real(*args, **kwargs)
    with port.unrecorded():
        from retape.seams.process import signals

    return getattr(signals, name)(real, *args, **kwargs)


def attach(main: Port) -> None:
    _mains.add(main)


def install() -> None:
    variables.install()
    pairs.install()
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
    when_imported("multiprocessing.util", _install_spawning)
    when_imported("multiprocessing.pool", _install_pool)
    when_imported("concurrent.futures.process", lambda module: patch(module.ProcessPoolExecutor, "submit")(_use_pool))
    when_imported("signal", lambda module: patch(module, "pidfd_send_signal", optional=True)(_signal_by_descriptor))
    for function, seam in {"system": "system", "kill": "kill", "killpg": "kill", "getpgid": "group_of"}.items():
        patch(os, function)(partial(_lazily, seam))
    for function in ("wait", "waitpid", "wait3", "wait4", "waitid"):
        patch(os, function, optional=True)(partial(_lazily, "wait"))
