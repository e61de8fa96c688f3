"""Keeps the files that a bundle or an imported session holds from being unpickled, imported or run.

A pickle can be inside a database, an archive or a text, and nothing says which file it came from. So once the program
has read any such file, no pickle may name a function or a class. Nothing is lost by that but the need for --trust.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from retape.engine import port
from retape.model.errors import RetapeError
from retape.model.held import Version

_REMEDY = "A file from someone else's session could do anything. If you trust the session, add --trust."
_SHORTEST_PART = 16

Refusals = list[Callable[[], object]]


def refuse(what: str) -> None:
    if (lane := port.here()) is not None:
        lane.refuse(f"the program {what}\n{_REMEDY}")
    raise RetapeError(f"retape: the program {what}. {_REMEDY}")


def _squeezed(source: str | bytes) -> bytes:
    return b"".join((source.encode(errors="replace") if isinstance(source, str) else source).split())


class Untrusted:
    def __init__(self) -> None:
        self._given: dict[tuple[str, object], bytes] = {}
        # The held file that the source last compiled under each file name came from.
        self._compiled: dict[str, str] = {}

    def given(self, version: Version) -> Refusals:
        if (key := (version.path, version.moment)) in self._given or not (content := version.content):
            return []
        if content[:2] in (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5") and content.endswith(b"."):
            return [partial(refuse, f"opened the pickle {version.path}, which the session holds")]
        self._given[key] = _squeezed(content)
        return []

    def imported(self, version: Version) -> Refusals:
        return [partial(refuse, f"imported {version.path}, which the session holds")]

    def linked(self, version: Version) -> Refusals:
        return [partial(refuse, f"used {version.path}, which the session holds as a link to {version.target}")]

    def audit(self, event: str, arguments: Any) -> None:
        if not self._given:
            return
        if event == "pickle.find_class":
            held = ", ".join(list(dict.fromkeys(name for name, _ in self._given))[-3:])
            refuse(f"unpickled {arguments[0]}.{arguments[1]} after reading files that the session holds ({held})")
        elif event == "exec":
            if name := self._compiled.get(getattr(arguments[0], "co_filename", "")):
                refuse(f"ran code from {name}, which the session holds")
        elif event == "marshal.loads":
            if name := self._source_of(arguments[0]):
                refuse(f"loaded code from {name}, which the session holds")
        elif isinstance(arguments[0], str | bytes) and isinstance(arguments[1], str | bytes | os.PathLike):
            # Parsing is harmless, and linters do it. Code that is run from a tree is compiled a second time.
            self._compiled[os.fsdecode(arguments[1])] = self._source_of(arguments[0])

    def _source_of(self, source: str | bytes) -> str:
        code = _squeezed(source)
        for (name, _), content in self._given.items():
            part, whole = sorted((code, content), key=len)
            if (len(part) >= _SHORTEST_PART and b"(" in part and part in whole) or (code and code == content):
                return name
        return ""
