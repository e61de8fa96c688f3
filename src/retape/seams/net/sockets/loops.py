"""Hooks the methods with which asyncio's and uvloop's loops connect. The program gets a stand-in transport."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from retape.base.addresses import Address
from retape.engine import port
from retape.engine.port import Port
from retape.seams.net.sockets import hooks, outcomes, table
from retape.seams.patching import patch

if TYPE_CHECKING:
    from retape.seams.net.sockets.transport import Transport

Real = Callable[..., Any]


def new_transport(lane: Port, address: Address, protocol: Any, opened: Any = None) -> "Transport":
    with port.unrecorded():
        from retape.seams.net.sockets.opened import Opened
        from retape.seams.net.sockets.transport import Transport
    return Transport(opened or Opened(lane, address), protocol)


async def connect(transport: "Transport", really: Callable[[], Awaitable[object]], *, is_new: bool = True) -> None:
    """`really` gives the stand-in its real transport."""
    opened = transport.opened

    async def work() -> None:
        await really()

    try:
        if is_new:
            opened.check()
            await outcomes.aattempt(opened.lane, table.connect_key(opened.connection.address), work, opened.guess)
            opened.connected()
        else:
            await outcomes.aattempt(opened.lane, "handshake", work)
    except BaseException:
        opened.used()
        transport.abort()
        raise


def _context(given: Any) -> ssl.SSLContext:
    return given if isinstance(given, ssl.SSLContext) else ssl.create_default_context()


async def _create(real: Real, loop: Any, protocol_factory: Real, *args: Any, **options: Any) -> Any:
    """Both `create_connection` and `create_unix_connection`."""
    lane, sock = port.here(), options.get("sock")
    given = dict(zip(("host", "port"), args, strict=False)) | options
    target = given.get("path") or given.get("host")
    earlier = None if sock is None or target is not None else hooks.stand_in_of(sock)
    if lane is None or (earlier is None and (target is None or sock is not None)):
        return await real(loop, protocol_factory, *args, **options)
    if earlier is not None:
        address, earlier.lane = earlier.connection.address, lane
    else:
        number: Any = given.get("port")
        address = table.address_of(lane, (target, int(number) if str(number).isdigit() else number))
        if not table.is_recorded(lane, address):
            return await real(loop, protocol_factory, *args, **options)
    transport = new_transport(lane, address, protocol := protocol_factory(), earlier)
    if options.get("ssl"):
        with port.unrecorded():
            options["ssl"] = _context(options["ssl"])
        transport.connection.secure(options["ssl"], options.get("server_hostname") or address.host)
    really = partial(real, loop, lambda: transport.live, *args, **options)
    if earlier is not None:
        table.remove(earlier.descriptor)
        if not earlier.is_connected:
            really = partial(asyncio.sleep, 0)
            given["sock"].close()
    await connect(transport, really, is_new=earlier is None)
    transport.start()
    return transport, protocol


async def _start_tls(real: Real, loop: Any, transport: Any, protocol: Any, sslcontext: Any, **options: Any) -> Any:
    if not hasattr(transport, "reopen"):
        return await real(loop, transport, protocol, sslcontext, **options)

    async def really() -> None:
        if transport.real is not None:
            transport.real = await real(loop, transport.real, transport.live, sslcontext, **options)

    transport.set_protocol(protocol)
    transport.connection.secure(sslcontext, options.get("server_hostname"))
    if (lane := port.here()) is None:
        await really()
    else:
        transport.opened.lane = lane
        await connect(transport, really, is_new=False)
    transport.resume_reading()
    return transport


# A program's own socket, on a loop


async def _sock_connect(real: Real, loop: Any, sock: Any, address: Any) -> None:
    found = hooks.destination(sock, address)
    if found is None or not table.is_recorded(*found):
        await real(loop, sock, address)
        return
    stand_in = hooks.new_stand_in(*found, sock)

    async def really() -> None:
        await real(loop, sock, address)
        stand_in.is_connected = True

    stand_in.check()
    await outcomes.aattempt(found[0], table.connect_key(found[1]), really, stand_in.guess)
    hooks.keep(stand_in)


async def _sock_sendall(real: Real, loop: Any, sock: Any, data: Any) -> None:
    if hooks.take(sock, data) is None:
        await real(loop, sock, data)


async def _sock_recv(receive: Real, real: Real, loop: Any, sock: Any, wanted: Any) -> Any:
    """`wanted` is a size, or a buffer to fill."""
    stand_in = hooks.stand_in_of(sock)

    async def really() -> bytes:
        with port.within(outcomes.OWN_WORK):
            return bytes(await receive(loop, sock, 65536))

    if stand_in is not None and hooks.lane_for(stand_in, sock) is not None:
        await stand_in.afill(sock, really)
        if not stand_in.is_direct:
            if isinstance(wanted, int):
                return stand_in.connection.read(wanted)
            return hooks.put(stand_in.connection.read(memoryview(wanted).nbytes), wanted)
    return await real(loop, sock, wanted)


def _watch(real: Real, loop: Any, file: Any, *args: Any) -> Any:
    """On replay the descriptor would never be ready."""
    entry = table.find(file.fileno() if hasattr(file, "fileno") else file)
    if hasattr(entry, "fill"):
        entry.connection.become_other()
    return real(loop, file, *args)


async def _getaddrinfo(real: Real, loop: Any, host: Any, port: Any, **options: Any) -> Any:
    """uvloop looks names up in native code. The standard loop's way goes through the hook for `socket`."""
    return await (asyncio.BaseEventLoop.getaddrinfo if _is_recorded(host, port) else real)(loop, host, port, **options)


def _is_recorded(host: Any, number: Any) -> bool:
    name, lane = host.decode("latin-1") if isinstance(host, bytes) else host, port.here()
    return lane is not None and hooks.is_recorded_name(lane, name, number)


_HOOKS: dict[str, Real] = {
    "create_connection": _create,
    "create_unix_connection": _create,
    "start_tls": _start_tls,
    "sock_connect": _sock_connect,
    "sock_sendall": _sock_sendall,
}


def install(module: ModuleType) -> None:
    loop = asyncio.SelectorEventLoop if module is asyncio else module.Loop

    def owner(name: str) -> Any:
        """The class that defines the method, so that the program can still replace it there. uvloop's is native."""
        return next(cls for cls in loop.__mro__ if name in vars(cls)) if module is asyncio else loop

    receive: Real = partial(_sock_recv, loop.sock_recv)
    for name, hook in {**_HOOKS, "sock_recv": receive, "sock_recv_into": receive}.items():
        patch(owner(name), name)(hook)
    patch(owner("add_reader"), "add_reader", in_lanes=True)(_watch)
    if module is not asyncio:
        patch(loop, "getaddrinfo", in_lanes=True)(_getaddrinfo)
