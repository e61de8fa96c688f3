"""`select` and `selectors` as format 1 recorded them: what was ready is an answer in a watched child's effect."""

import select
import selectors
from collections.abc import Callable
from functools import cache
from typing import Any

from retape.engine import port
from retape.engine.port import Answer
from retape.seams import descriptors
from retape.seams.patching import patch, rebind
from retape.seams.process.streams import Stream

Real = Callable[..., Any]


def _ready(watched: list[int], really: Callable[[], list[Any]]) -> list[Any] | None:
    if (lane := port.here()) is not None and lane.manifest.format_version == 1:
        for stream in map(descriptors.known.get, watched):
            if isinstance(stream, Stream):
                answer = stream.child.effect.receive(lambda: Answer("chunk", {"ready": really()}), "select")
                return list(answer.payload.get("ready", ()))
    return None


def _select(real: Real, *args: Any) -> Any:
    lists = [list(things) for things in args[:3]]

    def really() -> list[Any]:
        return [[*map(things.index, found)] for things, found in zip(lists, real(*lists, *args[3:]), strict=True)]

    ready = _ready([one if isinstance(one, int) else one.fileno() for things in lists for one in things], really)
    if ready is None:
        return real(*lists, *args[3:])
    return tuple([things[index] for index in found] for things, found in zip(lists, ready, strict=False))


def _select_keys(real: Real, selector: Any, timeout: float | None = None) -> Any:
    keys = list((selector.get_map() or {}).values())
    ready = _ready(
        [key.fd for key in keys], lambda: [[keys.index(key), int(mask)] for key, mask in real(selector, timeout)]
    )
    return real(selector, timeout) if ready is None else [(keys[index], mask) for index, mask in ready]


@cache
def install() -> None:
    patch(select, "select", in_lanes=True)(_select)
    patch(selectors.DefaultSelector, "select", in_lanes=True)(_select_keys)
    rebind()
