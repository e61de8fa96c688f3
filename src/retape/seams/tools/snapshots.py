"""Tells quickly whether a large argument is as it was, so that it need not be described and redacted again."""

import io
import pickle
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from retape.base import frames
from retape.model.values.classes import BUILTIN_BASES, can_build, is_data, state_of

# Below this many bytes, describing a value again costs little.
_SMALL = 4096


class _Pickler(pickle.Pickler):
    """It writes the built-in containers at C's speed. What it writes is only compared, and never loaded."""

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if not _is_its_attributes(type(value)):  # type: ignore[arg-type]
            raise pickle.PicklingError
        return tuple, (id(type(value)), state_of(value))


@lru_cache(1024)
def _is_its_attributes(cls: type) -> bool:
    special = issubclass(cls, (*BUILTIN_BASES, type)) or hasattr(cls, "__array__") or hasattr(cls, "__buffer__")
    return not special and can_build(cls) and (is_data(cls) or frames.is_user_code(cls))


def _snapshot(value: Any) -> bytes | None:
    """Equal bytes mean an equal value. None if it is small, or holds something that this cannot vouch for."""
    try:
        _Pickler(file := io.BytesIO(), protocol=5).dump(value)
    except (pickle.PicklingError, RecursionError, RuntimeError):
        return None
    return file.getvalue() if file.tell() > _SMALL else None


class Snapshots:
    """The data for the last large value of each argument."""

    def __init__(self) -> None:
        self._last: dict[object, tuple[bytes, Any]] = {}

    def data(self, key: object, value: Any, describe: Callable[[], Any], store: Callable[[Any], Any]) -> Any:
        """What `describe` gives. For a large value, that is then put through `store` and kept."""
        is_tiny = value is None or type(value) in (int, float, bool) or (type(value) is str and len(value) < _SMALL)
        if is_tiny or (snapshot := _snapshot(value)) is None:
            return describe()
        last = self._last.get(key)
        if last is None or last[0] != snapshot:
            last = self._last[key] = (snapshot, store(describe()))
        return last[1]

    def clear(self) -> None:
        self._last.clear()
