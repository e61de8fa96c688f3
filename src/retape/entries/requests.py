"""Starlette's `Request`, which is also FastAPI's, as an entry's argument.

Its head is held with the other arguments. Its body arrives later, so each part is an `entry:body` event, noted as the
entry reads it. The `Response` and `BackgroundTasks` that FastAPI gives a handler to fill in are made anew, empty.
"""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from retape.engine import port
from retape.engine.port import Port
from retape.entries import arguments
from retape.model import values
from retape.model.event import Event
from retape.model.frozen import Payload
from retape.model.values.classes import name_of

KIND, BLANK, _BODY = "request", "blank", "entry:body"
_BLANKS = ("starlette.responses:Response", "starlette.background:BackgroundTasks", "fastapi.background:BackgroundTasks")
_SCOPE = ("type", "http_version", "method", "scheme", "server", "client", "root_path", "path", "query_string")


def is_request(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("starlette.requests"), "Request", None)


def hold_if_known(main: Port, value: Any) -> Payload | None:
    if is_request(value):
        return hold(main, value)
    name = name_of(type(value))
    return {"$": BLANK, "class": name} if name in _BLANKS and not getattr(value, "body", None) else None


def load_blank(held: Payload) -> Any:
    """Tasks that the entry adds are never run: in the recording they ran after the session had ended."""
    module, _, name = _BLANKS[_BLANKS.index(held["class"])].partition(":")
    made = getattr(import_module(module), name)()
    if name == "Response":
        del made.headers["content-length"]
        made.status_code = None
    return made


def _noting(main: Port, receive: Callable[[], Any]) -> Callable[[], Any]:
    async def noted() -> Any:
        message = await receive()
        with port.unrecorded():
            main.note(_BODY, "user", {"value": values.dump(dict(message))[0]})
        return message

    return noted


def hold(main: Port, request: Any) -> Payload:
    """The application is held only if it is a global, and the request's `state` not at all: requests share those."""
    scope = {key: request.scope[key] for key in (*_SCOPE, "path_params") if key in request.scope}
    if arguments.global_name(app := request.scope.get("app")):
        scope["app"] = app
    headers = [[name, main.redactor.header(name, value)] for name, value in request.headers.items()]
    request._receive = _noting(main, request._receive)
    held = arguments.Holder().dump({"scope": scope, "body": vars(request).get("_body")}, KIND)
    return {"$": KIND, "headers": headers, **held}


def load(main: Port, held: Payload, events: Sequence[Event]) -> Any:
    from starlette.requests import Request

    parts = (values.load(event.payload["value"]) for event in events if event.type == _BODY)

    async def receive() -> Any:
        return next(parts, {"type": "http.disconnect"})

    headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in held["headers"]]
    request = Request({**arguments.load(held["scope"]), "headers": headers}, _noting(main, receive))
    if held["body"] is not None:
        request._body = values.load(held["body"])
    return request
