"""Serves an ASGI app on 127.0.0.1 from a background thread.

The port accepts connections once the `with` block is entered, and is free again once it is left. Leaving never waits
for a client: open connections are dropped and their handlers cancelled. Only warnings and errors are logged.
"""

import asyncio
import errno
import re
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Self

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from retape.model.errors import InvalidInput

_HOST = "127.0.0.1"
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
# Closing an idle connection races with a client that is reusing it, and the client's retry would be recorded.
_KEEP_ALIVE_SECONDS = 3600


def is_loopback(host: str) -> bool:
    """Whether a Host header is loopback's own name, and not one that a web page has pointed at it.

    Any port will do, since a tunnel may forward from another.
    """
    return _LOOPBACK.fullmatch(host) is not None


class LoopbackServer:
    """Port 0 takes any free port. Entering raises InvalidInput if the port cannot be had.

    A `listener` that is open already, such as one inside a jail, takes the place of the port.
    """

    def __init__(self, app: ASGIApp, *, port: int = 0, listener: socket.socket | None = None) -> None:
        self.app = app
        self._listener = listener
        self.port = port

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self.port}"

    def __enter__(self) -> Self:
        self._server = _Server(self.app)
        listener = self._listener or _listen(self.port)
        self.port = listener.getsockname()[1]
        self._thread = threading.Thread(target=self._server.serve_on, args=(listener,), name=self.url, daemon=True)
        self._thread.start()
        self._loop = self._server.ready.result()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._loop.call_soon_threadsafe(self._server.stopping.set)
        self._thread.join()


class _Server(uvicorn.Server):
    """uvicorn polls for its stop signal and pauses again while stopping, 0.2 s in all. This server is woken instead."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self.ready: Future[asyncio.AbstractEventLoop] = Future()
        self.stopping = asyncio.Event()
        config = uvicorn.Config(
            self._handle,
            interface="asgi3",
            ws="none",
            log_config=None,
            log_level="warning",
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)

    def serve_on(self, listener: socket.socket) -> None:
        try:
            # uvicorn exits the thread when the app's start-up fails, after logging the cause.
            with listener, suppress(SystemExit):
                asyncio.run(self.serve([listener]))
        finally:
            if not self.ready.done():
                self.ready.set_exception(RuntimeError("The loopback server did not start; its error is logged above."))

    async def main_loop(self) -> None:
        self.ready.set_result(asyncio.get_running_loop())
        await self.stopping.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        # Each pass lets connections that were being accepted arrive, and tells the dropped ones' handlers.
        await asyncio.sleep(0)
        while self.server_state.connections:
            for connection in list(self.server_state.connections):
                connection.transport.abort()
            await asyncio.sleep(0)
        for task in self.server_state.tasks:
            task.cancel()
        await asyncio.gather(*self.server_state.tasks, return_exceptions=True)
        await self.lifespan.shutdown()

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except asyncio.CancelledError:
            # uvicorn would log a handler that we cancelled as a crash.
            if not self.stopping.is_set():
                raise


def _listen(port: int) -> socket.socket:
    # asyncio sets TCP_NODELAY only on sockets that name their protocol. Without it, a response written in two pieces
    # waits 40 ms for the client's delayed acknowledgement.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((_HOST, port))
        listener.listen()
    except OSError as error:
        listener.close()
        why = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened: {error.strerror}"
        raise InvalidInput(f"port {port} {why}. Name another, or none to take a free one.") from None
    return listener
