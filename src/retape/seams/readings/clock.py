"""Records `time.monotonic`, `time.perf_counter`, the CPU clocks and `time.sleep`. See also `wall_clock`."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from retape.seams import greenlets
from retape.seams.callers import kept_quickly, site
from retape.seams.patching import patch

MONOTONIC = "monotonic"

real_monotonic_ns = time.monotonic_ns


def read(source: str, real: Callable[[], int]) -> int | None:
    """Take a reading in nanoseconds. Returns None if the caller's readings are not recorded."""
    at = site()
    if at is None:
        return None
    now = at.lane.read_clock(source, at.caller, real, on_import=at.on_import)
    at.allow_shortcut(source)
    return now


def _clock(source: str, real_ns: Callable[[], int], in_seconds: bool, real: Callable[[], float]) -> float:
    now: int | None = real_ns()
    if not kept_quickly(source, now, 3):
        now = read(source, real_ns)
    return real() if now is None else now / 1e9 if in_seconds else now


def _as_text(real: Callable[..., str], *moment: Any) -> str:
    """Given no time, `ctime` and `asctime` read the clock in C, where it is not recorded. So read it for them."""
    return real(*moment) if moment and moment != (None,) else time.asctime(time.localtime())


def _sleep(real: Callable[[float], None], seconds: float) -> None:
    lane = greenlets.lane_that_may_block()
    if lane is None or not isinstance(seconds, int | float) or not 0 <= seconds < 1e9:
        return real(seconds)
    return lane.waits.sleep(float(seconds))


def _by_id(in_seconds: bool, real: Callable[[int], float], clock: int) -> float:
    if clock == time.CLOCK_MONOTONIC:
        return _clock(MONOTONIC, real_monotonic_ns, in_seconds, partial(real, clock))
    return real(clock)


def install() -> None:
    for source in (MONOTONIC, "perf_counter", "process_time", "thread_time"):
        real_ns = getattr(time, f"{source}_ns")
        patch(time, source, in_lanes=True)(partial(_clock, source, real_ns, True))
        patch(time, f"{source}_ns", in_lanes=True)(partial(_clock, source, real_ns, False))
    patch(time, "clock_gettime")(partial(_by_id, True))
    patch(time, "clock_gettime_ns")(partial(_by_id, False))
    patch(time, "ctime")(_as_text)
    patch(time, "asctime")(_as_text)
    patch(time, "sleep", in_lanes=True)(_sleep)
