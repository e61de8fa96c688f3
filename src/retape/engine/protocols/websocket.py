"""A WebSocket's messages as the sends and chunks of one effect.

Its bytes differ in every run, since they are masked at random. So each side's frames are parsed, and whole messages are
recorded, compared and framed again. The program's pings and pongs reach a live server, but are not recorded.
"""

from base64 import b64encode
from collections.abc import Iterator
from hashlib import sha1
from typing import Any

from wsproto.frame_protocol import CloseReason, FrameProtocol, Opcode, ParseFailed

from retape.engine import port
from retape.engine.port import Answer, Port
from retape.engine.protocols.http import Head, HttpCall
from retape.model.frozen import Payload
from retape.wire.request import Headers, header

# RFC 6455 has the server hash the client's key together with this.
_KEY_SUFFIX = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_UNRECORDED_HEADERS = ("sec-websocket-key", "sec-websocket-extensions")


def is_handshake(headers: Headers) -> bool:
    return header(headers, "upgrade").lower() == "websocket"


def recorded_headers(headers: Headers) -> Headers:
    """The key is random, and compression is declined."""
    return [(name, value) for name, value in headers if name.lower() not in _UNRECORDED_HEADERS]


class _Peer:
    """Reads the messages of the program or of the server, and frames those that go to it."""

    def __init__(self, *, is_server: bool) -> None:
        self._frames = FrameProtocol(client=is_server, extensions=[])
        self._fragments: list[Any] = []

    def messages(self, data: bytes) -> Iterator[tuple[Opcode, Any]]:
        self._frames.receive_bytes(data)
        try:
            for frame in self._frames.received_frames():
                if frame.opcode.iscontrol():
                    yield frame.opcode, frame.payload
                    continue
                self._fragments.append(frame.payload)
                if frame.message_finished:
                    fragments, self._fragments = self._fragments, []
                    yield frame.opcode, ("" if frame.opcode is Opcode.TEXT else b"").join(fragments)
        except ParseFailed as error:
            raise ConnectionError(f"not a valid WebSocket frame: {error}") from None

    def frame(self, opcode: Opcode, content: Any) -> bytes:
        # Masks are drawn only when live, so they must not be readings.
        with port.unrecorded():
            if opcode is Opcode.CLOSE:
                return bytes(self._frames.close(*content if content[0] != CloseReason.NO_STATUS_RCVD else ()))
            framers = {Opcode.PING: self._frames.ping, Opcode.PONG: self._frames.pong}
            return bytes(framers[opcode](content) if opcode in framers else self._frames.send_data(content))


class WebSocket:
    def __init__(self, lane: Port, call: HttpCall, key: str) -> None:
        self.key = key
        self._lane = lane
        self._call = call
        self._program, self._server = _Peer(is_server=False), _Peer(is_server=True)
        self._unanswered_pings: list[bytes] = []

    def accepted(self, head: Head) -> Head:
        """The head that accepts this run's key."""
        accept = b64encode(sha1(self.key.encode() + _KEY_SUFFIX, usedforsecurity=False).digest()).decode()
        return head._replace(
            headers=[(k, accept if k.lower() == "sec-websocket-accept" else v) for k, v in head.headers]
        )

    def from_program(self, data: bytes) -> bytes:
        """Record or compare the messages that these bytes complete. Returns what to send to a live server."""
        effect, frames = self._call.effect, []
        for opcode, content in self._program.messages(data):
            if opcode is Opcode.PING:
                self._unanswered_pings.append(bytes(content))
            elif opcode is not Opcode.PONG:
                effect.send(self._payload(opcode, content))
            if effect.live:
                frames.append(self._server.frame(opcode, self._lane.with_secrets(content)))
        return b"".join(frames)

    def _payload(self, opcode: Opcode, content: Any) -> Payload:
        if opcode is Opcode.CLOSE:
            return {"frame": "close", "code": int(content[0]), "text": content[1]}
        if opcode is Opcode.TEXT:
            return {"body": self._call.message(content.encode())}
        return {"frame": "binary", "body": self._call.message(content)}

    def from_server(self, data: bytes) -> Iterator[Answer]:
        for opcode, content in self._server.messages(data):
            payload: Payload = {} if opcode is Opcode.TEXT else {"frame": opcode.name.lower()}
            if opcode is Opcode.CLOSE:
                payload["code"], content = int(content[0]), content[1]
            yield Answer("chunk", payload, content.encode() if isinstance(content, str) else bytes(content), last=True)

    def to_program(self, answer: Answer) -> bytes:
        opcode, data = Opcode[answer.payload.get("frame", "text").upper()], answer.data or b""
        if opcode is Opcode.PONG and (pings := self._unanswered_pings):
            # A pong answers every ping up to the one that it repeats. This run's pings may hold other bytes.
            answered = pings.index(data) if data in pings else 0
            data = data if self._call.effect.live else pings[answered]
            del pings[: answered + 1]
        if opcode is Opcode.CLOSE:
            return self._program.frame(opcode, (answer.payload.get("code", 1000), data.decode(errors="replace")))
        return self._program.frame(opcode, data.decode(errors="replace") if opcode is Opcode.TEXT else data)
