"""Where a run's records go: nowhere, straight to a store, or into a run of the engine beside its agents' calls.

A record is an event or an agent's result. Records are numbered from 0, and `cause` is such a number. A write returns
the record's time, once the record is committed.
"""

import os
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec

from retape.base import machine
from retape.base.settings import read_settings
from retape.engine import opening
from retape.engine.declared import Series
from retape.engine.port import Port
from retape.engine.run import run_of
from retape.engine.runtime import lanes
from retape.model.errors import RetapeError, StoreError
from retape.model.event import Event
from retape.model.manifest import Manifest, State
from retape.model.redaction import redactor_for
from retape.store.store import Store
from retape.timeline.handlers import describe
from retape.timeline.sources import series_prefix
from retape.timeline.typed import Kind

_decode = msgspec.json.Decoder().decode


class Log:
    """Keeps nothing."""

    # Whether the run was cancelled, which leaves its session interrupted.
    cancelled = False

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id

    @property
    def has_parted(self) -> bool:
        """Whether a resumed run has gone live, and so left its history behind."""
        return False

    def write(self, kind: Kind, json: bytes, cause: int | None, duration: float | None = None) -> float:
        return machine.wall()


class StoreLog(Log):
    """A session with no effects, which needs no seams. The records in `held` are its parent's, and are not written."""

    def __init__(
        self, store: Store, name: str, session_id: str, parent: Manifest | None = None, held: Sequence[Event] = ()
    ) -> None:
        super().__init__(session_id)
        with lanes.unrecorded():
            manifest = opening.new_manifest(read_settings(), name=name, agent=name).with_(id=session_id)
            if parent is None:
                self._writer = store.create(manifest)
            else:
                manifest = manifest.with_(parent=parent.id, forked_at=parent.event_count, redaction=parent.redaction)
                manifest = manifest.with_(format_version=parent.format_version)
                self._writer = store.create(manifest, parent=parent.id, prefix=parent.event_count)
            self._redactor = redactor_for(manifest)
            self._redactor.learn_environment(os.environ)
        self._series = held[0].correlation_id if held else series_prefix(name) + session_id
        self._seqs = array("q", (event.seq for event in held))
        self._to_skip = len(held)

    def write(self, kind: Kind, json: bytes, cause: int | None, duration: float | None = None) -> float:
        return self.write_at(machine.wall(), kind, json, cause, duration)

    def write_at(self, now: float, kind: Kind, json: bytes, cause: int | None, duration: float | None) -> float:
        if self._to_skip:
            self._to_skip -= 1
            return now
        event = Event(
            seq=self._writer.count,
            timestamp=now,
            type=kind.name,
            category=kind.category,
            caused_by=None if cause is None else self._seqs[cause],
            correlation_id=self._series,
            duration=duration,
            payload=self._redactor.data(_decode(json)),
        )
        self._writer.append([event])
        self._seqs.append(event.seq)
        return now

    @contextmanager
    def sealing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            said = self._redactor.text(describe(error))
            state: State = "failed" if isinstance(error, Exception) else "interrupted"
            # The first failure is the one to tell. Whoever opens the store next seals what this cannot.
            with lanes.unrecorded(), suppress(RetapeError):
                self._writer.close(state, error=said, ended=machine.wall())
            raise
        with lanes.unrecorded():
            self._writer.close("interrupted" if self.cancelled else "complete", ended=machine.wall())


class EngineLog(Log):
    """Part of an open run. `copy` also gets every record. If the run is the workflow's `own`, its failure is too."""

    def __init__(self, lane: Port, name: str, session_id: str, *, own: bool, copy: StoreLog | None = None) -> None:
        self._series = Series(lane, series_prefix(name), session_id)
        super().__init__(self._series.name)
        self._run = run_of(lane)
        self._own = own
        self._copy = copy

    @property
    def has_parted(self) -> bool:
        return self._own and not self._run.replaying

    def write(self, kind: Kind, json: bytes, cause: int | None, duration: float | None = None) -> float:
        time = self._series.declare(kind.name, kind.category, _decode(json), cause, duration)
        if self._own:
            self.check_store()
        if self._copy is not None:
            with lanes.unrecorded():
                self._copy.write_at(time, kind, json, cause, duration)
        return time

    def check_store(self) -> None:
        if not self._run.replaying and self._run.commits.journal.failure is not None:
            raise StoreError(f"the run has stopped, since it cannot be recorded: {self._run.commits.journal.failure}")
