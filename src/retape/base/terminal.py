"""Printing. Recorded text is made inert first, and colour follows NO_COLOR and pipes."""

import os
import sys
from typing import Any, TextIO

import msgspec

from retape.model.excerpt import inert

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}


def paint(text: str, colour: str | None, stream: TextIO | None = None) -> str:
    """Inert text, in colour if the stream is a terminal that wants it."""
    text = inert(text)
    wanted = (stream or sys.stdout).isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{_CODES[colour]}m{text}\x1b[0m" if colour and wanted else text


def say(text: str, colour: str | None = None) -> None:
    """retape's own words about a run. The colour is for the first line."""
    first, newline, rest = text.partition("\n")
    print(paint(first, colour, sys.stderr) + newline + inert(rest), file=sys.stderr)


def print_json(value: Any, *, indent: int = 0) -> None:
    data = msgspec.json.encode(value)
    sys.stdout.buffer.write((msgspec.json.format(data, indent=indent) if indent else data) + b"\n")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
