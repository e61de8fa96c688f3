"""Finds a session by what the user calls it, and reads it.

Reads take no lock, so what looks like damage, or like a session's end, may be somebody's deletion. The error says so.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from retape.model import hashes
from retape.model.errors import Damaged, InvalidInput
from retape.model.event import Event
from retape.model.frozen import printable
from retape.store.catalog import Entry, entries, log_of
from retape.store.database import ENDLESS, Database, among
from retape.store.location import is_url
from retape.store.logs import Filter, LogReader

_PAGE = 500


class Absent(InvalidInput):
    """No such session: it was never there, or somebody has deleted it."""


def newest(database: Database, limit: int | None, offset: int = 0) -> list[Entry]:
    paging = min(ENDLESS if limit is None else limit, ENDLESS), min(offset, ENDLESS)
    return entries(database, "ORDER BY log DESC LIMIT ? OFFSET ?", *paging)


def newest_first(database: Database) -> Iterator[Entry]:
    before = ENDLESS
    while page := entries(database, "WHERE log < ? ORDER BY log DESC LIMIT ?", before, _PAGE):
        yield from page
        if type(page[-1].log) is not int or page[-1].log >= before:
            raise _out_of_order(database)
        before = page[-1].log


def _out_of_order(database: Database) -> Damaged:
    return Damaged(f"{database.label} is damaged: its sessions are out of order. Restore it from a copy.")


def oldest_first(database: Database) -> Iterator[Entry]:
    after = -ENDLESS
    while page := entries(database, "WHERE log > ? ORDER BY log LIMIT ?", after, _PAGE):
        yield from page
        if type(page[-1].log) is not int or page[-1].log <= after:
            raise _out_of_order(database)
        after = page[-1].log


def by_ids(database: Database, ids: Sequence[str]) -> Iterator[Entry]:
    """Those that are there."""
    for first in range(0, len(ids), _PAGE):
        page = ids[first : first + _PAGE]
        yield from entries(database, f"WHERE id {among(page)}", *map(printable, page))


def find(database: Database, session: str | None) -> Entry:
    if session is None:
        found = newest(database, 1)
    else:
        session = printable(session)
        found = entries(database, "WHERE id = ?", session)
        found = found or entries(database, "WHERE name = ? ORDER BY log DESC LIMIT 1", session)
        if session and not found:
            found = entries(database, "WHERE id >= ? AND id < ? ORDER BY id LIMIT 9", session, session + "\U0010ffff")
    if len(found) == 1:
        return found[0]
    if found:
        raise InvalidInput(f"{session!r} is the start of several ids: {', '.join(entry.id for entry in found)}")
    if session and is_url(session):
        raise InvalidInput("a session is an id or a name, not a URL. Name a store with --store.")
    # A damaged manifest among them is raised, since it may be the one that is meant.
    latest = [f"{e.id} ({e.manifest.name})" if e.manifest.name else e.id for e in newest(database, 8)]
    if not latest:
        raise Absent(f"{database.label} holds no sessions. Make one with: retape record -- python agent.py")
    raise Absent(f"no session {session!r} in {database.label}. The latest are: {', '.join(latest)}")


def check_present(database: Database, entry: Entry) -> None:
    if log_of(database, entry.id) != entry.log:
        raise Absent(f"session {entry.id} has been deleted") from None


@contextmanager
def log_reader(database: Database, entry: Entry) -> Iterator[LogReader]:
    session = entry.manifest.id
    try:
        yield LogReader(database, entry.log)
    except Damaged as error:
        check_present(database, entry)
        remedy = "Import it or record it again."
        raise Damaged(f"session {session} in {database.label} is damaged: {error}. {remedy}") from None
    check_present(database, entry)


def stream(database: Database, entry: Entry, wanted: Filter, **paging: Any) -> Iterator[Event]:
    with log_reader(database, entry) as reader:
        yield from reader.events(wanted, **paging)


def verified(database: Database, entry: Entry) -> Iterator[Event]:
    """Raises Damaged at the end, unless these were exactly the events that were written."""
    if entry.is_recording:
        raise InvalidInput(f"session {entry.id} is still being recorded. Wait for its program to end.")
    chain, count = b"", 0
    with log_reader(database, entry) as reader:
        for event in reader.events(Filter()):
            chain, count = hashes.extend(chain, event), count + 1
            yield event
        hashes.check(entry.manifest, chain, count)


def verify_all(database: Database) -> int:
    database.check()
    count, findings = 0, []
    for entry in oldest_first(database):
        try:
            if not entry.is_recording:
                for _ in verified(database, entry):
                    pass
                count += 1
        except Damaged as error:
            findings.append(str(error))
        except Absent:
            continue
    if findings:
        raise Damaged("\n".join(findings))
    return count
