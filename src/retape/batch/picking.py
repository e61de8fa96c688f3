"""Which sessions of a store a batch is about."""

from typing import NamedTuple

from retape.analysis.search import find
from retape.batch.tally import Picked
from retape.model.manifest import Manifest
from retape.store.filters import Filters, Progress
from retape.store.store import Store


class Selection(NamedTuple):
    """`picked` is oldest first. `accepted` maps a session's id to that of the one that --accept made of it."""

    picked: list[Picked]
    accepted: dict[str, str]


def pick(store: Store, filters: Filters, progress: Progress) -> Selection:
    """A session whose manifest cannot be read may be one that is wanted, so it is always picked."""
    picked = [
        Picked(session_id, found.name, found.event_count) if isinstance(found, Manifest) else Picked(session_id)
        for session_id, found in find(store, filters, progress)
    ]
    manifests = (found for _, found in store.scan() if isinstance(found, Manifest))
    accepted = {one.parent: one.id for one in manifests if one.edited and one.parent and one.forked_at is None}
    return Selection(picked[::-1], accepted)
