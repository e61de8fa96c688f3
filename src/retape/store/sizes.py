"""Estimates how much of a store each session takes up."""

from collections import Counter
from contextlib import suppress

from retape.model.errors import Damaged, StoreError
from retape.store.database import Database

# With the bytes that a row's other columns and its indexes take.
_BY_LOG = (
    "SELECT log, length(manifest) + 400 FROM sessions",
    "SELECT log, sum(length(data) + 110) FROM events GROUP BY log",
    "SELECT min(log), max(length(blobs.data)) FROM events JOIN blobs ON hash = blob GROUP BY hash",
)
_INDEXED = "SELECT log, 2 * length(text) FROM texts"


def by_session(database: Database) -> dict[str, int]:
    """Bytes, by id. Where the database knows its size, they add up to that."""
    sizes: Counter[int] = Counter()
    rows = [row for sql in _BY_LOG for row in database.rows(sql)]
    # A store that has never been searched has no index.
    with suppress(Damaged, StoreError):
        rows += database.rows(_INDEXED)
    for log, size in rows:
        sizes[log] += int(size)
    found = {id: sizes[log] for log, id in database.rows("SELECT log, id FROM sessions")}
    total = sum(found.values())
    scale = (database.size() or total) / total if total else 1
    return {id: round(size * scale) for id, size in found.items()}
