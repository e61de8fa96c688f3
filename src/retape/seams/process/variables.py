"""Works out which environment variables the program has changed for a child.

Only the changes are compared, since what the program inherited differs from machine to machine. What a package sets
as it is imported, and what a `.env` file supplies, count as inherited.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any
from zlib import crc32

from retape.engine import port
from retape.engine.port import Local, Port
from retape.model.frozen import Payload, printable
from retape.model.patterns import deferred
from retape.model.redaction import placeholder
from retape.seams.callers import is_housekeeping
from retape.seams.patching import patch
from retape.seams.readings.environment import is_machine_variable

# The terminal's size, test runners' own variables, trace ids and SDK versions.
_NOISE = deferred(r"COLUMNS|LINES|TRACEPARENT|TRACESTATE|(?:PYTEST|RETAPE|COV|COVERAGE)_.*|.*_SDK_(?:VERSION|.*_APP)")


def word(value: Any) -> str:
    return printable(os.fsdecode(value))


def _environ() -> dict[str, str]:
    with port.unrecorded():
        return {word(name): word(value) for name, value in os.environ.items()}


class _Changes(Local):
    """What the program has done to its own environment. A value of None means unset."""

    def __init__(self, main: Port) -> None:
        super().__init__(main)
        self.inherited: dict[str, str | None] = {}
        self.now: dict[str, str | None] = {}
        # Those that were set once, even if that was to the value that they had.
        self.set_once: set[str] = set()
        self._recorded_names: set[int] | None = None

    def note(self, name: str, value: str | None) -> None:
        if name in self.inherited:
            if value != self.now[name]:
                self.set_once.discard(name)
        else:
            with port.unrecorded():
                before = os.environ.get(name)
            self.inherited[name] = before and word(before)
            self.set_once.add(name)
        self.now[name] = value

    def recorded_names(self, lane: Port, names: Mapping[str, str]) -> set[int]:
        """Checksums of the names that the recording inherited."""
        if self._recorded_names is None:
            self._recorded_names = set(lane.read("inherited variables", lambda: sorted(map(_checksum, names))))
        return self._recorded_names


def _checksum(name: str) -> int:
    return crc32(name.encode())


def _with(variables: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**variables, **changes}.items() if value is not None}


def _own_part(name: str, value: str, inherited: str | None) -> str:
    """Of a search path that the program has added to, only the added folders."""
    if not name.endswith("PATH"):
        return value
    rest = f":{value}:".replace(f":{inherited}:", ":", 1) if inherited else value
    return ":".join(filter(None, rest.split(":")))


def _redacted(lane: Port, variables: dict[str, str]) -> dict[str, str]:
    redactor = lane.redactor
    redactor.learn_environment(variables)
    return {k: placeholder(k) if redactor.is_secret_variable(k, v) else v for k, v in sorted(variables.items())}


def changed(lane: Port, env: Mapping[Any, Any] | None, recorded: Payload) -> Payload:
    """The `env` and `unset` fields of a request. `recorded` is the request that a replay expects."""
    changes, environ = lane.local(_Changes), _environ()
    inherited = _with(environ, changes.inherited)
    given = _with(environ, changes.now) if env is None else {word(name): word(value) for name, value in env.items()}
    # This machine may happen to have a variable as the program wants it, or to lack one that the program removes.
    own = {name for name, value in given.items() if inherited.get(name) != value} | changes.set_once
    own.update(recorded.get("env", ()))
    added = {name: given[name] for name in own if name in given and not _NOISE.fullmatch(name)}
    for name, value in added.items():
        if value != recorded.get("env", {}).get(name):
            added[name] = _own_part(name, value, inherited.get(name))
    known = changes.recorded_names(lane, inherited)
    removed = {name for name in inherited if _checksum(name) in known} | set(recorded.get("unset", ()))
    unset = sorted(name for name in removed if name not in given and not _NOISE.fullmatch(name))
    return {key: value for key, value in {"env": _redacted(lane, added), "unset": unset}.items() if value}


def changed_in_format_1(lane: Port, env: Mapping[Any, Any] | None) -> Payload:
    environ, given = _environ(), {word(name): word(value) for name, value in (env or {}).items()}
    added = {name: value for name, value in given.items() if environ.get(name) != value}
    added = {name: value for name, value in added.items() if not is_machine_variable(name)}
    return {"env": _redacted(lane, added)} if added else {}


def _change(real: Callable[..., None], name: Any, *value: Any) -> None:
    """`os.environ` calls `putenv` and `unsetenv` just before it changes itself."""
    real(name, *value)
    if (lane := port.here()) is not None:
        changes, name = lane.local(_Changes), word(name)
        if name in changes.now or not is_housekeeping("dotenv"):
            changes.note(name, word(value[0]) if value else None)


def install() -> None:
    for name in ("putenv", "unsetenv"):
        patch(os, name, in_lanes=True)(_change)
