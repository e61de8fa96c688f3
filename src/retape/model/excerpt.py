"""The changed words of two values, with a little context, however long the values are."""

from typing import Any

from retape.model.compare import ABSENT
from retape.model.patterns import deferred

CONTEXT = 30
MOST_CHANGED = 120

_CONTROL = deferred("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Text that a terminal shows and does not obey. Newlines and tabs stay."""
    return text if text.isprintable() else _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str, most: int = 100) -> str:
    text = inert(text[: most + 1]).replace("\n", "\\n").replace("\t", "\\t")
    return text if len(text) <= most else text[: most - 1] + "…"


def spell(value: Any) -> str:
    import json

    return repr(value) if value is ABSENT else json.dumps(value, ensure_ascii=False)


def common_prefix(a: str, b: str) -> int:
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def excerpts(expected: Any, observed: Any) -> tuple[str, str]:
    """One line for each side, both cut around the first change."""
    both_text = isinstance(expected, str) and isinstance(observed, str)
    old, new = (expected, observed) if both_text else (spell(expected), spell(observed))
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
