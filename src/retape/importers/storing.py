"""Adds a file's sessions to a store: all of them or none, and none twice."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from retape.importers import files, unread
from retape.importers.source import Source, Tally
from retape.model.errors import InvalidInput, RetapeError
from retape.model.frozen import printable
from retape.model.hashes import Totals
from retape.model.manifest import Manifest, Redaction
from retape.store.bundle import is_bundle, read_bundle
from retape.store.store import Store

BUNDLE = "bundle"


class Report(NamedTuple):
    """`known` holds the sessions that the store had already."""

    path: str
    format: str
    added: list[Manifest]
    known: list[Manifest]
    tally: Tally
    unit: str = "line"


def import_file(
    source: Source, open_store: Callable[[], Store], redaction: Redaction, name: str | None = None
) -> Report:
    """The store is opened only once the file is known to be of use. The caller closes it."""
    if is_bundle(source.path):
        return _import_bundle(source, open_store, name)
    format = files.recognise(source)
    store = open_store()
    added: list[Manifest] = []
    known: list[Manifest] = []
    try:
        for session in files.sessions(source, format, redaction):
            if session.manifest.id in store:
                known.append(_known(store, session, source))
            else:
                _add(store, session, name, added)
        if added and not (format.keeps_all or format.unpack or known):
            _check_read(source, format.name, added)
    except BaseException:
        if added:
            with suppress(RetapeError):
                store.delete(*(manifest.id for manifest in added))
        raise
    return Report(source.path, format.name, added, known, source.tally, source.unit)


def _check_read(source: Source, format: str, added: list[Manifest]) -> None:
    tally = source.tally
    if tally.unknown > 2 * tally.mapped and not any("llm" in each.counts for each in added):
        raise files.UnknownFormat(f"{source.path} begins like {format}, but holds mostly records of another kind")
    if not any(each.input_tokens or each.output_tokens for each in added):
        unread.check_file(source)


def _add(store: Store, session: files.Imported, name: str | None, added: list[Manifest]) -> None:
    named = {"name": printable(name)} if name else {}
    early = session.manifest
    added.append(store.add(early.with_(**named), session.events_to_store()))
    whole = session.manifest
    if whole != early:
        added[-1] = store.amend(whole.id, ended=whole.ended, notes=whole.notes)


def _known(store: Store, session: files.Imported, source: Source) -> Manifest:
    held = store.manifest(session.manifest.id)
    if session.has_own_id:
        totals = Totals()
        for event in session.events():
            totals.add(event)
        if (totals.seal(session.manifest).fingerprint, session.manifest.started) != (held.fingerprint, held.started):
            raise _taken(source, held)
    return held


def _taken(source: Source, held: Manifest) -> InvalidInput:
    remedy = f"Remove that one first, with: retape rm {held.id}"
    return InvalidInput(f"{source.path}: the store holds another session with the id {held.id}. {remedy}")


def _import_bundle(source: Source, open_store: Callable[[], Store], name: str | None) -> Report:
    manifest, events = read_bundle(source.path)
    store, source.tally.mapped = open_store(), len(events)
    if manifest.id in store:
        held = store.manifest(manifest.id)
        if held.fingerprint != manifest.fingerprint:
            raise _taken(source, held)
        return Report(source.path, BUNDLE, [], [held], source.tally, "event")
    # Having a source keeps its command from running untyped. The hashes leave it out.
    file = printable(os.path.basename(source.path))
    manifest = manifest.with_(name=printable(name) if name else manifest.name, source=manifest.source or file)
    return Report(source.path, BUNDLE, [store.add(manifest, events)], [], source.tally, "event")
