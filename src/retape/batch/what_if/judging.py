"""The user's function that scores a fork against its session."""

import inspect
import math
import os
import pkgutil
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from retape.base.settings import is_entry
from retape.model.errors import InvalidInput
from retape.model.excerpt import one_line
from retape.model.manifest import Session
from retape.wire.transcript import entries


class Judged(Session):
    """A session, as a judge is given it."""

    @property
    def answer(self) -> str:
        """The text of the last reply in which a model said anything."""
        texts = [entry.reply.message.text for entry in entries(self.events) if entry.reply and not entry.aside]
        return next((text for text in reversed(texts) if text.strip()), "")


def load(spec: str) -> Callable[[Session, Session], Any]:
    if not is_entry(spec):
        raise InvalidInput(f"--judge takes MODULE:FUNCTION, such as checks:better, not {spec!r}")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        function: Callable[[Session, Session], Any] = pkgutil.resolve_name(spec)
    except (Exception, SystemExit) as error:
        raise InvalidInput(f"cannot load the judge {spec}: {_named(error)}") from None
    try:
        inspect.signature(function).bind(None, None)
    except (TypeError, ValueError):
        raise InvalidInput(f"the judge {spec} has to be a function of two sessions: before and after") from None
    return function


def score(spec: str, before: Session, after: Session) -> bool | float:
    """Raises InvalidInput if the judge fails, or gives something else."""
    function = load(spec)
    try:
        verdict = function(Judged(*before), Judged(*after))
        if inspect.isawaitable(verdict):
            import asyncio

            verdict = asyncio.run(_awaited(verdict))
        # NumPy has booleans and numbers of its own.
        verdict = verdict.item() if hasattr(verdict, "item") else verdict
        if isinstance(verdict, bool):
            return verdict
        if hasattr(verdict, "__float__") and math.isfinite(verdict):
            return float(verdict)
    except (Exception, SystemExit) as error:
        raise InvalidInput(f"the judge raised {_named(error)}") from None
    raise InvalidInput(f"the judge returned {one_line(repr(verdict), 80)}, which is no number and no boolean")


async def _awaited(verdict: Awaitable[Any]) -> Any:
    return await verdict


def _named(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}", 400)
