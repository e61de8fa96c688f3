"""Serves an ASGI app on 127.0.0.1 from a background thread.

The port accepts connections once the `with` block is entered, and is free again once it is left. Leaving never waits
for a client: open connections are dropped and their handlers cancelled. Only warnings and errors are logged.
"""

import asyncio
import errno
import re
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Self

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from retape.model.errors import InvalidInput

_HOST = "127.0.0.1"
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
# Closing an idle connection races with a client that is reusing it, and the client's retry would be recorded.
_KEEP_ALIVE_SECONDS = 3600

# Serves a connection with the app, through TLS if there is a context. The dict is the `state` of its requests.
Serve = Callable[[socket.socket, ssl.SSLContext | None, dict[str, str]], Awaitable[None]]
Accept = Callable[[socket.socket, Serve], Awaitable[None]]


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

    def listen_too(self, accept: Accept) -> int:
        """Open one more port, until the block is left. `accept` has each connection before the app does."""
        listener = _listen(0)
        self._loop.call_soon_threadsafe(self._server.start, self._server.accept_on(listener, accept))
        return int(listener.getsockname()[1])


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

    def start(self, work: Coroutine[None, None, None]) -> None:
        """Run it as a task, which `shutdown` cancels."""
        task = asyncio.create_task(work)
        self.server_state.tasks.add(task)
        task.add_done_callback(self.server_state.tasks.discard)

    async def accept_on(self, listener: socket.socket, accept: Accept) -> None:
        loop = asyncio.get_running_loop()

        async def serve(connection: socket.socket, context: ssl.SSLContext | None, state: dict[str, str]) -> None:
            # uvicorn's other protocol would drop the host from a request that names a whole URL.
            protocol = partial(H11Protocol, self.config, self.server_state, state)
            await loop.connect_accepted_socket(protocol, connection.dup(), ssl=context)

        async def take(connection: socket.socket) -> None:
            with connection, suppress(OSError):
                await accept(connection, serve)

        with listener:
            listener.setblocking(False)
            while True:
                with suppress(ConnectionError):
                    self.start(take((await loop.sock_accept(listener))[0]))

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


def listen(*ports: int) -> socket.socket:
    """At the first of these that can be had."""
    for port in ports[:-1]:
        with suppress(InvalidInput):
            return _listen(port)
    return _listen(ports[-1])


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
