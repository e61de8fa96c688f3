"""Translates the folders of a recording, such as its working folder, to today's.

A manifest names each folder by its role. A fork or an accepted replay has events of two runs, and perhaps of two
machines. The other run's folders then have a number after their role, as in `cwd 2`.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

Paths = Mapping[str, str]


def roles(*runs: Paths) -> dict[str, str]:
    """The role of each folder. In one run, the earlier role wins."""
    named = (pair for run in runs for pair in reversed([*run.items()]))
    return {folder: role.partition(" ")[0] for role, folder in named if len(folder) > 1}


def pattern(folders: Paths) -> re.Pattern[str] | None:
    """Finds these folders in a text, the longest first."""
    choices = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
    return re.compile(rf"(?:(?<![\w.])|(?<=\\[nt]))(?:{choices})(?![\w-])") if choices else None


def joined(own: Paths, other: Paths) -> dict[str, str]:
    """The folders of a session that has events of both runs."""
    more = ((folder, role) for folder, role in roles(other).items() if folder not in own.values())
    return {**own, **{f"{role} {number}": folder for number, (folder, role) in enumerate(more, len(own))}}


class Translation:
    """It is false if no folder has moved."""

    def __init__(self, recorded: Paths, today: Paths) -> None:
        # Those that have not moved are kept, since one may be inside another that has.
        self.folders = {
            folder: now
            for folder, role in roles(recorded).items()
            if folder.startswith("/") and len(now := today.get(role, "")) > 1
        }
        self.moved = {old: new for old, new in self.folders.items() if old != new}
        self._pattern = pattern(self.folders) if self.moved else None
        self._now = dict(self.moved)
        # A shell that stays open may tell its folder in hexadecimal, which keeps odd characters apart from its markers.
        if self._pattern is not None and (old := recorded.get("cwd", "")) in self.moved:
            spelled, now = (os.fsencode(folder).hex() for folder in (old, self.moved[old]))
            self._now[spelled] = now
            self._pattern = re.compile(rf"{self._pattern.pattern}|\b{spelled}(?=2f|0a|\b)")

    def __bool__(self) -> bool:
        return bool(self.moved)

    def _places(self, text: str) -> list[re.Match[str]]:
        if self._pattern is None or not ("/" in text or "2f" in text):
            return []
        # An archive, or a message that states its own length, would be damaged by a change of length.
        if "\0\0" in text or text.startswith("Content-Length:"):
            return []
        # The last folder of `/work/app.old` is not `/work/app`.
        found = self._pattern.finditer(text)
        return [one for one in found if one[0] in self._now and not re.match(r"\.\w", text[one.end() : one.end() + 2])]

    def text(self, text: str) -> str:
        parts, at = [], 0
        for place in self._places(text):
            parts += [text[at : place.start()], self._now[place[0]]]
            at = place.end()
        return "".join(parts) + text[at:]

    def data(self, value: Any) -> Any:
        """JSON data, with every text and key translated."""
        if not self.moved:
            return value
        if isinstance(value, dict):
            return {self.text(key): item if key == "base64" else self.data(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.data(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def chunks(self, chunks: Sequence[bytes]) -> list[bytes]:
        """Translate a stream of text across its borders. No chunk becomes empty, which would read as the end."""
        try:
            text = b"".join(chunks).decode()
        except UnicodeDecodeError:
            return list(chunks)
        whole, left = self.text(text).encode(), sum(map(bool, chunks))
        if len(whole) < left or not (places := self._places(text)):
            return list(chunks)
        ends = [0, *accumulate(len(text[a:b].encode()) for a, b in pairwise([0, *(one.end() for one in places)]))]
        growth = [0, *accumulate(len(self._now[one[0]].encode()) - len(one[0].encode()) for one in places)]
        cuts = [0]
        for chunk, border in zip(chunks, accumulate(map(len, chunks)), strict=True):
            left -= bool(chunk)
            wanted = border + growth[bisect_right(ends, border) - 1]
            cuts.append(min(max(wanted, cuts[-1] + 1), len(whole) - left) if chunk else cuts[-1])
        return [whole[start:end] for start, end in pairwise(cuts)]
