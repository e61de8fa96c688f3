"""Python processes that a run forks or spawns, which are no part of its session.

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
from retape.engine.run import Run
from retape.engine.runtime import lanes
from retape.engine.runtime.outcome import divergence
from retape.model.errors import RetapeError
from retape.model.manifest import Hazard
from retape.seams.patching import patch, when_imported

REMEDY = "Make the call in the main process, or start the child inside a function marked @retape.tool."

_runs: WeakSet[Run] = WeakSet()
# The guard of the child that is being forked or, in a child, its own.
_guard: list[str] = []


def guard(setting: str) -> None:
    """In a child. `setting` is `record:NOTES` or `replay:NOTES`."""
    mode, _, notes = setting.partition(":")
    noted = set()

    def reach() -> None:
        # The file goes when the run ends, and a pool of processes can outlast that.
        with lanes.unrecorded():
            if not os.path.exists(notes):
                return
            if (location := frames.location() or "") not in noted:
                noted.add(location)
                with suppress(OSError), open(notes, "a", errors="replace") as file:
                    file.write(location + "\n")
        if mode == "replay":
            raise RetapeError("retape: a replay is offline, and that holds for its child processes too")

    lanes.guards[:] = [reach]
    _guard[:] = [setting]


def read_notes(notes: str) -> list[str]:
    """Where children reached outside, which may be an empty string."""
    with suppress(OSError), open(notes, errors="replace") as file:
        return list(dict.fromkeys(file.read().splitlines()))
    return []


def hazard_at(location: str) -> Hazard:
    what = "a child Python process reached outside, unrecorded"
    return Hazard(kind="process", what=what, location=location or None, remedy=f"A replay refuses this. {REMEDY}")


def refusal_at(location: str) -> Any:
    detail = f"a child Python process tried to reach outside, and a replay is offline\n{REMEDY}"
    return divergence("event_unexpected", [location] if location else [], detail=detail)


def _collect(run: Run, notes: str) -> None:
    for location in read_notes(notes):
        if run.replaying and run.replayer is not None:
            run.replayer.divergences.append(refusal_at(location))
        else:
            run.hazards["child", location] = hazard_at(location)
    with suppress(OSError):
        os.unlink(notes)


def _guard_for_child() -> str | None:
    lane = lanes.here()
    if lane is None:
        return _guard[0] if lanes.guards and type(lanes.place()) is not lanes.Unrecorded else None
    run = lane.run
    run.has_children = True
    remedy = "A replay starts it again, and does not answer its clock or entropy. To skip it, start it inside a tool."
    run.hazard(lane, "process", "started a child Python process, or forked as pexpect does", remedy)
    if guard not in run.state:
        with lanes.unrecorded():
            import tempfile

            descriptor, run.state[guard] = tempfile.mkstemp(prefix="retape-")
            os.close(descriptor)
        run.on_finish.append(partial(_collect, run, run.state[guard]))
    return f"{'replay' if run.replaying else 'record'}:{run.state[guard]}"


_forking: list[str | None] = [None]


def _before_fork() -> None:
    _forking[0] = _guard_for_child()


def _in_child() -> None:
    for run in _runs:
        # Without its lock, which a thread that did not come along may hold.
        run.closed = run.gate.open = True
        run.gate.lock = type(run.gate.lock)()
    lanes.everywhere.clear()
    lanes.guards.clear()
    if _forking[0] is not None:
        guard(_forking[0])


def _spawn(real: Callable[..., Any], path: Any, args: Any, descriptors: Any) -> Any:
    """multiprocessing's new interpreters find their guard in the environment."""
    setting = None if "resource_tracker" in str(args) else _guard_for_child()
    if setting is None:
        return real(path, args, descriptors)
    with lanes.unrecorded():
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


def _lazily(name: str, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls of `os` that belong to the process seams, which are loaded only if they are needed."""
    if name == "system":
        import subprocess  # noqa: F401 (installs its seam)

        from retape.seams.process.processes import system

        return system(real, *args, **kwargs)
    spawning = sys.modules.get("retape.seams.process.spawning")
    return real(*args) if spawning is None else getattr(spawning, name)(real, *args)


def attach(run: Run) -> None:
    _runs.add(run)


def install() -> None:
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
    when_imported("multiprocessing.util", _install_spawning)
    for function, seam in {"system": "system", "kill": "kill", "killpg": "kill", "getpgid": "group_of"}.items():
        patch(os, function)(partial(_lazily, seam))
