"""Threads that were already running when a `with` block or a test began.

Work that a run gives to a pool or an event loop carries its lane along. Work that goes through a plain queue does not,
so the worker's calls would be live on replay. A block that is the whole program, as in a script or a test, therefore
takes the calls of every thread that has no lane. A block in one of a server's threads or tasks must not: the other
threads there may be serving other requests. Its replay names their calls instead.
"""

import sys
import threading
from _thread import get_ident
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit
from weakref import WeakSet

from retape.base import frames
from retape.engine import port
from retape.engine.port import Effect, Local, Port
from retape.model import effects


class OlderThreads(Local):
    def __init__(self, main: Port) -> None:
        super().__init__(main)
        self._own_thread = get_ident()
        self._lanes: dict[int, Port] = {}
        self._paused = 0
        # Live calls that another thread of this process may be answering.
        self._local_calls: WeakSet[Effect] = WeakSet()

    def begin(self) -> None:
        self.main.watch_effects(self._note_call, self._local_calls_ended)
        port.adopters.append(self._lane)

    def finish(self) -> None:
        if self._lane in port.adopters:
            port.adopters.remove(self._lane)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """A `with` block during which their calls are live and unrecorded."""
        self._paused += 1
        try:
            yield
        finally:
            self._paused -= 1

    def _note_call(self, effect: Effect, starting: bool) -> None:
        if starting and effect.live and get_ident() not in self._lanes and _stays_on_this_machine(effect):
            with self.main.waits.paused():
                self._local_calls.add(effect)

    def _local_calls_ended(self, effect: Effect) -> None:
        if effect.ended:
            with self.main.waits.paused():
                self._local_calls.discard(effect)

    def _is_answering_a_call(self) -> bool:
        """Whether the caller may be a local server or a tool's worker, which a replay never sets to work."""
        with self.main.waits.paused():
            return any(not effect.ended for effect in self._local_calls)

    def _lane(self) -> Port | None:
        """The lane for a call that the calling thread is about to make, or None if the call is not the run's."""
        main, thread = self.main, get_ident()
        if thread == self._own_thread or self._paused or main.status.closed:
            return None
        if main.manifest.format_version == 1:
            main.notice("A thread that was running before the block made a live call. Record the session again.")
            return None
        if thread not in self._lanes:
            if self._is_answering_a_call():
                return None
            self._lanes[thread] = main.spawn(effects.OLDER_THREAD)
            self._lanes[thread].background = frames.user_frame() is None
        return self._lanes[thread]


class _CallsBeside(Local):
    """Gives a notice for the live calls that other threads and tasks make during a replay."""

    def begin(self) -> None:
        port.watchers.append(self._note_call)

    def finish(self) -> None:
        port.watchers.remove(self._note_call)

    def _note_call(self) -> None:
        if self.main.replaying and not self.main.status.closed:
            self.main.notice(
                f"A thread or task outside the block made a live call, at {frames.location() or 'a library'}. "
                "If it works for the block, start it inside."
            )


def _stays_on_this_machine(effect: Effect) -> bool:
    host = urlsplit(str(effect.request.get("url", ""))).hostname or ""
    return effect.family is effects.TOOL or host in ("localhost", "::1", "0.0.0.0") or host.startswith("127.")


def attach(main: Port) -> None:
    """Give a block the calls of older threads if it is on the main thread, and not one of several tasks there."""
    asyncio = sys.modules.get("asyncio")
    among_tasks = asyncio is not None and port.is_asyncio() and len(asyncio.all_tasks()) > 1
    if threading.current_thread() is threading.main_thread() and not among_tasks:
        main.local(OlderThreads).begin()
    elif main.replaying:
        main.local(_CallsBeside).begin()
