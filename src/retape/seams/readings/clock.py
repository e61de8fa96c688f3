"""The clocks, and sleep.

time-machine's C hooks catch every reading of the wall clock, even `datetime.now()`, without replacing a class. They
ask the last traveller in `time_machine.traveller_stack`, so a test that travels by itself still wins.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec, module_from_spec
from typing import Any

import _time_machine

from retape.engine import port
from retape.engine.port import WALL
from retape.seams.callers import site
from retape.seams.patching import patch

MONOTONIC = "monotonic"

real_monotonic_ns = time.monotonic_ns


def read(source: str, real: Callable[[], int]) -> int | None:
    """A reading in nanoseconds, or None if it is not the run's."""
    at = site()
    return None if at is None else at.lane.read_clock(source, at.caller, real, on_import=at.on_import)


class _Traveller:
    def time_ns(self) -> int:
        real: Callable[[], int] = _time_machine.original_time_ns
        return (port.here() and read(WALL, real)) or real()


def _hook_wall_clock() -> None:
    module = sys.modules.get("time_machine")
    if module is None:
        # The hooks need only two of its names. Importing it takes longer than all of retape, since it imports pytest.
        spec = find_spec("time_machine")
        assert spec is not None and spec.loader is not None
        module = sys.modules["time_machine"] = module_from_spec(spec)
        namespace, loader = vars(module), spec.loader

        def load_when_used(name: str) -> Any:
            if name.startswith("__") and name != "__all__":
                raise AttributeError(name)
            del namespace["__getattr__"]
            stack = namespace["traveller_stack"]
            loader.exec_module(module)
            namespace["traveller_stack"] = stack
            return getattr(module, name)

        namespace.update(_time_machine=_time_machine, traveller_stack=[], __getattr__=load_when_used)
    module.traveller_stack.insert(0, _Traveller())
    _time_machine.patch()


def _clock(source: str, real_ns: Callable[[], int], in_seconds: bool, real: Callable[[], float]) -> float:
    now = read(source, real_ns)
    return real() if now is None else now / 1e9 if in_seconds else now


def _spelled(real: Callable[..., str], *moment: Any) -> str:
    """`ctime` and `asctime` read the clock in C."""
    return real(*moment) if moment and moment != (None,) else time.asctime(time.localtime())


def _sleep(real: Callable[[float], None], seconds: float) -> None:
    lane = port.here()
    if lane is None or not isinstance(seconds, int | float) or not 0 <= seconds < 1e9:
        return real(seconds)
    return lane.waits.sleep(float(seconds))


def _by_id(in_seconds: bool, real: Callable[[int], float], clock: int) -> float:
    if clock == time.CLOCK_MONOTONIC:
        return _clock(MONOTONIC, real_monotonic_ns, in_seconds, partial(real, clock))
    return real(clock)


def install() -> None:
    _hook_wall_clock()
    for source in (MONOTONIC, "perf_counter", "process_time", "thread_time"):
        real_ns = getattr(time, f"{source}_ns")
        patch(time, source, in_lanes=True)(partial(_clock, source, real_ns, True))
        patch(time, f"{source}_ns", in_lanes=True)(partial(_clock, source, real_ns, False))
    patch(time, "clock_gettime")(partial(_by_id, True))
    patch(time, "clock_gettime_ns")(partial(_by_id, False))
    patch(time, "ctime")(_spelled)
    patch(time, "asctime")(_spelled)
    patch(time, "sleep", in_lanes=True)(_sleep)
