"""Records how a look-up, a connection or a handshake turned out.

These are readings and no effects: how many connections a client makes for its calls is not the program's behaviour.
"""

import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from retape.engine import port
from retape.engine.port import Port
from retape.model import values

_CANCELLED = "cancelled"
# Marks this seam's own use of a real socket, which its hooks let through.
OWN_WORK = port.Unrecorded()


def letting_others_run(lane: Port, *, busy: bool = False) -> AbstractContextManager[None]:
    return nullcontext() if lane.waits.is_alone or port.is_asyncio() else lane.waits.outside(busy=busy)


def _keep(lane: Port, key: str, result: object) -> None:
    with port.unrecorded():
        data = lane.redactor.data(values.dump(result, deep_errors=False)[0])
    lane.remember(key, {"error" if isinstance(result, Exception) else "result": data})


def _repeat(known: Any) -> Any:
    if not isinstance(known, dict):
        return None
    if isinstance(error := values.load(known.get("error")), Exception):
        raise error
    return values.load(known.get("result"))


def attempt(lane: Port, key: str, work: Callable[[], Any], if_unknown: Callable[[], object] = bool) -> Any:
    """Do the work unrecorded, or on replay return or raise what it did.

    A replay that lacks the outcome calls `if_unknown`, which may refuse to go on, and then returns None.
    """
    known = lane.recall(key)
    if known is None and lane.status.offline:
        if_unknown()
    if known is not None or lane.status.offline:
        with letting_others_run(lane):
            pass
        return _repeat(known)
    try:
        with letting_others_run(lane), port.within(OWN_WORK):
            result = work()
    except Exception as error:
        _keep(lane, key, error)
        raise
    _keep(lane, key, result)
    return result


async def aattempt(
    lane: Port, key: str, work: Callable[[], Awaitable[Any]], if_unknown: Callable[[], object] = bool
) -> Any:
    """Like `attempt`, for a task. What was cancelled in the recording waits to be cancelled again."""
    asyncio, known = sys.modules["asyncio"], lane.recall(key)
    if known is None and lane.status.offline:
        if_unknown()
    if known == _CANCELLED:
        await asyncio.get_running_loop().create_future()
    if known is not None or lane.status.offline:
        await lane.waits.aoutside(lambda: asyncio.sleep(0), busy=False)
        return _repeat(known)
    try:
        result = await lane.waits.aoutside(work, busy=False)
    except asyncio.CancelledError:
        lane.remember(key, _CANCELLED)
        raise
    except Exception as error:
        _keep(lane, key, error)
        raise
    _keep(lane, key, result)
    return result


def fact(key: str, ask: Callable[[], Any], default: Any) -> Any:
    """What a real connection tells of itself, such as its peer's certificate. `ask` raises if there is none."""
    lane, result = port.here(), default
    if lane is not None and (known := lane.recall(key)) is not None:
        return _repeat(known)
    with suppress(OSError, ValueError, AttributeError), port.within(OWN_WORK):
        result = ask()
    if lane is not None and not lane.replaying:
        _keep(lane, key, result)
    return result
