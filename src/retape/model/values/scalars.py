"""Standard types that are stored as a little JSON each. A module is imported only to load one of its values."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import msgspec


class Scalar(NamedTuple):
    kind: str
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]


def _built(module: str, name: str, dump: Callable[[Any], Any] = str) -> Scalar:
    """A value that is made from its text, or from the whole numbers that `dump` gives."""

    def load(data: Any) -> Any:
        cls = getattr(import_module(module), name)
        # Given anything else, a constructor may take for ever: Fraction("1e999999999") does.
        return cls(msgspec.convert(data, str)) if dump is str else cls(*msgspec.convert(data, list[int]))

    return Scalar(name, dump, load)


def _dump_time(value: Any) -> list[Any]:
    zone = getattr(value.tzinfo, "key", None)
    return [value.isoformat(), zone, value.fold] if zone or value.fold else [value.isoformat()]


def _time(name: str) -> Scalar:
    def load(data: list[Any]) -> Any:
        value = getattr(import_module("datetime"), name).fromisoformat(data[0])
        if len(data) == 1:
            return value
        zone = import_module("zoneinfo").ZoneInfo(data[1]) if data[1] else value.tzinfo
        return value.replace(tzinfo=zone, fold=data[2])

    return Scalar(name, _dump_time, load)


def _struct(module: str, name: str) -> Scalar:
    """A tuple of the C library's, such as a time or a file's status, with its fields that are not items."""

    def load(data: list[Any]) -> Any:
        return getattr(import_module(module), name)(*msgspec.convert(data, tuple[tuple[Any, ...], dict[str, Any]]))

    return Scalar(name, lambda value: [list(value.__reduce__()[1][0]), value.__reduce__()[1][1]], load)


BY_CLASS = {
    "builtins:complex": _built("builtins", "complex"),
    "builtins:range": _built("builtins", "range", lambda value: [value.start, value.stop, value.step]),
    "datetime:datetime": _time("datetime"),
    "datetime:time": _time("time"),
    "datetime:date": _built("datetime", "date", lambda value: [value.year, value.month, value.day]),
    "datetime:timedelta": _built("datetime", "timedelta", lambda v: [v.days, v.seconds, v.microseconds]),
    "decimal:Decimal": _built("decimal", "Decimal"),
    "fractions:Fraction": _built("fractions", "Fraction", lambda value: [value.numerator, value.denominator]),
    "uuid:UUID": _built("uuid", "UUID"),
    "zoneinfo:ZoneInfo": _built("zoneinfo", "ZoneInfo"),
    "time:struct_time": _struct("time", "struct_time"),
    "os:stat_result": _struct("os", "stat_result"),
    "os:terminal_size": _struct("os", "terminal_size"),
    **{
        f"{module}:{name}": _built("pathlib", name)
        for module in ("pathlib", "pathlib._local")
        for name in ("PosixPath", "PurePosixPath", "PureWindowsPath")
    },
}
BY_KIND = {scalar.kind: scalar for scalar in BY_CLASS.values()}
