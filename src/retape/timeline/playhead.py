"""Where playback has got to, in recorded time.

The place is worked out from the clock, never by adding up waits, so a late event makes none of the next ones late.
"""

import math
from time import monotonic, sleep

from retape.model.errors import InvalidInput

__all__ = ["Playhead", "monotonic", "sleep"]


class Playhead:
    """A speed of None means no waiting at all."""

    def __init__(self, speed: float | None) -> None:
        self.paused = False
        self.speed: float | None = None
        self.move_to(0.0)
        self.set_speed(speed)

    def move_to(self, place: float) -> None:
        self._place, self._since = place, monotonic()

    def _now(self) -> float:
        if self.paused or self.speed is None:
            return self._place
        return self._place + (monotonic() - self._since) * self.speed

    def set_speed(self, speed: float | None) -> None:
        if speed is not None and (isinstance(speed, bool) or not isinstance(speed, int | float) or not speed > 0):
            raise InvalidInput(f"speed must be more than 0, not {speed!r}")
        self.move_to(self._now())
        self.speed = None if speed == math.inf else speed

    def set_paused(self, paused: bool) -> None:
        self.move_to(self._now())
        self.paused = paused

    def until(self, place: float) -> float:
        """The seconds to wait for a recorded time. Less than zero is how late it is."""
        if self.speed is None:
            self._place = place
            return 0.0
        return (place - self._now()) / self.speed
