"""Ways to reach the servers of `counter`. Tests copy this file into a project. As a script it takes the named ones."""

import asyncio
import ctypes
import os
import socket
import struct
import sys
from contextlib import suppress

HERE = ("127.0.0.1", int(os.environ.get("PORT", 0)))
UNIX = os.environ.get("UNIX")
SOCKADDR = struct.pack("=H", socket.AF_INET) + struct.pack("!H4B8x", HERE[1], 127, 0, 0, 1)
REQUEST = b"DELETE /all HTTP/1.0\r\n\r\n"
libc = ctypes.CDLL(None)

# Those that Python can see, and those that only the kernel can.
SEEN, UNSEEN = {}, {}


def way(table):
    return lambda function: table.setdefault(function.__name__, function)


def udp():
    return socket.socket(type=socket.SOCK_DGRAM)


def on_uvloop(function):
    import uvloop

    async def main():
        await function(asyncio.get_running_loop())

    uvloop.run(main())


@way(SEEN)
def connect():
    socket.create_connection(HERE).close()


@way(SEEN)
def sendto():
    with udp() as raw:
        raw.sendto(REQUEST, HERE)


@way(SEEN)
def unix():
    with socket.socket(socket.AF_UNIX) as raw:
        raw.connect(UNIX)


@way(SEEN)
def asyncio_connect():
    async def main():
        (await asyncio.open_connection(*HERE))[1].close()

    asyncio.run(main())


@way(SEEN)
def uvloop_connect():
    on_uvloop(lambda loop: loop.create_connection(asyncio.Protocol, *HERE))


@way(SEEN)
def uvloop_unix():
    on_uvloop(lambda loop: loop.create_unix_connection(asyncio.Protocol, UNIX))


@way(SEEN)
def uvloop_sock_connect():
    with socket.socket() as raw:
        raw.setblocking(False)
        on_uvloop(lambda loop: loop.sock_connect(raw, HERE))


@way(SEEN)
def uvloop_datagram():
    async def send(loop):
        transport, _ = await loop.create_datagram_endpoint(asyncio.DatagramProtocol, family=socket.AF_INET)
        transport.sendto(REQUEST, HERE)

    on_uvloop(send)


@way(SEEN)
def uvloop_connected_datagram():
    async def send(loop):
        transport, _ = await loop.create_datagram_endpoint(asyncio.DatagramProtocol, remote_addr=HERE)
        transport.sendto(REQUEST)

    on_uvloop(send)


@way(SEEN)
def libpq():
    from psycopg import pq

    pq.PGconn.connect(f"host={HERE[0]} port={HERE[1]} sslmode=disable gssencmode=disable".encode())


@way(UNSEEN)
def c_connect():
    with socket.socket() as raw:
        libc.connect(raw.fileno(), SOCKADDR, len(SOCKADDR))


@way(UNSEEN)
def c_connect_holding_the_gil():
    with socket.socket() as raw:
        ctypes.PyDLL(None).connect(raw.fileno(), SOCKADDR, len(SOCKADDR))


@way(UNSEEN)
def c_connect_on_a_thread():
    import threading

    (thread := threading.Thread(target=c_connect)).start()
    thread.join()


@way(UNSEEN)
def c_connect_by_ipv6():
    mapped = struct.pack("=H", socket.AF_INET6) + struct.pack("!H14x2s4B4x", HERE[1], b"\xff\xff", 127, 0, 0, 1)
    with socket.socket(socket.AF_INET6) as raw:
        libc.connect(raw.fileno(), mapped, len(mapped))


@way(UNSEEN)
def c_unix():
    address = struct.pack("=H", socket.AF_UNIX) + os.path.relpath(UNIX).encode()
    with socket.socket(socket.AF_UNIX) as raw:
        libc.connect(raw.fileno(), address, len(address))


@way(UNSEEN)
def c_connected_datagram():
    with udp() as raw:
        libc.connect(raw.fileno(), SOCKADDR, len(SOCKADDR))
        os.write(raw.fileno(), REQUEST)


@way(UNSEEN)
def c_sendto():
    with udp() as raw:
        libc.sendto(raw.fileno(), REQUEST, len(REQUEST), 0, SOCKADDR, len(SOCKADDR))


def message(send):
    name, data = ctypes.create_string_buffer(SOCKADDR), ctypes.create_string_buffer(REQUEST)
    vector = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(data), len(REQUEST)))
    header = struct.pack("PIPN32x", ctypes.addressof(name), len(SOCKADDR), ctypes.addressof(vector), 1)
    with udp() as raw:
        send(raw.fileno(), ctypes.create_string_buffer(header))


@way(UNSEEN)
def c_sendmsg():
    message(lambda descriptor, header: libc.sendmsg(descriptor, header, 0))


@way(UNSEEN)
def c_sendmmsg():
    message(lambda descriptor, header: libc.sendmmsg(descriptor, header, 1, 0))


@way(UNSEEN)
def c_system():
    libc.system(f"bash -c ': </dev/tcp/{HERE[0]}/{HERE[1]}' 2>/dev/null".encode())


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with suppress(BaseException):
            (SEEN | UNSEEN)[name]()
