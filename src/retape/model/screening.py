"""Finds, in one pass, the only places in a text where a key or a secret field could be. Most text has none.

A sign is the rarest character of a shape's opening, or the `:` or `=` after a field's name. A sign proves nothing;
the patterns of `shapes` then decide.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import chain

from retape.model import shapes

# How far a field's name, and the quote mark that opens its value, can lie from the sign between them.
_BEFORE, _AFTER = 46, 4
_SHORT = 64
_STARTS = [*chain.from_iterable(starts for starts, _ in shapes.SHAPES.values())]
_LITERALS = [*":=@", *_STARTS]


def signs_in(text: str, endings: tuple[str, ...]) -> list[int]:
    # So that a command with nothing but a few words to redact need not compile the screen.
    if len(text) < _SHORT and not any(map(text.__contains__, _LITERALS)):
        return []
    return [match.start() for match in _screen(endings).finditer(text)]


@cache
def _screen(endings: tuple[str, ...]) -> re.Pattern[str]:
    signs: dict[str, list[str]] = {"@": [r"(?<=[^\s/]@)"]}
    before: dict[str, str] = {}
    for start in _STARTS:
        at = _rarest(start)
        before[start[at]] = before.get(start[at], "") + (re.escape(start[at - 1]) if at else r"\s\S")
        signs.setdefault(start[at], []).append(f"(?<={re.escape(start[: at + 1])})(?={re.escape(start[at + 1 :])})")
    # Looking back for the last letters of a name is quicker than for the whole of it.
    tail = f"(?i:{'|'.join(sorted({'.' * (3 - len(ending)) + re.escape(ending[-3:]) for ending in endings}))})"
    signs["="] = [f"(?<={tail}=)"]
    signs[":"] = [rf"""(?=\s?\\?["'])(?:(?<={tail}["']:)|(?<=\\["']:)|(?<=["']\s:))""", f"(?<={tail}:)(?= )"]
    # One look at the letter before a sign rules most of them out.
    quick = {sign: f"(?<=[{letters}].)" for sign, letters in before.items() if r"\S" not in letters}
    branches = (f"{re.escape(sign)}{quick.get(sign, '')}(?:{'|'.join(tests)})" for sign, tests in signs.items())
    return re.compile("|".join(branches))


def _rarest(literal: str) -> int:
    return min(range(len(literal)), key=lambda at: (literal[at].islower(), literal[at] in " _.", literal[at] != "x"))


def after_names(text: str, signs: list[int], endings: tuple[str, ...]) -> list[int]:
    """The signs that follow a name with one of these endings."""
    return [at for at in signs if text[max(at - _BEFORE, 0) : at].rstrip().rstrip("\"'\\").lower().endswith(endings)]


def around(pattern: re.Pattern[str], text: str, signs: list[int], sign: str) -> Iterator[re.Match[str]]:
    """The matches that hold one of these signs."""
    for at in signs:
        if text[at] == sign:
            start = max(at - _BEFORE, 0)
            while (match := pattern.search(text, start, at + _AFTER)) and match.start() < at:
                if match.end() > at:
                    yield match
                    break
                start = match.start() + 1
