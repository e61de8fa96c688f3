"""From a Python value to JSON data."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any

from retape.model.frozen import are_plain_numbers, encode, from_bytes, is_unicode, printable, step
from retape.model.patterns import deferred
from retape.model.values import scalars, validation
from retape.model.values.classes import BUILTIN_BASES, can_build, is_data, is_harmless_factory, name_of, state_of

MAX_DEPTH = 48
# Shared parts are written once for each use, so a small graph of objects can unfold into a huge tree.
MAX_REPEATED = 1_000_000

_ADDRESS = deferred(r" at 0x[0-9a-f]+")
_NATIVE_ERROR_FIELDS = {
    OSError: ("errno", "strerror", "filename", "filename2"),
    SyntaxError: ("msg", "filename", "lineno", "offset", "text"),
    UnicodeError: ("encoding", "object", "start", "end", "reason"),
    ImportError: ("msg", "name", "path"),
    AttributeError: ("name",),
    NameError: ("name",),
    SystemExit: ("code",),
    StopIteration: ("value",),
}


def dump(value: Any, path: str = "value", *, deep_errors: bool = True) -> tuple[Any, list[str]]:
    """Return the data, and a message with the path of each part that will not come back as it is.

    Without `deep_errors`, the objects that an exception holds, such as its connection, are kept by name only.
    """
    dumper = Dumper(None if deep_errors else lambda cls: issubclass(cls, tuple))
    return dumper.dump(value, path), dumper.lost


def describe(value: Any, is_own: Callable[[type], bool]) -> Any:
    """What format 1 compares a value by. A library's objects, such as clients, count by class and repr alone."""
    return Dumper(lambda cls: is_own(cls) or is_data(cls), comparing=True).dump(value, "")


def message_of(error: BaseException) -> str:
    return _shown(error, str)


def _shown(value: Any, show: Callable[[Any], str]) -> str:
    try:
        return printable(show(value))[:100_000]
    except Exception:
        return f"<{type(value).__name__}>"


def _is_plain_group(group: BaseExceptionGroup[Any]) -> bool:
    """Whether its args are its message and members, as they are unless a subclass takes others."""
    return len(group.args) == 2 and group.args[0] is group.message and group.args[1] == list(group.exceptions)


