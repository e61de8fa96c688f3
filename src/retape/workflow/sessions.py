"""Chooses the log for a run, and opens and seals its session.

    inside an open run    the events join that run; `record` adds a session of events alone, unless it is a replay
    with agents           a run of its own, so that their calls are recorded; to resume is to fork at the end
    with none             straight to the store, with no seam installed

Seams are reached as any user reaches them: through retape's public blocks.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import retape
from retape.engine import port
from retape.engine.port import Port
from retape.model.errors import InvalidInput
from retape.store.store import Store
from retape.workflow.history import History
from retape.workflow.logs import EngineLog, Log, StoreLog


class Plan(NamedTuple):
    name: str
    session_id: str
    # None if the run is not to be recorded.
    store: Store | None
    has_agents: bool
    history: History | None


@contextmanager
def logging_to(plan: Plan) -> Iterator[tuple[Log, bool]]:
    """The log, and whether the engine is replaying the plan's history."""
    outer = port.here()
    if outer is not None:
        with _inside(outer, plan) as log:
            yield log, False
    elif plan.store is None:
        yield Log(plan.session_id), False
    elif plan.has_agents:
        with _own_run(plan.store, plan) as log:
            yield log, plan.history is not None
    else:
        direct = _store_log(plan.store, plan)
        with direct.sealing():
            yield direct, False


def _check_unused(store: Store, session_id: str) -> None:
    if session_id in store:
        raise InvalidInput(
            f"the store already holds a session {session_id!r}. Choose another id, or leave it out to have one made."
        )


def _store_log(store: Store, plan: Plan) -> StoreLog:
    _check_unused(store, plan.session_id)
    if plan.history is None:
        return StoreLog(store, plan.name, plan.session_id)
    return StoreLog(store, plan.name, plan.session_id, plan.history.manifest, plan.history.records)


@contextmanager
def _inside(lane: Port, plan: Plan) -> Iterator[Log]:
    with ExitStack() as exits:
        copy = None
        if plan.store is not None and not lane.replaying:
            copy = _store_log(plan.store, plan)
            exits.enter_context(copy.sealing())
        log = EngineLog(lane, plan.name, plan.session_id, own=False, copy=copy)
        yield log
        if copy is not None:
            copy.cancelled = log.cancelled


@contextmanager
def _own_run(store: Store, plan: Plan) -> Iterator[Log]:
    _check_unused(store, plan.session_id)
    if plan.history is None:
        block = retape.record(plan.name, store=store, agent=plan.name, id=plan.session_id)
    else:
        block = retape.fork(plan.history.manifest.id, store=store, name=plan.name, id=plan.session_id)
    cancellation: BaseException | None = None
    try:
        with block:
            lane = port.here()
            assert lane is not None
            log = EngineLog(lane, plan.name, plan.session_id, own=True)
            log.session_id = plan.session_id
            yield log
            if log.cancelled:
                from asyncio import CancelledError

                # This is how a block is told that its session was cut short.
                raise (cancellation := CancelledError())
    except BaseException as error:
        if error is not cancellation:
            raise
    log.check_store()
