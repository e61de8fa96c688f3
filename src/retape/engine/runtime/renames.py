"""Finds the readings of a function that has been renamed or moved since it was recorded.

A new function takes over the readings of a recorded one only if that one no longer exists, so code that is merely added
never takes any.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from retape.base import definitions
from retape.engine.runtime.lanes import unrecorded

# The seq of the last effect before a reading, or the name of its lane if there was none; and the reading's key.
Index = tuple[str | int, str]

_FUNCTION = re.compile(r"(?<=/)[^/#]+(?=#)")


class Renames:
    def __init__(self, recorded: Iterable[Index]) -> None:
        self._unclaimed: dict[Index, dict[Index, None]] = defaultdict(dict)
        self._asked: set[Index] = set()
        for index in recorded:
            self._unclaimed[_without_names(index)][index] = None

    def claim(self, new: Index) -> Index | None:
        """The first recorded index that this one replaces, if there is one."""
        candidates = self._unclaimed.get(_without_names(new))
        if not candidates or new in self._asked:
            return None
        self._asked.add(new)
        with unrecorded():
            old = next((old for old in candidates if _replaces(new, old)), None)
        if old is not None:
            del candidates[old]
        return old


def _without_names(index: Index) -> Index:
    where, key = index
    source, _, caller = key.rpartition(" ")
    return _FUNCTION.sub("", where) if isinstance(where, str) else where, source if ":" in caller else key


def _replaces(new: Index, old: Index) -> bool:
    caller, old_caller = new[1].rpartition(" ")[2], old[1].rpartition(" ")[2]
    lanes = zip(_FUNCTION.findall(str(new[0])), _FUNCTION.findall(str(old[0])), strict=True)
    return (caller == old_caller or not definitions.is_still_there(old_caller, caller)) and all(
        name == old_name or (definitions.is_user_function(name) and not definitions.is_user_function(old_name))
        for name, old_name in lanes
    )
