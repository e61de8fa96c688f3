"""Records urllib3, which requests and boto3 use. Each attempt at a request is a separate effect."""

from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.engine.protocols.http import Head, HttpCall, Request, passes_through
from retape.seams.net.http import standard
from retape.seams.patching import patch

Real = Callable[..., Any]


class _Live:
    """The real response, read as it arrives."""

    def __init__(self) -> None:
        self.response: Any = None
        self.decode = False
        self._chunks: Iterator[bytes] | None = None

    def fetch(self) -> bytes | None:
        if self._chunks is None:
            if self.response.chunked:
                self._chunks = filter(None, self.response.stream(None, decode_content=self.decode))
            else:
                self._chunks = iter(partial(self.response.read1, standard.READ_SIZE, decode_content=self.decode), b"")
        return next(self._chunks, None)

    def settimeout(self, seconds: float | None) -> None:
        if self.response is not None and self.response._fp.fp is not None:
            self.response._fp.fp.raw._sock.settimeout(seconds)

    def close(self) -> None:
        if self.response is not None:
            self.response.close()


def _url(pool: Any, target: str) -> str:
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    return f"{pool.scheme}://{host}{f':{pool.port}' if pool.port else ''}{target}" if target.startswith("/") else target


def _make_request(
    urllib3: ModuleType, real: Real, pool: Any, connection: Any, method: str, target: str, **options: Any
) -> Any:
    lane, url = port.acting(), _url(pool, target)
    if lane is None:
        return real(pool, connection, method, target, **options)

    def send(target: str, **changes: Any) -> Any:
        if vars(connection).pop("_retape_tunnel", False):
            pool._prepare_proxy(connection)
        return real(pool, connection, method, target, **options | changes)

    if passes_through(lane, url):
        return lane.pass_through(partial(send, target))
    headers = [(standard.text(name), standard.text(value)) for name, value in (options.get("headers") or {}).items()]
    body = standard.whole(options.get("body"))
    call, live = HttpCall(lane, Request(method, url, headers, body)), _Live()
    timed_out = partial(urllib3.exceptions.ReadTimeoutError, pool, target, "Read timed out.")
    call.breaks_with(lambda how: timed_out() if how == "timeout" else standard.error(how))

    def fetch_head() -> Head:
        changes: dict[str, Any] = {"body": None if options.get("body") is None else body}
        if changed := call.outgoing():
            changes = {"body": changed.body or None, "headers": dict(changed.headers)}
        path = call.target(target)
        answer = live.response = send(path, **changes, preload_content=False, response_conn=None)
        head = Head(answer.status, answer.reason or "", f"HTTP/{answer.version / 10}", list(answer.headers.items()))
        encodings = {name.strip().lower() for name in answer.headers.get("content-encoding", "").split(",")}
        # boto3 hands over the bytes as they are stored, so their encoding stays on.
        wanted = not type(pool).__module__.startswith("botocore") and method.upper() != "HEAD"
        live.decode = wanted and encodings <= set(answer.CONTENT_DECODERS)
        return head.decoded() if live.decode else head

    head = call.encoded(call.open(fetch_head))
    inner = standard.response(call, method, head, live.fetch, live.close)
    # botocore reaches for the socket here, to change its timeout.
    inner.fp.raw._sock = live
    response = urllib3.HTTPResponse(
        body=inner,
        headers=urllib3.HTTPHeaderDict(head.headers),
        status=head.status,
        version=inner.version,
        version_string=head.version,
        reason=head.reason,
        preload_content=options.get("preload_content", True),
        decode_content=options.get("decode_content", True),
        original_response=inner,
        retries=options.get("retries"),
        request_method=method,
        request_url=target,
    )
    response._connection, response._pool = options.get("response_conn"), pool
    return response


def _prepare_proxy(real: Real, pool: Any, connection: Any) -> None:
    """urllib3 opens a proxy's tunnel before it makes the request. A replay must not, so it is put off until then."""
    if port.acting() is None:
        real(pool, connection)
    else:
        vars(connection)["_retape_tunnel"] = True


def install(urllib3: ModuleType) -> None:
    # Before 2.2 it lacks `read1`. Its calls are then recorded at the socket.
    if (
        hasattr(urllib3.HTTPResponse, "read1")
        and "version_string" in urllib3.HTTPResponse.__init__.__code__.co_varnames
    ):
        patch(urllib3.HTTPConnectionPool, "_make_request")(partial(_make_request, urllib3))
        patch(urllib3.HTTPSConnectionPool, "_prepare_proxy")(_prepare_proxy)
