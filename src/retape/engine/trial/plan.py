"""Which trials a session gets, and how each is named in a report."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from retape.engine.core.session_index import SessionIndex
from retape.engine.core.swaps import Swaps
from retape.engine.replay import faults
from retape.model import effects
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.excerpt import one_line
from retape.model.manifest import Manifest, Session
from retape.model.trials import FAULTS, Tried, Variation

# How many trials of each kind a session gets when the user has asked for neither.
USUAL_FAULTS = 60
USUAL_ORDERS = 20


def check_explorable(manifest: Manifest) -> None:
    if manifest.capture.by_content:
        how = "recorded by proxy" if manifest.capture.proxy else "imported from another format"
        raise InvalidInput(f"a session that was {how} holds no lanes, clock or output, which a trial needs")
    if manifest.state != "complete":
        raise InvalidInput(f"a trial needs a complete session, and this one is {manifest.state}")


class Result(NamedTuple):
    """A trial that has been run. `seq` and `location` are those of the call that it changed."""

    variation: Variation
    tried: Tried
    seq: int | None
    location: str | None
    summary: str
    detail: str

    @property
    def group(self) -> Hashable:
        """Equal findings have the same."""
        return self.tried.outcome, self.tried.what, self.location, self.variation.fault is None


class Plan:
    def __init__(self, session: Session) -> None:
        check_explorable(session.manifest)
        self._index = SessionIndex(session.events)
        self._swaps = Swaps(self._index)
        # What has come of each trial so far. Whoever runs one adds it.
        self.tried: dict[Variation, Tried] = {}

    def variations(self, kinds: Sequence[str] | None, orders: int | None) -> list[Variation]:
        """The two kinds alternate, and the least alike come first, so that a plan that is cut short has seen most."""
        usual = kinds is None and orders is None
        seen: Counter[object] = Counter()
        ranked = []
        for kind, recorded in faults.places(self._index):
            if usual or kind in (kinds or ()):
                start = recorded.start
                call, line = (start.seq,), (kind, start.payload.get("location"), effects.title(start.payload))
                ranked.append(((seen[line], seen[call], start.seq), Variation(kind, start.seq)))
                seen.update([call, line])
        with_faults = [variation for _, variation in sorted(ranked)][: USUAL_FAULTS if usual else None]
        in_orders = [Variation(order=seed) for seed in self._swaps.seeds(USUAL_ORDERS if usual else orders or 0)]
        return [variation for variation in chain(*zip_longest(with_faults, in_orders)) if variation is not None]

    def check(self, variation: Variation) -> None:
        if variation.fault is not None:
            faults.target(self._index, variation.fault, variation.seq or 0)

    def smallest(self, variation: Variation) -> Variation:
        """The smallest part of an order that is known to give the same finding."""
        tried = self.tried[variation]
        parts = (part for part in self._parts(variation) if part in self.tried)
        smaller = next((part for part in parts if self.tried[part].outcome == tried.outcome), None)
        return variation if smaller is None else self.smallest(smaller)

    def next_to_try(self, variation: Variation) -> Variation | None:
        """This variation, and then the smaller orders that might shrink its finding. None when that is done."""
        if variation not in self.tried:
            return variation
        return next((part for part in self._parts(self.smallest(variation)) if part not in self.tried), None)

    def _parts(self, variation: Variation) -> list[Variation]:
        seeds = self._swaps.smaller(variation.order or 0) if self.tried[variation].is_finding else ()
        return [Variation(order=seed) for seed in seeds]

    def result(self, variation: Variation) -> Result:
        variation = self.smallest(variation)
        tried, call = self.tried[variation], self._call_of(variation)
        location = str(call.payload.get("location", "") if call else "").partition(" in ")[0]
        location = location.rpartition("-packages/")[2]
        summary = _summary(variation, tried, call) + (f", {location}" if location else "")
        lines = [
            f"{_named(slow.start)} ends " + (f"after {_named(until.start)}" if until else "as late as it can")
            for slow, until in self._swaps.of(variation.order or 0)
        ]
        detail = "\n".join(filter(None, [*lines, tried.detail]))
        return Result(variation, tried, call.seq if call else None, location or None, summary, detail)

    def _call_of(self, variation: Variation) -> Event | None:
        """The start of the call that meets the fault, or of the first that is slow."""
        if variation.fault is not None:
            return faults.target(self._index, variation.fault, variation.seq or 0).start
        return min((swap.slow.start for swap in self._swaps.of(variation.order or 0)), key=_seq, default=None)


def _summary(variation: Variation, tried: Tried, call: Event | None) -> str:
    what = tried.what or "nothing changed"
    if call is None:
        return f"{what} in the recorded order"
    if variation.fault is not None:
        return f"{what} after {FAULTS[variation.fault]} at {_named(call)}"
    if tried.outcome == "different" and what.endswith(" changed"):
        return f"{what.removesuffix(' changed')} depends on which of two calls ends first"
    return f"{what} when calls end in another order"


def _seq(event: Event) -> int:
    return event.seq


def _named(start: Event) -> str:
    title = "" if effects.family_of(start) == effects.LLM.name else one_line(effects.title(start.payload), 60)
    return f"event {start.seq} ({f'{start.type} {title}'.strip()})"
