"""A clock for tests, which gives the same readings in every run."""

import itertools
import math
from datetime import UTC, datetime, timedelta

from retape.model.errors import InvalidInput


class DeterministicClock:
    """Calling it gives `start`, then `start + step` and so on, in seconds since the epoch.

    `start` is a number of seconds, or a datetime or ISO 8601 text with a time zone.
    """

    def __init__(self, start: float | str | datetime = 0.0, step: float | timedelta = 1.0) -> None:
        self._start = moment(start, "start")
        self._step = step.total_seconds() if isinstance(step, timedelta) else step
        if not _is_number(self._step) or self._step < 0:
            raise InvalidInput(f"step must be zero or more seconds, not {step!r}")
        self._readings = itertools.count()

    def __call__(self) -> float:
        return self._start + next(self._readings) * self._step

    def now(self) -> datetime:
        """The next reading, as a datetime in UTC."""
        return datetime.fromtimestamp(self(), UTC)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def moment(value: float | str | datetime, name: str) -> float:
    """Seconds since the epoch. A time with no zone is refused, since it means another moment on each machine."""
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip())
        if isinstance(value, datetime):
            if value.tzinfo is None:
                raise InvalidInput(f"{name} has no time zone: write {value.isoformat()}Z for UTC")
            return value.timestamp()
        if _is_number(value):
            datetime.fromtimestamp(value, UTC)
            return float(value)
    except InvalidInput:
        raise
    except (ValueError, OverflowError, OSError):
        pass
    raise InvalidInput(f"{name} must be seconds since the epoch or a time like 2030-01-31T09:00:00Z, not {value!r}")
