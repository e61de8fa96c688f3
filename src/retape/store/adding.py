"""Makes sessions: one to record into, or a finished one, which appears whole or not at all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

import msgspec

from retape.model.effects import is_start
from retape.model.errors import InvalidInput, RetapeError
from retape.model.event import Event
from retape.model.frozen import encode
from retape.model.hashes import Totals
from retape.model.manifest import Manifest, Session
from retape.store import catalog, deleting, reading
from retape.store.catalog import Entry
from retape.store.database import ENDLESS, Database, Step
from retape.store.logs import Filter
from retape.store.rows import RowWriter
from retape.store.writer import SessionWriter, inserting

_BATCH = 400
_BATCH_BYTES = 2**19


def start(database: Database, manifest: Manifest, parent: Entry | None, prefix: int) -> SessionWriter:
    manifest, totals, pieces = _checked(database, manifest), Totals(), []
    if manifest.state != "recording":
        raise InvalidInput(f"session {manifest.id} is {manifest.state}, so it cannot be recorded into")
    if parent is not None:
        with reading.log_reader(database, parent) as reader:
            for event in reader.events(Filter(), limit=prefix):
                totals.add(event)
        pieces = [piece for _, piece in sorted(reader.rows.pieces.items())]
    with _new_log(database, parent, totals.count) as log:
        catalog.register(database, manifest, log, totals)
        database.write(catalog.logging(manifest.id, "started"))
    return SessionWriter(database, log, manifest, totals, pieces)


def add(database: Database, manifest: Manifest, events: Iterable[Event]) -> Manifest:
    manifest = _checked(database, manifest.with_(state="complete") if manifest.state == "recording" else manifest)
    history = [catalog.logging(manifest.id, "started"), catalog.logging(manifest.id, "stopped", manifest.state)]
    return fill(database, manifest.id, events, lambda totals: totals.seal(manifest), history)


def add_all(database: Database, sessions: Sequence[Session]) -> None:
    """Small, finished sessions, in one transaction. They need no claims, since nobody sees them half written."""
    blobs: dict[bytes, bytes] = {}
    packed = []
    for manifest, events in sessions:
        totals, writer = Totals(), RowWriter(())
        for event in events:
            totals.add(event)
        packed.append((totals.seal(manifest), totals, [writer.row(event, blobs) for event in events]))
    with database.transaction():
        rows, history = [], []
        for manifest, totals, own in packed:
            log = database.insert("INSERT INTO logs (parent, prefix) VALUES (?, ?)", None, 0)
            catalog.register(database, manifest, log, totals)
            rows += [(log, *row) for row in own]
            history.append(catalog.logging(manifest.id, "started", timestamp=manifest.started))
            history.append(catalog.logging(manifest.id, "stopped", manifest.state, manifest.ended))
        database.write(*inserting(rows, blobs), *history)


def fill(
    database: Database, id: str, events: Iterable[Event], seal: Callable[[Totals], Manifest], history: Sequence[Step]
) -> Manifest:
    """The log gets its session last. Until then nobody sees it, and other writers go in between its batches."""
    stream = iter(events)
    with _new_log(database) as log:
        writer = SessionWriter(database, log, Manifest(id=id), Totals(), ())
    try:
        while batch := _batch(stream):
            writer.append(batch)
        manifest = seal(writer.totals())
        with database.transaction():
            catalog.register(database, manifest, log, writer.totals())
            database.write(*history, claimed=log)
    except BaseException:
        with suppress(RetapeError), database.transaction(deleting=True):
            deleting.collect(database, [log])
        raise
    finally:
        database.release(log)
    return manifest


def _checked(database: Database, manifest: Manifest) -> Manifest:
    """A new session's manifest, as it will be read back."""
    try:
        manifest = msgspec.json.decode(encode(manifest), type=Manifest)
    except (msgspec.ValidationError, TypeError, UnicodeError) as error:
        raise InvalidInput(f"the manifest cannot be stored: {str(error).replace('`$.', '`')}") from None
    if not 0 <= manifest.replay_count < ENDLESS:
        raise InvalidInput(f"the manifest cannot be stored: its replay_count is {manifest.replay_count}")
    if catalog.log_of(database, manifest.id) is not None:
        raise catalog.taken(database, manifest.id)
    return manifest


@contextmanager
def _new_log(database: Database, parent: Entry | None = None, prefix: int = 0) -> Iterator[int]:
    """A transaction that makes a log, which is claimed before anyone can see it."""
    log = None
    database.prepare_claims()
    try:
        with database.transaction():
            if parent is not None:
                reading.check_present(database, parent)
            log = database.insert("INSERT INTO logs (parent, prefix) VALUES (?, ?)", parent and parent.log, prefix)
            yield log
            database.claim(log)
    except BaseException:
        if log is not None:
            database.release(log)
        raise


def _batch(stream: Iterator[Event]) -> list[Event]:
    """Few enough to hold in memory, even if each is a picture. A request is mostly shared with the one before it."""
    batch, size = [], 0
    for event in islice(stream, _BATCH):
        batch.append(event)
        size += 0 if is_start(event) else len(encode(event.payload))
        if size > _BATCH_BYTES:
            break
    return batch
