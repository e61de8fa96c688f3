"""Recognises telemetry. What an exporter sends depends on when it wakes, so its calls alone are not compared."""

import sys
from collections.abc import Iterable
from urllib.parse import urlsplit

from retape.base import frames
from retape.model.patterns import deferred

_HOSTS = deferred(
    r"(?:^|\.)(?:posthog\.com|sentry\.io|segment\.(?:io|com)|mixpanel\.com|amplitude\.com|datadoghq\.(?:com|eu)"
    r"|scarf\.sh|agentops\.ai|telemetry\.[\w.-]+|os-api\.agno\.com)$"
)
# OTLP, Zipkin, Datadog, Sentry, and the tracing of the Agents SDK, LangSmith and Langfuse.
_PATHS = deferred(
    r"(?:/v1/(?:traces|metrics|logs)|/api/v2/spans|/v0\.\d/traces|/api/\d+/(?:envelope|store)|/v1/traces/ingest"
    r"|/runs/(?:batch|multipart)|/api/public/ingestion)/?$"
)
_AGENTS = deferred(r"(?i)otel-otlp|sentry\.python|posthog|langsmith-py|analytics-python|^logfire/|^langfuse")
# The modules that export. Those that only instrument are on the stack of the program's own calls too.
_EXPORTERS = (
    *("opentelemetry.exporter.", "sentry_sdk.transport", "posthog.", "segment.analytics.", "ddtrace.internal.writer"),
    *("datadog.dogstatsd", "statsd.", "langsmith._internal._background_thread", "agents.tracing.processors"),
    *("langfuse._task_manager", "braintrust.logger", "mlflow.tracing.export", "weave.trace_server_bindings"),
)


def is_exporting() -> bool:
    """Whether the calling code is a known exporter."""
    return any(frames.module_of(frame).startswith(_EXPORTERS) for frame in frames.stack(sys._getframe()))


def is_export(url: str, headers: Iterable[tuple[str, str]]) -> bool:
    """Whether a request is telemetry, by where it goes or by what sends it."""
    parts = urlsplit(url)
    agent = next((value for name, value in headers if name.lower() == "user-agent"), "")
    return (
        bool(_HOSTS.search(parts.hostname or "") or _PATHS.search(parts.path) or _AGENTS.search(agent))
        or is_exporting()
    )
