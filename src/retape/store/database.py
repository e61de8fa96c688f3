"""What a store asks of its database, and the tables that it keeps there.

The store's SQL is written once, in what SQLite and PostgreSQL share, with `?` for each parameter. A database is one
connection, which any thread may use. It raises only retape's errors.

A recorder claims its log. The claim goes when its process dies, however it dies, which is how a killed recording is
told from a running one.
"""

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence, Sized
from contextlib import AbstractContextManager
from typing import Any

from retape.base import system
from retape.model.errors import InvalidInput
from retape.model.manifest import FORMAT_VERSION

# A statement, and the parameters of each time that it runs.
Step = tuple[str, Sequence[Sequence[Any]]]
# More than any count, and still a number that a database takes.
ENDLESS = 2**62

# A log is a run of events. A fork's log continues its parent's after `prefix` events, so a log can outlive
# its session.
SCHEMA = """
CREATE TABLE logs (key {key}, parent {integer}, prefix {integer} NOT NULL);
CREATE INDEX logs_by_parent ON logs (parent, prefix) WHERE parent IS NOT NULL;
CREATE TABLE sessions (
    id {text} PRIMARY KEY, log {integer} NOT NULL UNIQUE, name {text}, state {text} NOT NULL, started {real} NOT NULL,
    event_count {integer} NOT NULL, replay_count {integer} NOT NULL, chain {bytes} NOT NULL, manifest {text} NOT NULL);
CREATE INDEX sessions_by_name ON sessions (name, log);
CREATE TABLE events (
    log {integer} NOT NULL, seq {integer} NOT NULL, timestamp {real} NOT NULL, type {text} NOT NULL,
    category {text} NOT NULL, lane {text} NOT NULL, caused_by {integer}, correlation_id {text}, duration {real},
    frame {integer}, pieces {integer}, blob {bytes}, data {bytes} NOT NULL, PRIMARY KEY (log, seq));
CREATE INDEX events_by_piece ON events (log, pieces) WHERE pieces IS NOT NULL;
CREATE INDEX events_by_blob ON events (blob) WHERE blob IS NOT NULL;
CREATE TABLE blobs (hash {bytes} PRIMARY KEY, data {bytes} NOT NULL);
CREATE TABLE lifecycle (
    rowid {key}, session {text} NOT NULL, timestamp {real} NOT NULL, action {text} NOT NULL, detail {text} NOT NULL);
CREATE INDEX lifecycle_by_session ON lifecycle (session)
"""

_open: "weakref.WeakSet[Database]" = weakref.WeakSet()


class Database(ABC):
    # What to call it in a message, and what opens it again.
    label: str
    location: str
    # SQL for the end of a SELECT whose rows are about to change.
    FOR_UPDATE: str
    # The SQL function for where one text is in another, counted from 1.
    POSITION: str
    # SQL that makes the text `{}`, of words with spaces between them, into what the text index takes.
    AS_WORDS: str

    def __init__(self) -> None:
        _open.add(self)

    @abstractmethod
    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        """Run one statement. Outside a transaction it may be run twice, so there it only reads."""

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    @abstractmethod
    def insert(self, sql: str, *parameters: Any) -> int:
        """Insert one row, and return its `key`. Only in a transaction."""

    @abstractmethod
    def write(self, *steps: Step, claimed: int | None = None, shared: bool = False) -> None:
        """Run all of the steps or none. Outside a transaction, only for a log that is `claimed`.

        `shared` is for steps that count on rows which a deletion could take away meanwhile.
        """

    @abstractmethod
    def transaction(self, *, deleting: bool = False) -> AbstractContextManager[None]:
        """One that is `deleting` overlaps no other, and no `shared` write. One inside another is part of it."""

    @abstractmethod
    def type_test(self, patterns: Sequence[str], logs: Sequence[int]) -> tuple[str, Sequence[Any]]:
        """SQL, and its parameters, for whether the type of an event in these logs fits any of the patterns."""

    @abstractmethod
    def make_text_index(self) -> None:
        """Make the table `texts (log, words, text)` and the index of its words, unless they are there."""

    @abstractmethod
    def with_words(self, whole: Sequence[str], start: str) -> list[int]:
        """The logs whose text has all of the `whole` words, and one that begins with `start`."""

    @abstractmethod
    def size(self) -> int | None:
        """The bytes that the store takes, if that falls at once when sessions are deleted."""

    def prepare_claims(self) -> None:  # noqa: B027 (most claims need nothing)
        """Do whatever has to come before the transaction that makes a claim."""

    @abstractmethod
    def claim(self, log: int) -> None: ...

    @abstractmethod
    def release(self, log: int, *, failed: bool = False) -> None:
        """Give up a claim, or clear what a dead one has left. `failed` is for `has_failed`. Never raises."""

    def forget_claim(self, log: int) -> None:  # noqa: B027 (most claims go by themselves)
        """Its recorder is known to have died."""

    @abstractmethod
    def has_failed(self, log: int) -> bool: ...

    @abstractmethod
    def unclaimed(self, logs: Sequence[int]) -> list[int]:
        """Those that nobody is recording into. In a transaction, they stay so until its end."""

    @abstractmethod
    def check(self) -> None:
        """Raise Damaged if its own structure is, as when an index has lost a row."""

    @abstractmethod
    def shrink(self) -> bool:
        """Give some of the space of deleted rows back to the file system. Returns whether there is more."""

    @abstractmethod
    def close(self) -> None:
        """Close the connection and drop its claims, then call this."""
        _open.discard(self)

    @abstractmethod
    def disown(self) -> None:
        """In a forked child: let go of the connection and the claims, without disturbing the parent's."""


def among(values: Sized) -> str:
    """SQL for being one of these parameters, of which there may be none."""
    return f"IN (NULL{', ?' * len(values)})"


def newer_format(path: str, version: int) -> InvalidInput:
    return InvalidInput(f"{path} has format {version}, and this retape reads up to {FORMAT_VERSION}. Upgrade retape.")


def _after_fork() -> None:
    for database in list(_open):
        database.disown()


if not system.UNSUPPORTED:
    os.register_at_fork(after_in_child=_after_fork)
