"""Records the time of day, through the time-machine library, while any run is open.

time-machine's C hooks catch every reading, even `datetime.now()`, without replacing a class. They get the time from the
top object on a stack of "travellers". Ours goes at the bottom, so a test's own `time_machine.travel` takes precedence.
The stack is not part of time-machine's documented API, so `check` tests it at the start.
"""

import sys
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any, Self

import _time_machine

from retape.base.machine import wall_ns
from retape.engine import port
from retape.model.errors import InvalidInput
from retape.seams.callers import kept_quickly
from retape.seams.readings.clock import read


class Traveller:
    """A `with` block in which the wall clock is hooked."""

    asked = False

    def __enter__(self) -> Self:
        names = vars(import_module("time_machine"))
        self.stack = names["traveller_stack" if "traveller_stack" in names else "coordinates_stack"]
        # Slice assignment is not a call, so Python cannot switch threads before the hooks match the stack.
        self.stack[:0] = [self]
        _time_machine.patch()
        return self

    def __exit__(self, *_: object) -> None:
        if self.stack == [self]:
            del self.stack[0]
            _time_machine.unpatch()
        else:
            self.stack.remove(self)

    def time_ns(self) -> int:
        if kept_quickly(port.WALL, now := wall_ns()):
            return now
        self.asked = True
        return (port.here() and read(port.WALL, wall_ns)) or wall_ns()

    def time(self) -> float:
        return self.time_ns() / 1e9


def _import_lazily() -> None:
    """Register an almost empty `time_machine` module, which loads the real one when the program first uses it.

    The real one imports pytest, which is slow, and recent versions' hooks need only the stack of travellers from it.
    """
    spec: Any = find_spec("time_machine")
    source = spec.loader.get_source(spec.name) or ""
    # Older versions' hooks call functions of the module.
    if "\ntraveller_stack" not in source or "\ndef time_ns(" in source:
        return
    module = sys.modules["time_machine"] = module_from_spec(spec)
    namespace = vars(module)

    def load_when_used(name: str) -> Any:
        if name.startswith("__") and name != "__all__":
            raise AttributeError(name)
        del namespace["__getattr__"]
        stack = namespace["traveller_stack"]
        spec.loader.exec_module(module)
        namespace["traveller_stack"] = stack
        return getattr(module, name)

    namespace.update(_time_machine=_time_machine, traveller_stack=[], __getattr__=load_when_used)


def _version() -> str:
    return str(import_module("importlib.metadata").version("time-machine"))


def _works() -> bool:
    # Before 2.19 its hooks crash the process if anything else has patched the `time` module.
    if "coordinates_stack" in vars(import_module("time_machine")) and not _version().startswith("2.19."):
        return False
    with suppress(AttributeError, KeyError, TypeError), Traveller() as probe:
        time.clock_gettime_ns(time.CLOCK_REALTIME)
        return probe.asked or len(probe.stack) > 1
    return False


@cache
def check() -> None:
    """Load time-machine, and raise if its hooks do not reach a `Traveller`."""
    if "time_machine" not in sys.modules:
        _import_lazily()
    if not _works():
        raise InvalidInput(
            f"retape cannot record the clock with time-machine {_version()}. Run: pip install 'time-machine>=2.19,<3.7'"
        )
