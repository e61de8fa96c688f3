"""The runtimes, and what a name stands for. A maker's program is one module, and one line here."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from retape.drift.runtimes import codex, pi
from retape.drift.runtimes.base import Runtime, Variant
from retape.drift.runtimes.command import Command
from retape.drift.runtimes.function import Function
from retape.model.errors import InvalidInput

RUNTIMES: dict[str, Callable[[Variant], Runtime]] = {
    "pi": pi.Pi,
    "codex": codex.Codex,
}
_RECORDED = "recorded"

Definition = str | Mapping[str, Any] | Callable[[str], object]


def resolve(name: str, defined: Mapping[str, Definition], mounts: tuple[str, ...], *, jailed: bool) -> Runtime | None:
    """The runtime with this name, or None for the transcript itself."""
    if name == _RECORDED and name not in defined:
        return None
    if name not in defined and name not in RUNTIMES:
        known = ", ".join(dict.fromkeys([*RUNTIMES, _RECORDED, *defined]))
        raise InvalidInput(f"there is no runtime {name!r}. There are: {known}. Add one with --runtime NAME=COMMAND.")
    definition = defined.get(name, {})
    if callable(definition):
        return Function(definition, _variant(name, {}, mounts), jailed=jailed)
    if isinstance(definition, str):
        return Command(_variant(name, {"command": definition}, mounts))
    variant = _variant(name, definition, mounts)
    base = variant.base or (name if name in RUNTIMES else None)
    if base is None and variant.command is not None:
        return Command(variant)
    if base not in RUNTIMES:
        raise InvalidInput(f"the runtime {name!r} needs a command, or a base that is one of: {', '.join(RUNTIMES)}")
    return RUNTIMES[base](variant)


def _variant(name: str, fields: object, mounts: tuple[str, ...]) -> Variant:
    try:
        variant = msgspec.convert(fields, Variant)
    except msgspec.ValidationError as error:
        raise InvalidInput(
            f"in the runtime {name!r}: {error}. It takes: {', '.join(Variant.__struct_fields__)}."
        ) from None
    paths = tuple(os.path.abspath(os.path.expanduser(path)) for path in (*variant.mounts, *mounts))
    for path in paths:
        if not os.path.exists(path):
            raise InvalidInput(f"cannot mount {path}: there is no such file or folder")
    return msgspec.structs.replace(variant, mounts=paths)
