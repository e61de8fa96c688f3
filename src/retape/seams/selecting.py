"""`select`, `poll` and `selectors`, for descriptors whose other end is not there on replay.

A wait that includes such a stand-in is a turn, and what was ready is a reading. A replay does not wait, and tells the
program the same. Other waits are left alone, as is that of an event loop.
"""

import select
import selectors
import sys
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from retape.engine import port
from retape.engine.port import Port
from retape.seams.patching import patch

Real = Callable[..., Any]
Ready = tuple[list[int], list[int]]


class StandIn(Protocol):
    @property
    def name(self) -> str:
        """The same in every run, unlike a descriptor's number. `Port.count` makes such names."""

    def waits_on(self, *, writing: bool) -> int | None:
        """The real descriptor to wait for, or None if it is ready now, as it is when its answers are recorded ones."""


# Each gives the stand-in that has this descriptor, if it is one of its own.
FINDERS: list[Callable[[Port, int], StandIn | None]] = []

# eventlet's monkey patch deletes it.
_real_poll = getattr(select, "poll", None) or sys.modules["eventlet.patcher"].original("select").poll
# How long a replay waits for an ordinary descriptor that was ready in the recording, in seconds.
_LATEST = 10.0
_FAILED = select.POLLHUP | select.POLLERR | select.POLLNVAL


def poll(reads: Iterable[int], writes: Iterable[int], timeout: float | None) -> Ready:
    """Really wait. A descriptor that has failed counts as ready."""
    masks, poller = dict.fromkeys(reads, select.POLLIN), _real_poll()
    for fd in writes:
        masks[fd] = masks.get(fd, 0) | select.POLLOUT
    for fd, mask in masks.items():
        poller.register(fd, mask)
    found = poller.poll(None if timeout is None else min(max(timeout, 0) * 1000, 2**31 - 1))
    readable = [fd for fd, events in found if masks[fd] & select.POLLIN and events & (select.POLLIN | _FAILED)]
    return readable, [fd for fd, events in found if masks[fd] & select.POLLOUT and events & (select.POLLOUT | _FAILED)]


class _Wait:
    """What one call waits for. Each entry has a label for the session, such as `read main/socket#0` or `write 1`."""

    def __init__(self, reads: list[int], writes: list[int], stand_ins: dict[int, StandIn]) -> None:
        self._stand_ins = stand_ins
        others = [fd for fd in dict.fromkeys(reads + writes) if fd not in stand_ins]
        names = {fd: str(place) for place, fd in enumerate(others)} | {fd: one.name for fd, one in stand_ins.items()}
        self.entries = {f"read {names[fd]}": (fd, False) for fd in reads}
        self.entries |= {f"write {names[fd]}": (fd, True) for fd in writes}

    def ordinary(self, labels: Iterable[str]) -> list[str]:
        return [label for label in labels if self.entries[label][0] not in self._stand_ins]

    def really(self, labels: Iterable[str], timeout: float | None) -> list[str]:
        """Wait until one of these is ready, and return all that are."""
        real: dict[str, tuple[int | None, bool]] = {}
        for label in labels:
            fd, writing = self.entries[label]
            real[label] = (self._stand_ins[fd].waits_on(writing=writing) if fd in self._stand_ins else fd, writing)
        reads, writes = ([fd for fd, way in real.values() if fd is not None and way is w] for w in (False, True))
        found = poll(reads, writes, timeout if len(reads) + len(writes) == len(real) else 0)
        return [label for label, (fd, writing) in real.items() if fd is None or fd in found[writing]]

    def guess(self) -> list[str]:
        """For a replay that lacks the reading: every stand-in is ready, so that the program asks for its answer."""
        ordinary = self.ordinary(self.entries)
        return [label for label in self.entries if label not in ordinary] + self.really(ordinary, 0)


