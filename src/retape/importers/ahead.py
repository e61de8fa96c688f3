"""Reads a long transcript in a forked process while this one stores it, since the two jobs take about as long.

With a core to spare that saves a third of an import's time. The child touches only the file and its pipe.
It ends when the events do, or when nobody is left to read them.
"""

import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

import msgspec

from retape.importers.source import Source
from retape.model.errors import InvalidInput
from retape.model.event import MAIN_LANE, Category, Event
from retape.model.frozen import FrozenDict

SMALLEST_BYTES = 8 * 2**20

# The child is one batch ahead, so a batch has to outlast several of the store's, or the two would take turns.
_BATCH_BYTES = 2**21


class _Row(msgspec.Struct, gc=False):
    seq: int
    timestamp: float
    type: str
    category: Category
    payload: dict[str, Any] = {}
    lane: str = MAIN_LANE
    caused_by: int | None = None
    correlation_id: str | None = None
    duration: float | None = None


_rows = msgspec.json.Decoder(_Row).decode_lines


def is_worthwhile(source: Source) -> bool:
    # A process with threads cannot safely fork.
    return source.size >= SMALLEST_BYTES and (os.cpu_count() or 1) > 1 and threading.active_count() == 1


def read_ahead(events: Iterator[Event], source: Source, facts: Callable[[], Any]) -> Generator[Event, None, Any]:
    """The same events, frozen only at their top level, which is all that a store needs. Returns the child's `facts`."""
    reading, writing = Pipe(duplex=False)
    child = os.fork()
    if not child:
        reading.close()
        _send(events, source, facts, writing)
    writing.close()
    try:
        while batch := reading.recv_bytes():
            for row in _rows(batch):
                row.payload = FrozenDict(row.payload)
                yield Event(**msgspec.structs.asdict(row))
            if (share := reading.recv()) and source.progress:
                source.progress(share)
        outcome = reading.recv()
    except EOFError:
        raise InvalidInput(
            f"the process that was reading {source.path} ended early, perhaps for lack of memory"
        ) from None
    finally:
        reading.close()
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    if isinstance(outcome, Exception):
        raise outcome
    source.tally, found = outcome
    return found


def _send(events: Iterator[Event], source: Source, facts: Callable[[], Any], pipe: Connection) -> NoReturn:
    shares: list[float] = []
    source.progress = shares.append
    encode_into, batch = msgspec.json.Encoder().encode_into, bytearray()

    def flush() -> None:
        if batch:
            pipe.send_bytes(batch)
            pipe.send(max(shares, default=0.0))
            shares.clear()
            batch.clear()

    try:
        try:
            for event in events:
                encode_into(event, batch, -1)
                batch += b"\n"
                if len(batch) > _BATCH_BYTES:
                    flush()
            flush()
            outcome: object = (source.tally, facts())
        except Exception as error:
            outcome = error
        pipe.send_bytes(b"")
        pipe.send(outcome)
    finally:
        os._exit(0)
