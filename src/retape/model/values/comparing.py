"""From a Python value to the data that it is compared by. Such data is never loaded again.

Classes and functions go by their names without their modules, so that code can move. Arrays, frames and buffers go by
a digest of their content. Any other object of a library goes by what it would pickle, or is said to be not compared.
"""

import copyreg
import io
import logging
import sys
from collections.abc import Callable, MappingView
from contextlib import suppress
from enum import Enum
from functools import partial
from hashlib import sha256
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import msgspec

from retape.model.frozen import step
from retape.model.values.classes import can_build, is_data
from retape.model.values.dump import Dumper

# A library's object with more parts than this is taken for machinery, such as a client.
_MOST_PARTS = 2000
# Longer bytes are compared by their digest.
_MOST_BYTES = 4096
_LABELS = ("columns", "column_names", "index", "name")
_CODE = (FunctionType, BuiltinFunctionType, type)


class _NotData(BaseException):
    """A library's object holds something that cannot be compared. It is no Exception, since `dump` catches those."""


class Describer(Dumper):
    def __init__(self, is_own: Callable[[Any], bool]) -> None:
        """`is_own` says whether the user defined a class or a function."""
        super().__init__(lambda cls: is_own(cls) or is_data(cls), comparing=True)
        # Why something was not compared, by its path.
        self.not_compared: dict[str, str] = {}
        self.is_own = is_own
        # Inside a library's object, how many more parts it may have.
        self._parts_left: int | None = None

    def name_of(self, cls: type) -> str:
        return cls.__qualname__.rpartition("<locals>.")[2]

    def library_object(self, value: Any, data: Any) -> Any:
        """Is given the data for each outermost object of a library, and returns what is to be compared."""
        return data

    def dump(self, value: Any, path: str) -> Any:
        if self._parts_left is not None:
            self._parts_left -= 1
            if self._parts_left < 0:
                raise _NotData
        return super().dump(value, path)

    def _compound(self, value: Any, cls: type, path: str) -> Any:
        if isinstance(value, _CODE):
            if value.__name__ == "<lambda>" and self._parts_left is None:
                self.not_compared[path] = "is a lambda, which has no name to go by"
            return {"$": "code", "name": value.__qualname__.rpartition("<locals>.")[2]}
        if isinstance(value, ModuleType | logging.Logger):
            return {"$": "lost", "class": "module" if isinstance(value, ModuleType) else "Logger"}
        if isinstance(value, MappingView):
            return self.dump([*value], path)  # type: ignore[misc]
        if cls is MethodType:
            return self.dump(value.__func__, path)
        if isinstance(value, partial):
            return {"$": "partial", "items": self._items((value.func, value.args, value.keywords), path)}
        return super()._compound(value, cls, path)

    def _object(self, value: Any, cls: type, path: str) -> Any:
        with suppress(Exception):
            if (content := self._content(value, cls, path)) is not None:
                return {"$": "content", "class": self.name_of(cls), **content}
        if can_build(cls) and self._opens and self._opens(cls):
            return super()._object(value, cls, path)
        if self._parts_left is not None:
            return self._pickled(value, cls, path)
        self._parts_left = _MOST_PARTS
        try:
            return self.library_object(value, self._pickled(value, cls, path))
        except _NotData:
            self._parts_left = None
            return self._lose(value, path, f"is a {cls.__qualname__}")
        finally:
            self._parts_left = None

    def _lose(self, value: Any, path: str, why: str, *, show: bool = True) -> Any:
        # The outer use of a value that holds itself is compared.
        if id(value) in self._open and why == "refers back to itself":
            return {"$": "again"}
        if self._parts_left is not None:
            raise _NotData
        self.not_compared[path] = why
        return super()._lose(value, path, why, show=show)

    def _pickled(self, value: Any, cls: type, path: str) -> Any:
        if cls.__module__.startswith(("retape.", "unittest.mock")):
            raise _NotData
        try:
            # An iterator's position is changed by whoever reads it, and some warn when they are pickled.
            reduce = copyreg.dispatch_table.get(cls, lambda one: one.__reduce_ex__(4))
            parts = None if hasattr(cls, "__next__") else reduce(value)
        except Exception:
            parts = None
        if parts is None or cls is object:
            raise _NotData
        parts = [parts] if isinstance(parts, str) else [*parts[1:3], *(list(items or ()) for items in parts[3:5])]
        return {"$": "object", "class": self.name_of(cls), "parts": self._items(parts, path)}

    def _content(self, value: Any, cls: type, path: str) -> dict[str, Any] | None:
        if isinstance(value, io.BytesIO | io.StringIO):
            held = value.getvalue()
            return (
                _digest(held) if type(held) is bytes and len(held) > _MOST_BYTES else {"value": self.dump(held, path)}
            )
        if issubclass(cls, getattr(sys.modules.get("email.message"), "Message", ())):
            headers = [[name, str(text)] for name, text in value.items()]
            return {"headers": self.dump(headers, path), "body": self.dump(value.get_payload(), step(path, "body"))}
        if "numpy" in sys.modules and (hasattr(cls, "__array__") or hasattr(cls, "__array_interface__")):
            labels = {name: getattr(value, name) for name in _LABELS if name in dir(cls)}
            found = {name: self._array(label, path) for name, label in labels.items() if not callable(label)}
            return self._array(value, path) | found
        if isinstance(value, Enum | str | bytes) or self.is_own(cls):
            return None
        with memoryview(value) as view:
            return {"format": view.format, "shape": list(view.shape or ()), **_digest(view.tobytes())}

    def _array(self, value: Any, path: str) -> dict[str, Any]:
        numpy = sys.modules["numpy"]
        # A masked array's mask is part of its content.
        array = numpy.asanyarray(value)
        if not array.shape:
            return {"value": self.dump(array.item(), path)}
        if array.dtype.hasobject or hasattr(array, "mask"):
            content = msgspec.json.encode(array.tolist(), enc_hook=lambda item: self.dump(item, path), order="sorted")
        else:
            content = array.tobytes()
        return {"dtype": str(array.dtype), "shape": list(array.shape), **_digest(content)}


def _digest(content: bytes) -> dict[str, Any]:
    return {"size": len(content), "sha256": sha256(content).hexdigest()[:32]}
