"""Which of a request's headers count when it is compared: all of them, bar the noise that is listed here."""

import re
from fnmatch import translate
from functools import lru_cache

from retape.model.frozen import Payload
from retape.model.patterns import deferred
from retape.model.redaction import judging

# Credentials are noise too, and are known as redaction knows them.
NOISE = {
    "user agents and SDK versions": "*user-agent x-stainless-* x-fern-* x-sdk-* *-sdk-version x-client-info"
    " x-client-name x-client-version x-goog-api-client x-goog-gcs-* x-amzn-query-mode x-ms-version x-ms-useragent",
    "trace and request ids": "traceparent tracestate *baggage b3 x-b3-* *trace-id *-trace-context sentry-trace"
    " langsmith-trace x-datadog-* *request-id *correlation-id *idempotency-key",
    "the platform": "sec-ch-* sec-fetch-* via forwarded x-forwarded-* proxy-*",
    "timeouts and retry counts": "*timeout* *retry-count amz-sdk-*",
    "dates and signatures": "date x-date x-amz-date x-goog-date x-ms-date *-timestamp *nonce *signature dpop"
    " signature-input *digest content-md5 x-amz-content-sha256 x-amz-*checksum-* x-goog-hash sec-websocket-key",
    "framing and encodings": "connection keep-alive *content-length *-encoding expect te trailer x-amz-trailer"
    " sec-websocket-extensions",
}
_NOISE = deferred("|".join(translate(name) for names in NOISE.values() for name in names.split()))
# Some clients send these when the program has asked for nothing.
_NO_PREFERENCE = {("accept", "*/*"), ("accept-language", "*")}
_FRAMING = deferred(r"(?i)\s*;\s*(?:boundary=[^;]*|charset=\"?utf-8\"?)")
_UUID = deferred(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def compared(request: Payload, *, has_readings: bool = True) -> dict[str, str]:
    """Without readings, the random ids in a header are new in every run."""
    headers, named = request.get("headers"), request.get("significant_headers") or {}
    if "url" not in request or not isinstance(headers, dict):
        return {}
    found = {}
    for name, value in sorted(headers.items()):
        if (
            type(value) is not str
            or named.get(name) == value
            or (name == "host" and _is_host_of(request["url"], value))
        ):
            continue
        if (counted := _counted(name, value)) is not None:
            found[name] = counted if has_readings else _UUID.sub("<id>", counted)
    return found


def _is_host_of(url: str, host: str) -> bool:
    return f"{url}/".split("/")[2:3] == [re.sub(r":(?:80|443)$", "", host)] or f"//{host}/" in url


@lru_cache(1024)
def _counted(name: str, value: str) -> str | None:
    if name == "cookie":
        pairs = sorted(pair.strip() for pair in value.split(";") if "=" in pair)
        return "; ".join(pair for pair in pairs if not judging.is_secret_cookie(*pair.split("=", 1))) or None
    if (name, value) in _NO_PREFERENCE or _NOISE.match(name) or judging.takes(name, "header") is judging.Takes.ANYTHING:
        return None
    return _FRAMING.sub("", value) if name == "content-type" else value
