"""Two texts, cut into the runs of words that they share and those that changed."""

import re
from itertools import groupby

from retape.model.alignment import align

# Some text, and whether the other side lacks it.
Run = tuple[str, bool]

_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)


def marked(old: str, new: str) -> tuple[list[Run], list[Run]]:
    a, b = _WORD.findall(old), _WORD.findall(new)
    pairs = align(a, b)
    return _runs(a, {x for x, _ in pairs}), _runs(b, {y for _, y in pairs})


def _runs(words: list[str], shared: set[int]) -> list[Run]:
    changed = [at not in shared for at in range(len(words))]
    for at in range(1, len(words) - 1):
        # A changed phrase reads better as one mark than as one for each word.
        changed[at] |= words[at].isspace() and changed[at - 1] and changed[at + 1]
    groups = groupby(zip(changed, words, strict=True), lambda each: each[0])
    return [("".join(word for _, word in group), differs) for differs, group in groups]
