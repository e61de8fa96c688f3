"""Comparing sessions from Python, and asserting on the tools that a session called."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol

from retape.analysis import diff as diffing
from retape.api.blocks import StoreLike
from retape.base.settings import read_settings
from retape.engine import opening
from retape.engine.runtime import lanes
from retape.model.conversation import ToolCall
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.excerpt import one_line
from retape.model.manifest import Manifest, Session
from retape.store.bundle import read_bundle
from retape.store.store import Store
from retape.wire.transcript import Reader


class _Loaded(Protocol):
    @property
    def manifest(self) -> Manifest: ...
    @property
    def events(self) -> Sequence[Event]: ...


SessionLike = str | os.PathLike[str] | _Loaded
Expected = str | tuple[str, Mapping[str, Any]] | ToolCall
_ANY = object()
_MATCHES = ("exact", "any_order", "subset", "superset")


def _load(session: SessionLike, store: StoreLike) -> Session:
    if not isinstance(session, str | os.PathLike):
        if not hasattr(session, "events") or not isinstance(getattr(session, "manifest", None), Manifest):
            raise InvalidInput(f"a session is an id, a name, a bundle's path or a loaded session, not {session!r}")
        return Session(session.manifest, session.events)
    # A test may ask in the middle of its own session, and this reading is no part of that.
    with lanes.unrecorded():
        if not isinstance(session, str) or opening.is_bundle_path(session):
            return read_bundle(session)
        if isinstance(store, Store):
            return store.load(session)
        settings = read_settings()
        with opening.open_store(settings.store_path(store), settings, create=False) as opened:
            return opened.load(session)


def diff(a: SessionLike, b: SessionLike, *, store: StoreLike = None, ignore: Iterable[str] = ()) -> diffing.Diff:
    """Align two sessions. The result has `same` and `differences`, and prints as the report of `retape diff`."""
    with lanes.unrecorded():
        return diffing.diff(_load(a, store), _load(b, store), read_settings().with_(ignore=ignore).ignore)


def tool_calls(session: SessionLike, *, store: StoreLike = None) -> list[ToolCall]:
    """The calls that a model asked for or the program ran, each once and in order, with `name` and `arguments`."""
    reader = Reader(requests=False)
    entries = [*filter(None, map(reader.feed, _load(session, store).events)), *reader.unfinished()]
    return [call for entry in entries for call in entry.calls]


def assert_trajectory(
    session: SessionLike,
    expected: Sequence[Expected] | SessionLike,
    *,
    match: Literal["exact", "any_order", "subset", "superset"] = "exact",
    store: StoreLike = None,
) -> None:
    """Raise AssertionError unless the session's tool calls fit: another session's, or names or `(name, arguments)`.

    With `subset` the session may leave calls out, and with `superset` it may add some. Only `exact` minds their order.
    """
    __tracebackhide__ = True
    if match not in _MATCHES:
        raise InvalidInput(f"match must be one of {', '.join(_MATCHES)}, not {match!r}")
    # A session's name and a loaded session are sequences too.
    if isinstance(expected, str | Session) or not isinstance(expected, Sequence):
        expected = tool_calls(expected, store=store)
    wanted, made = list(map(_as_call, expected)), list(map(_as_call, tool_calls(session, store=store)))
    missing, extra = _unmatched(wanted, made)
    problems = [f"  missing     {_spelled(call)}" for call in missing if match != "subset"]
    problems += [f"  unexpected  {_spelled(call)}" for call in extra if match != "superset"]
    if match == "exact" and not problems:
        problems = [
            f"  call {number} is {_spelled(call)}, not {_spelled(want)}"
            for number, (want, call) in enumerate(zip(wanted, made, strict=True), 1)
            if not _fits(want, call)
        ][:1]
    if problems:
        listed = [f"  {number:3}  {_spelled(call)}" for number, call in enumerate(made[:50], 1)]
        heading = f"The session's calls ({len(made)}):"
        raise AssertionError("\n".join([f"The tool calls do not match ({match}):", *problems[:50], heading, *listed]))


Call = tuple[str, Any]


def _as_call(call: Any) -> Call:
    if isinstance(call, ToolCall):
        return call.name, call.arguments
    if isinstance(call, str):
        return call, _ANY
    if isinstance(call, tuple | list) and len(call) == 2 and isinstance(call[0], str):
        return call[0], call[1]
    raise InvalidInput(f"an expected call is a name or a pair (name, arguments), not {call!r}")


def _fits(want: Call, call: Call) -> bool:
    return want[0] == call[0] and (want[1] is _ANY or bool(want[1] == call[1]))


def _unmatched(wanted: list[Call], made: list[Call]) -> tuple[list[Call], list[Call]]:
    """Calls with arguments choose first, so that a bare name never takes the one call that they fit."""
    left, missing = list(made), []
    for want in (want for want in wanted if want[1] is not _ANY):
        at = next((at for at, call in enumerate(left) if _fits(want, call)), None)
        if at is None:
            missing.append(want)
        else:
            del left[at]
    names, extra = Counter(name for name, arguments in wanted if arguments is _ANY), []
    for call in left:
        names[call[0]] -= 1
        if names[call[0]] < 0:
            extra.append(call)
    return missing + [(name, _ANY) for name in names.elements()], extra


def _spelled(call: Call) -> str:
    return one_line(call[0] if call[1] is _ANY else f"{call[0]}({call[1]!r})", 200)
