"""The parts of an effect's answer, and the source that they come from."""

from collections.abc import Callable
from typing import Any, NamedTuple

from retape.engine.core.session_index import RecordedEffect
from retape.engine.runtime.gate import Wait
from retape.engine.runtime.lanes import Lane
from retape.model.event import Event
from retape.model.frozen import Payload

END = "end"
# The step of a fault at which the connection breaks.
BROKEN = "broken"


def socket_error(how: str) -> Exception:
    """What a socket raises when its connection breaks. `how` is "timeout", "drop" or "cut"."""
    return TimeoutError("timed out") if how == "timeout" else ConnectionResetError(104, "Connection reset by peer")


class Answer(NamedTuple):
    """One part of an answer. `step` is `open`, `chunk` or END. `value` is the real object, if the effect is live."""

    step: str
    payload: Payload = {}  # noqa: RUF012 (never changed)
    data: bytes | None = None
    value: Any = None
    # No more bytes will come on this channel.
    last: bool = False


class RecordedError(BaseException):
    """A recorded exception, until it is rebuilt in the lane that raises it."""

    def __init__(self, data: Any) -> None:
        self.data = data


class Receipt:
    """One wait for one part of an answer, and what came of it."""

    answer: Answer | None = None
    error: BaseException | None = None
    # The seam has to do the real work for it.
    live = False

    def __init__(self, turn: Wait, channel: str) -> None:
        self.turn = turn
        self.channel = channel


class Source:
    """Where one effect's answers come from. This one is the real world. The gate's lock is held for every method."""

    live = True
    recorded: RecordedEffect | None = None
    # The seq of the effect's start in the session that is being written, if one is.
    seq = -1
    # The recorded program closed it at its last byte, so a program that reads on is told of the end.
    is_whole = False

    def __init__(self) -> None:
        self.pending: dict[Receipt, None] = {}
        # A seam whose library has exceptions of its own replaces this.
        self.broken: Callable[[str], Exception] = socket_error

    def begin(self, receipt: Receipt) -> None:
        """The program begins to wait for the next part."""
        receipt.live = True

    def at_once(self) -> Event | None:
        """The next recorded part, if it came with no wait and may do so now."""
        return None

    def granted(self, receipt: Receipt) -> None:
        """Its turn has come."""

    def compare(self, lane: Lane, type: str, payload: Payload) -> None:
        """The program is sending something, or cancelling."""

    def summed_up(self, summary: Payload) -> None:
        """The effect is being recorded as ended, with this."""

    def sent(self) -> None:
        """The program has finished the send or the cancel that `compare` was told of."""

    def answers_cancel(self) -> bool:
        """The program is about to cancel. Returns whether an answer to that will come."""
        return True

    def dropped(self, how: str) -> None:
        """The program will read no more."""
