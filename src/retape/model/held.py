"""How a session holds the files that its run changed.

A path is written from the working folder (`notes.md`), from home (`~/.cache/x`), from the temporary folder
(`<temp>/x`), or else whole. A replay only ever looks such a name up, and never turns one into a path.
"""

from typing import Annotated, Literal

import msgspec

from retape.model.frozen import FrozenDict, FrozenList, Payload, from_bytes, to_bytes

LARGEST_FILE = 16 * 2**20
MOST_BYTES = 128 * 2**20
_BLOCK = 2**15

Kind = Literal["absent", "file", "database", "folder", "link"]
# Who has changed a file. Only what the program alone wrote is compared: a log has the real time, and tools' lines.
Author = Literal["program", "logging", "others", "both"]
# How many answers tools and children had given, and how often the program had looked at the path since the last.
Moment = tuple[int, int]
START: Moment = (0, 0)

_Number = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Name = Annotated[str, msgspec.Meta(pattern=r"\A(?!\.\.?\Z)[^/\x00]+\Z")]


class Entry(msgspec.Struct, array_like=True, frozen=True):
    name: _Name
    kind: Kind
    size: _Number = 0
    modified: _Number = 0


class Body(msgspec.Struct):
    blocks: list[dict[str, str]]

    def __post_init__(self) -> None:
        if sum(len(to_bytes(block)) for block in self.blocks) > 2 * LARGEST_FILE:
            raise ValueError("the file is larger than a session may hold")


class Version(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What was at a path from a moment on. A later event for the same moment says more, and takes its place."""

    path: str
    moment: tuple[_Number, _Number] = START
    kind: Kind
    mode: Annotated[int, msgspec.Meta(ge=0, le=0o777)] = 0
    size: _Number = 0
    # In nanoseconds since the epoch.
    modified: _Number = 0
    # A file has no body if the program did not read it, or for the reason in `withheld`.
    body: Body | None = None
    withheld: str = ""
    target: Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")] = ""
    # A folder's, if the program listed it. They give only the order, unless they are `exact`.
    entries: list[Entry] | None = None
    exact: bool = False

    @property
    def content(self) -> bytes | None:
        return None if self.body is None else b"".join(map(to_bytes, self.body.blocks))


class Left(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A held path, as the run left it."""

    # Of the content, without secrets or this machine's folders. Empty if there is no file.
    digest: str = ""
    # Of the content as it is. Left out if that holds a secret, which could be guessed from it.
    sha256: str = ""
    by: Author = "program"
    # With --files, a short text that the program wrote, to show in a divergence.
    text: str | None = None


class Ending(msgspec.Struct):
    files: dict[str, Left]


def blocks_of(content: bytes) -> list[Payload]:
    """A store keeps equal blocks once, so a file that grows costs what is new in it. Lines are kept whole."""
    blocks, at = FrozenList(), 0
    while at < len(content):
        end = content.find(b"\n", at + _BLOCK, at + 2 * _BLOCK) + 1 or at + 2 * _BLOCK
        list.append(blocks, FrozenDict(from_bytes(content[at:end])))
        at = end
    return blocks
