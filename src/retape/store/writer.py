"""Appends to one session until it is closed."""

from collections.abc import Iterable, Iterator, Sequence
from time import time
from typing import Any, Protocol

from retape.model.effects import is_effect
from retape.model.errors import InvalidInput, RetapeError
from retape.model.event import Event
from retape.model.hashes import Totals
from retape.model.manifest import Manifest, State
from retape.store import catalog
from retape.store.database import Database, Step
from retape.store.location import MEMORY
from retape.store.logs import Filter, LogReader
from retape.store.rows import Row, RowWriter

_INSERT = f"INSERT INTO events (log, {', '.join(Row._fields)}) VALUES (?{', ?' * len(Row._fields)})"
# Storing a blob again mends one that has been damaged.
_KEEP_BLOB = (
    "INSERT INTO blobs VALUES (?, ?)"
    " ON CONFLICT (hash) DO UPDATE SET data = excluded.data WHERE blobs.data <> excluded.data"
)
_PROGRESS_EVERY = 64
_ROWS_AT_ONCE = 64


class Writer(Protocol):
    """What a run needs of the place that its session goes to."""

    manifest: Manifest
    count: int

    @property
    def in_memory(self) -> bool: ...
    def append(self, events: Sequence[Event]) -> None: ...
    def written(self, limit: int) -> Iterator[Event]: ...
    def describe(self, **changes: Any) -> None: ...
    def abandon(self, state: State) -> None: ...
    def close(self, state: State = "complete", **changes: Any) -> Manifest: ...


def inserting(rows: Sequence[Sequence[Any]], blobs: dict[bytes, bytes]) -> Iterator[Step]:
    """Many rows to a statement, since after each one a thread has to wait its turn to run Python again."""
    yield _KEEP_BLOB, sorted(blobs.items())
    head, _, marks = _INSERT.partition("VALUES ")
    for at in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[at : at + _ROWS_AT_ONCE]
        yield f"{head}VALUES {', '.join([marks] * len(some))}", [[field for row in some for field in row]]


class SessionWriter:
    """Made by a store. Each `append` is one transaction, which is committed when it returns."""

    def __init__(self, database: Database, log: int, manifest: Manifest, totals: Totals, pieces: Iterable[Any]) -> None:
        self.manifest = manifest
        self._database = database
        self._log = log
        self._totals = totals
        self._rows = RowWriter(pieces)
        self._broken = False
        self.count = totals.count
        # Hashed together when the session's row is next written, which is quicker than between commits.
        self._unhashed: list[Event] = []

    def append(self, events: Sequence[Event]) -> None:
        if self.manifest.state != "recording" or self._broken:
            state = "failed" if self._broken else self.manifest.state
            raise InvalidInput(f"session {self.manifest.id} is {state}, so it takes no more events")
        for seq, event in enumerate(events, self.count):
            if event.seq != seq:
                raise InvalidInput(f"the next event of session {self.manifest.id} has seq {seq}, not {event.seq}")
        # Rows depend on those before them, so after a failed write no later one could be read.
        self._broken = True
        blobs: dict[bytes, bytes] = {}
        rows = []
        for event in events:
            rows.append((self._log, *self._rows.row(event, blobs)))
        self._unhashed += events
        self.count += len(rows)
        spends = any(each.category == "llm" and ("model" in each.payload or "usage" in each.payload) for each in events)
        if len(rows) == 1 and self.count % _PROGRESS_EVERY and not (blobs or spends or is_effect(events[0])):
            # A workflow commits event after event, and the session's row would be another page to write each time.
            self._database.write((_INSERT, rows), claimed=self._log)
        else:
            steps: list[Step] = [(_INSERT, rows), catalog.progress(self._log, self.totals())]
            if spends:
                steps += self._new_totals()
            if blobs:
                # In one order, or two recorders with the same blobs could each wait for the other.
                steps.insert(0, (_KEEP_BLOB, sorted(blobs.items())))
            self._database.write(*steps, claimed=self._log, shared=bool(blobs))
        self._broken = False

    @property
    def in_memory(self) -> bool:
        return self._database.location == MEMORY

    def written(self, limit: int) -> Iterator[Event]:
        """The session's first events, read back."""
        return LogReader(self._database, self._log).events(Filter(), limit=limit)

    def _new_totals(self) -> list[Step]:
        """Whoever lists the session meanwhile sees its models and tokens so far."""
        before, self.manifest = self.manifest, self._totals.so_far(self.manifest)
        return [catalog.describing(self.manifest, self._log)] if self.manifest != before else []

    def totals(self) -> Totals:
        for event in self._unhashed:
            self._totals.add(event)
        self._unhashed.clear()
        return self._totals

    def describe(self, **changes: Any) -> None:
        """Change the manifest of a session that is still being recorded."""
        self.manifest = self.manifest.with_(**changes)
        self._database.write(catalog.describing(self.manifest, self._log), claimed=self._log)

    def abandon(self, state: State) -> None:
        """Stop after a write that went wrong. Whoever reads the session next seals what was committed."""
        if self.manifest.state == "recording":
            self.manifest = self.manifest.with_(state=state)
            self._database.release(self._log, failed=state == "failed")

    def close(self, state: State = "complete", **changes: Any) -> Manifest:
        """Seal the session. If that fails, whoever reads it next marks it failed."""
        if self.manifest.state != "recording" or state == "recording":
            raise InvalidInput(f"session {self.manifest.id} is {self.manifest.state}, so it cannot become {state}")
        self.manifest = self.manifest.with_(**{"ended": time(), **changes}, state="failed" if self._broken else state)
        try:
            if not self._broken:
                self.manifest = self.totals().seal(self.manifest)
                self._database.write(*catalog.stopping(self.manifest, self._log, self._totals), claimed=self._log)
        except RetapeError:
            self._broken = True
            raise
        finally:
            self._database.release(self._log, failed=self._broken)
        return self.manifest
