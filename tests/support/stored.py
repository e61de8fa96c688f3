"""What tests/formats expects a stored session to keep."""

import hashlib
import json

FIELDS = ("seq", "timestamp", "type", "category", "lane", "caused_by", "correlation_id", "duration", "payload")


def described(store, session):
    manifest, events = store.load(session)
    # Worked out here, so that it does not move with retape's own hashes.
    content = json.dumps([[getattr(event, field) for field in FIELDS] for event in events])
    fields = {key: getattr(manifest, key) for key in ("name", "state", "event_count", "integrity", "fingerprint")}
    return fields | {"events": hashlib.sha256(content.encode()).hexdigest()}
