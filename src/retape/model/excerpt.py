"""The changed words of two values, with a little context, however long the values are."""

from collections.abc import Sequence
from typing import Any

from retape.model.compare import ABSENT
from retape.model.patterns import deferred

CONTEXT = 30
MOST_CHANGED = 120
MOST_IN_FULL = 100_000

_CONTROL = deferred("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Text that a terminal shows and does not obey. Newlines and tabs stay."""
    return text if text.isprintable() else _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str, most: int = 100) -> str:
    text = inert(text[: most + 1]).replace("\n", "\\n").replace("\t", "\\t")
    return text if len(text) <= most else text[: most - 1] + "…"


def spell(value: Any, indent: int | None = None) -> str:
    import json

    return repr(value) if value is ABSENT else json.dumps(value, ensure_ascii=False, indent=indent)


def value_of(value: Any, excerpt: str) -> Any:
    """A divergence and a diff hold None for a side that is absent, and only its excerpt tells that from a null."""
    return ABSENT if value is None and excerpt == repr(ABSENT) else value


def common_prefix(a: Sequence[str], b: Sequence[str]) -> int:
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def as_texts(expected: Any, observed: Any, indent: int | None = None) -> tuple[str, str]:
    """Two texts as they are. Any other two values are spelled, so that `1` and `"1"` differ."""
    both_text = isinstance(expected, str) and isinstance(observed, str)
    return (expected, observed) if both_text else (spell(expected, indent), spell(observed, indent))


def in_full(expected: Any, observed: Any) -> tuple[str, str]:
    """Both sides whole. Past a limit, each is cut to that length around the first change."""
    old, new = as_texts(expected, observed, indent=1)
    if max(len(old), len(new)) <= MOST_IN_FULL:
        return old, new
    start = max(0, common_prefix(old, new) - MOST_IN_FULL // 10)
    stop = start + MOST_IN_FULL
    old, new = ("…" * bool(start) + text[start:stop] + "…" * (len(text) > stop) for text in (old, new))
    return old, new


def excerpts(expected: Any, observed: Any) -> tuple[str, str]:
    """One line for each side, both cut around the first change."""
    old, new = as_texts(expected, observed)
    head = common_prefix(old, new)
    tail = common_prefix(old[head:][::-1], new[head:][::-1])
    return _around(old, head, len(old) - tail), _around(new, head, len(new) - tail)


def _around(text: str, start: int, end: int) -> str:
    end = min(end, start + MOST_CHANGED)
    left, right = max(0, start - CONTEXT), min(len(text), end + CONTEXT)
    # Cut between words where the context has a space to cut at.
    if left and (space := text.find(" ", left, start)) >= 0:
        left = space + 1
    if right < len(text) and (space := text.rfind(" ", end, right)) > end:
        right = space
    words = one_line(text[left:right], 4 * MOST_CHANGED)
    return ("…" if left else "") + words + ("…" if right < len(text) else "") or '""'