def _handle(reads: list[int], writes: list[int], timeout: float | None) -> Ready | None:
    lane = port.here()
    if lane is None:
        return None
    stand_ins = {fd: one for fd in reads + writes for find in FINDERS if (one := find(lane, fd)) is not None}
    if not stand_ins:
        return None
    wait, found = _Wait(reads, writes, stand_ins), None
    with lane.waits.outside(busy=True), port.unrecorded():
        if not lane.replaying:
            found = wait.really(wait.entries, timeout)
    # A fork may have gone live during that turn, and then has yet to wait.
    labels = lane.read("select", lambda: wait.really(wait.entries, timeout) if found is None else found, wait.guess)
    labels = [label for label in labels if label in wait.entries]
    if found is None:
        with lane.waits.short_wait():
            late = [label for label in wait.ordinary(labels) if not wait.really([label], _LATEST)]
        labels = [label for label in labels if label not in late]
    ready = [wait.entries[label] for label in labels]
    return [fd for fd, writing in ready if not writing], [fd for fd, writing in ready if writing]


def _handle_masks(masks: dict[int, int], read: int, write: int, timeout: float | None) -> list[tuple[int, int]] | None:
    ready = _handle([fd for fd in masks if masks[fd] & read], [fd for fd in masks if masks[fd] & write], timeout)
    if ready is None:
        return None
    return [(fd, events) for fd in masks if (events := read * (fd in ready[0]) | write * (fd in ready[1]))]


def _number(file: Any) -> int:
    return file if isinstance(file, int) else int(file.fileno())


def _select(real: Real, *args: Any) -> Any:
    try:
        reads, writes, _, timeout = (*args, None) if len(args) == 3 else args
        # Whatever else is given, the real one is left to deal with or complain of.
        plain = all(type(files) in (list, tuple, set) for files in (reads, writes)) and (timeout or 0) >= 0
        numbers = [[_number(file) for file in files] for files in (reads, writes) if plain]
    except (AttributeError, TypeError, ValueError):
        plain = False
    if not plain or -1 in numbers[0] + numbers[1] or (ready := _handle(numbers[0], numbers[1], timeout)) is None:
        return real(*args)
    readable = [file for file, fd in zip(reads, numbers[0], strict=True) if fd in ready[0]]
    return readable, [file for file, fd in zip(writes, numbers[1], strict=True) if fd in ready[1]], []


class _Poll:
    """The real object does not tell what has been registered with it."""

    def __init__(self, real: Real) -> None:
        self._real = real()
        self._masks: dict[int, int] = {}

    def register(self, file: Any, mask: int = select.POLLIN | select.POLLPRI | select.POLLOUT, /) -> None:
        self._real.register(file, mask)
        self._masks[_number(file)] = mask

    def modify(self, file: Any, mask: int, /) -> None:
        self._real.modify(file, mask)
        self._masks[_number(file)] = mask

    def unregister(self, file: Any, /) -> None:
        self._real.unregister(file)
        del self._masks[_number(file)]

    def poll(self, timeout: Any = None, /) -> Any:
        if timeout is None or isinstance(timeout, int | float):
            seconds = None if timeout is None or timeout < 0 else timeout / 1000
            if (ready := _handle_masks(self._masks, select.POLLIN, select.POLLOUT, seconds)) is not None:
                return ready
        return self._real.poll(timeout)


def _selector_select(real: Real, selector: selectors.BaseSelector, timeout: float | None = None) -> Any:
    loop = sys.modules["asyncio"].events._get_running_loop() if "asyncio" in sys.modules else None
    if getattr(loop, "_selector", None) is not selector and (keys := selector.get_map()):
        masks = {key.fd: key.events for key in list(keys.values())}
        seconds = timeout and max(timeout, 0)
        if (ready := _handle_masks(masks, selectors.EVENT_READ, selectors.EVENT_WRITE, seconds)) is not None:
            return [(keys[fd], events) for fd, events in ready if fd in keys]
    return real(selector, timeout)


def install() -> None:
    patch(select, "select", in_lanes=True)(_select)
    patch(select, "poll", in_lanes=True, optional=True)(_Poll)
    for name in ("SelectSelector", "PollSelector", "EpollSelector", "KqueueSelector"):
        if hasattr(selectors, name):
            patch(getattr(selectors, name), "select", in_lanes=True)(_selector_select)
