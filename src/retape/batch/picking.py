"""Which sessions of a store a batch is about."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from retape.batch.tally import Picked
from retape.model.manifest import Manifest
from retape.store.store import Store


class Filters(NamedTuple):
    """A session has to pass each filter, by any one of its patterns. The times are of its start, and both count."""

    names: Sequence[str] = ()
    agents: Sequence[str] = ()
    models: Sequence[str] = ()
    states: Sequence[str] = ()
    since: float | None = None
    until: float | None = None
    # Of those that pass, only so many of the newest.
    limit: int | None = None

    def passes(self, manifest: Manifest) -> bool:
        return (
            _matches(self.names, (manifest.name, manifest.id))
            and _matches(self.agents, (manifest.agent,))
            and _matches(self.models, manifest.models)
            and _matches(self.states, (manifest.state,))
            and (self.since is None or manifest.started >= self.since)
            and (self.until is None or manifest.started <= self.until)
        )


def _matches(patterns: Sequence[str], texts: Sequence[str | None]) -> bool:
    # A name such as test_fare[Porto] is no pattern for itself.
    return not patterns or any(text == one or fnmatchcase(text, one) for one in patterns for text in texts if text)


class Selection(NamedTuple):
    """`picked` is oldest first. `accepted` maps a session's id to that of the one that --accept made of it."""

    picked: list[Picked]
    accepted: dict[str, str]


def pick(store: Store, filters: Filters) -> Selection:
    """A session whose manifest cannot be read may be one that is wanted, so it is always picked."""
    picked, accepted = [], {}
    for session_id, found in store.scan():
        if not isinstance(found, Manifest):
            picked.append(Picked(session_id))
            continue
        if found.edited and found.parent and found.forked_at is None:
            accepted[found.parent] = found.id
        if filters.passes(found):
            picked.append(Picked(found.id, found.name, found.event_count))
    return Selection(picked[-filters.limit :] if filters.limit else picked, accepted)
