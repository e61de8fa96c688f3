"""Compares what a trial sends and prints with the recording, leaving out what any second run would change.

A retry comes later and may draw a new id, so the program's own times, durations and random ids do not count. One that
it got in an answer does count, since it shows which answer the program used.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property
from typing import Any

from retape.engine.core.recorded_order import is_answer
from retape.engine.trial.readings import TrialReadings
from retape.model import effects
from retape.model.compare import Comparer
from retape.model.event import Event
from retape.model.excerpt import excerpts
from retape.model.patterns import deferred
from retape.model.redaction.texts import texts

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_MOMENT = r"(?:\d{4}-\d\d-\d\d[T ])?\d?\d:\d\d(?::\d\d(?:[.,]\d+)?)?|20\d{6}[T_-]?\d{6}"
_VALUE = deferred(rf"({_UUID}|{_MOMENT}|(?<![0-9a-z])[0-9a-f]{{6,}}(?![0-9a-z]|\.\d)|\d+(?:\.\d+)?(?:e-\d+)?)")
_IS_MOMENT_OR_ID = deferred(rf"{_UUID}|{_MOMENT}|[12]\d{{9}}(?:\d{{3}}){{0,3}}(?:\.\d+)?")
_BEFORE_DURATION = deferred(r"(?i)(?:(?:elapsed|took|duration|latency|time(?!s\b)|seconds)\w*|_m?s|_secs?)\W{0,6}$")
_TIME_OF_DAY = deferred(r"(?:[\d-]{10}[T ])?(\d?\d):(\d\d)(?::(\d\d).*)?")
_AFTER_DURATION = deferred(r"(?i) ?(?:[mµn]?s|secs?|(?:milli)?seconds?|\w*/s)\b")
_NUMBER = deferred(r"[0-9]{1,9}(?:\.[0-9]+)?")
_WORD_WITH_DIGIT = deferred(r"\w*\d[\w.]*")
# How much later a trial may really run than the replay before it. Loggers read the real clock.
_REAL_MINUTES = 15


class TrialComparer(Comparer):
    def __init__(self, like: Comparer, events: Sequence[Event], readings: TrialReadings) -> None:
        """It starts from the rules of `like`."""
        vars(self).update(vars(like), _alike=set())
        self._events = events
        self._readings = readings

    @cached_property
    def _answered(self) -> set[str]:
        answers = (event for event in self._events if effects.is_effect(event) and is_answer(event))
        return {value for _, text in texts(answers) for value in _VALUE.findall(text)}

    def _same_leaf(self, expected: Any, observed: Any, path: str) -> bool:
        if super()._same_leaf(expected, observed, path):
            return True
        if type(expected) in (int, float) and type(observed) in (int, float):
            return self._may_change(str(expected), str(observed), path, "")
        if not (isinstance(expected, str) and isinstance(observed, str)):
            return False
        # Every second part is a value.
        old, new = _VALUE.split(self.neutral(expected)), _VALUE.split(self.neutral(observed))
        if len(old) != len(new):
            return False
        for at in range(1, len(new), 2):
            if old[at] != new[at] and self._may_change(old[at], new[at], new[at - 1][-40:], new[at + 1]):
                new[at] = old[at]
        return super()._same_leaf("".join(old), "".join(new), path)

    def _may_change(self, old: str, new: str, before: str, after: str) -> bool:
        if self._are_far_apart(old, new):
            return False
        # A word such as "took" also stands before a count.
        is_count = old.isdigit() and new.isdigit() and not self._readings.user_read_a_clock
        if (_BEFORE_DURATION.search(before) and not is_count) or _AFTER_DURATION.match(after):
            return not (old in self._answered and new in self._answered)
        if new in self._answered:
            return False
        if _IS_MOMENT_OR_ID.fullmatch(old) and _IS_MOMENT_OR_ID.fullmatch(new):
            return True
        if len(old) == len(new) >= 6 and any(new[:8] in drawn for drawn in self._readings.entropy):
            return True
        return self._are_durations(old, new)

    def _are_far_apart(self, old: str, new: str) -> bool:
        """Whether these are times of day that differ by more than the trial's delays can explain."""
        first, second = _TIME_OF_DAY.fullmatch(old), _TIME_OF_DAY.fullmatch(new)
        if not (first and second):
            return False
        minutes = abs((int(first[1]) - int(second[1])) * 60 + int(first[2]) - int(second[2])) % (12 * 60)
        minutes = min(minutes, 12 * 60 - minutes)
        delay = self._readings.elapsed() + self._events[-1].timestamp - self._events[0].timestamp + 2
        # With two parts, it may also be a duration in minutes and seconds.
        return minutes > delay / 60 + _REAL_MINUTES and (first[3] is not None or minutes > delay)

    def _are_durations(self, old: str, new: str) -> bool:
        """Numbers with no name or unit to go by. A small whole number is more likely a count, so it is never one."""
        if not (_NUMBER.fullmatch(old) and _NUMBER.fullmatch(new)):
            return False
        places = max(len(number.partition(".")[2]) for number in (old, new))
        if places and self._readings.is_share_of_time(float(old), float(new), max(10.0**-places / 2, 1e-6)):
            return True
        units = [1.0] * (places > 0) + [1e-3] * (places > 0 or len(new) > 2)
        errors = ((unit, max(unit * 10.0**-places, 1e-6)) for unit in units)
        return any(self._readings.was_timed(float(old) * unit, float(new) * unit, error) for unit, error in errors)


def alike_but_for_numbers(expected: str, observed: str) -> bool:
    return _WORD_WITH_DIGIT.sub("", expected).split() == _WORD_WITH_DIGIT.sub("", observed).split()


def first_difference(
    expected: Sequence[str], observed: Iterable[str], same: Callable[[str, str], bool], spare: Container[int] = ()
) -> str | None:
    """Two lines that show where the texts part, or None. The observed lines whose numbers are `spare` may be extra."""
    # How many of the expected lines have been seen, for each way of counting lines as extra.
    counts = {0}
    for number, line in enumerate(observed):
        further = {count + 1 for count in counts if count < len(expected) and same(expected[count], line)}
        if not further and number not in spare:
            return _both(expected[max(counts)] if max(counts) < len(expected) else "", line)
        counts = further | counts if number in spare else further
    return None if len(expected) in counts else _both(expected[max(counts)], "")


def _both(expected: str, observed: str) -> str:
    was, now = excerpts(expected, observed)
    return f"recorded  {was if expected else '(nothing)'}\nnow       {now if observed else '(nothing)'}"
