"""A session's two hashes, and the totals in its manifest, gathered in one pass over its events.

The integrity hash covers every field of every event and of the manifest, bar the replay count and where the session
was imported from. It does not depend on how they are stored. The behaviour fingerprint covers what each lane asked and
was told, without timing, session ids, headers, chunk boundaries, readings or loopback ports.
"""

from collections import Counter
from hashlib import sha256
from typing import Any

import msgspec

from retape.model import effects
from retape.model.errors import Damaged
from retape.model.event import Event
from retape.model.frozen import Payload, digest, encode, to_bytes
from retape.model.manifest import Manifest, without_defaults
from retape.model.masks import without_ports

# The fields of these parts of a payload repeat from one call to the next.
REPEATING = ("body", "arguments")


def payload_digest(payload: Payload) -> bytes:
    """Hash a payload at a cost that follows what is new in it: repeated parts keep their digests."""
    parts: list[bytes] = []
    for key in REPEATING:
        part = payload.get(key)
        if isinstance(part, dict):
            payload = {**payload, key: dict.fromkeys(part)}
            parts += map(digest, part.values())
    return sha256(encode(payload) + b"".join(parts)).digest()


def integrity(manifest: Manifest, chain: bytes) -> str:
    # As it will be read back, so that `5` given for a time hashes as `5.0`.
    read = msgspec.json.decode(encode(manifest.with_(integrity="", replay_count=0, source=None)), type=Manifest)
    # A field that a later version adds must not change the hash of a session that lacks it.
    return "sha256:" + sha256(chain + encode(without_defaults(read, {Manifest: "format_version"}))).hexdigest()


def extend(chain: bytes, event: Event, content: bytes | None = None) -> bytes:
    """The hash of all events up to this one, given that of those before. `content` is its payload's digest."""
    fields = (event.seq, event.timestamp, event.type, event.category, event.lane, event.caused_by)
    head = encode((*fields, event.correlation_id, event.duration))
    return sha256(chain + head + (content or payload_digest(event.payload))).digest()


def check(manifest: Manifest, chain: bytes, count: int) -> None:
    """Raise Damaged unless these are the manifest and events that were sealed."""
    if count != manifest.event_count:
        raise Damaged(f"it holds {count} of its {manifest.event_count} events")
    if integrity(manifest, chain) != manifest.integrity:
        raise Damaged("its content does not match its integrity hash")


def _content(payload: Payload) -> bytes:
    try:
        return to_bytes(payload)
    except ValueError:
        return encode(payload)


class Totals:
    def __init__(self) -> None:
        self.chain = b""
        self.count = 0
        self._counts: Counter[str] = Counter()
        self._models: dict[str, None] = {}
        self._tokens = {"input_tokens": 0, "output_tokens": 0}
        self._lanes: dict[str, Any] = {}
        self._bodies: dict[tuple[int | None, object], Any] = {}

    def add(self, event: Event) -> None:
        content = payload_digest(event.payload)
        self.chain = extend(self.chain, event, content)
        self.count += 1
        self._counts[event.category] += 1
        if event.category == "llm":
            self._add_model_call(event.payload)
        if event.type not in effects.BOOKKEEPING:
            self._add_behaviour(event, content)

    def _add_model_call(self, payload: Payload) -> None:
        if isinstance(model := payload.get("model"), str):
            self._models[model] = None
        if isinstance(usage := payload.get("usage"), dict):
            for key in self._tokens:
                if type(tokens := usage.get(key)) is int:
                    self._tokens[key] += tokens

    def _add_behaviour(self, event: Event, content: bytes) -> None:
        payload = event.payload
        if effects.is_effect(event):
            if isinstance(payload.get("text", payload.get("base64")), str):
                key = (event.caused_by, str(payload.get("channel")))
                if key not in self._bodies:
                    self._bodies[key] = sha256()
                self._bodies[key].update(_content(payload))
                if effects.step_of(event) == "chunk":
                    return
            payload = {
                k: v for k, v in effects.compared(payload).items() if k not in ("ticks", "overlap", "at_once", "pid")
            }
            if isinstance(payload.get("url"), str):
                payload["url"] = without_ports(payload["url"])
            content = payload_digest(payload)
        if event.lane not in self._lanes:
            self._lanes[event.lane] = sha256()
        self._lanes[event.lane].update(event.type.encode() + content)

    def so_far(self, manifest: Manifest) -> Manifest:
        """The manifest with its models and tokens filled in."""
        return manifest.with_(models=tuple(self._models), **self._tokens)

    def seal(self, manifest: Manifest) -> Manifest:
        """The manifest with its totals and hashes filled in."""
        lanes = b"".join(self._lanes[lane].digest() for lane in sorted(self._lanes))
        bodies = b"".join(sorted(body.digest() for body in self._bodies.values()))
        # A session that is only being moved keeps its fingerprint, whatever this version would count as behaviour.
        unchanged = manifest.integrity and manifest.integrity == integrity(manifest, self.chain)
        manifest = self.so_far(manifest).with_(
            event_count=self.count,
            counts=dict(sorted(self._counts.items())),
            fingerprint=manifest.fingerprint if unchanged else "sha256:" + sha256(lanes + bodies).hexdigest(),
        )
        return manifest.with_(integrity=integrity(manifest, self.chain))
