"""Reads a long stream cheaply: chunks that arrive together share one event, whose `sizes` keeps their borders.

That is only done while a run has one thread and no event loop. Nothing else can then have a turn between two chunks,
so neither the recording nor its replay needs the gate for them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate

from retape.base import machine
from retape.engine import timing
from retape.engine.port.effect import Effect
from retape.engine.run import run_of
from retape.engine.runtime import lanes
from retape.engine.runtime.answers import Answer

# An ordinary reply has an event for each chunk, however fast it comes.
_FIRST_CHUNKS = 256
_LARGEST_CHUNK = 4096


class BurstReader:
    def __init__(self, effect: Effect) -> None:
        self._effect = effect
        self._run = run_of(effect.acting_lane())
        self._count = 0
        # The rest of a replayed event's chunks, last first.
        self._unread: list[Answer] = []

    def receive(self, fetch: Callable[[], Answer]) -> Answer:
        effect = self._effect
        if self._unread:
            return self._unread.pop()
        self._count += 1
        if self._count > _FIRST_CHUNKS and effect.source.live and self._run.gate.is_alone():
            return self._receive_alone(fetch)
        answer = effect.receive(fetch)
        if "sizes" in answer.payload:
            self._unread = [*_split(answer.data or b"", answer.payload["sizes"])][::-1]
        return self._unread.pop() if self._unread else answer

    def close(self) -> None:
        unread, self._unread = self._unread, []
        if unread and not self._run.closed:
            lane = self._effect.acting_lane()
            self._run.refuse(lane, "event_missing", "the program did not take the rest of a stream")
        self._effect.close()

    def _receive_alone(self, fetch: Callable[[], Answer]) -> Answer:
        fetched: Answer | BaseException
        token = lanes.current.set(self._effect.inside)
        try:
            fetched = fetch()
        except BaseException as error:
            fetched = error
        finally:
            lanes.current.reset(token)
        if isinstance(fetched, Answer) and self._join(fetched):
            return fetched
        return self._effect.receive(partial(_give, fetched))

    def _join(self, answer: Answer) -> bool:
        """Add a chunk to the session's newest event, if that is this stream's and has only just come."""
        with self._run.gate.lock:
            last = self._run.commits.journal.last
            if last is None or last.caused_by != self._effect.source.seq or not last.data or last.payload:
                return False
            if not answer.data or len(answer.data) > _LARGEST_CHUNK or machine.wall() - last.time > timing.BURST:
                return False
            last.more.append(answer.data)
            last.last = answer.last
            return True


def _give(fetched: Answer | BaseException) -> Answer:
    if isinstance(fetched, BaseException):
        raise fetched
    return fetched


def _split(data: bytes, sizes: list[int]) -> Iterator[Answer]:
    starts = [0, *accumulate(sizes[:-1])]
    for start, end in zip(starts, [*starts[1:], len(data)], strict=True):
        if part := data[start:end]:
            yield Answer("chunk", data=part)
