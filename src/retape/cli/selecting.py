"""What `play` and `analyze` share: one session or all of them, and a range of time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from retape.cli.options import Source, store_for
from retape.model.errors import InvalidInput
from retape.store.location import MEMORY
from retape.store.store import Store

_TIME = "ISO 8601 with a zone, or seconds since the epoch."

all_option = click.option("--all", "everything", is_flag=True, help="Every session in the store.")
since_option = click.option("--since", metavar="T", help=f"Only events at or after this time: {_TIME}")
until_option = click.option("--until", metavar="T", help="Only events at or before this time.")


def time_of(text: str | None) -> float | str | None:
    with suppress(ValueError):
        return None if text is None else float(text)
    return text


@contextmanager
def selected(session: str | None, everything: bool, store: str | None) -> Iterator[tuple[Store, str | None]]:
    """A store, and the id of the session in it, or None for all. A bundle is read into a store in memory."""
    if everything and session is not None:
        raise InvalidInput("name a session or give --all, not both")
    if everything:
        with store_for(store) as opened:
            yield opened, None
        return
    with Source(session, store) as source:
        if source.store is not None:
            yield source.store, source.manifest.id
        else:
            with Store(MEMORY) as memory:
                yield memory, memory.add(*source.load()).id
