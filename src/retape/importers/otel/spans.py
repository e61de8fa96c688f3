"""The spans in a file, whatever envelope they came in: OTLP, Tempo, Jaeger, Zipkin, or an SDK's own JSON."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from retape.importers import limits
from retape.importers.source import Account
from retape.wire.dialects.loose import Object, as_text, mapping, objects, string

_CONTAINERS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans", "instrumentationLibrarySpans"),
    *("instrumentation_library_spans", "spans", "data", "trace", "traces", "result", "children", "child_spans"),
)
_TRACE_ID = ("traceId", "trace_id", "traceID", "context.trace_id")
_SPAN_ID = ("spanId", "span_id", "spanID", "context.span_id", "id")
_NAME = ("name", "operationName", "span_name")
_ATTRIBUTES = ("attributes", "span_attributes", "tags")
_PARENT_ID = ("parentSpanId", "parent_span_id", "parentSpanID", "parent_id", "parentId")
_START = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime", "timestamp")
_END = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")


class Span(msgspec.Struct, kw_only=True, eq=False):
    trace: str
    id: str
    parent: str
    name: str
    service: str
    start: float
    end: float
    # An object's members are here too, under dotted names.
    attributes: Object
    events: list[tuple[str, Object]]
    # None unless it failed.
    error: str | None


def first(fields: Object, *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) not in (None, "")), None)


def _with_context(record: Object) -> Object:
    context = mapping(record.get("context") or record.get("spanContext") or record.get("_spanContext"))
    return {**record, **context} if context else record


def find(record: Object, service: str = "", depth: int = 0) -> Iterator[tuple[Object, str | None]]:
    """Each span as it is written, with the name of its service. That is None for an item of a list that is no span."""
    resource = mapping(record.get("resource"))
    service = string(_attributes(resource.get("attributes", resource)).get("service.name")) or service
    fields = _with_context(record)
    inner = [each for key in _CONTAINERS for each in objects(record.get(key))] if depth < limits.DEPTH else []
    # Only Zipkin calls a span's id `id`.
    is_span = first(fields, *_SPAN_ID[:-1]) or {"id", "timestamp", "duration", "traceId"} <= fields.keys()
    if is_span and first(fields, *_TRACE_ID) and not fields.keys().isdisjoint(_NAME) and "role" not in fields:
        yield fields, service
    elif not inner and not fields.keys().isdisjoint(_ATTRIBUTES):
        yield fields, None
    processes = mapping(record.get("processes"))
    for each in inner:
        own = string(mapping(processes.get(string(each.get("processID")))).get("serviceName"))
        yield from find(each, own or service, depth + 1)


def read(fields: Object, service: str, source: Account) -> Span:
    if limits.is_too_deep(fields):
        raise limits.too_deep(source.place())
    attributes = _attributes(first(fields, *_ATTRIBUTES))
    # A table of spans has a column for each attribute.
    columns = {key.removeprefix("attributes."): value for key, value in fields.items() if key.startswith("attributes.")}
    attributes |= flattened(columns)
    if fields.get("span_kind") in ("LLM", "TOOL", "AGENT", "EMBEDDING"):
        attributes.setdefault("openinference.span.kind", fields["span_kind"])
    events = []
    for event in objects(first(fields, "events", "span_events", "logs")):
        said = _attributes(first(event, "attributes", "fields"))
        events.append((string(first(event, "name", "event_name") or said.get("event")), said))
    references = [each for each in objects(fields.get("references")) if each.get("refType") != "FOLLOWS_FROM"]
    above = next(iter(references + objects(fields.get("parentSpanContext") or fields.get("parent"))), {})
    start = _seconds(first(fields, *_START), source)
    if start is None:
        source.warn_once("start", "a span has no start time, so the order of the calls may be wrong")
        start = source.modified
    return Span(
        trace=_id(first(fields, *_TRACE_ID)),
        id=_id(first(fields, *_SPAN_ID)),
        parent=_id(first(fields, *_PARENT_ID) or first(above, *_SPAN_ID)),
        name=string(first(fields, *_NAME)),
        service=service,
        start=start,
        end=_seconds(first(fields, *_END), source) or start + (_number(fields.get("duration")) or 0) / 1e6,
        attributes=attributes,
        events=events,
        error=_error(fields, attributes, events),
    )


def _id(value: object) -> str:
    """Ids are hexadecimal, except that protobuf's own JSON has them in base64."""
    text = as_text(value).strip()
    if text.endswith("="):
        with suppress(ValueError):
            return b64decode(text).hex()
    return text.lower().removeprefix("0x")


def _number(value: object) -> float | None:
    with suppress(msgspec.ValidationError):
        number = msgspec.convert(value, float, strict=False)
        return number if 0 <= number < 1e19 else None
    return None


def _seconds(value: object, source: Account) -> float | None:
    """A date, JavaScript's pair of seconds and nanoseconds, or a number whose size tells its unit."""
    if isinstance(value, list) and len(value) == 2:
        value = (_number(value[0]) or 0) + (_number(value[1]) or 0) / 1e9
    if (number := _number(value)) is None:
        return source.time(value)
    return number / next(unit for unit in (1, 1e3, 1e6, 1e9) if number / unit < 1e11)


def _error(fields: Object, attributes: Object, events: list[tuple[str, Object]]) -> str | None:
    status = mapping(fields.get("status"))
    code = first(status, "code", "status_code") or fields.get("status_code") or attributes.get("otel.status_code")
    if not (as_text(code).upper().endswith(("ERROR", "2")) or attributes.get("error") in (True, "true")):
        return None
    said = first(status, "message", "description") or fields.get("status_message")
    raised = next((details.get("exception.message") for name, details in events if name == "exception"), None)
    return string(said or first(attributes, "otel.status_description") or raised or attributes.get("error.type"))


def _attributes(value: object) -> Object:
    return flattened(_members(value) if isinstance(value, list) else mapping(value))


def _members(pairs: object) -> Object:
    return {string(pair.get("key")): _value(pair.get("value")) for pair in objects(pairs)}


def _value(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if not isinstance(value, dict):
        return value
    for kind, inner in value.items():
        if kind in ("arrayValue", "array_value"):
            return [*map(_value, objects(mapping(inner).get("values")))]
        if kind in ("kvlistValue", "kvlist_value"):
            return _members(mapping(inner).get("values"))
        if kind in ("intValue", "int_value"):
            with suppress(msgspec.ValidationError):
                return msgspec.convert(inner, int, strict=False)
        if kind.lower().endswith("value") and inner is not None:
            return inner
    return value or None


def flattened(fields: Object, prefix: str = "") -> Object:
    flat: Object = {}
    for key, value in fields.items():
        if value is not None:
            flat[prefix + key] = value
        if isinstance(value, dict) and len(prefix) < 100:
            flat |= flattened(value, f"{prefix}{key}.")
    return flat
