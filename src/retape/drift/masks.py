"""Masks what differs between any two runs: scratch paths, ids, and the times and durations of the run itself."""

import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from retape.analysis.diff.masks import Masks
from retape.model.compare import Comparer
from retape.model.event import Event
from retape.model.manifest import Manifest, Session

_DURATION = r"\d+(?:\.\d+)? ?(?:ms|s|secs?|seconds)\b"
_VARYING = (
    (re.compile(rf"\b((?:[Ww]all time|[Tt]ook|[Ee]lapsed|[Dd]uration|in):? ){_DURATION}"), r"\1<duration>"),
    (re.compile(r"^(real|user|sys)\t\d+m[\d.]+s$", re.MULTILINE), r"\1\t<duration>"),
    (re.compile(r"\bpi-bash-[0-9a-f]+\.log"), "pi-bash-<id>.log"),
    (re.compile(r"(?<=/tmp/tmp)(?:\.[A-Za-z0-9]{10}|[a-z0-9_]{8})\b"), "<id>"),
    # Agents start the shell by different names, and it puts that name before its own messages.
    (re.compile(r"^(?:/usr)?/bin/(?=(?:ba)?sh: )", re.MULTILINE), ""),
)
# The clock as `date` and `ls -l` print it.
_CLOCK = re.compile(r"\b([A-Z][a-z]{2} [ \d]\d) \d\d:\d\d(?::\d\d)?\b")
# A time as file names spell it, such as those of npm's logs.
_STAMP = re.compile(r"\b(\d{4}-\d\d-\d\d)T\d\d[_-]\d\d[_-]\d\d(?:[_.-]\d+)?Z?")


def under(folder: str) -> re.Pattern[str]:
    """Finds a folder's path where it is not part of a longer name."""
    return re.compile(rf"(?<![\w./-]){re.escape(folder)}(?![\w-]|\.\w)")


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


class Mask:
    """`folders` maps a side's paths to what stands for them. `since` is when the comparison began."""

    def __init__(self, folders: Mapping[str, str], since: float) -> None:
        self._folders = [(under(path), mask) for path, mask in folders.items() if path]
        span = (since, time.time())
        events = [Event(seq=seq, timestamp=at, type="system:note", category="system") for seq, at in enumerate(span)]
        self._masks = Masks([Session(Manifest(id=""), events)], Comparer())
        self._days = {time.asctime(time.gmtime(at))[4:10] for at in span}
        self._days |= {time.strftime("%Y-%m-%d", time.gmtime(at)) for at in span}

    def __call__(self, value: Any) -> Any:
        return self._masks.data(map_text(value, self._text))

    def _text(self, text: str) -> str:
        for pattern, mask in (*self._folders, *_VARYING):
            text = pattern.sub(mask, text)
        for clock in (_CLOCK, _STAMP):
            text = clock.sub(lambda found: "<time>" if found[1] in self._days else found[0], text)
        return text
