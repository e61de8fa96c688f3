"""Secrets that a session holds in clear, since they were recognised only after an event with them had been stored.

Stored events never change. So a recording notes where such a secret lies, and an export removes it from its copy.
"""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import accumulate, chain, pairwise
from typing import Any

from msgspec.structs import replace

from retape.engine.core.session_index import RecordedEffect
from retape.model import effects
from retape.model.event import Event
from retape.model.frozen import FrozenDict, FrozenList, Payload, freeze, from_bytes, to_bytes
from retape.model.hashes import Totals
from retape.model.manifest import Late, Manifest, Redaction, Session
from retape.model.redaction import Redactor, shapes
from retape.model.redaction.spans import Span
from retape.model.redaction.texts import Stream, as_text, is_entropy, names_in, stream_of, texts


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:16]


def _all_texts(manifest: Manifest, events: Iterable[Event]) -> Iterator[str]:
    described = (*manifest.command, manifest.notes, manifest.error or "", *(one.what for one in manifest.hazards))
    return chain(described, (text for _, text in texts(events)))


def find(redactor: Redactor, manifest: Manifest, events: Iterable[Event]) -> list[Late]:
    """One place for each spelling of a secret that the redactor knows by now."""
    found: dict[str, Late] = {}
    for text in _all_texts(manifest, events):
        for one in redactor.known_in(text):
            if (spelling := text[one.start : one.end]) not in found:
                found[spelling] = Late(
                    redactor.secrets.name(one.value, one.label), one.start, one.end, _digest(spelling)
                )
    return list(found.values())


def warning(manifest: Manifest) -> str:
    return (
        f"The store still holds secrets that were recognised only after they had been recorded: "
        f"{_listed(one.name for one in manifest.hidden.late)}.\n"
        f"retape export leaves them out. To remove them from the store too, then run: retape rm {manifest.id}"
    )


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:5]) + (f" and {len(distinct) - 5} more" if distinct[5:] else "")


def for_sharing(session: Session, environ: Mapping[str, str]) -> tuple[Session, str]:
    """The session to export, and what to tell the user if a second scan has found anything."""
    redactor = _Noting(session.manifest.redaction)
    redactor.learn_environment(environ)
    clean = _scanned_again(session, redactor) if redactor.is_active else session
    if clean is session:
        return session, ""
    if session.manifest.format_version == 1:
        kept = "Its format keeps them, so record it again before you share it."
        return session, f"Session {session.manifest.label} may hold secrets: {_listed(redactor.found)}. {kept}"
    return clean, f"Secrets that the session held in clear were left out: {_listed(redactor.found)}."


class _Noting(Redactor):
    def __init__(self, rules: Redaction) -> None:
        super().__init__(rules)
        self.found: list[str] = []

    def spans(self, text: str) -> list[Span]:
        spans = super().spans(text)
        self.found += [span.name for span in spans]
        return spans


def _scanned_again(session: Session, redactor: Redactor) -> Session:
    manifest, events = session
    names: set[str] = set()
    secrets = redactor.secrets
    late: dict[tuple[int, int], dict[str, str]] = defaultdict(dict)
    for one in manifest.hidden.late:
        late[one.start, one.end][one.digest] = one.name
    secrets.carry_on(manifest.id, manifest.hidden)
    for text in _all_texts(manifest, events):
        names.update(names_in(text))
        for (start, end), digests in late.items():
            if end <= len(text) and (name := digests.pop(_digest(text[start:end]), None)):
                secrets.call(text[start:end], name)
                secrets.seek(text[start:end], name)
    secrets.reserved = lambda: names
    learned = secrets.learned
    clean = _Rewriter(redactor).session(session)
    if learned != secrets.learned:
        clean = _Rewriter(redactor).session(clean)
    if clean.manifest == manifest and all(old is new for old, new in zip(events, clean.events, strict=True)):
        return session
    totals = Totals()
    for event in clean.events:
        totals.add(event)
    manifest = clean.manifest.with_(hidden=secrets.hidden(()))
    return Session(totals.seal(manifest), clean.events)


