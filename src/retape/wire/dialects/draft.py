"""A reply being put together from a stream.

Parts keep the order in which their keys first appeared. Pieces are joined once, at the end, so the cost is linear.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import partial

from retape.model.conversation import ModelReply, Part, Usage
from retape.wire.dialects.loose import string
from retape.wire.dialects.messages import message, tool_call


class _Growing:
    __slots__ = ("build", "pieces")

    def __init__(self, build: Callable[[str], Part]) -> None:
        self.build = build
        self.pieces: list[str] = []


class Draft:
    def __init__(self) -> None:
        self.model = ""
        self.usage = Usage()
        self.stop_reason = ""
        self.error = ""
        self._slots: dict[Hashable, _Growing | list[Part]] = {}

    def note(self, *, model: object = None, stop_reason: object = None) -> None:
        """Keep these where they are given. Most of a stream's events leave them out or null."""
        self.model = string(model) or self.model
        self.stop_reason = string(stop_reason) or self.stop_reason

    def add(self, parts: Iterable[Part], key: Hashable = None) -> None:
        """Add finished parts, in place of whatever was under `key`."""
        self._slots[object() if key is None else key] = list(parts)

    def open(self, key: Hashable, build: Callable[[str], Part]) -> None:
        """Begin a part, to be built from its joined pieces."""
        self._slots[key] = _Growing(build)

    def open_call(self, key: Hashable, call_id: object, name: object) -> None:
        self.open(key, partial(tool_call, call_id, name))

    def extend(self, key: Hashable, piece: object, build: Callable[[str], Part] | None = None) -> None:
        """Add a piece to a part. If none is open, `build` begins one; without that the piece is dropped."""
        if not piece or not isinstance(piece, str):
            return
        if build and key not in self._slots:
            self.open(key, build)
        slot = self._slots.get(key)
        if isinstance(slot, _Growing):
            slot.pieces.append(piece)

    def clear(self) -> None:
        self._slots.clear()

    def finish(self) -> ModelReply:
        parts: list[Part] = []
        for slot in self._slots.values():
            parts += [slot.build("".join(slot.pieces))] if isinstance(slot, _Growing) else slot
        return ModelReply(
            self.model or None, message("assistant", parts), self.usage, self.stop_reason or None, self.error or None
        )
