"""Counts what forks spend on models, in a file that all the forks of a batch share.

Each call adds one number to the file. A call whose cost cannot be known adds infinity, so that no more are started.
"""

import math
import os
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from retape.base import machine
from retape.engine.runtime.answers import Source
from retape.engine.runtime.lanes import unrecorded
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.frozen import Payload
from retape.wire import changes
from retape.wire.prices import Charge, Prices, charge_of, charges

# The type of the divergence that ends a fork whose budget is spent.
SPENT = "budget"
UNCOUNTABLE = "a model call did not report its tokens, so --budget cannot count it"

_READ_BYTES = 2**16


class Budget(NamedTuple):
    dollars: float
    path: str


class Ledger:
    def __init__(self, budget: Budget, prices: Prices) -> None:
        self._limit, self._prices = budget.dollars, prices
        # Opened now, since a fork's own files are not the real ones.
        self._file = os.open(budget.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._offset, self._spent = 0, 0.0

    def close(self) -> None:
        os.close(self._file)

    def add(self, charge: Charge | None) -> None:
        if charge is not None:
            cost = self._prices.of(charge)
            os.write(self._file, array("d", [math.inf if cost is None else cost]).tobytes())

    def refusal(self) -> str | None:
        """Why no call may be started, if none may."""
        while len(data := os.pread(self._file, _READ_BYTES, self._offset)) >= 8:
            costs = array("d", data[: len(data) // 8 * 8])
            self._offset, self._spent = self._offset + 8 * len(costs), self._spent + math.fsum(costs)
        if math.isinf(self._spent):
            return UNCOUNTABLE
        return "the budget is spent" if round(self._spent, 10) >= self._limit else None


class PaidSource(Source):
    """A live model call that counts against a budget."""

    def __init__(self, ledger: Ledger, request: Payload) -> None:
        super().__init__()
        self._ledger, self._request = ledger, request

    def summed_up(self, summary: Payload) -> None:
        with unrecorded():
            self._ledger.add(charge_of(self._request, summary, machine.wall()))


def unpriced(model: str) -> str:
    example = f'"{model}" = {{ input = 10, output = 30 }}'
    return f"--budget needs the price of {model}. Add it under [tool.retape.prices], as in: {example}"


def check_budget(events: Sequence[Event], made: Sequence[changes.Change], prices: Prices) -> None:
    """Raise InvalidInput unless the calls of a fork of this session, with these changes, could be counted."""
    new = {change.path: change for change in made}.get(changes.MODEL)
    for request in (event.payload for event in events if event.type == "llm:request"):
        model = new.in_place_of("") if new and changes.is_changeable(request.get("dialect")) else request.get("model")
        if isinstance(model, str) and not prices.knows(model, str(request.get("url", ""))):
            raise InvalidInput(unpriced(model))
    asks_for_tokens = any(change.steps[0] == "stream_options" for change in made)
    if not asks_for_tokens and any(charge.usage is None for charge in charges(events)):
        remedy = "For an OpenAI chat stream, add --set body.stream_options.include_usage=true"
        raise InvalidInput(f"{UNCOUNTABLE}. {remedy}")
