"""The edits that make one piece of JSON data of another, which web/data.js carries out.

`(path,)` deletes and `(path, value)` sets. `(path, middle, head, tail)` keeps so many items or characters at each end
of a list or a text, and puts `middle` between them.
"""

from collections.abc import Iterator
from typing import Any

from retape.model.alignment import align, gaps
from retape.model.compare import ABSENT
from retape.model.excerpt import common_prefix

_LONG_TEXT = 100

Path = tuple[str | int, ...]


def edits(old: Any, new: Any, path: Path = ()) -> Iterator[tuple[Any, ...]]:
    # Unlike ==, this tells 1 from True, and takes NaN for itself.
    if type(old) is type(new) and (old == new if isinstance(old, str) else repr(old) == repr(new)):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        yield from (((*path, key),) for key in old if key not in new)
        for key, item in new.items():
            yield from edits(old.get(key, ABSENT), item, (*path, key))
    elif isinstance(old, list) and isinstance(new, list):
        yield from _list_edits(old, new, path)
    elif isinstance(old, str) and isinstance(new, str) and len(new) > _LONG_TEXT:
        head = common_prefix(old, new)
        tail = common_prefix(old[head:][::-1], new[head:][::-1])
        # JavaScript counts a text's length in UTF-16.
        ends = (len(part.encode("utf-16-le")) // 2 for part in (new[:head], new[len(new) - tail :]))
        yield path, new[head : len(new) - tail], *ends
    else:
        yield path, new


def _list_edits(old: list[Any], new: list[Any], path: Path) -> Iterator[tuple[Any, ...]]:
    """From the end backwards, so that each place is still where it was in `old`."""
    a, b = list(map(repr, old)), list(map(repr, new))
    head = common_prefix(a, b)
    for xs, ys in reversed(list(gaps(align(a[head:], b[head:]), len(a) - head, len(b) - head))):
        x, y, both = head + xs.start, head + ys.start, min(len(xs), len(ys))
        if len(xs) != len(ys):
            yield path, new[y + both : y + len(ys)], x + both, len(new) - y - len(ys)
        for at in range(both):
            yield from edits(old[x + at], new[y + at], (*path, x + at))
