"""Keeps a replay from exporting its spans to tracing services.

A tracer's thread may have been started outside the run, where nothing would stop it from exporting them. While
recording, OpenTelemetry's processors run unrecorded, so that the session holds nothing for a replay to miss.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.seams.patching import patch

# A module's class, and its methods that queue a span for another thread.
_QUEUES = {
    "opentelemetry.sdk.trace.export": ("BatchSpanProcessor", "on_end"),
    "agents.tracing.processors": ("BatchTraceProcessor", "on_trace_start", "on_span_end"),
    "langsmith.client": ("Client", "create_run", "update_run"),
}


def _process(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    lane = port.owner()
    if lane is None or lane.manifest.format_version == 1:
        return real(*args, **kwargs)
    if lane.status.offline and not lane.passes_through("opentelemetry"):
        return True
    with port.unrecorded():
        return real(*args, **kwargs)


def _queue(name: str, real: Callable[..., Any], tracer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Under the command no thread is outside the run. An export that is not queued is an effect like any other."""
    lane = port.owner()
    is_replayed = lane is not None and lane.status.offline and not lane.passes_through(name)
    if is_replayed and not port.everywhere and getattr(tracer, "tracing_queue", True) is not None:
        return None
    return real(tracer, *args, **kwargs)


def install(module: ModuleType) -> None:
    if module.__name__ in _QUEUES:
        queue, *methods = _QUEUES[module.__name__]
        for method in methods:
            patch(getattr(module, queue), method)(partial(_queue, module.__name__.partition(".")[0]))
        return
    for owner in (module.SynchronousMultiSpanProcessor, module.ConcurrentMultiSpanProcessor):
        for method in ("on_start", "on_end", "force_flush"):
            patch(owner, method)(_process)
