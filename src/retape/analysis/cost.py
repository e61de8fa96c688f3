"""What a stored session cost."""

from contextlib import suppress

from retape.model.errors import RetapeError
from retape.model.manifest import Manifest
from retape.store.store import Store
from retape.wire.prices import PRICED_EVENTS, Prices


def cost_of(store: Store, manifest: Manifest, prices: Prices) -> float | None:
    """A session that is damaged, or has just been deleted, is still listed."""
    if manifest.state != "recording" and not manifest.counts.get("llm"):
        return 0.0
    with suppress(RetapeError):
        return prices.of_session(store.events(manifest.id, types=PRICED_EVENTS))
    return None
