"""Finds the parts of binary data, such as an image or an archive, in which a secret could be written."""

from collections.abc import Iterator

# A secret, or the name beside it, is at least this many printable characters in a row.
_RUN = b"a" * 8
_BEFORE, _AFTER = 32, 64
_PRINTABLE = bytes(97 if 32 <= byte < 127 or byte in b"\t\r\n" else 32 for byte in range(256))
_CONTROLS = bytes(byte for byte in range(32) if byte not in b"\t\r\n\x1b")
_SAMPLE = 4096


def is_binary(data: bytes) -> bool:
    """Text in any language has next to no control characters. Small data is not worth telling apart."""
    sample = data[:: len(data) // _SAMPLE] if len(data) >= 2 * _SAMPLE else b""
    return len(sample.translate(None, _CONTROLS)) < 0.95 * len(sample)


def readable_parts(data: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each run of printable characters, with what is around it."""
    marks, end = data.translate(_PRINTABLE), 0
    at = marks.find(_RUN)
    while at >= 0:
        start = max(at - _BEFORE, end)
        while at >= 0 and at - _BEFORE <= max(end, start):
            stop = marks.find(b" ", at) % (len(marks) + 1)
            end, at = min(stop + _AFTER, len(marks)), marks.find(_RUN, stop)
        yield start, end
