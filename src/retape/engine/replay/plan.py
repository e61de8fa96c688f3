"""Where a fork is to go live, and what it is to change."""

from typing import Any, NamedTuple

from retape.engine.core.session_index import SessionIndex
from retape.engine.replay.replacing import replaced
from retape.model import effects
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.manifest import Session

UNCHANGED: Any = ...


class Plan(NamedTuple):
    at: int | None = None
    result: Any = UNCHANGED
    keep_tools: bool = False


def fork_point(session: Session, plan: Plan) -> Event | None:
    """The start of the effect that `at` belongs to, or of the first one after it."""
    starts = [event for event in session.events if effects.is_start(event)]
    if plan.at is None:
        if plan.result is not UNCHANGED:
            raise InvalidInput(f"a result needs the event that it replaces: add --at. {_choices(starts)}")
        return None
    if not 0 <= plan.at < len(session.events):
        raise InvalidInput(f"the session has events 0 to {len(session.events) - 1}, not {plan.at}. {_choices(starts)}")
    event = session.events[plan.at]
    if effects.is_effect(event):
        return event if event.caused_by is None else session.events[event.caused_by]
    if plan.result is not UNCHANGED:
        raise InvalidInput(
            f"event {plan.at} ({event.type}) is not part of a call, so it has no result. {_choices(starts)}"
        )
    return next((start for start in starts if start.seq > plan.at), None)


def check_plan(session: Session, plan: Plan) -> None:
    """Raise InvalidInput if the fork could not follow this plan."""
    point = fork_point(session, plan)
    if point is not None and plan.result is not UNCHANGED:
        replaced(SessionIndex(session.events).by_start[point.seq], plan.result)


def _choices(starts: list[Event]) -> str:
    listed = ", ".join(f"{start.seq} ({start.type})" for start in starts[:12])
    return f"Calls start at {listed}{', …' * (len(starts) > 12)}" if starts else "It has no calls."
