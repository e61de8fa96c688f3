"""`@retape.tool` and `retape.value`. Neither patches anything, and outside a run each only calls its function."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, overload

from retape.engine import port
from retape.model import values
from retape.model.errors import InvalidInput
from retape.seams.tools.arguments import Calls
from retape.seams.tools.calls import Tool, wrapper_for

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")

IS_TOOL = "_retape_tool"


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None, pass_through: bool = False) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None, pass_through: bool = False) -> Any:
    """Make a function's calls effects: its arguments are compared, and on replay its body does not run.

    It may be sync or async, and may be a generator. With `pass_through`, it runs for real in both modes instead.
    """
    if function is None:
        return partial(tool, name=name, pass_through=pass_through)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(name=name, pass_through=pass_through)(function.__func__))
    if not callable(function) or isinstance(function, type):
        raise InvalidInput(f"retape.tool takes a function, not {function!r}. To name one: @retape.tool(name=…)")
    body = function if inspect.isroutine(function) or isinstance(function, partial) else function.__call__
    described = Tool(function, name, pass_through)
    wrapper: Any = wraps(function)(wrapper_for(body, described))
    # For schema builders that do not follow `__wrapped__`.
    if described.signature is not None:
        wrapper.__signature__ = described.signature
    setattr(wrapper, IS_TOOL, described)
    return wrapper


def value(name: str, read: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Take a reading that differs from run to run: `retape.value("load", os.getloadavg)`.

    A replay gives back what was read, by name, arguments and order. An unused reading is no divergence.
    """
    if not isinstance(name, str) or not callable(read):
        raise InvalidInput('retape.value takes a name and a function, as in retape.value("load", os.getloadavg)')
    lane = port.acting()
    if lane is None:
        return read(*args, **kwargs)
    real: list[T] = []
    raised: list[Exception] = []

    def take() -> dict[str, Any]:
        try:
            with port.unrecorded():
                real.append(read(*args, **kwargs))
        except Exception as error:
            raised.append(error)
            return {"error": values.dump(error, deep_errors=False)[0]}
        data, lost = values.dump(real[0], name)
        lane.lost(lost)
        # Its name may show that it is a secret, as a field's does.
        return {"value": lane.redactor.data({name: data}).popitem()[1] if isinstance(data, str) else data}

    with port.unrecorded():
        given = (*read.args, *args) if isinstance(read, partial) else args
        named = {"args": list(given)} if given else {}
        arguments, _ = lane.local(Calls).describe(
            name, {**named, **(read.keywords if isinstance(read, partial) else {}), **kwargs}
        )
    taken = lane.require(name, take, arguments)
    if "error" in taken:
        raise raised[0] if raised else values.load(taken["error"])
    result: T = real[0] if real else values.load(taken["value"])
    return result
