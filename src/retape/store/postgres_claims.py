"""How a recorder claims a log on a PostgreSQL server: with a lock, or behind a pooler with a lease.

An advisory lock goes when its connection ends, so a reader knows at once that a recorder has died. A pooler lends each
transaction another connection, where such a lock would stay behind. There the log's row holds a time instead, which
the recorder keeps moving ahead. Readers go by both, however they are connected.
"""

from collections.abc import Sequence

from retape.store.database import Step

LEASE_SECONDS = 30.0
# The first recorder that needs the column adds it, so it is read through JSON, where it may be absent.
_LEASE = "(SELECT to_jsonb(logs) ->> 'leased_until' FROM logs WHERE key = log)::timestamptz"
HAS_LEASES = "SELECT 1 FROM pg_attribute WHERE attrelid = 'logs'::regclass AND attname = 'leased_until'"
ADD_LEASES = "ALTER TABLE logs ADD COLUMN IF NOT EXISTS leased_until timestamptz"
_OPEN = "FROM logs WHERE key = ? AND NOT EXISTS (SELECT 1 FROM sessions WHERE log = key AND state <> 'recording')"
IS_OPEN = f"SELECT 1 {_OPEN}"
# A standby does not see the primary's locks.
UNCLAIMED = (
    "SELECT log FROM unnest(?::bigint[]) AS log WHERE NOT pg_is_in_recovery()"
    f" AND pg_try_advisory_xact_lock_shared(? + log) AND coalesce({_LEASE} < now(), true)"
)


def renewal(logs: Sequence[int]) -> Step:
    sql = "UPDATE logs SET leased_until = now() + ? * interval '1 second' WHERE key = ?"
    return sql, [(LEASE_SECONDS, log) for log in logs]


def ending(log: int) -> Step:
    return "UPDATE logs SET leased_until = NULL WHERE key = ?", [[log]]


def unless_sealed(lock: int, log: int) -> list[Step]:
    """Steps that keep a reader from sealing the log meanwhile, and divide by zero if one has done so."""
    return [("SELECT pg_advisory_xact_lock(?)", [[lock]]), (f"SELECT 1 / count(*) {_OPEN}", [[log]])]
