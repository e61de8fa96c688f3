"""What the scheduler asks of an order, and the order of a live run: first ready, first granted."""

from typing import Protocol

from retape.engine.core.turns import LoopState, Turn


class Order(Protocol):
    # Whether timeouts and answers come from the real world.
    live: bool

    def add(self, turn: Turn) -> None:
        """Called when a turn begins to wait, and again when it becomes ready."""

    def remove(self, turn: Turn) -> None: ...

    def next(self) -> Turn | None:
        """The turn to grant, now that no thread is running."""

    def overdue(self, loop: LoopState, now: float) -> Turn | None:
        """The turn to grant to a loop that has not settled, if it should wait no longer."""

    def granted(self, turn: Turn) -> None: ...


class ArrivalOrder:
    live = True

    def __init__(self) -> None:
        self._ready: dict[Turn, None] = {}

    def add(self, turn: Turn) -> None:
        if turn.ready:
            self._ready[turn] = None

    def remove(self, turn: Turn) -> None:
        self._ready.pop(turn, None)

    granted = remove

    def next(self) -> Turn | None:
        return next((turn for turn in self._ready if turn.available), None) if self._ready else None

    def overdue(self, loop: LoopState, now: float) -> Turn | None:
        if not self._ready or not loop.is_overdue(now):
            return None
        return next((turn for turn in self._ready if turn.loop is loop), None)
