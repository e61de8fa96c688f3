"""Queries across sessions, and a store's statistics. Filters, counts and offsets are left to the store's SQL."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Protocol

import msgspec

from retape.model.clock import moment
from retape.model.errors import InvalidInput
from retape.model.event import CATEGORIES, Event
from retape.model.manifest import Manifest
from retape.store.logs import Span

Sessions = str | Iterable[str] | None
Time = float | str | datetime | None


class Readable(Protocol):
    """What a query needs of a store."""

    def sessions(self) -> list[Manifest]: ...
    def manifest(self, session: str) -> Manifest: ...
    def events(self, session: str, *, limit: int | None, offset: int) -> Iterator[Event]: ...
    def summary(self, session: str) -> list[Span]: ...


class Found(NamedTuple):
    session: str
    event: Event


class Statistics(msgspec.Struct, frozen=True, kw_only=True):
    """A fork's shared events count once for each session that holds them."""

    sessions: int
    events: int
    states: dict[str, int]
    event_types: dict[str, int]
    first_event: float | None
    last_event: float | None
    input_tokens: int
    output_tokens: int


def manifests(store: Readable, sessions: Sessions) -> list[Manifest]:
    """The sessions that are named, each once, or else all of them, oldest first."""
    if isinstance(store, str | os.PathLike):
        raise InvalidInput("this takes an open store, not its path. Pass retape.open_store(path).")
    if sessions is None:
        return store.sessions()[::-1]
    named = map(store.manifest, [sessions] if isinstance(sessions, str) else sessions)
    return list({manifest.id: manifest for manifest in named}.values())


def filters(types: Sequence[str], categories: Sequence[str], since: Time, until: Time) -> dict[str, Any]:
    """A caller's filters, checked, as the arguments of `Store.events`."""
    types, categories = ([names] if isinstance(names, str) else list(names) for names in (types, categories))
    if unknown := [category for category in categories if category not in CATEGORIES]:
        raise InvalidInput(f"a category is one of {', '.join(CATEGORIES)}, not {unknown[0]!r}")
    first = None if since is None else moment(since, "since")
    last = None if until is None else moment(until, "until")
    if first is not None and last is not None and first > last:
        raise InvalidInput(f"since ({since}) is later than until ({until})")
    return {"types": types, "categories": categories, "since": first, "until": last}


def check_paging(limit: int | None, offset: int) -> None:
    if offset < 0 or (limit or 0) < 0:
        raise InvalidInput("limit and offset must not be negative")


def query(
    store: Readable,
    sessions: Sessions = None,
    *,
    types: Sequence[str] = (),
    categories: Sequence[str] = (),
    since: Time = None,
    until: Time = None,
    limit: int | None = None,
    offset: int = 0,
) -> Iterator[Found]:
    """Stream `(session id, event)` pairs, a session at a time and in `seq` order. Both ends of a time range count."""
    check_paging(limit, offset)
    return _pages(store, manifests(store, sessions), filters(types, categories, since, until), limit, offset)


def _pages(
    store: Readable, chosen: list[Manifest], wanted: dict[str, Any], limit: int | None, offset: int
) -> Iterator[Found]:
    for manifest in chosen:
        if limit == 0:
            return
        if offset and (held := sum(row[1] for row in store.summary(manifest.id, **wanted))) <= offset:
            offset -= held
            continue
        for event in store.events(manifest.id, limit=limit, offset=offset, **wanted):
            yield Found(manifest.id, event)
            limit = limit and limit - 1
        offset = 0


def statistics(store: Readable) -> Statistics:
    """What the store holds. No payload is read."""
    sessions = store.sessions()
    types: Counter[str] = Counter()
    times: list[float] = []
    for manifest in sessions:
        for name, count, first, last in store.summary(manifest.id):
            types[name] += count
            times = [min(first, *times[:1], last), max(first, *times[1:], last)]
    return Statistics(
        sessions=len(sessions),
        events=types.total(),
        states=dict(Counter(manifest.state for manifest in sessions)),
        event_types=dict(types.most_common()),
        first_event=times[0] if times else None,
        last_event=times[1] if times else None,
        input_tokens=sum(manifest.input_tokens for manifest in sessions),
        output_tokens=sum(manifest.output_tokens for manifest in sessions),
    )
