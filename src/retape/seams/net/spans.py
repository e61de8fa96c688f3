"""OpenTelemetry's span processors, which a replay's spans never reach.

A processor's thread may have been started outside the run, where nothing would stop it from exporting them. While
recording, processors run unrecorded, so that the session holds nothing for a replay to miss.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.seams.patching import patch


def _process(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    lane = port.owner()
    if lane is None or lane.manifest.format_version == 1:
        return real(*args, **kwargs)
    if lane.status.offline and not lane.passes_through("opentelemetry"):
        return True
    with port.unrecorded():
        return real(*args, **kwargs)


def _queue(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Format 1 holds the exports that a program made itself, so there only a batch's spans are left out."""
    lane = port.owner()
    is_replayed = lane is not None and lane.status.offline and not lane.passes_through("opentelemetry")
    return None if is_replayed and not port.everywhere else real(*args, **kwargs)


def install(module: ModuleType) -> None:
    if module.__name__.endswith(".export"):
        patch(module.BatchSpanProcessor, "on_end")(_queue)
        return
    for owner in (module.SynchronousMultiSpanProcessor, module.ConcurrentMultiSpanProcessor):
        for method in ("on_start", "on_end", "force_flush"):
            patch(owner, method)(_process)
