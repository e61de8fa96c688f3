"""What a tape does with a state of any shape: copy it, weigh it, and say where two of them differ."""

import dataclasses
from collections.abc import Iterator, Mapping
from copy import deepcopy
from itertools import islice, zip_longest
from sys import getsizeof
from typing import Any, NamedTuple

from retape.model.compare import ABSENT
from retape.model.errors import InvalidInput
from retape.model.frozen import step
from retape.model.values.classes import slots_of

_ATOMS = frozenset({int, float, str, bytes, bool, type(None)})
_SAMPLE = 8


class Change(NamedTuple):
    """`path` reads like `messages[3].text`, and is empty for the whole state. A side that is missing is ABSENT."""

    path: str
    before: Any
    after: Any


def detached(state: Any) -> Any:
    """A copy that no change to the original can reach. What hashes by its value is taken to be immutable."""
    try:
        return _detached(state)
    except (TypeError, RecursionError) as error:
        raise InvalidInput(f"a state must be data that copy.deepcopy can copy: {error}") from None


def _detached(value: Any) -> Any:
    cls: Any = type(value)
    if cls in _ATOMS:
        return value
    if cls is dict:
        return {key: item if type(item) in _ATOMS else _detached(item) for key, item in value.items()}
    if cls is list:
        return [item if type(item) in _ATOMS else _detached(item) for item in value]
    try:
        if cls.__hash__ is not object.__hash__:
            hash(value)
            return value
    except TypeError:
        pass
    return tuple(map(_detached, value)) if cls is tuple else deepcopy(value)


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a mapping or an object, or None if it has none to look into."""
    if isinstance(value, Mapping):
        return value
    if type(value) in _ATOMS or callable(value):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    names = getattr(value, "__struct_fields__", None) or getattr(value, "_fields", None)
    cls: Any = type(value)
    # A class that says what equality means, as Decimal and Path do, is a leaf unless it is a declared record.
    if not names and (cls.__eq__ is object.__eq__ or hasattr(cls, "model_fields") or hasattr(cls, "__attrs_attrs__")):
        names = getattr(value, "__dict__", None) or [name for name in slots_of(cls) if hasattr(value, name)]
    fields = {name: getattr(value, name) for name in names or ()}
    # Pydantic keeps the fields that a model does not declare apart from the others.
    return fields | (getattr(value, "__pydantic_extra__", None) or {}) or None


def weight(value: Any, depth: int = 4) -> int:
    """Roughly how many bytes a detached copy holds, from a sample of each container."""
    size = getsizeof(value)
    if not depth or type(value) in _ATOMS:
        return size
    # The items of a long tuple are mostly those of the state before it.
    if isinstance(value, list | set) or (type(value) is tuple and len(value) <= _SAMPLE):
        count, sample = len(value), list(islice(value, _SAMPLE))
    elif fields := fields_of(value):
        # A record's one long field can be anywhere in it.
        count, sample = len(fields), list(islice(fields.values(), 4 * _SAMPLE))
    else:
        return size
    return size + sum(weight(item, depth - 1) for item in sample) * count // max(len(sample), 1)


def changes(before: Any, after: Any, path: str = "") -> Iterator[Change]:
    if before is after or _equal(before, after):
        return
    old, new = fields_of(before), fields_of(after)
    if old is not None and new is not None and type(before) is type(after):
        for key in {**old, **new}:
            where = step(path, key) if isinstance(key, str) else f"{path}[{key!r}]"
            yield from changes(old.get(key, ABSENT), new.get(key, ABSENT), where)
    elif isinstance(before, list | tuple) and type(before) is type(after):
        for index, (one, other) in enumerate(zip_longest(before, after, fillvalue=ABSENT)):
            if one is not other:
                yield from changes(one, other, step(path, index))
    elif not (isinstance(before, float) and repr(before) == repr(after) == "nan"):
        yield Change(path, before, after)


def _equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except ValueError:
        # An array compares item by item, and then has no single truth.
        return hasattr(one, "tolist") and hasattr(other, "tolist") and one.tolist() == other.tolist()


def same(one: Any, other: Any) -> bool:
    return next(changes(one, other), None) is None
