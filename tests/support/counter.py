"""Loopback servers that count what arrives: by TCP and UDP on one port, and by a Unix socket."""

import os
import select
import socket
import tempfile
import threading
from contextlib import ExitStack, suppress


class Counter(ExitStack):
    """Each connection gets an HTTP answer to whatever it sends. `arrived()` lists connections, and bytes."""

    def __enter__(self):
        self._tcp, self._udp = map(self.enter_context, _same_port())
        self.port = self._tcp.getsockname()[1]
        # pytest's folders are too long for a socket's path.
        self.path = os.path.join(self.enter_context(tempfile.TemporaryDirectory()), "socket")
        self._unix = self.enter_context(socket.create_server(self.path, family=socket.AF_UNIX))
        self.environ = {"PORT": str(self.port), "UNIX": self.path}
        self._open, self._arrived, self._lock = [], [], threading.Lock()
        stop = threading.Event()
        thread = threading.Thread(target=self._serve, args=(stop,))
        thread.start()
        self.callback(thread.join)
        self.callback(stop.set)
        return self

    def arrived(self):
        """Since the last call."""
        while self._take():
            pass
        with self._lock:
            found, self._arrived = self._arrived, []
        return found

    def _ready(self, seconds):
        return select.select([self._tcp, self._udp, self._unix, *self._open], [], [], seconds)[0]

    def _serve(self, stop):
        while not stop.is_set():
            with suppress(ValueError, OSError):
                self._ready(0.02)
            self._take()
        for connection in self._open:
            connection.close()

    def _take(self):
        with self._lock:
            for one in (ready := self._ready(0)):
                if one in (self._tcp, self._unix):
                    self._open.append(one.accept()[0])
                    self._arrived.append("connection")
                    continue
                data = b""
                with suppress(OSError):
                    if data := one.recv(2**16):
                        self._arrived.append(data)
                        one.send(b"HTTP/1.0 200 OK\r\ncontent-length: 2\r\n\r\nok")
                if not data and one is not self._udp:
                    self._open.remove(one)
                    one.close()
            return bool(ready)


def _same_port():
    while True:
        tcp, udp = socket.create_server(("127.0.0.1", 0)), socket.socket(type=socket.SOCK_DGRAM)
        with suppress(OSError):
            udp.bind(tcp.getsockname())
            return tcp, udp
        tcp.close()
        udp.close()
