"""The options by which commands pick sessions. `filters_from` turns what they give into `Filters`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import date, datetime, time
from typing import Any, TypeVar

import click

from retape.base import machine
from retape.cli.progress import Show, progress
from retape.model import amounts
from retape.model.errors import InvalidInput
from retape.store import queries
from retape.store.filters import Filters, Progress

F = TypeVar("F", bound=Callable[..., Any])

_LONGEST_TEXT = 1000
# Fewer sessions than this are indexed before anybody wonders.
_WORTH_TELLING = 1000
_OPTIONS = (
    click.option("--grep", multiple=True, metavar="TEXT", help="Filter: holds this text, in any case. Repeatable."),
    click.option("--tag", "tags", multiple=True, metavar="KEY[=VALUE]", help="Filter: has this tag. Repeatable."),
    click.option("--failed", is_flag=True, help="Filter: the program raised, or exited with an error."),
    click.option("--since", metavar="T", help="Filter: started at or after T: 2h, 2030-01-31 or 2030-01-31T09:00Z."),
    click.option("--until", metavar="T", help="Filter: started at or before T."),
)


def filter_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def filters_from(since: str | None = None, until: str | None = None, **others: Any) -> Filters:
    times = queries.filters((), (), _moment(since, time.min), _moment(until, time.max))
    filters = Filters(since=times["since"], until=times["until"], **others)
    if any(not text.strip() or len(text) > _LONGEST_TEXT for text in filters.grep):
        raise InvalidInput(f"--grep takes the text to find, of 1 to {_LONGEST_TEXT:,} characters")
    if any(not tag.partition("=")[0] for tag in filters.tags):
        raise InvalidInput("--tag takes KEY=VALUE, such as release=1.4, or KEY for any value")
    return filters


def _moment(text: str | None, hour: time) -> float | str | None:
    """A bare date is in this machine's zone, as the times that `ls` prints are."""
    if text is None:
        return None
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError, OverflowError):
        return datetime.combine(date.fromisoformat(text), hour).timestamp()
    with suppress(InvalidInput):
        return max(machine.wall() - amounts.seconds(text, "an age"), 0)
    if not text.strip()[:4].isdigit():
        raise InvalidInput(f"{text!r} is not a time. Give an age such as 2h or 7d, 2030-01-31 or 2030-01-31T09:00Z")
    return text


@contextmanager
def indexing() -> Iterator[Progress]:
    """Shows the progress of a search that has many new sessions to index."""
    with ExitStack() as stack:
        shown: list[Show] = []

        def show(done: int, total: int) -> None:
            if total >= _WORTH_TELLING:
                shown[:] = shown or [stack.enter_context(progress("Indexing", "Indexed {} new sessions."))]
                shown[0](done, total)

        yield show
