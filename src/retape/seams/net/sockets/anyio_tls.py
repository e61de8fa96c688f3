"""anyio encrypts above the transport. Over a stand-in, the hidden transport does that, and anyio passes plain text."""

import asyncio
import ssl
from collections.abc import Callable
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.seams.patching import patch


class _PlainText:
    """Takes the place of an `SSLObject`."""

    def __init__(self, transport: Any) -> None:
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.write = self.outgoing.write
        self._transport = transport

    def read(self, size: int) -> bytes:
        if not (self.incoming.pending or self.incoming.eof):
            raise ssl.SSLWantReadError
        return self.incoming.read(size)

    def unwrap(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport.get_extra_info("ssl_object"), name)


def install(module: ModuleType) -> None:
    async def wrap(real: Callable[..., Any], transport_stream: Any, **options: Any) -> Any:
        transport = getattr(transport_stream, "_transport", None)
        if not hasattr(transport, "reopen") or transport is None or options.get("server_side"):
            return await real(transport_stream, **options)
        with port.unrecorded():
            context = options.get("ssl_context") or ssl.create_default_context()
        loop, name = asyncio.get_running_loop(), options.get("hostname")
        await loop.start_tls(transport, transport.get_protocol(), context, server_hostname=name)
        plain = _PlainText(transport)
        return module.TLSStream(
            transport_stream=transport_stream,
            standard_compatible=options.get("standard_compatible", True),
            _ssl_object=plain,
            _read_bio=plain.incoming,
            _write_bio=plain.outgoing,
        )

    patch(module.TLSStream, "wrap")(wrap)
    module.TLSStream.wrap = staticmethod(module.TLSStream.wrap)
