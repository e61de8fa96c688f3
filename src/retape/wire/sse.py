"""Server-sent events: an incremental parser and an encoder.

The events that come out never depend on where the stream was cut into chunks, and the cost is linear in its length.
No input is an error: unknown fields are passed over and bad UTF-8 is replaced.
"""

import re
from codecs import BOM_UTF8

import msgspec


class ServerSentEvent(msgspec.Struct, frozen=True, gc=False):
    """`event` and `id` are empty unless this event's own lines set them."""

    data: str
    event: str = ""
    id: str = ""

    def encode(self) -> bytes:
        """The event as it goes on the wire. Every kind of line break in `data` is read back as a line feed."""
        lines = [b"event: " + self.event.encode()] if self.event else []
        if self.id:
            lines.append(b"id: " + self.id.encode())
        data = self.data.encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines.extend(b"data: " + line for line in data.split(b"\n"))
        return b"\n".join(lines) + b"\n\n"


class Parser:
    """Reads one stream: `feed` each chunk as it arrives, then `close`."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._after_cr = False
        self._at_start = True
        self._data: list[bytes] = []
        self._event = b""
        self._id = b""

    def feed(self, chunk: bytes) -> list[ServerSentEvent]:
        """The events that this chunk completes."""
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")

        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if not end:
            self._unfinished += chunk
            return []
        finished = bytes(self._unfinished) + chunk[:end]
        self._unfinished[:] = chunk[end:]
        if self._at_start:
            self._at_start = False
            finished = finished.removeprefix(BOM_UTF8)
        return self._read(finished.splitlines())

    def close(self) -> list[ServerSentEvent]:
        """The last event, if no blank line followed it. A browser would drop it, but it shows how far a stream got."""
        self._after_cr = False
        return self.feed(b"\n\n")

    def _read(self, lines: list[bytes]) -> list[ServerSentEvent]:
        events = []
        for line in lines:
            if not line:
                if self._data:
                    events.append(ServerSentEvent(_text(b"\n".join(self._data)), _text(self._event), _text(self._id)))
                self._data, self._event, self._id = [], b"", b""
                continue
            field, _, value = line.partition(b":")
            # Some gateways indent their lines.
            field, value = field.lstrip(), value.removeprefix(b" ")
            if field == b"data":
                self._data.append(value)
            elif field == b"event":
                self._event = value
            elif field == b"id":
                self._id = value
        return events


def parse(stream: bytes) -> list[ServerSentEvent]:
    """Every event of a stream that has ended."""
    parser = Parser()
    return parser.feed(stream) + parser.close()


def is_ended(stream: bytes) -> bool:
    """Whether its last event is one with which a model's API ends a stream."""
    events = Parser().feed(stream)
    return bool(events) and _LAST.match(events[-1].event or events[-1].data) is not None


_LAST = re.compile(r'\[DONE\]|(\{\s*"type":\s*")?(message_stop|response\.(completed|incomplete|failed))("|$)')


def _text(raw: bytes) -> str:
    return raw.decode("utf-8", "replace")
