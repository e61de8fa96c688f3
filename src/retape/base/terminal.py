"""Printing. Recorded text is made inert first, and colour follows NO_COLOR and pipes."""

import os
import sys
from typing import Any, TextIO

import msgspec

from retape.model.excerpt import inert
from retape.model.patterns import deferred

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}
# JSON itself escapes the controls below a space. These are the others, and the signs that break or reorder a line.
_OBEYED = deferred("[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def paint(text: str, colour: str | None, stream: TextIO | None = None) -> str:
    """Inert text, in colour if the stream is a terminal that wants it."""
    text = inert(text)
    wanted = (stream or sys.stdout).isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{_CODES[colour]}m{text}\x1b[0m" if colour and wanted else text


def say(text: str, colour: str | None = None) -> None:
    """retape's own words about a run. The colour is for the first line."""
    first, newline, rest = text.partition("\n")
    print(paint(first, colour, sys.stderr) + newline + inert(rest), file=sys.stderr)


def inert_json(value: Any, *, indent: int = 0) -> bytes:
    """JSON that a terminal shows and does not obey. It reads back as the same value."""
    data = msgspec.json.encode(value)
    if not data.isascii() or b"\x7f" in data:
        data = _OBEYED.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()
    return msgspec.json.format(data, indent=indent) if indent else data


def print_json(value: Any, *, indent: int = 0) -> None:
    sys.stdout.buffer.write(inert_json(value, indent=indent) + b"\n")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
