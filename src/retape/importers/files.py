"""Finds the files to import, tells each one's format from its content, and reads it as sessions. It stores nothing."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import chain, islice
from typing import Any

from retape.importers import FORMATS, ahead, limits
from retape.importers.base import Format, Found
from retape.importers.source import Source, UnreadableDocument
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.frozen import printable
from retape.model.manifest import Manifest, Redaction
from retape.model.redaction import Redactor

_ENDING = re.compile(r"\.(?:jsonl|ndjson|json|ya?ml|har|log|traj|eval)(?:\.(?:gz|zst))?$", re.IGNORECASE)
_RECORDS_TO_TRY = 1000
_ENOUGH_RECORDS = 20


class UnknownFormat(InvalidInput):
    def __init__(self, why: str) -> None:
        super().__init__(f"{why}. retape reads: {', '.join(format.name for format in FORMATS)}, and its own bundles.")
        self.why = why


def files_under(folder: str) -> list[str]:
    """A folder's files that could be imported, by their endings, less those that are part of another's session."""

    def refuse(error: OSError) -> None:
        raise InvalidInput(f"cannot read {error.filename}: {error.strerror}")

    found = []
    for root, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if name not in (".git", ".retape", ".venv", "node_modules"))
        found += [os.path.join(root, name) for name in sorted(names) if _ENDING.search(name)]
    parts = {other for path in found for format in FORMATS for other in format.side_files(path)}
    return [path for path in found if path not in parts]


def recognise(source: Source) -> Format:
    exact, fitting, tried = [format for format in FORMATS if not format.is_loose], Counter[Format](), 0
    try:
        for tried, record in enumerate(islice(source.peek(), _RECORDS_TO_TRY), 1):
            if found := next((format for format in exact if format.recognises(record)), None):
                return found
            fitting.update(format for format in FORMATS if format.is_loose and format.recognises(record))
            if fitting.total() >= _ENOUGH_RECORDS and 2 * fitting.total() >= tried:
                break
    except UnreadableDocument as error:
        raise UnknownFormat(str(error)) from None
    for format, count in fitting.most_common(1):
        if 4 * count >= tried:
            return format
    raise UnknownFormat(f"{source.path} is {'of no known format' if source.size else 'empty'}")


class Imported:
    """A session on its way in. `manifest` is complete once `events` has been read to its end."""

    def __init__(self, found: Found, first: Event, manifest: Manifest, redactor: Redactor, source: Source) -> None:
        self.has_own_id = found.id is not None
        self._found = found
        self._first = first
        self._manifest = manifest
        self._redactor = redactor
        self._source = source
        self._ended = first.timestamp
        self._final: dict[str, Any] = {}

    @property
    def manifest(self) -> Manifest:
        return self._manifest.with_(**self._final or self._facts())

    def _facts(self) -> dict[str, Any]:
        return {"started": self._first.timestamp, "ended": self._ended, **self._redactor.data(self._found.facts)}

    def events_to_store(self) -> Iterator[Event]:
        if self._found.is_last and ahead.is_worthwhile(self._source):
            self._final = yield from ahead.read_ahead(self.events(), self._source, self._facts)
        else:
            yield from self.events()

    def events(self) -> Iterator[Event]:
        try:
            for event in chain([self._first], self._found.events):
                if event.timestamp > self._ended:
                    self._ended = event.timestamp
                yield event
        except RecursionError:
            raise limits.too_deep(self._source.place()) from None


def sessions(source: Source, format: Format, redaction: Redaction) -> Iterator[Imported]:
    """The sessions that hold any event. Their ids follow from the content, so the same file gives the same ids."""
    redactor = Redactor(redaction)
    redactor.learn_environment(os.environ)
    file = redactor.text(printable(os.path.basename(source.path)))
    digest = _digest([source, *map(Source, format.companions(source.path))])
    try:
        for found in format.read(source, redactor):
            if (first := next(found.events, None)) is not None:
                manifest = Manifest(
                    id=found.id or sha256(f"{digest} {found.part}".encode()).hexdigest()[:12],
                    name=(_ENDING.sub("", file) or format.name) + f"-{found.part}" * bool(found.part),
                    state="complete",
                    redaction=redaction,
                    source=file,
                )
                yield Imported(found, first, manifest, redactor, source)
    except RecursionError:
        raise limits.too_deep(source.place()) from None


def _digest(sources: Iterable[Source]) -> str:
    return " ".join(source.digest for source in sources)
