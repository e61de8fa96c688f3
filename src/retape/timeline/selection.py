"""The events that a player plays: those of several sessions, merged by time. Each session keeps its `seq` order."""

import heapq
from collections.abc import Iterator
from itertools import islice
from typing import Any

from retape.model.event import Event
from retape.model.manifest import Manifest
from retape.store.queries import Found, check_paging
from retape.store.store import Store


def is_service(manifest: Manifest) -> bool:
    """Whether a session holds the lines of an imported event log that named no session."""
    return manifest.source is not None and manifest.id.startswith("service-")


class Selection:
    def __init__(
        self, store: Store, manifests: list[Manifest], filters: dict[str, Any], limit: int | None, offset: int
    ) -> None:
        check_paging(limit, offset)
        self.services = {manifest.id for manifest in manifests if is_service(manifest)}
        self._store = store
        self._filters = filters
        self._offset = offset
        # Each session's earliest time, its rank, its id and its count, which fixes what a growing session adds.
        self._spans: list[tuple[float, int, str, int]] = []
        for rank, manifest in enumerate(manifests):
            if rows := store.summary(manifest.id, **filters):
                self._spans.append((min(row[2] for row in rows), rank, manifest.id, sum(row[1] for row in rows)))
        held = max(0, sum(span[3] for span in self._spans) - offset)
        self.total = held if limit is None else min(held, limit)

    def starting_at(self, position: int) -> Iterator[Found]:
        skip, left = self._offset + position, self.total - position
        if len(self._spans) != 1:
            return islice(self._merged(), skip, skip + left)
        session = self._spans[0][2]
        return (Found(session, e) for e in self._store.events(session, offset=skip, limit=left, **self._filters))

    def _merged(self) -> Iterator[Found]:
        # A session waits in the heap with no event until its time comes, so only those that overlap are open at once.
        heap: list[tuple[float, int, str, Event | None, Iterator[Event]]] = [
            (first, rank, session, None, self._events(session, count)) for first, rank, session, count in self._spans
        ]
        heapq.heapify(heap)
        while heap:
            _, rank, session, event, rest = heapq.heappop(heap)
            if event is not None:
                yield Found(session, event)
            if (event := next(rest, None)) is not None:
                heapq.heappush(heap, (event.timestamp, rank, session, event, rest))

    def _events(self, session: str, count: int) -> Iterator[Event]:
        yield from self._store.events(session, limit=count, **self._filters)
