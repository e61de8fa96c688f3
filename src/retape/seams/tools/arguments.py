"""What a call of a tool is compared by: which function it is, its arguments, and the data that it is bound to.

A replay does not run tools, so nothing that a tool has changed may be compared later. That is why the data that a tool
is bound to, which is `self`, its closure and a partial's arguments, counts as it was first seen.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any
from weakref import finalize, ref

from retape.base import frames
from retape.base.definitions import is_still_there
from retape.engine import port
from retape.engine.port import Local, Port
from retape.model import effects, values
from retape.model.frozen import Payload, freeze, step
from retape.model.values.comparing import Describer
from retape.seams.tools.snapshots import Snapshots

# The bound data of a function or an object that changed while a run was recorded, as it was first seen, by the id of
# that function or object. A replay in the same process finds the changed data, and has to compare this instead.
_changed_by_recording: dict[int, Any] = {}


# Data by the id of the object that it describes, each with a function that gives that object.
_ById = dict[int, tuple[Callable[[], Any], Any]]


def _remember(table: _ById, value: Any, data: Any) -> Any:
    """An object that the program drops must still be finalized then, so it is held weakly where Python allows."""
    key = id(value)
    try:
        table[key] = (ref(value, lambda _: table.pop(key, None)), data)
    except TypeError:
        table[key] = (lambda: value, data)
    return data


def _is_cell_of_an_object(value: Any) -> bool:
    """To remember such a cell would keep its object alive. The object itself is remembered instead."""
    with suppress(ValueError):
        return type(value) is CellType and type(value.cell_contents).__weakrefoffset__ != 0
    return False


class _FirstSeen(Describer):
    """Describes each object once in a run, and leaves out what has no content to compare, such as a lock."""

    def __init__(self, seen: _ById) -> None:
        super().__init__(frames.is_user_code)
        self._first = seen

    def dump(self, value: Any, path: str) -> Any:
        if value is None or isinstance(value, str | int | float) or self._parts_left is not None:
            return super().dump(value, path)
        if id(value) not in self._first:
            data = super().dump(value, path)
            return data if _is_cell_of_an_object(value) else _remember(self._first, value, data)
        return self._first[id(value)][1]

    def _compound(self, value: Any, cls: type, path: str) -> Any:
        if cls is CellType:
            with suppress(ValueError):
                return self.dump(value.cell_contents, path)
            return None
        if cls is MethodType:
            return [self.dump(value.__func__, path), self.dump(value.__self__, step(path, "self"))]
        if cls is FunctionType and self.is_own(inner := inspect.unwrap(value)) and (cells := _cells(inner)):
            return [inner.__name__, self._dict(cells, path)]
        return super()._compound(value, cls, path)

    def _dict(self, value: dict[Any, Any], path: str) -> Any:
        items = super()._dict(value, path).items()
        return {key: item for key, item in items if not (type(item) is dict and item.keys() == {"$", "class"})}


def _cells(function: Any) -> dict[str, CellType]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell for name, cell in cells if name != "__class__"}


class _Arguments(Describer):
    """A library's object may fill a cache when a tool uses it. It then goes on counting as it was before."""

    def __init__(self, changed: dict[int, tuple[Any, Any]]) -> None:
        super().__init__(frames.is_user_code)
        self.objects: dict[int, Any] = {}
        self._changed = changed

    def library_object(self, value: Any, data: Any) -> Any:
        after, before = self._changed.get(id(value), (None, None))
        return self.objects.setdefault(id(value), before if data == after else data)


class _After(_Arguments):
    def library_object(self, value: Any, data: Any) -> Any:
        before = self.objects.get(id(value), data)
        if before != data:
            self._changed[id(value)] = (data, before)
        return before


