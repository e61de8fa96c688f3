"""What one runtime did in one turn, in a form that is the same for every runtime."""

from typing import Any

import msgspec

from retape.model.conversation import Message, Usage


class Result(msgspec.Struct, frozen=True):
    """A tool's result, out of its envelope. `exit_code` is None where the runtime does not give it."""

    output: str
    is_error: bool = False
    exit_code: int | None = None


class Call(msgspec.Struct):
    """A call in the neutral tool dialect, beside what the runtime really sent. `result` is None if none came."""

    name: str
    arguments: Any
    native_name: str
    native_arguments: Any
    result: Result | None = None
    native_result: str | None = None


class Cell(msgspec.Struct):
    """`seq` is where the turn starts in its side's session, and `structure` the roles of its messages in order.

    `forgotten_turns` counts the earlier prompts that the runtime no longer sent, and is None where that is unknown.
    """

    turn: int
    prompt: str
    seq: int = 0
    tool_calls: list[Call] = []
    final_text: str = ""
    structure: list[str] = []
    forgotten_turns: int | None = None
    usage: Usage = Usage()
    seconds: float = 0.0
    errors: list[str] = []


class Said(msgspec.Struct):
    """A message of a turn, for the side's session."""

    time: float
    message: Message
    model: str | None = None
    usage: Usage = Usage()


class Played(msgspec.Struct):
    """A turn as one side played it."""

    cell: Cell
    started: float
    said: list[Said]
