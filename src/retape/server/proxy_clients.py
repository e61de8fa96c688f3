"""Gives each client of a replaying proxy its own cursor: a run of its own over the session's HTTP calls.

A connection says nothing of who made it, since one client pools many. A client is therefore the name that it puts
in its base URL or, failing that, its process and its API keys. Only Linux says which process owns a connection.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec

from retape.base.settings import Settings
from retape.base.system import connection_owner, is_alive
from retape.engine.replay.run import Replay
from retape.engine.run import Run
from retape.engine.runtime.outcome import Mode, Outcome
from retape.model.manifest import Session
from retape.server.proxy_routes import is_request


class Caller(NamedTuple):
    """What one request shows of its sender. `ports` are the sender's and the proxy's."""

    name: str
    upstream: str
    key: str
    ports: tuple[int, int]


def http_only(session: Session) -> Session:
    """What a proxy can serve of a session: its HTTP calls, to be matched by their content."""
    starts = {event.seq for event in session.events if is_request(event)}
    events = [event for event in session.events if event.seq in starts or event.caused_by in starts]
    # An imported cassette stays one, since its headers are compared by another rule.
    own = session.manifest.capture
    capture = msgspec.structs.replace(own, proxy=own.proxy or not own.by_content, by_content=True)
    return Session(session.manifest.with_(capture=capture), events)


class _Cursor(NamedTuple):
    label: str
    name: str
    process: int | None
    # By upstream, since one client has a key for each provider.
    keys: dict[str, str]
    run: Run


class Cursors:
    def __init__(self, session: Session, settings: Settings, warn: Callable[[str], None], mode: Mode) -> None:
        self._open = partial(Replay, session, settings, warn, mode)
        self._cursors: list[_Cursor] = []
        self._count = 0
        self._lock = threading.Lock()

    def run_for(self, caller: Caller) -> Run:
        with self._lock:
            known = [cursor.process for cursor in self._cursors if cursor.process]
            process = None if caller.name else connection_owner(caller.ports, known)
            for cursor in self._cursors:
                if (cursor.name, cursor.process) != (caller.name, process):
                    continue
                # A client's first call to an upstream shows its key for that one.
                if caller.name or cursor.keys.setdefault(caller.upstream, caller.key) == caller.key:
                    return cursor.run
            self._count += 1
            label = caller.name or (f"{self._count} (process {process})" if process else str(self._count))
            self._cursors.append(_Cursor(label, caller.name, process, {caller.upstream: caller.key}, self._open()))
            return self._cursors[-1].run

    def finish(self, is_busy: Callable[[Run], bool] | None = None) -> list[tuple[str, Outcome]]:
        """Judge and forget all clients or, given `is_busy`, those whose process and calls have ended."""
        with self._lock:
            over = [
                cursor
                for cursor in self._cursors
                if is_busy is None or (cursor.process and not is_alive(cursor.process) and not is_busy(cursor.run))
            ]
            self._cursors = [cursor for cursor in self._cursors if cursor not in over]
        return [(cursor.label, cursor.run.finish(compare_ending=False)) for cursor in over]
