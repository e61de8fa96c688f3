"""Tells which failures have one cause, whatever else their sessions differ in.

A cause is the kind of divergence, its path without indexes, and the words that it loses and gains. Words are counted,
not aligned, so what a template is filled with cancels out exactly, wherever it falls and however long it is.

An edit that adds or changes something filled in gives other words in each session. Such causes are joined by their
*likenesses*, such as the words before the change, but only where there are too many to be edits of their own.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from hashlib import blake2b
from math import gcd
from statistics import median
from typing import NamedTuple

from retape.engine.runtime.outcome import Divergence
from retape.model.excerpt import spell

# Letters, digits and every other sign part words. In scripts that have no spaces, each sign is a word.
_WORD = re.compile(r"[^\W\d_\u0e00-\u0eff\u2e80-\ud7ff]+|\d+|.", re.DOTALL)
_INDEX = re.compile(r"\[\d+\]")
_NUMBER = re.compile(r"\d+")
_TRACEBACK = "Traceback (most recent call last):"
_RAISED = re.compile(r'^  File "(.*)", line (\d+).*\n(?:(?: {4}.*)?\n)*([\w.]+)(.*)', re.MULTILINE)

_KEY = 8
_ABSENT = bytes(_KEY)
# For each likeness of `_likenesses`, how many different causes must share it to be taken for one.
_ENOUGH = (3, 3, 2, 3, 3, 3, 3, 3, 5, 5)
# The same, for causes that share only their path and the line that made the call.
_ENOUGH_BY_PLACE = 8
# Among those, one with this many times the usual number of sessions is an edit of its own.
_OUTSTANDING = 4


class Cause(NamedTuple):
    """Digests, so that a hundred thousand take little room. `likenesses` has one after another."""

    key: bytes
    place: bytes = _ABSENT
    likenesses: bytes = _ABSENT * len(_ENOUGH)


class Crash(NamedTuple):
    where: str
    type: str
    message: str


def _digest(*parts: object) -> bytes:
    return blake2b(ascii(parts).encode(), digest_size=_KEY).digest()


def crash_in(output: str) -> Crash | None:
    """The last traceback that a Python program printed."""
    start = output.rfind(_TRACEBACK)
    # A script that does not compile is reported with no heading.
    found = [each for each in _RAISED.finditer(output, max(start, 0)) if start >= 0 or each[3].endswith("Error")]
    return Crash(f"{found[0][1]}:{found[0][2]}", found[0][3], found[0][4]) if found else None


def of_crash(crash: Crash) -> Cause:
    """Its message may quote the input, and the calls that it left unmade are other ones in each session."""
    return Cause(_digest(crash.where, crash.type))


def of_divergence(found: Divergence, neutral: Callable[[str], str]) -> Cause:
    """`neutral` takes out of a text what a replay does not compare, such as ports."""
    kind = (found.code, found.type, _INDEX.sub("[]", found.path or ""))
    if found.excerpt is None:
        # A call that is missing or extra. The detail names lanes and events, which differ by session.
        named = next((side for side in (found.expected, found.observed) if isinstance(side, str)), None)
        what = _NUMBER.sub("0", neutral(named or found.detail.partition("\n")[0]))
        # Only an extra call's line is one of today's code.
        return Cause(
            _digest(kind, what, found.code == "event_unexpected" and found.location), _digest(kind, found.location)
        )
    old, new = (neutral(side if isinstance(side, str) else spell(side)) for side in (found.expected, found.observed))
    before, after = _WORD.findall(old), _WORD.findall(new)
    lost, gained = (sorted(Counter(a) - Counter(b)) for a, b in ((before, after), (after, before)))
    place = _digest(kind, found.location)
    likenesses = (_digest(place, each) if each else _ABSENT for each in _likenesses(before, after))
    # Where words only change places, the line is all that tells one edit from another.
    return Cause(_digest(kind, lost, gained) if lost or gained else place, place, b"".join(likenesses))


def _likenesses(old: list[str], new: list[str]) -> Iterator[object]:
    # An edit inside a word that is partly filled in, as from "{n}s" to "{n}es", changes the same letters each time.
    letters = Counter("".join(new))
    letters.subtract("".join(old))
    times = gcd(*letters.values())
    yield sorted((letter, count // times) for letter, count in letters.items() if count)
    yield from (old, new)
    head = _in_common(old, new)
    tail = _in_common(old[head:][::-1], new[head:][::-1])
    parts = (old[:head], old[head : len(old) - tail], new[head : len(new) - tail], old[len(old) - tail :])
    left, removed, added, right = ([word for word in part if word.isalnum()] for part in parts)
    yield from (left[-3:], right[:3])
    # One word and what follows the change, if only a full stop.
    yield (removed[:1], added[:1], parts[3][:3]) if tail and (removed or added) else None
    for count in (2, 1):
        for ends in (slice(count), slice(-count, None)):
            yield (removed[ends], added[ends]) if max(len(removed), len(added)) >= count else None


def _in_common(a: list[str], b: list[str]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def join(sessions: Mapping[Cause, int]) -> list[list[Cause]]:
    """Sort causes into findings, given how many sessions each has. No two of the causes may have one key."""
    left, findings = set(sessions), []
    # The widest likeness goes first, or an accident among a few inputs would split a finding.
    for enough, alike in sorted(_alike(sorted(sessions)), key=lambda group: -len(group[1])):
        if len(causes := [cause for cause in alike if cause in left]) >= enough:
            findings.append(causes)
            left.difference_update(causes)
    places = defaultdict(list)
    for cause in sorted(left):
        places[cause.place].append(cause)
    for place, causes in places.items():
        most = _OUTSTANDING * median(sessions[cause] for cause in causes)
        usual = [cause for cause in causes if sessions[cause] <= most]
        if place != _ABSENT and len(usual) >= _ENOUGH_BY_PLACE:
            findings.append(usual)
            left.difference_update(usual)
    return findings + [[cause] for cause in sorted(left)]


def _alike(causes: list[Cause]) -> Iterator[tuple[int, list[Cause]]]:
    for number, enough in enumerate(_ENOUGH):
        groups = defaultdict(list)
        for cause in causes:
            groups[cause.likenesses[number * _KEY : (number + 1) * _KEY]].append(cause)
        yield from ((enough, group) for key, group in groups.items() if key != _ABSENT and len(group) >= enough)
