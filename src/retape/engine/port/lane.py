"""A lane as seams see it."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, TypeVar

from retape.base import machine, permits, telemetry
from retape.engine.port.effect import Effect
from retape.engine.port.waits import Waits
from retape.engine.record.journal import Entry
from retape.engine.run import Run, run_of
from retape.engine.runtime.answers import Answer
from retape.engine.runtime.lanes import Lane, Status, Unwind, unrecorded
from retape.engine.runtime.outcome import Outcome
from retape.engine.runtime.readings import IMPORTS, MISSING, Place
from retape.model.effects import Family
from retape.model.errors import RetapeError
from retape.model.event import MAIN_LANE, Category, Event
from retape.model.frozen import Payload, printable
from retape.wire.changes import Change

T = TypeVar("T")
Kept = TypeVar("Kept", bound="Local")


class Port(Lane):
    def __init__(self, status: Status, name: str, origin: str | None = None) -> None:
        super().__init__(status, name, origin)
        self._run = run = run_of(self)
        # The manifest is that of the replayed session, if there is one. `root` is the run's first working folder.
        self.manifest, self.settings, self.root = run.manifest, run.settings, run.root
        # A session that came from a file is `foreign`, and is `trusted` only if the reader says so.
        self.trust, self.foreign, self.trusted = run.trust, run.trust.foreign, run.trust.trusted
        self.redactor, self.variables, self.warn = run.redactor, run.variables, run.warn

    @classmethod
    def main(cls, run: Run) -> "Port":
        main: Port = run.locals.get(cls) or run.locals.setdefault(cls, cls(run, MAIN_LANE))
        return main

    @cached_property
    def waits(self) -> Waits:
        return Waits(self)

    @property
    def replaying(self) -> bool:
        return self.status.replaying

    def local(self, cls: type[Kept]) -> Kept:
        """The run's one instance of this class."""
        run = self._run
        if cls not in run.locals and run.locals.setdefault(cls, made := cls(Port.main(run))) is made:
            run.on_stop.append(made.stop)
            run.on_finish.append(made.finish)
            run.on_live.append(made.went_live)
            run.on_verdict.append(made.judged)
        kept: Kept = run.locals[cls]
        return kept

    # Effects

    def start(self, family: Family, request: Payload, blank: Sequence[Answer] = ()) -> Effect:
        """Begin an effect. `blank` is what a lenient replay answers if the session has nothing like this request."""
        return Effect(self, family, request, blank)

    def expected(self) -> Payload:
        """The request that this lane made next in the recording, or nothing. It supplies what this machine lacks."""
        return self._run.expected(self)

    def watch_effects(self, before: Callable[[Effect, bool], None], after: Callable[[Effect], None]) -> None:
        """`before` is called as any effect starts (with True) or is sent something, and `after` with each answer."""
        self._run.effect_watchers.append((before, after))

    def with_secrets(self, value: T, *, required: bool = True) -> T:
        """What to really send. A fork may have been given placeholders, which this turns back into secrets.

        It stops the fork if it cannot. If they are not `required`, that goes only for those of variables.
        """
        restored: T = self._run.with_secrets(self, value, required=required)
        return restored

    @property
    def changes(self) -> Sequence[Change]:
        """What to do to each model request. Call `altered` with each that makes a difference."""
        return self._run.changes

    def altered(self, change: Change) -> None:
        self._run.altered(self, change)

    def in_todays_folders(self, value: T) -> T:
        """Recorded JSON data, with the recording's folders translated. An effect's answers have been already."""
        translated: T = self._run.translation.data(value)
        return translated

    def passes_through(self, *names: str) -> bool:
        """Whether the user lets one of these run for real: a host, a program, a native client or a tool."""
        patterns = self.trust.pass_through
        return any(
            fnmatchcase(name, p) or p.endswith(f":{name}") for p in patterns for name in names if not name.isdigit()
        )

    def pass_through(self, call: Callable[[], T]) -> T:
        """Make a call for real, on replay too. Skipped sleeps are made up for first: a server may need the time."""
        seconds, self.skipped = self.skipped, 0.0
        with self.waits.outside(busy=True), unrecorded(), permits.live_call():
            machine.sleep(seconds)
            return call()

    # Readings

    def _place(self, on_import: bool) -> Place:
        return (IMPORTS, -1) if on_import else (self.name, self.last_effect)

    def read(
        self, key: str, real: Callable[[], Any], make_up: Callable[[], Any] | None = None, *, on_import: bool = False
    ) -> Any:
        """Take a reading that is JSON data. A replay that lacks it calls `make_up` if there is one, or else `real`."""
        return self._run.readings.read(self._place(on_import), key, real, make_up)

    def read_clock(self, source: str, caller: str, real: Callable[[], int], *, on_import: bool = False) -> int:
        return self._run.readings.clock(self._place(on_import), source, caller, real)

    def allow_shortcut(self, key: str, name: object) -> None:
        """Call this after a reading. If it is frequent, `shortcuts[name]` becomes a list for the next ones."""
        self._run.readings.shortcut(self._place(False), key, self.shortcuts, name)

    def peek_clock(self, source: str, real: Callable[[], int]) -> int:
        """The time in nanoseconds as the program would see it, without taking a reading."""
        return self._run.readings.peek(source, real)

    def made_up_bytes(self, size: int) -> bytes:
        """Entropy that is the same in every replay."""
        return self._run.readings.seeded(size)

    def require(self, name: str, real: Callable[[], Payload], arguments: Payload | None = None) -> Any:
        """Take a named reading that cannot be made up. A replay diverges if it lacks it, or has other `arguments`."""
        run, place, key = self._run, (self.name, -1), f"value {name}"
        given = {"arguments": arguments} if arguments and self.manifest.format_version > 1 else {}
        value = run.take_reading(self, name, self.redactor.data(given.get("arguments", {})))
        if value is MISSING:
            run.refuse(self, "nondeterministic_underflow", lack := f"the recording has no more readings of {name!r}")
            if run.replaying or run.stopped:
                raise Unwind if run.stopped else RetapeError(lack)
            run.readings.keep(place, key, value := {**real(), **given})
            return value
        return self.in_todays_folders(value)

    def remember(self, key: str, value: Any) -> None:
        """Record a reading that a replay needs before the moment at which it was known. It is JSON data."""
        self._run.readings.keep((self.name, -1), key, value)

    def recall(self, key: str) -> Any:
        """On replay, the next value that this lane remembered under that key. Otherwise None."""
        value = self._run.readings.take((self.name, -1), key) if self.replaying else MISSING
        return None if value is MISSING else value

    # Other events

    def recorded_calls(self) -> Iterable[Event]:
        """The event that starts each of the replayed session's effects."""
        return self._run.recorded_calls()

    def note(self, type: str, category: Category, payload: Payload, correlation: str | None = None) -> None:
        """Record an event that is no effect. A replay neither expects nor compares it."""
        entry = Entry(type, category, self.name, payload)
        entry.correlation = correlation
        self._run.commits.add(entry)

    @property
    def accepts(self) -> bool:
        """Whether this is a replay that takes what has changed, and saves that as a new session."""
        return self._run.accepts

    @property
    def is_trial(self) -> bool:
        """Whether this is a replay with a fault or in another order. It leaves no file behind."""
        return self._run.is_trial

    def answers_of_others(self) -> int | None:
        """In a trial, how many answers tools and children had given by the furthest point that it has reached."""
        return self._run.answers_of_others()

    def amend(self, type: str, payload: Payload) -> None:
        """Add a bookkeeping event to the session that such a replay saves."""
        self._run.amendments.append((type, self.redactor.data(payload)))

    @property
    def next_seq(self) -> int:
        """The `seq` of the next event to be recorded. A run that is replaying has none."""
        return self._run.commits.journal.next_seq

    def recorded(self, type: str) -> Sequence[Event]:
        """The replayed session's events of this type, if they start an effect or are bookkeeping."""
        return self._run.recorded(type)

    def printed(self, data: bytes, inside: int | None = None, *, direct: bool = False) -> None:
        """Note a write to standard output: the program's own, or that of the effect whose seq is `inside`."""
        with self._run.gate.lock:
            if inside is None:
                self._run.printing(data)
            else:
                self._run.output.add_inside(inside, data, direct=direct)

    def ended_with(self, words: str) -> None:
        """Note how a thread or the program ended, if not quietly. A replay that ends otherwise gets a notice."""
        self._run.endings.append(self.redactor.text(printable(words))[:2000])

    def print_with(self, write: Callable[[bytes, bool], None]) -> None:
        """Say how a replay is to print what effects printed. `write` is also told whether that was `direct`."""
        self._run.output.print = write

    # What cannot be replayed

    def notice(self, what: str) -> None:
        """Tell the user, after a replay that matched, of something that differed or could not be compared."""
        if self.replaying:
            self._run.notices[self.redactor.text(printable(what))] = None

    def not_compared(self, what: str, path: str, why: str) -> None:
        """The notice for a part of a request that cannot be compared, unless the user has said to ignore its path."""
        if self.replaying:
            self._run.not_compared.setdefault((what, path), why)

    def hazard(self, kind: str, what: str, remedy: str) -> None:
        """Tell the user, after the recording, of something that the program did and a replay will not repeat."""
        self._run.hazards.add(self, kind, what, remedy)

    def lost(self, problems: Sequence[str]) -> None:
        """The hazard for a value that could not be stored whole."""
        self._run.hazards.lost(self, problems)

    def refuse(self, detail: str) -> None:
        """The program does something that this replay does not allow. That is a divergence."""
        self._run.refuse(self, "event_unexpected", self.redactor.text(printable(detail)))
        if self._run.stopped:
            raise Unwind

    def refuse_on_replay(self, kind: str, what: str, remedy: str, *, is_hazard: bool = True) -> None:
        """The program reaches outside in a way that cannot be recorded. That is a hazard, and on replay this raises."""
        run = self._run
        counts = not (self.background and telemetry.is_exporting())
        if counts and self.background and self.manifest.format_version == 1:
            self.notice(f"A library's thread {what}, which was refused.")
        elif counts and (run.offline or (run.sealed and is_hazard)):
            detail = f"the program {self.redactor.text(printable(what))}, and a replay is offline\n{remedy}"
            run.refuse(self, "event_unexpected", detail)
        if run.offline:
            raise Unwind if run.stopped else ConnectionRefusedError("retape: a replay is offline")
        if counts and is_hazard:
            self.hazard(kind, what, f"A replay refuses this. {remedy}")

    # Child Python processes

    def started_child(self) -> None:
        """A replay has to allow such a child the time that it took when recorded."""
        self._run.has_children = True

    def child_reached_outside(self, location: str) -> None:
        self._run.child_reached_outside(location)

    def leave_to_parent(self) -> None:
        """In a forked child: close this copy of the run without writing anything."""
        self._run.closed = self._run.gate.open = True
        # A thread that was not forked along may have held it.
        self._run.gate.lock._at_fork_reinit()  # type: ignore[attr-defined]


class Local:
    """A base class for what a seam keeps as long as a run lasts. See `Port.local`."""

    def __init__(self, main: Port) -> None:
        self.main = main

    def stop(self) -> None:
        """The run cannot go on, and its lanes are being unwound."""

    def finish(self) -> None:
        """The run is about to close."""

    def went_live(self, shared: int) -> None:
        """A fork has begun to record. Its session starts with the first `shared` events of the replayed one."""

    def judged(self, outcome: Outcome) -> None:
        """The run has finished, and this may add to its outcome."""
