"""The viewer's server. It only reads, and answers only a page that it served itself, under a loopback name.

Resources that go on with a session's reading are made one at a time, on the server's loop, so that needs no lock. Those
that take in a whole session or store are made on other threads, and the rest are answered meanwhile.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from retape.model.errors import InvalidInput, RetapeError
from retape.server.loopback import is_loopback
from retape.viewer import page
from retape.viewer.library import Library

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Number = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class _Resource(NamedTuple):
    make: Callable[..., Any]
    argument_types: Any
    is_slow: bool = False


class _Search(NamedTuple):
    text: str
    status: str
    model: str
    page: Number
    tag: str = ""


class Viewer:
    """An ASGI app. A resource is at `/api/NAME?with=ARGUMENTS`, where the arguments are a JSON list."""

    def __init__(self, library: Library) -> None:
        self._resources = {
            "/api/sessions": _Resource(library.sessions, _Search, is_slow=True),
            "/api/costs": _Resource(library.costs, tuple[list[str]], is_slow=True),
            "/api/session": _Resource(library.session, tuple[str]),
            "/api/outline": _Resource(library.outline, tuple[str], is_slow=True),
            "/api/stretch": _Resource(library.stretch, tuple[str, Number]),
            "/api/page": _Resource(library.page, tuple[str, Number]),
            "/api/call": _Resource(library.call, tuple[str, Number]),
            "/api/cost": _Resource(library.cost, tuple[str, Number], is_slow=True),
            "/api/files": _Resource(library.files, tuple[str], is_slow=True),
            "/api/analysis": _Resource(library.analysis, tuple[str], is_slow=True),
            "/api/states": _Resource(library.states, tuple[str], is_slow=True),
            "/api/state": _Resource(library.state, tuple[str, Number], is_slow=True),
            "/api/comparison": _Resource(library.comparison, tuple[str, str], is_slow=True),
            "/api/lines": _Resource(library.lines, tuple[str, str, Number], is_slow=True),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            response = await self._answer(Request(scope))
            response.headers.update(_HEADERS)
            await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        host, path = request.headers.get("host", ""), request.scope["path"]
        if not is_loopback(host):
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
        make, types, is_slow = self._resources[path]
        try:
            arguments = _arguments(request.query_params.get("with", ""), types)
            resource = await run_in_threadpool(make, *arguments) if is_slow else make(*arguments)
        except RetapeError as error:
            return PlainTextResponse(str(error), 400)
        return Response(msgspec.json.encode(resource), media_type="application/json")


def _arguments(text: str, types: Any) -> Sequence[Any]:
    try:
        arguments: Sequence[Any] = msgspec.json.decode(text, type=types)
    except msgspec.DecodeError as error:
        raise InvalidInput(f"the arguments are not valid: {error}") from None
    return arguments
