"""Picks sessions by what their manifests say, and by their text. Every command that picks sessions does it here.

SQL narrows the search without decoding a manifest, and may let too much through. `Filters.passes` then decides.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from retape.model.errors import Damaged, StoreError
from retape.model.event import Event
from retape.model.frozen import encode, printable
from retape.model.manifest import Manifest
from retape.store import reading, text_index
from retape.store.catalog import Entry, entries
from retape.store.database import Database, among
from retape.store.logs import Filter
from retape.store.text_index import Query

# Gives the pieces of a session's text.
TextOf = Callable[[Manifest, Iterable[Event]], Iterable[str]]
# Is told how many sessions have been indexed, and of how many.
Progress = Callable[[int, int], object]

_PAGE = 200
_BYTES_AT_ONCE = 4 * 2**20


class Filters(NamedTuple):
    """A session has to pass each filter: by any one of its patterns, but with all of the tags and all of the texts."""

    names: Sequence[str] = ()
    agents: Sequence[str] = ()
    models: Sequence[str] = ()
    states: Sequence[str] = ()
    # Each is `key=value`, or `key` for any value.
    tags: Sequence[str] = ()
    grep: Sequence[str] = ()
    failed: bool = False
    # The times are of its start, and both count.
    since: float | None = None
    until: float | None = None
    # Of those that pass, only so many of the newest.
    limit: int | None = None

    def passes(self, manifest: Manifest) -> bool:
        """By all but `grep` and `limit`."""
        return (
            _matches(self.names, (manifest.name, manifest.id))
            and _matches(self.agents, (manifest.agent,))
            and _matches(self.models, manifest.models)
            and _matches(self.states, (manifest.state,))
            and all(_has_tag(manifest, tag) for tag in self.tags)
            and (manifest.failed or not self.failed)
            and (self.since is None or manifest.started >= self.since)
            and (self.until is None or manifest.started <= self.until)
        )


def _matches(patterns: Sequence[str], texts: Sequence[str | None]) -> bool:
    # A name such as test_fare[Porto] is no pattern for itself.
    return not patterns or any(text == one or fnmatchcase(text, one) for one in patterns for text in texts if text)


def _has_tag(manifest: Manifest, tag: str) -> bool:
    key, valued, value = tag.partition("=")
    return manifest.tags.get(key) == value if valued else key in manifest.tags


def matching(database: Database, filters: Filters, text_of: TextOf, progress: Progress) -> Iterator[Entry]:
    """Newest first, and without regard to the limit. One whose manifest cannot be read may be wanted, so it passes."""
    tests = list(_tests(database, filters))
    if not tests and not filters.grep:
        found = reading.newest_first(database)
    else:
        where = " AND ".join(sql for sql, _ in tests) or "true"
        logs = {log for (log,) in database.rows(f"SELECT log FROM sessions WHERE {where}", *_parameters(tests))}
        search = _Search(database, filters.grep, text_of)
        found = search.among(logs, progress) if filters.grep else _entries(database, sorted(logs, reverse=True))
    return (entry for entry in found if not isinstance(entry.found, Manifest) or filters.passes(entry.found))


def _parameters(tests: list[tuple[str, Sequence[Any]]]) -> list[Any]:
    return [value for _, values in tests for value in values]


def _tests(database: Database, filters: Filters) -> Iterator[tuple[str, Sequence[Any]]]:
    holds = f"{database.POSITION}(manifest, ?) > 0"
    if filters.since is not None:
        yield "started >= ?", [filters.since]
    if filters.until is not None:
        yield "started <= ?", [filters.until]
    for key, valued, value in (printable(tag).partition("=") for tag in filters.tags):
        yield holds, [(encode(key) + b":" + encode(value) * bool(valued)).decode()]
    if filters.failed:
        yield f"NOT ({holds} AND ({holds} OR {holds}))", ['"error":null', '"exit_code":null', '"exit_code":0,']


def _pages(logs: Sequence[int]) -> Iterator[Sequence[int]]:
    return (logs[first : first + _PAGE] for first in range(0, len(logs), _PAGE))


def _entries(database: Database, logs: Sequence[int]) -> Iterator[Entry]:
    for page in _pages(logs):
        yield from entries(database, f"WHERE log {among(page)} ORDER BY log DESC", *page)


class _Search:
    """What cannot go into the index is read instead: a running session, or any where the store cannot be written."""

    def __init__(self, database: Database, texts: Sequence[str], text_of: TextOf) -> None:
        self._database = database
        self._queries = [Query(text) for text in texts]
        self._text_of = text_of

    def among(self, logs: set[int], progress: Progress) -> Iterator[Entry]:
        database, indexed = self._database, set()
        try:
            database.make_text_index()
            new = [log for log in text_index.lacking(database) if log in logs]
        except StoreError:
            read = self._read(sorted(logs), progress, indexing=False)
        else:
            read = self._read(new, progress, indexing=True)
            indexed = logs.intersection(*(query.candidates(database) for query in self._queries))
        for page in _pages(sorted(read | indexed, reverse=True)):
            confirmed = indexed.intersection(page)
            for query in self._queries:
                confirmed = confirmed and query.confirmed(database, [*confirmed])
            yield from _entries(database, [log for log in page if log in read or log in confirmed])

    def _read(self, logs: Sequence[int], progress: Progress, *, indexing: bool) -> set[int]:
        """Returns those that match."""
        found, batch, size = set(), [], 0
        for done, entry in enumerate(_entries(self._database, logs), 1):
            text = self._text(entry)
            if text is not None and all(query.is_in(text) for query in self._queries):
                found.add(entry.log)
            if text is not None and indexing and not entry.is_recording:
                batch.append((entry.log, text))
                size += len(text)
            if len(batch) == _PAGE or size > _BYTES_AT_ONCE:
                indexing, batch, size = self._index(batch), [], 0
            progress(done, len(logs))
        if batch:
            self._index(batch)
        return found

    def _index(self, texts: list[tuple[int, str]]) -> bool:
        with suppress(StoreError):
            text_index.add(self._database, texts)
            return True
        return False

    def _text(self, entry: Entry) -> str | None:
        """None if it is damaged, which `verify` tells of, or has been deleted."""
        if isinstance(entry.found, Manifest):
            with suppress(Damaged, reading.Absent):
                pieces = self._text_of(entry.found, reading.stream(self._database, entry, Filter()))
                return "\n".join(map(text_index.plain, pieces))
        return None
