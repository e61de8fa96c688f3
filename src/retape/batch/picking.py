"""Which sessions of a store a batch is about."""

from itertools import islice
from typing import NamedTuple

from retape.analysis.search import find
from retape.batch.tally import Picked
from retape.model.manifest import Manifest
from retape.store.filters import Filters, Progress
from retape.store.store import Store

# The tag of the forks that `fork --all` makes. A batch leaves them out, unless a filter names the tag.
WHAT_IF = "what-if"


class Selection(NamedTuple):
    """`picked` is oldest first. `accepted` maps a session's id to that of the one that --accept made of it."""

    picked: list[Picked]
    accepted: dict[str, str]


def pick(store: Store, filters: Filters, progress: Progress) -> Selection:
    """A session whose manifest cannot be read may be one that is wanted, so it is always picked."""
    everything = any(tag.startswith(WHAT_IF) for tag in filters.tags)
    wanted = (
        (session_id, found)
        for session_id, found in find(store, filters._replace(limit=None), progress)
        if everything or not (isinstance(found, Manifest) and WHAT_IF in found.tags)
    )
    picked = [
        Picked(session_id, found.name, found.event_count) if isinstance(found, Manifest) else Picked(session_id)
        for session_id, found in islice(wanted, filters.limit and min(filters.limit, 2**62))
    ]
    manifests = (found for _, found in store.scan() if isinstance(found, Manifest))
    accepted = {one.parent: one.id for one in manifests if one.edited and one.parent and one.forked_at is None}
    return Selection(picked[::-1], accepted)
