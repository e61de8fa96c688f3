"""Clients that have no seam of their own. As a script it runs the named ones, or all, and prints what they got."""

import _socket
import asyncio
import http.client
import os
import select
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor

PLAIN, SECURE, WS, WSS, CLOSED, PROXY = map(int, os.environ["PORTS"].split())
TLS = ssl.create_default_context(cafile=os.environ["AUTHORITY"])
WORD = os.environ.get("WORD", "hi")
# To this program, every name is this machine.
NAME = "api.invalid"
_look_up = _socket.getaddrinfo
_socket.getaddrinfo = lambda host, *rest: _look_up("127.0.0.1", *rest)
WAYS = {}


def way(function):
    WAYS[function.__name__] = function


def on_both_loops(function):
    def on_uvloop():
        import uvloop

        uvloop.run(function("127.0.0.1"))

    WAYS[function.__name__] = lambda: asyncio.run(function(NAME))
    WAYS[f"{function.__name__}_on_uvloop"] = on_uvloop


def get(path="/echo", more=""):
    return f"GET {path} HTTP/1.1\r\nHost: {NAME}\r\n{more}\r\n".encode()


def ask(connection, method, path, body=None):
    connection.request(method, path, body)
    response = connection.getresponse()
    return response.status, response.read()[-40:]


def failure(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return type(error).__name__


@way
def http_client():
    for one in (http.client.HTTPConnection(NAME, PLAIN), http.client.HTTPSConnection(NAME, SECURE, context=TLS)):
        print(ask(one, "POST", "/digest", "first"), ask(one, "POST", "/digest", WORD))
        print(ask(one, "GET", "/stream"), ask(one, "HEAD", "/binary"), ask(one, "GET", "/binary"))
        print(ask(one, "PUT", "/digest", iter([b"in ", b"pieces"])), one.sock.getpeername()[0])
        certificate = getattr(one.sock, "getpeercert", dict)()
        print(certificate.get("subjectAltName"), failure(ask, one, "GET", "/cut"))
        one.close()


@way
def tunnel():
    one = http.client.HTTPSConnection("127.0.0.1", PROXY, context=TLS)
    one.set_tunnel(NAME, SECURE)
    print(ask(one, "POST", "/digest", "first"), ask(one, "POST", "/digest", WORD))


@way
def failures():
    print(failure(ask, http.client.HTTPConnection("127.0.0.1", CLOSED), "GET", "/"))
    print(failure(ask, http.client.HTTPSConnection(NAME, SECURE, context=ssl.SSLContext(16)), "GET", "/"))
    one = http.client.HTTPConnection(NAME, PLAIN)
    one.connect()
    one.sock.settimeout(0.05)
    print(failure(ask, one, "GET", "/hang"))


@way
def without_blocking():
    socket.create_connection(("127.0.0.1", PLAIN)).close()
    with socket.socket() as raw:
        raw.setblocking(False)
        raw.connect_ex(("127.0.0.1", PLAIN))
        select.select([], [raw], [])
        print(raw.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR), select.select([raw], [], [], 0)[0])
        raw.send(get(more="Connection: close\r\n").replace(NAME.encode(), b"127.0.0.1:%d" % PLAIN))
        got, part = b"", None
        while part != b"" and select.select([raw], [], []):
            part = failure(raw.recv, 50)
            got += part if isinstance(part, bytes) else b""
        print(got[-10:])


@way
def threads():
    def one(number):
        return ask(http.client.HTTPConnection(NAME, PLAIN), "POST", "/digest", str(number))

    with ThreadPoolExecutor(4) as pool:
        print(list(pool.map(one, range(8))))


@on_both_loops
async def streams(host):
    for number, tls in ((PLAIN, None), (SECURE, TLS)):
        reader, writer = await asyncio.open_connection(host, number, ssl=tls)
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for path in ("/stream", f"/stream?{WORD}"):
            writer.write(get(path))
            print((await reader.readuntil(b"\r\n0\r\n\r\n"))[-30:], writer.get_extra_info("peername")[0])
            print(select.select([writer.get_extra_info("socket")], [], [], 0)[0])
        # The server hangs up after a whole response, without having said that it would.
        writer.write(get("/last"))
        print((await reader.read())[-4:])
        writer.close()
        await writer.wait_closed()
    try:
        await asyncio.open_connection("127.0.0.1", CLOSED)
    except ConnectionRefusedError:
        print("refused")


@on_both_loops
async def own_socket(host):
    loop, raw = asyncio.get_running_loop(), socket.socket()
    raw.setblocking(False)
    await loop.sock_connect(raw, ("127.0.0.1", PROXY))
    await loop.sock_sendall(raw, f"CONNECT {NAME}:{SECURE} HTTP/1.1\r\nHost: {NAME}\r\n\r\n".encode())
    print(await loop.sock_recv(raw, 12), (await loop.sock_recv(raw, 999))[-4:])
    reader, writer = await asyncio.open_connection(sock=raw, ssl=TLS, server_hostname=NAME)
    writer.write(get(f"/digest?{WORD}", "Connection: close\r\n"))
    print((await reader.read())[-10:])


@on_both_loops
async def httpcore_on_anyio(host):
    import httpcore

    async with httpcore.AsyncConnectionPool(ssl_context=TLS) as pool:
        for word in ("first", WORD):
            print((await pool.request("POST", f"https://{host}:{SECURE}/digest", content=word.encode())).content)


@on_both_loops
async def websockets(host):
    from websockets.asyncio.client import connect

    for url, tls in ((f"ws://{host}:{WS}/talk", None), (f"wss://{host}:{WSS}/talk", TLS)):
        async with connect(url, ssl=tls) as peer:
            print(await peer.recv())
            for message in (f'{{"say": "{WORD}"}}', b"\xff\0", ["in ", "pieces"], ""):
                await peer.send(message)
                print(repr(await peer.recv()))
            await (await peer.ping())
        print(peer.close_code)


@way
def websockets_on_threads():
    from websockets.sync.client import connect

    for url, tls in ((f"ws://{NAME}:{WS}/talk", None), (f"wss://{NAME}:{WSS}/talk", TLS)):
        with connect(url, ssl=tls) as peer:
            print(peer.recv())
            peer.send(WORD)
            print(peer.recv())
            peer.send("bye")
            print(failure(peer.recv), peer.close_code, peer.close_reason)


@on_both_loops
async def aiohttp_websocket(host):
    import aiohttp

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(resolver=aiohttp.ThreadedResolver())) as session:
        for url in (f"ws://{host}:{WS}/talk", f"wss://{host}:{WSS}/talk"):
            async with session.ws_connect(url, ssl=TLS, compress=15, heartbeat=60) as peer:
                print(await peer.receive_str())
                await peer.send_str(WORD)
                print(await peer.receive_str())
            print(peer.close_code)


if __name__ == "__main__":
    for name in sys.argv[1:] or WAYS:
        print(f"== {name}", flush=True)
        WAYS[name]()
