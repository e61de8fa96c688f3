"""Records `urllib.request`. It does not decompress a body, so the session holds the bytes that the server sent."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.engine.protocols.http import Head, HttpCall, Request, passes_through
from retape.seams.net.http import standard
from retape.seams.patching import patch


def _open(real: Callable[..., Any], handler: Any, http_class: Any, request: Any, **options: Any) -> Any:
    lane = port.acting()
    if lane is None:
        return real(handler, http_class, request, **options)
    send = partial(real, handler, http_class, request, **options)
    if passes_through(lane, request.full_url):
        return lane.pass_through(send)
    body = standard.whole(request.data)
    if request.data is not None:
        # Not through the property, which would drop the Content-Length.
        request._data = body
    method, headers = request.get_method(), [(name, standard.text(value)) for name, value in request.header_items()]
    call = HttpCall(lane, Request(method, request.full_url, headers, body))
    call.breaks_with(standard.error)
    live: list[Any] = []

    def fetch_head() -> Head:
        if changed := call.outgoing():
            request.full_url, request._data = changed.url, changed.body or request.data
            request.headers, request.unredirected_hdrs = dict(changed.headers), {}
        live.append(answer := send())
        return Head(answer.status, answer.reason, f"HTTP/{answer.version / 10}", answer.headers.items())

    def fetch() -> bytes | None:
        data: bytes = live[0].read1(standard.READ_SIZE)
        return data or None

    head = call.encoded(call.open(fetch_head))
    response = standard.response(call, method, head, fetch, lambda: live[0].close() if live else None)
    response.url, response.msg = request.get_full_url(), response.reason
    return response


def install(module: ModuleType) -> None:
    patch(module.AbstractHTTPHandler, "do_open")(_open)
