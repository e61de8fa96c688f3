"""Where a fork is to go live, and what it is to change."""

from typing import Any, Literal, NamedTuple

from retape.base.trust import Trust
from retape.engine.core.session_index import SessionIndex
from retape.engine.replay import faults
from retape.engine.replay.budget import Budget
from retape.engine.replay.replacing import replaced
from retape.model import effects
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.manifest import Manifest, Session
from retape.model.trials import Variation
from retape.wire import changes

UNCHANGED: Any = ...
# The type of the divergence that ends a fork which lacks a secret.
SECRET = "secret"

OnMiss = Literal["stop", "live", "nearest"]


class Plan(NamedTuple):
    at: int | None = None
    result: Any = UNCHANGED
    keep_tools: bool = False
    # With `keep_tools`, what becomes of a call that the session does not hold.
    on_miss: OnMiss = "stop"
    # Each is a `PATH=VALUE`.
    changes: tuple[str, ...] = ()
    # Whether the live part too is sealed, bar the model's host.
    sealed: bool = False
    budget: Budget | None = None
    # The fault or the order of a trial, at which the fork goes live.
    variation: Variation = Variation()


def fork_point(session: Session, plan: Plan) -> Event | None:
    """The start of the effect that `at` belongs to, or of the first one after it."""
    starts = [event for event in session.events if effects.is_start(event)]
    if plan.variation != Variation() and (plan.at is not None or plan.result is not UNCHANGED):
        raise InvalidInput("--fault and --order say where to go live, so they do not go with --at or --result")
    if plan.variation.fault is not None:
        return faults.target(SessionIndex(session.events), plan.variation.fault, plan.variation.seq or 0).start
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
        replaced(SessionIndex(session.events).by_start[point.seq], plan.result, plan.at)
    changes.check(map(changes.parse, plan.changes), (event.payload for event in session.events if is_request(event)))


def is_request(event: Event) -> bool:
    return event.type == "llm:request" and effects.is_start(event)


def check_inherited(parent: Manifest, trust: Trust) -> None:
    """A file may not change what is sent with the user's key."""
    if not trust.trusted and (others := parent.capture.changes):
        remedy = "If you trust it, add --trust, or trust=True in Python."
        raise InvalidInput(f"the session came from a file, and would change requests by {others[0][:200]!r}. {remedy}")


def _choices(starts: list[Event]) -> str:
    listed = ", ".join(f"{start.seq} ({start.type})" for start in starts[:12])
    return f"Calls start at {listed}{', …' * (len(starts) > 12)}" if starts else "It has no calls."
