"""Puts `<id>` and `<time>` in place of what differs between any two runs.

An id is a UUID, a provider's prefixed id, or a random-looking value that some answer gave as an id. A time is masked
only if it falls within one of the runs, so that the hour of a booking still counts. Both sessions get the same masks,
or a value that they share could be masked in only one.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from retape.model.compare import Comparer
from retape.model.manifest import Session

ID = "<id>"
TIME = "<time>"

_DIGIT = re.compile("[0-9]")
_CANDIDATE = re.compile(
    r"(?<![A-Za-z0-9_])(?:(?P<date>\d{4}-\d\d-\d\d(?P<hour>[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?)"
    r"|(?P<epoch>\d{10}(?:\d{3}|\.\d+)?)(?![\w-])|(?<!-)[\w-]{8,})"
)
_UUID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])(?<![0-9a-f]{33})", re.IGNORECASE)
_PREFIXED = re.compile(r"(?:call|toolu|tooluse|msg|resp|req|rs|fc|chatcmpl)[_-][A-Za-z0-9_-]{8,}|0x[0-9a-f]{9,12}")
_ID_FIELD = re.compile(r"(?:^|_)id$|[a-z]I[dD]$")
_TIME_FIELDS = frozenset({"timestamp", "created", "created_at", "createdAt", "updated_at", "updatedAt"})
_TIME_FIELDS |= {"duration", "duration_ms", "durationMs", "elapsed", "elapsed_ms"}
# In a model call, these tie messages together or tune a cache, and say nothing.
_PLUMBING = frozenset({"tool_call_id", "call_id", "tool_use_id", "toolUseId", "previous_response_id", "cache_control"})
_PLUMBING |= {"signature", "thoughtSignature", "thought_signature", "encrypted_content"}
_SLACK = 60.0


class Masks:
    def __init__(self, sessions: Sequence[Session], comparer: Comparer) -> None:
        self._comparer = comparer
        self._made: set[str] = set()
        self._texts: dict[str, str] = {}
        times = [[event.timestamp for event in events] for _, events in sessions if events]
        self._runs = [(min(each) - _SLACK, max(each) + _SLACK) for each in times]
        self._zones = {UTC, *(_zone(manifest.environment.timezone) for manifest, _ in sessions)}
        self._is_now = lru_cache(None)(self._names_now)

    def learn_ids(self, ids: Iterable[str]) -> None:
        self._made.update(ids)

    def learn(self, answer: Any) -> None:
        """Note the ids that an answer gives. All learning comes before any masking."""
        for key, item in answer.items() if isinstance(answer, dict) else enumerate(answer):
            if isinstance(item, dict | list):
                self.learn(item)
            elif type(item) is str and len(item) >= 8 and _is_id_field(key) and _DIGIT.search(item):
                self._made.add(item)

    def data(self, value: Any, dropped: frozenset[str] = frozenset()) -> Any:
        if type(value) is str:
            return self.text(value)
        if isinstance(value, dict):
            return {
                key: ID if type(item) is str and item in self._made and _is_id_field(key) else self.data(item, dropped)
                for key, item in value.items()
                if key not in dropped
            }
        if isinstance(value, list):
            return [self.data(item, dropped) for item in value]
        return TIME if type(value) in (int, float) and 1e9 < value < 1e13 and self._is_epoch(value) else value

    def answer(self, value: Any) -> Any:
        return self.data(value, _TIME_FIELDS)

    def sent_to_model(self, value: Any) -> Any:
        return self.data(value, _PLUMBING)

    def text(self, text: str) -> str:
        masked = self._texts.get(text)
        if masked is None:
            masked = self._comparer.neutral(text) if len(text) >= 5 else text
            if len(masked) >= 8 and _DIGIT.search(masked):
                masked = _CANDIDATE.sub(self._word, masked)
            self._texts[text] = masked
        return masked

    def _word(self, found: re.Match[str]) -> str:
        word = found[0]
        if word.isalpha():
            return word
        if found["date"]:
            return TIME if self._is_now(word, not found["hour"]) else word
        if found["epoch"] and self._is_epoch(float(word)):
            return TIME
        if word in self._made or (_PREFIXED.fullmatch(word) and _DIGIT.search(word)):
            return ID
        return _UUID.sub(ID, word) if len(word) >= 32 else word

    def _is_epoch(self, number: float) -> bool:
        return self._during(number if number < 1e11 else number / 1000)

    def _during(self, seconds: float, length: float = 0) -> bool:
        return any(first - length <= seconds <= last for first, last in self._runs)

    def _names_now(self, text: str, whole_day: bool) -> bool:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            return False
        if moment.tzinfo is not None:
            return self._during(moment.timestamp())
        zoned = (moment.replace(tzinfo=zone).timestamp() for zone in self._zones)
        return any(self._during(seconds, 86400 if whole_day else 0) for seconds in zoned)


def _zone(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(name or "UTC")
    except (KeyError, ValueError, OSError):
        return UTC


@lru_cache(4096)
def _is_id_field(key: object) -> bool:
    return type(key) is str and _ID_FIELD.search(key) is not None
