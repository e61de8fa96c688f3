"""What a session does again and again: sequences of event types, and loops of tool calls."""

from collections import Counter, deque
from collections.abc import Iterator
from hashlib import sha256

import msgspec

from retape.analysis.report import Loop, Repeated
from retape.model.conversation import ToolCall
from retape.model.excerpt import one_line
from retape.model.frozen import sorted_json

_LONGEST = 4
# Past this many distinct sequences the rarer half is forgotten, which only a log of near-random types can cause.
_MOST_SEQUENCES = 200_000
_LEAST_ROUNDS = 3


class Sequences:
    """Counts runs of 2 to 4 types, which may overlap. Only the longest at each event is counted on the way."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, ...]] = Counter()

    def add(self, before: tuple[str, ...], type: str) -> tuple[str, ...]:
        """Given the types that came before this one, returns those that come before the next."""
        run = (*before[1 - _LONGEST :], type)
        self._counts[run] += 1
        if len(self._counts) > _MOST_SEQUENCES:
            self._counts = Counter(dict(self._counts.most_common(_MOST_SEQUENCES // 2)))
        return run

    def most_common(self, top: int) -> list[Repeated]:
        """The `top` of each length that came more than once, commonest first."""
        found: list[Repeated] = []
        for length in range(2, _LONGEST + 1):
            counts: Counter[tuple[str, ...]] = Counter()
            for run, count in self._counts.items():
                if len(run) >= length:
                    counts[run[-length:]] += count
            found += (Repeated(sequence=list(run), count=count) for run, count in counts.most_common(top) if count > 1)
        return sorted(found, key=lambda each: -each.count)


class _Call(msgspec.Struct):
    seq: int
    name: str
    shown: str
    key: bytes


class Loops:
    """Finds, in one lane's calls, a round of 1 to 4 that comes at least three times in a row."""

    def __init__(self, session: str) -> None:
        self._session = session
        self._recent: deque[_Call] = deque(maxlen=_LONGEST)
        # For each length of round: the first round, and how many calls since have repeated it.
        self._runs: dict[int, tuple[list[_Call], int]] = {}

    def add(self, seq: int, call: ToolCall) -> list[Loop]:
        """Returns the loops that this call ends."""
        arguments = sorted_json(call.arguments)
        shown = one_line(arguments[:800].decode(errors="ignore"), 200)
        new = _Call(seq, call.name, shown, sha256(sorted_json(call.name) + arguments).digest())
        ended: list[Loop] = []
        for length in range(1, len(self._recent) + 1):
            if self._recent[-length].key == new.key:
                first, count = self._runs.get(length) or (list(self._recent)[-length:], 0)
                self._runs[length] = (first, count + 1)
            elif length in self._runs:
                ended += self._loop(*self._runs.pop(length))
        self._recent.append(new)
        return ended

    def finish(self) -> list[Loop]:
        return [loop for run in self._runs.values() for loop in self._loop(*run)]

    def _loop(self, first: list[_Call], repeats: int) -> Iterator[Loop]:
        keys, rounds = [call.key for call in first], 1 + repeats // len(first)
        # A round of A, B, A, B is two of A, B, which are found by themselves.
        is_multiple = any(keys == keys[shift:] + keys[:shift] for shift in range(1, len(keys)))
        if rounds >= _LEAST_ROUNDS and not is_multiple:
            tools, arguments = [call.name for call in first], [call.shown for call in first]
            yield Loop(session=self._session, seq=first[0].seq, tools=tools, arguments=arguments, count=rounds)