class Calls(Local):
    """Describes the calls of one run. Use it unrecorded."""

    def __init__(self, main: Port) -> None:
        super().__init__(main)
        self._old = main.manifest.format_version == 1
        self._first: _ById = {}
        self._holders: _ById = {}
        self._changed: dict[int, tuple[Any, Any]] = {}
        self._large, self._learned = Snapshots(), 0
        self._sources: dict[tuple[str, str], str] = {}

    def describe(self, what: str, named: dict[str, Any]) -> tuple[Payload, Callable[[], Payload]]:
        """The data for some arguments, and a function that describes them again once the tool has run."""
        if self._old:

            def as_format_1() -> Payload:
                return {name: values.describe(value, frames.is_user_code) for name, value in named.items()}

            return as_format_1(), as_format_1
        before, after = _Arguments(self._changed), _After(self._changed)
        after.objects = before.objects

        def using(describer: Describer) -> Payload:
            return {
                name: self._large.data(
                    (what, name),
                    value,
                    partial(describer.dump, value, step("arguments", name)),
                    partial(self._as_stored, name),
                )
                for name, value in named.items()
            }

        # What was redacted earlier may hold a secret that has been learned since.
        if self._learned != self.main.redactor.learned:
            self._learned = self.main.redactor.learned
            self._large.clear()

        data = using(before)
        for path, why in before.not_compared.items():
            self.main.not_compared(what, path, why)
        return data, partial(using, after)

    def _as_stored(self, name: str, data: Any) -> Any:
        return freeze(self.main.redactor.data(data, name))

    def identity(self, name: str, function: Any, own: Any) -> Payload:
        """The fields that tell one tool from another of its name. `own` is its `self`, if it was given one."""
        if self._old:
            return {}
        holders = {"self": own} if own is not None else {}
        while isinstance(function, partial):
            holders, function = {"partial": function, **holders}, function.func
        if not inspect.isroutine(function) and not hasattr(function, "__wrapped__"):
            function = function.__call__
        if isinstance(function, MethodType):
            holders["self"], function = function.__self__, function.__func__
        if isinstance(inspect.unwrap(function), FunctionType) and frames.is_user_code(function):
            holders["closure"] = function
        bound = {role: data for role, holder in holders.items() if (data := self._bound(holder))}
        source = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"
        if (name, source) not in self._sources:
            self._sources[name, source] = self._recorded_source(name, source)
        return {"source": self._sources[name, source]} | ({"bound": bound} if bound else {})

    def _bound(self, holder: Any) -> Any:
        if id(holder) not in self._holders:
            data = _changed_by_recording.get(id(holder)) or _held_by(holder, self._first)
            _remember(self._holders, holder, data)
        return self._holders[id(holder)][1]

    def finish(self) -> None:
        now: _ById = {}
        for key, (give, data) in self._holders.copy().items() if not self.main.replaying else ():
            holder = give()
            with port.unrecorded(), suppress(TypeError):
                if holder is not None and key not in _changed_by_recording and _held_by(holder, now) != data:
                    finalize(holder, _changed_by_recording.pop, key, None).atexit = False
                    _changed_by_recording[key] = data
        # A run outlives the program, whose files and connections must still be closed as Python exits.
        for objects in (self._first, self._holders, self._changed):
            objects.clear()

    def _recorded_source(self, name: str, source: str) -> str:
        """A function that has been moved or renamed stands for the recorded one, which must then be gone."""
        starts = self.main.recorded(f"{effects.TOOL.name}:{effects.TOOL.start}")
        recorded = dict.fromkeys(str(one.payload.get("source")) for one in starts if one.payload.get("name") == name)
        if source in recorded:
            return source
        free = (old for old in recorded if (name, old) not in self._sources and not is_still_there(old, source))
        return next((old for old in free if old not in self._sources.values()), source)


def _held_by(holder: Any, seen: _ById) -> Any:
    describer = _FirstSeen(seen)
    if isinstance(holder, partial):
        return describer.dump(list(holder.args), "")
    if inspect.isroutine(holder) or hasattr(holder, "__wrapped__"):
        return describer._dict(_cells(inspect.unwrap(holder)), "")
    data = describer.dump(holder, "")
    # An object goes by its attributes, so that its class can be renamed.
    if type(data) is dict and data.get("$") in ("lost", "code"):
        return _class_settings(holder) if isinstance(holder, type) else {}
    data = _without_class(data)
    return _class_settings(type(holder)) | data if type(data) is dict and "$" not in data else data


def _class_settings(cls: type) -> Payload:
    """The texts and numbers that the user's classes hold for all their objects, such as a table's name."""
    held = {
        name: value for base in cls.__mro__[::-1] if frames.is_user_code(base) for name, value in vars(base).items()
    }
    plain = {name: value for name, value in held.items() if name[:1] != "_" and type(value) in (str, int, float, bool)}
    return {name: values.dump(value)[0] for name, value in plain.items()}


def _without_class(data: Any) -> Any:
    if type(data) is dict and data.keys() <= {"$", "class", "state"} and data.get("$") == "object":
        return data.get("state", {})
    return data