class Dumper:
    def __init__(self, opens: Callable[[type], bool] | None, *, comparing: bool = False) -> None:
        self.lost: list[str] = []
        self._opens = opens
        self._comparing = comparing
        self._open: set[int] = set()
        # Held, so that no id is used again.
        self._seen: dict[int, Any] = {}
        self._repeated = 0

    def name_of(self, cls: type) -> str:
        return name_of(cls)

    def dump(self, value: Any, path: str) -> Any:
        cls = type(value)
        if value is None or cls is bool:
            return value
        if cls is int:
            return value if value.bit_length() < 64 else {"$": "int", "value": hex(value)}
        if cls is float:
            return value if math.isfinite(value) else {"$": "float", "value": repr(value)}
        if cls is str:
            return value if is_unicode(value) else {"$": "str", **from_bytes(value.encode(errors="surrogatepass"))}
        if cls is bytes or cls is bytearray:
            return {"$": cls.__name__, **from_bytes(bytes(value))}
        if id(value) in self._open:
            return self._lose(value, path, "refers back to itself")
        if len(self._open) >= MAX_DEPTH:
            return self._lose(value, path, f"is nested more than {MAX_DEPTH} deep", show=False)
        if id(value) in self._seen and not isinstance(value, Enum):
            self._repeated += len(value) if cls in BUILTIN_BASES else 5
            if self._repeated > MAX_REPEATED:
                return self._lose(value, path, f"is past the limit of {MAX_REPEATED:,} repeated items", show=False)
        self._seen[id(value)] = value
        self._open.add(id(value))
        try:
            return self._compound(value, cls, path)
        except Exception as error:
            return self._lose(value, path, f"could not be read ({type(error).__name__})")
        finally:
            self._open.discard(id(value))

    def _items(self, items: Iterable[Any], path: str) -> list[Any]:
        if type(items) is list and are_plain_numbers(items):
            return items.copy()
        return [self.dump(item, f"{path}[{index}]") for index, item in enumerate(items)]

    def _compound(self, value: Any, cls: type, path: str) -> Any:
        if cls is list:
            return self._items(value, path)
        if cls is dict:
            return self._dict(value, path)
        if cls is tuple or cls is set or cls is frozenset:
            items = self._items(value, path)
            return {
                "$": cls.__name__,
                "items": sorted(items, key=encode) if self._comparing and cls is not tuple else items,
            }
        if cls is deque:
            return {"$": "deque", "items": self._items(value, path), "maxlen": value.maxlen}
        if cls is defaultdict:
            maker, where = value.default_factory, step(path, "default_factory")
            harmless = is_harmless_factory(maker)
            factory = self.dump(maker, where) if harmless else self._lose(maker, where, "is not a built-in container")
            return {"$": "defaultdict", "factory": factory, "value": self._dict(value, path)}
        if scalar := scalars.BY_CLASS.get(name_of(cls)):
            return {"$": scalar.kind, "value": self.dump(scalar.dump(value), path)}
        if isinstance(value, type):
            return {"$": "class", "class": self.name_of(value)}
        if isinstance(value, Enum):
            return {"$": "enum", "class": self.name_of(cls), "name": value.name, "value": self.dump(value.value, path)}
        if isinstance(value, BaseException):
            return self._error(value, path)
        return self._object(value, cls, path)

    def _dict(self, value: dict[Any, Any], path: str) -> Any:
        if all(type(key) is str and key != "$" and is_unicode(key) for key in value):
            return {key: self.dump(item, step(path, key)) for key, item in value.items()}
        pairs = [[self.dump(key, path), self.dump(item, f"{path}[{key!r}]")] for key, item in value.items()]
        return {"$": "dict", "items": sorted(pairs, key=encode) if self._comparing else pairs}

    def _object(self, value: Any, cls: type, path: str) -> Any:
        if not can_build(cls) or (self._opens and not self._opens(cls)):
            return self._lose(value, path, f"is a {cls.__qualname__}, which cannot be rebuilt from data")
        data = {"$": "object", "class": self.name_of(cls)}
        base: Any = next((base for base in BUILTIN_BASES if isinstance(value, base)), None)
        if base is not None:
            plain = str.__str__(value) if base is str else dict(value.items()) if base is dict else base(value)
            data["value"] = self.dump(plain, path)
        if state := state_of(value):
            data["state"] = self._dict(state, path)
        return data

    def _error(self, error: BaseException, path: str) -> Any:
        cls = type(error)
        data: dict[str, Any] = {"$": "error", "class": self.name_of(cls), "message": _shown(error, str)}
        data["bases"] = [self.name_of(base) for base in cls.__mro__[1:] if issubclass(base, BaseException)]
        data["args"] = self._items(error.args, step(path, "args"))
        if isinstance(error, BaseExceptionGroup) and not _is_plain_group(error):
            data["group"] = self._items((error.message, list(error.exceptions)), step(path, "exceptions"))
        if name_of(cls) == validation.NAME:
            data["details"] = self.dump(validation.details(error), step(path, "errors()"))
        state = state_of(error)
        for base, names in _NATIVE_ERROR_FIELDS.items():
            if isinstance(error, base):
                state |= {name: field for name in names if (field := getattr(error, name, None)) is not None}
        if state:
            data["state"] = self._dict(state, path)
        if error.__cause__ is not None:
            # Nothing that is missing from a cause is worth a warning.
            lost, self.lost = self.lost, []
            data["cause"] = self.dump(error.__cause__, path)
            self.lost = lost
        return data

    def _lose(self, value: Any, path: str, why: str, *, show: bool = True) -> Any:
        """What is too large to store is not shown either, since its repr is as large."""
        if len(self.lost) < 10:
            self.lost.append(f"{path} {why}")
        data = {"$": "lost", "class": self.name_of(type(value))}
        if not show:
            return data
        if self._comparing:
            # The repr of a handle, such as a lock or a socket, shows a state that no two runs share.
            shown = _shown(value, repr)
            return data if not shown or shown.startswith("<") else {**data, "repr": _ADDRESS.sub("", shown)}
        return {**data, "repr": _shown(value, repr), "str": _shown(value, str)}
