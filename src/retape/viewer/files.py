"""The files that a session holds, each with its versions and with how the run left it."""

from collections.abc import Iterable
from typing import Any

import msgspec

from retape.model import effects, held
from retape.model.event import Event

TYPES = (effects.HELD, effects.LEFT)


def files_of(events: Iterable[Event]) -> list[dict[str, Any]]:
    """A version's content is in the row of its event."""
    versions: dict[str, dict[held.Moment, dict[str, Any]]] = {}
    left: dict[str, held.Left] = {}
    for event in events:
        if event.type == effects.LEFT:
            left |= msgspec.convert(event.payload, held.Ending).files
        else:
            one = msgspec.convert(event.payload, held.Version)
            shown = {"seq": event.seq, "kind": one.kind, "size": one.size, "first": one.moment == held.START}
            versions.setdefault(one.path, {})[one.moment] = shown
    return [
        {"path": path, "versions": [one for _, one in sorted(versions.get(path, {}).items())], "left": left.get(path)}
        for path in sorted({*versions, *left})
    ]
