"""Progress on stderr: a bar on a terminal, and a few lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from retape.base.terminal import say

_LINES = 10
_SECONDS_BETWEEN_LINES = 60


class Show(Protocol):
    def __call__(self, done: int, total: int, remark: str = "", /) -> None: ...


@contextmanager
def progress(title: str, line: str) -> Iterator[Show]:
    """`title` goes beside the bar, and `line` is a log's sentence, with `{}` for a count such as `3/40`."""
    if not sys.stderr.isatty():
        told, when = 0, time.monotonic()

        def tell(done: int, total: int, remark: str = "", /) -> None:
            nonlocal told, when
            step = max(total // _LINES, _LINES)
            if told < done == total or done // step > told // step or time.monotonic() > when + _SECONDS_BETWEEN_LINES:
                told, when = done, time.monotonic()
                say(f"{line.format(f'{done:,}/{total:,}')} {remark}".rstrip())

        yield tell
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[remark]}"))
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=None, remark="")
        yield lambda done, total, remark="": bar.update(task, completed=done, total=total, remark=remark)
