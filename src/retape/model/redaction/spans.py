"""Where a secret lies in a text or in chunks of bytes, and how its placeholder is put there."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from retape.model.redaction.placeholders import placeholder


class Span(NamedTuple):
    start: int
    end: int
    name: str
    in_base64: bool = False

    @property
    def replacement(self) -> str:
        text = placeholder(self.name)
        return b64encode(text.encode()).decode() if self.in_base64 else text


def replaced(text: str, spans: Sequence[Span]) -> str:
    starts = [0, *(span.end for span in spans)]
    parts = (text[at : span.start] + span.replacement for at, span in zip(starts, spans, strict=False))
    return "".join(parts) + text[starts[-1] :]


def cut_like(data: bytes, chunks: Sequence[bytes]) -> list[bytes]:
    """As many chunks, each with its share of the bytes."""
    total, seen, cuts = sum(map(len, chunks)), 0, [0]
    for chunk in chunks:
        seen += len(chunk)
        cuts.append(len(data) * seen // total)
    return [data[start:end] for start, end in pairwise(cuts)]


def marked(pattern: re.Pattern[str], text: str) -> bytearray:
    marks = bytearray(len(text))
    for match in pattern.finditer(text):
        marks[match.start() : match.end()] = b"\1" * len(match[0])
    return marks


def in_bytes(text: str, spans: Iterable[Span]) -> Iterator[Span]:
    at = offset = 0
    for span in spans:
        start = offset + len(text[at : span.start].encode(errors="surrogateescape"))
        offset = start + len(text[span.start : span.end].encode(errors="surrogateescape"))
        at = span.end
        yield span._replace(start=start, end=offset)
