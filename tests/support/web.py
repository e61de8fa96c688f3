"""A loopback web server that misbehaves on request, written on raw sockets so that it can."""

import gzip
import hashlib
import itertools
import json
import queue
import random
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import brotli

# Twenty chunks, with a border in the middle of "é".
_EVENTS = [
    f'data: {{"n": {n}, "reasoning": "hm", "signature": "c2ln", "unknown": [1]}}\n\n'.encode() for n in range(18)
]
CHUNKS = [*_EVENTS[:9], b'data: "caf\xc3', b'\xa9"\n\n', *_EVENTS[9:]]

# More than have an event each. Lines, characters and a secret cross their borders.
BURST = [
    *(b"%d \xc3" % n if n % 2 else b"\xa9\n"[n % 3 > 0 :] for n in range(2000)),
    b" sk-proj-abc",
    b"DEF0123456789 .",
]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _read_body(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _handle(self):
        url = urlsplit(self.path)
        self.query, self.body = dict(parse_qsl(url.query)), self._read_body()
        self.server.seen.append((self.command, url.path, self.body, dict(self.headers)))
        with suppress(ConnectionError):
            getattr(self, "route_" + url.path.split("/")[1], self.route_echo)()

    do_GET = do_POST = do_PUT = do_HEAD = _handle

    def reply(self, body, status=200, headers=()):
        self.send_response(status)
        for name, value in [("Content-Length", len(body)), *headers]:
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, chunks, *, end=True, gap=0.004):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            time.sleep(gap)
        if end:
            self.wfile.write(b"0\r\n\r\n")
        self.close_connection = not end

    def route_echo(self):
        """Every answer is different, so one that goes to the wrong caller shows."""
        time.sleep(float(self.query.get("delay", 0)) + random.random() * float(self.query.get("jitter", 0)))
        answer = {"n": next(self.server.count), "size": len(self.body)}
        self.reply(json.dumps(answer).encode(), headers=[("Content-Type", "application/json")])

    def route_digest(self):
        self.reply(hashlib.sha256(self.body).hexdigest().encode())

    def route_stream(self):
        self.stream(CHUNKS)

    def route_burst(self):
        self.stream([], end=False)
        self.wfile.write(b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in BURST))
        if "cut" not in self.query:
            self.wfile.write(b"0\r\n\r\n")

    def route_ticks(self):
        def ticks():
            for _ in range(3):
                time.sleep(random.random() * 0.01)
                yield b"%d\n" % next(self.server.count)

        self.stream(ticks(), gap=0)

    def route_cut(self):
        self.stream(CHUNKS[:3], end=False)

    def route_done(self):
        self.stream([b"data: 1\n\n", b"data: [DONE]\n\n"])

    def route_wide(self):
        self.reply(b"", headers=[("Wide", "a" * 12000)])

    def route_last(self):
        self.reply(b"last")
        self.close_connection = True

    def route_short(self):
        self.send_response(200)
        self.send_header("Content-Length", "100")
        self.end_headers()
        self.wfile.write(b"only this")
        self.close_connection = True

    def route_lockstep(self):
        def chunks():
            yield b"one\n"
            self.server.mail.get(timeout=60)
            yield b"two\n"

        self.stream(chunks())

    def route_forever(self):
        self.stream(iter(self.server.mail.get, None), end=False)

    def route_post(self):
        self.server.mail.put(b"answer %d to %b\n" % (next(self.server.count), self.body))
        self.reply(b"", 202)

    def route_packed(self):
        encoding = self.query["as"]
        body = {"gzip": gzip.compress, "br": brotli.compress}[encoding](b"squeezed " * 50)
        self.reply(b"" if self.command == "HEAD" else body, headers=[("Content-Encoding", encoding)])

    def route_binary(self):
        self.reply(bytes(range(256)) * 600)

    def route_redirect(self):
        self.reply(b"", 302, [("Location", "/echo"), ("Set-Cookie", "visit=1")])

    def route_flaky(self):
        failing = sum(path == "/flaky" for _, path, *_ in self.server.seen) < 3
        self.reply(b"busy" if failing else b"fine", 503 if failing else 200)

    def route_hang(self):
        self.server.closing.wait(60)

    def route_leak(self):
        secret = self.query["secret"].encode()[::-1]
        if "split" in self.query:
            self.stream([b"the key is " + secret[:9], secret[9:] + b", keep it safe"], gap=0.2)
        else:
            self.reply(
                b'{"note": "use ' + secret + b'"}', headers=[("Set-Cookie", "sid=c00k1e-0123456789abcdef; Path=/")]
            )


class Web(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.seen = []
        self.count = itertools.count()
        self.mail = queue.Queue()
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.environ = {"WEB": self.url}

    def handle_error(self, *_):
        """Clients hang up on purpose here."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.mail.put(None)
        self.shutdown()
        self.server_close()


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
