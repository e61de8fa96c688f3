"""Appends to one session until it is closed."""

from collections.abc import Iterable, Sequence
from time import time
from typing import Any

from retape.model.effects import is_effect
from retape.model.errors import InvalidInput, RetapeError
from retape.model.event import Event
from retape.model.frozen import encode
from retape.model.hashes import Totals
from retape.model.manifest import Action, Manifest, State
from retape.store.database import Database
from retape.store.rows import Row, RowWriter

_INSERT = f"INSERT INTO events (log, {', '.join(Row._fields)}) VALUES (?{', ?' * len(Row._fields)})"
_PROGRESS_EVERY = 64


def log_action(database: Database, session: str, action: Action, detail: str = "") -> None:
    database.rows("INSERT INTO lifecycle VALUES (?, ?, ?, ?)", session, time(), action, detail)


def save_manifest(database: Database, manifest: Manifest) -> None:
    database.rows(
        "UPDATE sessions SET name = ?, state = ?, manifest = ? WHERE id = ?",
        *(manifest.name, manifest.state, encode(manifest).decode(), manifest.id),
    )


def save_progress(database: Database, log: int, totals: Totals) -> None:
    database.write_many(
        "UPDATE sessions SET event_count = ?, chain = ? WHERE log = ?", [(totals.count, totals.chain, log)]
    )


class SessionWriter:
    """Made by a store. Each `append` is one transaction, which is on disk when it returns."""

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
        if len(rows) == 1 and not blobs and self.count % _PROGRESS_EVERY and not is_effect(events[0]):
            # A workflow commits event after event, and the session's row would be another page to write each time.
            self._database.rows(_INSERT, *rows[0])
        else:
            self._catch_up()
            with self._database.transaction():
                if blobs:
                    self._database.write_many("INSERT OR IGNORE INTO blobs VALUES (?, ?)", [*blobs.items()])
                self._database.write_many(_INSERT, rows)
                save_progress(self._database, self._log, self._totals)
        self._broken = False

    def _catch_up(self) -> None:
        for event in self._unhashed:
            self._totals.add(event)
        self._unhashed.clear()

    def describe(self, **changes: Any) -> None:
        """Change the manifest of a session that is still being recorded."""
        self.manifest = self.manifest.with_(**changes)
        save_manifest(self._database, self.manifest)

    def abandon(self, state: State) -> None:
        """Stop after a write that went wrong. Whoever opens the store next seals what was committed."""
        if self.manifest.state == "recording":
            self.manifest = self.manifest.with_(state=state)
            self._database.release(self._log, failed=state == "failed")

    def close(self, state: State = "complete", **changes: Any) -> Manifest:
        """Seal the session. If that fails, whoever opens the store next finds it and marks it failed."""
        if self.manifest.state != "recording" or state == "recording":
            raise InvalidInput(f"session {self.manifest.id} is {self.manifest.state}, so it cannot become {state}")
        self.manifest = self.manifest.with_(**{"ended": time(), **changes}, state="failed" if self._broken else state)
        try:
            if not self._broken:
                self._catch_up()
                self.manifest = self._totals.seal(self.manifest)
                with self._database.transaction():
                    save_progress(self._database, self._log, self._totals)
                    save_manifest(self._database, self.manifest)
                    log_action(self._database, self.manifest.id, "stopped", state)
        except RetapeError:
            self._broken = True
            raise
        finally:
            self._database.release(self._log, failed=self._broken)
        return self.manifest