class _Rewriter:
    """Whatever holds no secret stays the same object, and what was shared is still shared."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._done: dict[int, tuple[Any, Any]] = {}

    def session(self, session: Session) -> Session:
        manifest, text = session.manifest, self._redactor.text
        manifest = manifest.with_(
            command=tuple(map(text, manifest.command)),
            notes=text(manifest.notes),
            error=manifest.error and text(manifest.error),
            hazards=tuple(replace(hazard, what=text(hazard.what)) for hazard in manifest.hazards),
            hidden=replace(manifest.hidden, late=()),
        )
        streams = self._streams(session.events)
        return Session(
            manifest, [self._event(event, streams.get(event.seq, event.payload)) for event in session.events]
        )

    def _event(self, event: Event, payload: Payload) -> Event:
        if event.type == effects.READINGS:
            values = self._fields(payload["values"], lambda key: is_entropy(event, key))
            payload = payload if values is payload["values"] else payload | {"values": values}
        elif event.type == effects.HELD and self._is_binary_with_a_secret(payload):
            payload = {key: item for key, item in payload.items() if key != "body"}
            payload["withheld"] = "it has a secret in binary data"
        elif stream_of(event):
            payload = self._fields(payload, ("text", "base64").__contains__)
        else:
            payload = self._fields(payload)
        return event if payload is event.payload else replace(event, payload=freeze(payload))

    def _is_binary_with_a_secret(self, version: Payload) -> bool:
        """A placeholder would damage such a file."""
        blocks = (version.get("body") or {}).get("blocks", ())
        is_binary = any("base64" in block or "\0" in block["text"] for block in blocks)
        return is_binary and any(self._value(block) is not block for block in blocks)

    def _fields(self, fields: Payload, skips: Callable[[str], bool] = shapes.SEALED.__contains__) -> Payload:
        pairs = [(self._text(key), item if skips(key) else self._value(item, key)) for key, item in fields.items()]
        same = all(new[0] is old[0] and new[1] is old[1] for new, old in zip(pairs, fields.items(), strict=True))
        return fields if same else FrozenDict(pairs)

    def _text(self, text: str) -> str:
        # The rules for text would see secrets in binary data that are not there.
        return text if "\0" in text and not any(self._redactor.known_in(text)) else self._redactor.text(text)

    def _value(self, value: Any, key: str = "") -> Any:
        if type(value) is str:
            return self._base64(value) if key == "base64" else self._text(value)
        if not isinstance(value, dict | list):
            return value
        if (done := self._done.get(id(value))) is None:
            if isinstance(value, dict):
                new: Any = value if value.get("type") == "redacted_thinking" else self._fields(value)
            else:
                items = list(map(self._value, value))
                new = value if all(a is b for a, b in zip(items, value, strict=True)) else FrozenList(items)
            done = self._done[id(value)] = (value, new)
        return done[1]

    def _base64(self, text: str) -> str:
        try:
            data = b64decode(text)
        except ValueError:
            return self._text(text)
        return (
            b64encode(self._redactor.chunks([data])[0]).decode()
            if any(self._redactor.known_in(as_text(data)))
            else text
        )

    def _streams(self, events: Sequence[Event]) -> dict[int, Payload]:
        """New payloads, by seq, for the events of each stream that has a secret."""
        recorded: dict[int | None, RecordedEffect] = {}
        streams: dict[Stream, list[Event]] = defaultdict(list)
        for event in filter(effects.is_effect, events):
            if event.caused_by is None:
                recorded[event.seq] = RecordedEffect(event)
            elif event.caused_by in recorded:
                recorded[event.caused_by].add(event)
                if stream := stream_of(event):
                    streams[stream].append(event)
        payloads: dict[int, Payload] = {}
        for (start, _), parts in streams.items():
            whole = b"".join(to_bytes(event.payload) for event in parts)
            if self._redactor.chunks([whole]) != [whole]:
                payloads |= self._stream(recorded[start], parts)
        return payloads

    def _stream(self, recorded: RecordedEffect, events: list[Event]) -> dict[int, Payload]:
        """Each chunk gets back the bytes that were stored with a later event."""
        payloads, bursts = {event.seq: recorded.payload(event) for event in events}, {}
        owed = False
        for event in events:
            if effects.step_of(event) == "chunk" or not owed:
                data = recorded.data(event)
                borders = [0, *accumulate(payloads[event.seq].get("sizes", [0])[:-1]), len(data)]
                bursts[event.seq] = [data[start:end] for start, end in pairwise(borders)]
            owed = "size" in event.payload
        clean = iter(self._redactor.chunks([*chain.from_iterable(bursts.values())]))
        for seq, burst in bursts.items():
            chunks = [next(clean) for _ in burst]
            sizes = {"sizes": list(map(len, chunks))} if "sizes" in payloads[seq] else {}
            payloads[seq] = payloads[seq] | sizes | from_bytes(b"".join(chunks))
        return payloads
