"""Remembers which descriptors the program opened as the two ends of one pipe or terminal."""

import os
from collections.abc import Callable
from typing import Any

from retape.engine.port import Port
from retape.seams import descriptors
from retape.seams.patching import patch

Identity = tuple[int, int] | None

# For each descriptor: its identity, the other end, and that one's identity.
_pairs: dict[int, tuple[Identity, int, Identity]] = {}
# Those that have a file object of Python's own, which no stand-in sees.
opened: set[int] = set()


def identity(descriptor: int) -> Identity:
    """A number is used again once it has been closed, and this tells the files apart."""
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def other_end(descriptor: int | None) -> int | None:
    if descriptor is None or descriptor not in _pairs:
        return None
    own, other, others = _pairs[descriptor]
    # All terminals have one identity at the end that a program keeps, so that end has to point back here.
    return other if (identity(descriptor), identity(other), _pairs[other][1]) == (own, others, descriptor) else None


def opened_as_file(lane: Port, descriptor: int) -> None:
    opened.add(descriptor)
    if descriptor and descriptors.find(descriptor) is not None:
        what = "used a file object of its own for a pipe or terminal that leads to a child"
        remedy = "A replay neither answers nor compares that. Call os.fdopen after the child has started."
        lane.hazard("process", what, remedy)
        lane.notice(f"The program {what}, which a replay neither answers nor compares.")


def _open(real: Callable[..., tuple[int, int]], *args: Any) -> tuple[int, int]:
    ends = real(*args)
    identities = [identity(end) for end in ends]
    for place, end in enumerate(ends):
        _pairs[end] = (identities[place], ends[1 - place], identities[1 - place])
        opened.discard(end)
        if end:
            descriptors.known.pop(end, None)
    return ends


def install() -> None:
    for name in ("pipe", "pipe2", "openpty"):
        patch(os, name, optional=True)(_open)
