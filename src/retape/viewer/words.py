"""Two texts, cut into the runs of words that they share and those that changed."""

import json
import re
from itertools import groupby
from typing import Any

from retape.model.alignment import align

# Some text, and whether the other side lacks it.
Run = tuple[str, bool]

_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
_CONTEXT = 200


def as_shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=1)


def marked(old: str, new: str) -> tuple[list[Run], list[Run]]:
    """The middle of a long shared run is left out, so that the changes stay in sight."""
    a, b = _WORD.findall(old), _WORD.findall(new)
    pairs = align(a, b)
    return _runs(a, {x for x, _ in pairs}), _runs(b, {y for _, y in pairs})


def _runs(words: list[str], shared: set[int]) -> list[Run]:
    changed = [at not in shared for at in range(len(words))]
    for at in range(1, len(words) - 1):
        # A changed phrase reads better as one mark than as one for each word.
        changed[at] |= words[at].isspace() and changed[at - 1] and changed[at + 1]
    runs = []
    for differs, group in groupby(zip(changed, words, strict=True), lambda each: each[0]):
        text = "".join(word for _, word in group)
        if not differs and len(text) > 3 * _CONTEXT:
            text = f"{text[:_CONTEXT]} … {text[-_CONTEXT:]}"
        runs.append((text, differs))
    return runs
