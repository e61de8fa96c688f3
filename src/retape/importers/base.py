"""What a format offers: a test on one record, and the sessions of a file."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from retape.importers import limits
from retape.importers.source import Account, Source
from retape.model.event import Event
from retape.model.frozen import freeze
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object


class Found(NamedTuple):
    """A session in a file. Its events must be read before the next session is asked for."""

    events: Iterator[Event]
    # Fields of its manifest, which may be filled in while the events are read.
    facts: dict[str, Any]
    # Tells it from the other sessions of the file.
    part: str = ""
    # The id that the file gives it. Otherwise it has one made from the file's content.
    id: str | None = None
    # Whether its events are all that is left to read of the file, so that another process can read them.
    is_last: bool = False


class Format(NamedTuple):
    name: str
    recognises: Callable[[Object], bool]
    read: Callable[[Source, Redactor], Iterator[Found]]
    # The other files that are read as part of a file's session.
    companions: Callable[[str], list[str]] = lambda path: []
    # The files that its program keeps beside a session and that are no sessions themselves.
    side_files: Callable[[str], list[str]] = lambda path: []
    # Set for HTTP recordings: it rewrites a document so that the bodies in it are plain text.
    unpack: Callable[[Object, Source], None] | None = None
    # Its records look like those of many other formats, so it is chosen only if no other is and most records fit.
    is_loose: bool = False
    # Each record becomes an event as it is, so none can go unread.
    keeps_all: bool = False


def cleaned(value: Any, source: Account, redactor: Redactor) -> Any:
    """A file's own JSON data, fit for a payload."""
    if limits.is_too_deep(value):
        raise limits.too_deep(source.place())
    return freeze(redactor.data(value))
