"""The viewer's server. It only reads, and answers only a page that it served itself, under a loopback name.

Requests are handled one at a time on the server's loop, so the library needs no lock.
"""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from retape.model.errors import InvalidInput, RetapeError
from retape.viewer import page
from retape.viewer.library import Library

# Any port, since a tunnel may forward from another. A name that an attacker points at 127.0.0.1 is none of these.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Number = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Viewer:
    """An ASGI app. A resource is at `/api/NAME?with=ARGUMENTS`, where the arguments are a JSON list."""

    def __init__(self, library: Library) -> None:
        self._resources: dict[str, tuple[Callable[..., Any], Any]] = {
            "/api/sessions": (library.sessions, tuple[str, str, str, Number]),
            "/api/session": (library.session, tuple[str]),
            "/api/stretch": (library.stretch, tuple[str, Number]),
            "/api/page": (library.page, tuple[str, Number]),
            "/api/call": (library.call, tuple[str, Number]),
            "/api/analysis": (library.analysis, tuple[str]),
            "/api/states": (library.states, tuple[str]),
            "/api/state": (library.state, tuple[str, Number]),
            "/api/comparison": (library.comparison, tuple[str, str]),
            "/api/lines": (library.lines, tuple[str, str, Number]),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            response = self._answer(Request(scope))
            response.headers.update(_HEADERS)
            await response(scope, receive, send)

    def _answer(self, request: Request) -> Response:
        host, path = request.headers.get("host", ""), request.scope["path"]
        if not _LOOPBACK.fullmatch(host):
            return PlainTextResponse("The viewer answers only at 127.0.0.1 or localhost.", 403)
        foreign = path != "/" and request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if foreign or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("The viewer answers only its own page.", 403)
        if request.method not in ("GET", "HEAD"):
            return PlainTextResponse("The viewer is read-only.", 405, {"Allow": "GET, HEAD"})
        if path == "/":
            return Response(page.render({}, served=True), media_type="text/html")
        if path not in self._resources:
            return PlainTextResponse("There is nothing here. The viewer is at /.", 404)
        make, kinds = self._resources[path]
        try:
            resource = make(*_arguments(request.query_params.get("with", ""), kinds))
        except RetapeError as error:
            return PlainTextResponse(str(error), 400)
        return Response(msgspec.json.encode(resource), media_type="application/json")


def _arguments(text: str, kinds: Any) -> Sequence[Any]:
    try:
        arguments: Sequence[Any] = msgspec.json.decode(text, type=kinds)
    except msgspec.DecodeError as error:
        raise InvalidInput(f"the arguments are not valid: {error}") from None
    return arguments
