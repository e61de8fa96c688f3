"""Finds the recorded lanes and readings of a function that has been renamed or moved since.

A new function takes the place of a recorded one only if that one no longer exists, so code that is merely added never
takes any.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from retape.base import definitions
from retape.engine.runtime.lanes import unrecorded
from retape.model.event import Event

# The seq of the last effect before a reading, or the name of its lane if there was none; and the reading's key.
Index = tuple[str | int, str]


class RenamedLanes:
    def __init__(self, events: Sequence[Event]) -> None:
        self._events = events
        # The functions that each lane started as lanes, in order.
        self._started: dict[str, dict[str, None]] = defaultdict(dict)
        self._renamed: dict[str, str] = {}
        self._is_users = cache(definitions.is_user_function)
        for name in dict.fromkeys(event.lane for event in events):
            while "/" in name:
                name, _, last = name.rpartition("/")
                self._started[name][last.partition("#")[0]] = None

    def recorded_name(self, parent: str, function: str) -> str:
        """The name that the session has for a function which this lane starts."""
        started = self._started.get(parent, {})
        if started and function not in started and function not in self._renamed:
            with unrecorded():
                free = (old for old in started if old not in self._renamed.values() and self._is_users(function))
                self._renamed[function] = next((old for old in free if not self._exists(old)), function)
        return self._renamed.get(function, function)

    def _exists(self, function: str) -> bool:
        if self._is_users(function):
            return True
        # Libraries have functions named `main` and `worker` too, but a call's location is always in the user's code.
        there = f" in {function.rpartition('.')[2]}()"
        was_users = function == "main" or any(str(e.payload.get("location")).endswith(there) for e in self._events)
        return not was_users and definitions.is_loaded(function)


class RenamedReadings:
    def __init__(self, recorded: Iterable[Index]) -> None:
        self._unclaimed: dict[Index, dict[Index, None]] = defaultdict(dict)
        self._asked: set[Index] = set()
        for index in recorded:
            self._unclaimed[_without_caller(index)][index] = None

    def claim(self, new: Index) -> Index | None:
        """The first recorded index that this one replaces, if there is one."""
        candidates = self._unclaimed.get(_without_caller(new))
        if not candidates or new in self._asked:
            return None
        self._asked.add(new)
        with unrecorded():
            old = next((old for old in candidates if not definitions.is_still_there(_caller(old), _caller(new))), None)
        if old is not None:
            del candidates[old]
        return old


def _caller(index: Index) -> str:
    return index[1].rpartition(" ")[2]


def _without_caller(index: Index) -> Index:
    return (index[0], index[1].rpartition(" ")[0]) if ":" in _caller(index) else index
