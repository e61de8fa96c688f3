"""The player: it emits stored events again, with their recorded gaps. No code is re-run.

All waiting is on one condition, which every control notifies, so a control takes effect even in the middle of a gap.
Listeners are called without the lock, and may use the controls.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from threading import Condition, Thread
from typing import Any, Literal, Self

import msgspec

from retape.model.clock import moment
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.store import queries
from retape.store.queries import Found, Sessions, Time
from retape.store.store import Store
from retape.timeline import playhead
from retape.timeline.listeners import Listeners, Patterns, log_failure
from retape.timeline.selection import Selection

Status = Literal["idle", "playing", "paused", "stopped", "finished"]

# Locks refuse a timeout of centuries, which a damaged timestamp could ask for.
_LONGEST_WAIT = 86_400.0


class PlaybackStatistics(msgspec.Struct, kw_only=True):
    """`elapsed` leaves out pauses. `lag` is how late the last event was emitted, in seconds."""

    played: int = 0
    service_events: int = 0
    event_types: dict[str, int] = {}
    sessions: dict[str, int] = {}
    listener_errors: int = 0
    elapsed: float = 0.0
    lag: float = 0.0
    max_lag: float = 0.0

    @property
    def events_per_second(self) -> float:
        return self.played / self.elapsed if self.elapsed else 0.0


class Player:
    """Plays the named sessions, or all of them. With a `speed` of None there are no delays.

    `max_gap` shortens any recorded gap that is longer, in recorded seconds.
    """

    def __init__(
        self,
        store: Store,
        sessions: Sessions = None,
        *,
        speed: float | None = 1.0,
        max_gap: float | None = None,
        types: Sequence[str] = (),
        categories: Sequence[str] = (),
        since: Time = None,
        until: Time = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> None:
        if max_gap is not None and not max_gap >= 0:
            raise InvalidInput(f"the longest gap must be zero or more seconds, not {max_gap!r}")
        self._head = playhead.Playhead(speed)
        self._max_gap = max_gap
        filters = queries.filters(types, categories, since, until)
        self._selection = Selection(store, queries.manifests(store, sessions), filters, limit, offset)
        self._listeners, self._service_listeners, self._waiters = Listeners(), Listeners(), Listeners()
        self._changed = Condition()
        self._status: Status = "idle"
        self._position = 0
        # Whether the position was set by a seek, so that the stream has to be opened there.
        self._moved = True
        self._statistics = PlaybackStatistics()
        self._playing_since: float | None = None
        self._ended = False
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    # What it has done

    @property
    def status(self) -> Status:
        return self._status

    @property
    def total(self) -> int:
        return self._selection.total

    @property
    def position(self) -> int:
        """Where the next event is in the selection, from 0."""
        return self._position

    @property
    def progress(self) -> float:
        return self._position / self.total if self.total else 0.0

    @property
    def statistics(self) -> PlaybackStatistics:
        with self._changed:
            self._set(self._status)
            now = self._statistics
            return msgspec.structs.replace(now, event_types=dict(now.event_types), sessions=dict(now.sessions))

    # Listeners

    def on(self, patterns: Patterns, listener: Callable[..., object]) -> Callable[[], None]:
        """Call `listener(event)` or `listener(event, session_id)`. Returns the function that unsubscribes it."""
        return self._listeners.add(patterns, _plain(listener))

    def on_service(self, patterns: Patterns, listener: Callable[..., object]) -> Callable[[], None]:
        """Like `on`, for the events of an imported log that belong to no session."""
        return self._service_listeners.add(patterns, _plain(listener))

    def wait_for(self, patterns: Patterns, timeout: float | None = None) -> Event:
        """The next event of either kind that fits. Raises TimeoutError if none comes in time, or before the end."""
        heard: list[Event] = []
        with self._changed:
            unsubscribe = self._waiters.add(patterns, heard.append)
            try:
                self._changed.wait_for(lambda: heard or self._ended, timeout)
            finally:
                unsubscribe()
        if not heard:
            raise TimeoutError(f"no {patterns} event came " + ("before the end" if self._ended else f"in {timeout} s"))
        return heard[0]

    # Controls

    def play(self) -> PlaybackStatistics:
        """Play in this thread, until the end or a stop."""
        self._begin()
        self._run()
        self.wait()
        return self.statistics

    def start(self) -> Self:
        """Play in a thread of its own."""
        self._begin()
        Thread(target=self._run, name="retape-player", daemon=True).start()
        return self

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the end or a stop, and say whether it came. Raises what ended playback, if anything did."""
        with self._changed:
            ended = self._changed.wait_for(lambda: self._ended, timeout)
        if self._error is not None:
            raise self._error
        return ended

    def pause(self) -> None:
        with self._changed:
            if self._status == "playing":
                self._set("paused")

    def resume(self) -> None:
        with self._changed:
            if self._status == "paused":
                self._set("playing")

    def stop(self) -> None:
        with self._changed:
            if self._status != "finished":
                self._ended |= self._status == "idle"
                self._set("stopped")

    def seek(self, position: int) -> None:
        """Make this the next event, with no gap before it. A paused player stays paused."""
        if not isinstance(position, int):
            raise InvalidInput(f"a position is a whole number, not {position!r}. For a time, use seek_time.")
        with self._changed:
            if self._status in ("stopped", "finished"):
                raise InvalidInput(f"this player has {self._status}. Make another to play again.")
            self._position, self._moved = max(0, min(position, self.total)), True
            self._changed.notify_all()

    def seek_time(self, time: Any) -> None:
        """Seek to the first event at or after a recorded time."""
        wanted = moment(time, "the time")
        later = (at for at, found in enumerate(self._selection.starting_at(0)) if found.event.timestamp >= wanted)
        self.seek(next(later, self.total))

    @property
    def speed(self) -> float | None:
        return self._head.speed

    @speed.setter
    def speed(self, speed: float | None) -> None:
        with self._changed:
            self._head.set_speed(speed)
            self._changed.notify_all()

    # Playing

    def _set(self, status: Status) -> None:
        now = playhead.monotonic()
        if self._playing_since is not None:
            self._statistics.elapsed += now - self._playing_since
        self._playing_since = now if status == "playing" else None
        if status != self._status:
            self._status = status
            self._head.set_paused(status == "paused")
            self._changed.notify_all()

    def _begin(self) -> None:
        with self._changed:
            if self._status != "idle":
                raise InvalidInput(f"this player is already {self._status}. Make another to play again.")
            if not self.total:
                raise InvalidInput("there is nothing to play: no events match the selection")
            self._set("playing")

    def _run(self) -> None:
        try:
            for found in self._due():
                self._emit(found)
        except BaseException as error:
            self._error = error
        finally:
            with self._changed:
                if self._status != "finished":
                    self._set("stopped")
                self._ended = True
                self._changed.notify_all()

    def _due(self) -> Iterator[Found]:
        """Each event, when its time has come."""
        stream: Iterator[Found] = iter(())
        # Timestamps can go backwards, so a gap counts from the latest one so far.
        latest: float | None = None
        place = 0.0
        while self._status != "stopped":
            with self._changed:
                if self._moved:
                    stream, latest, self._moved = self._selection.starting_at(self._position), None, False
            found = next(stream, None)
            with self._changed:
                if self._is_redirected():
                    continue
                if found is None:
                    self._set("finished")
                    return
                if latest is None:
                    latest = found.event.timestamp
                    self._head.move_to(place)
                gap = max(0.0, found.event.timestamp - latest)
                place += gap if self._max_gap is None else min(gap, self._max_gap)
                latest = max(latest, found.event.timestamp)
                if not self._reach(place):
                    continue
                self._count(found)
            yield found

    def _is_redirected(self) -> bool:
        return self._moved or self._status == "stopped"

    def _reach(self, place: float) -> bool:
        """Wait for a recorded time. False if a seek or a stop comes first."""
        while not self._is_redirected():
            left = _LONGEST_WAIT if self._status == "paused" else self._head.until(place)
            if left <= 0:
                self._statistics.lag = abs(left)
                self._statistics.max_lag = max(self._statistics.max_lag, abs(left))
                return True
            self._changed.wait(min(left, _LONGEST_WAIT))
        return False

    def _count(self, found: Found) -> None:
        counts, (session, event) = self._statistics, found
        self._position += 1
        counts.played += 1
        counts.service_events += session in self._selection.services
        counts.event_types[event.type] = counts.event_types.get(event.type, 0) + 1
        counts.sessions[session] = counts.sessions.get(session, 0) + 1

    def _emit(self, found: Found) -> None:
        session, event = found
        listeners = self._service_listeners if session in self._selection.services else self._listeners
        for listener in listeners.of(event.type):
            try:
                listener.function(*(event, session) if listener.takes_two else (event,))
            except Exception:
                self._statistics.listener_errors += 1
                log_failure(listener.function, event.type)
        with self._changed:
            for waiter in self._waiters.of(event.type):
                waiter.function(event)
                self._changed.notify_all()


def _plain(listener: Callable[..., object]) -> Callable[..., object]:
    if inspect.iscoroutinefunction(listener):
        raise InvalidInput("a player's listener is a plain function. To reach a loop, use loop.call_soon_threadsafe.")
    return listener
