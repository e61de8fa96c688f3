"""The event: one immutable fact about a run. `seq` alone decides order."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal, get_args

import msgspec

from retape.model.errors import InvalidInput
from retape.model.frozen import FrozenDict, Payload, freeze, is_unicode

Category = Literal["llm", "tool", "message", "file", "state", "system", "user"]
CATEGORIES: tuple[Category, ...] = get_args(Category)
MAIN_LANE = "main"


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Times are in seconds, `timestamp` since the epoch. `caused_by` is the `seq` of an earlier event."""

    seq: int
    timestamp: float
    type: str
    category: Category
    lane: str = MAIN_LANE
    caused_by: int | None = None
    correlation_id: str | None = None
    duration: float | None = None
    payload: Payload = {}

    def __post_init__(self) -> None:
        if type(self.seq) is not int or self.seq < 0:
            raise InvalidInput(f"seq must be a whole number from 0, not {self.seq!r}")
        if type(self.timestamp) is not float or not 0 < self.timestamp < 1e15:
            self._number("timestamp")
        if self.duration is not None and self._number("duration") < 0:
            raise InvalidInput(f"duration must not be negative, but is {self.duration!r}")
        if not _is_text(self.type) or not self.type:
            raise InvalidInput(f"type must be text such as 'llm:request', not {self.type!r}")
        if self.category not in CATEGORIES:
            raise InvalidInput(f"category must be one of {', '.join(CATEGORIES)}, not {self.category!r}")
        if not _is_text(self.lane):
            raise InvalidInput(f"lane must be text, not {self.lane!r}")
        if self.lane is not MAIN_LANE and self.lane == MAIN_LANE:
            # A default is left out of JSON only if it is that very object, and equal events must be written alike.
            msgspec.structs.force_setattr(self, "lane", MAIN_LANE)
        if self.caused_by is not None and (type(self.caused_by) is not int or not 0 <= self.caused_by < 2**63):
            raise InvalidInput(f"caused_by must be the seq of an event, not {self.caused_by!r}")
        if self.correlation_id is not None and not _is_text(self.correlation_id):
            raise InvalidInput(f"correlation_id must be text, not {self.correlation_id!r}")
        if type(self.payload) is not FrozenDict:
            payload = freeze(self.payload)
            if type(payload) is not FrozenDict:
                raise InvalidInput(f"payload must be a mapping, not a {type(self.payload).__name__}")
            msgspec.structs.force_setattr(self, "payload", payload)

    def _number(self, field: str) -> float:
        value = getattr(self, field)
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e15:
            raise InvalidInput(f"{field} must be a number of seconds, not {value!r}")
        # Adding zero also turns -0.0, which a database does not keep, into 0.0.
        seconds = float(value) + 0.0
        msgspec.structs.force_setattr(self, field, seconds)
        return seconds


def _is_text(value: object) -> bool:
    return type(value) is str and (value.isascii() or is_unicode(value))


def category_of(event_type: str, default: Category = "system") -> Category:
    """The category that a type's first word names, as in `tool:call`."""
    word = event_type.partition(":")[0]
    return next((category for category in CATEGORIES if category == word), default)


def matches(event_type: str, patterns: Iterable[str]) -> bool:
    """Whether a type fits any of these patterns, such as `tool:*` or `*:error`."""
    return any(fnmatchcase(event_type, pattern) for pattern in patterns)
