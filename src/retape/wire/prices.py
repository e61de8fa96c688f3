"""What model calls cost, in US dollars.

Prices are the user's own, or else those that come with genai-prices, which is never asked to update them. A cost that
cannot be known is None, and so is any sum that includes it. No cost is stored, so a new price applies to old sessions.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec

from retape.base.settings import Price, read_settings
from retape.model import effects
from retape.model.conversation import Usage
from retape.model.event import Event
from retape.model.frozen import Payload
from retape.wire.dialects.loose import string

# A session's cost needs only its events of these types.
PRICED_EVENTS = ("llm:request", "llm:response", "llm:closed")

# The prefixes by which gateways and Bedrock name a model are not enough for genai-prices to tell its provider.
_LIKELY_PROVIDERS = (None, "openai", "litellm", "openrouter", "aws")


class Charge(NamedTuple):
    """One model call. `usage` is None if the model answered and did not say how many tokens that took."""

    usage: Usage | None
    # The name that the model gave, and the one that it was asked by.
    model: str
    asked: str = ""
    url: str = ""
    timestamp: float | None = None


def charge_of(request: Payload, ending: Payload, timestamp: float) -> Charge | None:
    """Given the payloads of the events that start and end a call. None if it failed, and so was free."""
    usage = None
    with suppress(msgspec.ValidationError):
        usage = msgspec.convert(ending.get("usage"), Usage)
    # An imported transcript has no requests, and some of its replies are the runtime's own.
    if (usage is None or not usage.total_tokens) and not (request and ending.get("stop_reason")):
        return None
    names = string(ending.get("model")), string(request.get("model")), string(request.get("url"))
    return Charge(usage if usage and usage.total_tokens else None, *names, timestamp)


def charges(events: Iterable[Event]) -> Iterator[Charge]:
    """Each call of a session once."""
    requests: dict[int | None, Payload] = {}
    fetched: set[str] = set()
    replied = counted = False
    for event in events:
        if event.type == "llm:request" and effects.is_start(event):
            requests[event.seq] = event.payload
        elif event.type in PRICED_EVENTS:
            request = requests.pop(event.caused_by, {})
            charge = charge_of(request, event.payload, event.timestamp)
            replied |= not request and event.type == "llm:response"
            if charge is not None and charge.url not in fetched:
                # A background response can be fetched any number of times.
                fetched.update([charge.url] * (request.get("method") == "GET"))
                counted = True
                yield charge
    if replied and not counted:
        yield Charge(None, "")


def total(costs: Iterable[float | None]) -> float | None:
    known = 0.0
    for cost in costs:
        if cost is None:
            return None
        known += cost
    return round(known, 10)


def dollars(cost: float | None) -> str:
    """With enough digits to tell small amounts apart."""
    if cost is None:
        return "unknown"
    digits = 2 if cost == 0 or abs(cost) >= 1 else 4 if abs(cost) >= 0.001 else 6
    return f"{'-' * (cost < 0)}${abs(cost):,.{digits}f}"


class Prices:
    """`own` is `[tool.retape.prices]`, which is read if it is not given. Its keys are names or patterns."""

    def __init__(self, own: Mapping[str, Price] | None = None) -> None:
        self._own = read_settings().prices if own is None else own
        # How genai-prices knows a model that was called at an address, if it does.
        self._listed: dict[tuple[str, str], tuple[str, str] | None] = {}

    def of_session(self, events: Iterable[Event]) -> float | None:
        return total(map(self.of, charges(events)))

    def knows(self, model: str, url: str = "") -> bool:
        return self.of(Charge(Usage(1, 1), model, url=url)) is not None

    def of(self, charge: Charge) -> float | None:
        usage, names = charge.usage, [name for name in (charge.model, charge.asked) if name]
        if usage is None or min(msgspec.structs.astuple(usage)) < 0:
            return None
        cached = min(usage.cached_tokens, usage.input_tokens)
        written = min(usage.cache_write_tokens, usage.input_tokens - cached)
        if (own := self._own_price(names)) is not None:
            rates = (own.input, own.cached, own.cache_write, own.output)
            counts = (usage.input_tokens - cached - written, cached, written, usage.output_tokens)
            return sum(n * (own.input if rate is None else rate) for n, rate in zip(counts, rates, strict=True)) / 1e6
        listed = next(filter(None, (self._find(name, charge.url) for name in names)), None)
        if listed is None:
            return None
        import genai_prices

        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            cache_read_tokens=cached,
            cache_write_tokens=written,
            output_tokens=usage.output_tokens,
        )
        # An imported session may have no times of its own.
        known = charge.timestamp is not None and 0 < charge.timestamp < 2**37
        when = datetime.fromtimestamp(charge.timestamp or 0, UTC) if known else None
        with suppress(LookupError, ValueError):
            found = genai_prices.calc_price(tokens, listed[0], provider_id=listed[1], genai_request_timestamp=when)
            return float(found.total_price)
        return None

    def _own_price(self, names: list[str]) -> Price | None:
        exact = (self._own[name] for name in names if name in self._own)
        alike = (price for key, price in self._own.items() for name in names if fnmatchcase(name, key))
        return next(exact, None) or next(alike, None)

    def _find(self, model: str, url: str) -> tuple[str, str] | None:
        if (model, url) not in self._listed:
            self._listed[model, url] = _look_up(model.removeprefix("models/"), url)
        return self._listed[model, url]


def _look_up(model: str, url: str) -> tuple[str, str] | None:
    """The model's name and its provider's. The address decides between providers that serve the same model."""
    import genai_prices

    some = genai_prices.Usage(input_tokens=1, output_tokens=1)
    providers = list(_LIKELY_PROVIDERS)
    with suppress(LookupError, ValueError):
        providers = [genai_prices.calc_price(some, model, provider_api_url=url).provider.id] if url else providers
    for provider in providers:
        with suppress(LookupError, ValueError):
            found = genai_prices.calc_price(some, model, provider_id=provider)
            # Some models are listed without a price.
            if found.total_price or model.endswith(":free"):
                return model, provider or found.provider.id
    return None
