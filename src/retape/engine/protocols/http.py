"""Records or replays one HTTP request and its response. Every HTTP seam uses this, and so does the proxy."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from retape.base import frames, telemetry
from retape.base.addresses import Address
from retape.engine.port import END, Answer, BurstReader, Effect, Local, Port
from retape.engine.protocols.mcp import McpCalls
from retape.model import effects
from retape.model.frozen import FrozenList, Payload, encode, printable
from retape.model.redaction import PLACEHOLDER
from retape.model.redaction.texts import as_text, names_in
from retape.wire import changes, dialects, encodings, sse
from retape.wire.dialects.loose import decode
from retape.wire.request import Canonicaliser, Headers, header, inflated
from retape.wire.summary import reply_summary

if TYPE_CHECKING:
    from retape.engine.port.aio import PendingAnswer


class Request(NamedTuple):
    method: str
    url: str
    headers: Headers
    body: bytes


class Head(NamedTuple):
    status: int
    reason: str
    version: str
    headers: Headers
    # What the body was compressed with, if it no longer is.
    encoding: str = ""

    def decoded(self) -> "Head":
        """The head for this response's body once it has been decompressed."""
        stale = ("content-encoding", "content-length")
        kept = [(name, value) for name, value in self.headers if name.lower() not in stale]
        return self._replace(headers=kept, encoding=header(self.headers, "content-encoding").strip().lower())


# A client may check a body against these.
_CHECKSUMS = ("content-md5", "content-digest", "x-amz-checksum-", "x-amz-crc32", "x-goog-hash")
_BLANK = (
    Answer(
        "open",
        {"status": 200, "reason": "OK", "version": "HTTP/1.1", "headers": [["content-type", "application/json"]]},
    ),
    Answer("chunk", data=b"{}"),
    Answer(END),
)


def passes_through(lane: Port, url: str) -> bool:
    parts = urlsplit(url)
    return lane.passes_through(parts.hostname or "", parts.netloc.rpartition("@")[2])


class _Shared(Local):
    def __init__(self, main: Port) -> None:
        self.canonical = Canonicaliser(main.redactor, main.settings.match_headers)
        self.mcp_by_host: dict[str, McpCalls] = {}
        # The scheme and host of every call that the run has made, or that its session holds.
        self.origins = {_origin(url) for event in main.recorded_calls() if type(url := event.payload.get("url")) is str}


def _origin(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])


def has_called(lane: Port, host: str, number: int | None = None) -> bool:
    """Whether the run or its session has a call to this host and, if one is given, this port."""
    for origin in list(lane.local(_Shared).origins):
        with suppress(ValueError):
            parts = urlsplit(origin)
            called = Address(parts.hostname or "", parts.port or (443 if parts.scheme.endswith(("ps", "ss")) else 80))
            same = called.host == host.lower() or (called.is_loopback and Address(host).is_loopback)
            if same and number in (None, called.port):
                return True
    return False


class HttpCall:
    """Call `open` once, then `read` until it gives None. `close` may come at any time, and more than once."""

    def __init__(self, lane: Port, request: Request, family: effects.Family | None = None) -> None:
        """With no `family`, the URL decides whether it is a model call."""
        shared = lane.local(_Shared)
        self._lane = lane
        self._canonical = shared.canonical
        self._request = self._given = request
        if not lane.replaying:
            shared.origins.add(_origin(request.url))
        payload = self._canonical.request(*request)
        if lane.manifest.capture.by_content and "urlencoded" in header(request.headers, "content-type"):
            payload = _with_imported_form(lane, payload)
        body, version = payload.get("body"), lane.manifest.format_version
        self._dialect = None if family else dialects.recognise(request.method, request.url, body, version)
        if self._dialect is not None:
            if lane.changes and changes.is_changeable(self._dialect.name):
                self._request = request = _with_changes(lane, self._dialect, request)
                payload = payload if request is self._given else self._canonical.request(*request)
            self._model = self._dialect.model(request.url, payload.get("body"))
            payload = {"dialect": self._dialect.name, "model": self._model, **payload}
        elif lane.background and frames.user_frame() is None:
            if telemetry.is_export(request.url, request.headers):
                payload["background"] = True
            elif lane.manifest.format_version == 1:
                payload["background"] = "unknown"
        blank = () if family or "background" in payload else _BLANK
        self.effect = lane.start(family or (effects.LLM if self._dialect else effects.HTTP), payload, blank)
        self._chunks = BurstReader(self.effect)
        self._body: list[bytes] = []
        # Bytes still to come, if the head says.
        self._left: int | None = None
        self._events: sse.Parser | None = None
        self._mcp: McpCalls | None = None
        self._encoder: encodings.Encoder | None = None
        if family is None and (recorded := self.effect.recorded) is not None and recorded.closed:
            self.effect.source.is_whole = _is_whole(self.effect, request.method)
        if self._dialect is not None:
            self.effect.summary = self._summary
        elif not (lane.replaying or family):
            self._mcp = shared.mcp_by_host.setdefault(urlsplit(request.url).netloc, McpCalls(lane))
            self._mcp.sent([payload.get("body")])

    def breaks_with(self, error_for: Callable[[str], Exception]) -> None:
        """Say what the library raises for the faults "timeout", "drop" and "cut", if not what a socket does."""
        self.effect.source.broken = error_for

    def outgoing(self) -> Request | None:
        """The request to send instead, if a fork has changed it or has to put secrets back into it."""
        restore, (method, url, headers, body) = self._lane.with_secrets, self._request
        sent = [(k, self._cookies(v) if k.lower() == "cookie" else restore(v)) for k, v in headers]
        kept = [pair for pair, (_, given) in zip(sent, headers, strict=True) if pair[1] or not given]
        # A model can do without a secret that an earlier answer held.
        restored = Request(method, restore(url), kept, restore(body, required=self._dialect is None))
        if restored == (method, url, list(headers), body) and self._request is self._given:
            return None
        length = str(len(restored.body))
        return restored._replace(
            headers=[(k, length if k.lower() == "content-length" else v) for k, v in restored.headers]
        )

    def target(self, given: str) -> str:
        """What to send in place of this target of the request's first line."""
        if self._dialect is not None and self._request.url != self._given.url:
            old, new = (self._dialect.model(one.url, {}) or "" for one in (self._given, self._request))
            given = changes.with_model(given, old, new)
        return self._lane.with_secrets(given)

    def _cookies(self, value: str) -> str:
        """A server sets a cookie again if it gets none, so a fork leaves out those that are placeholders."""
        if "__redacted_" not in value:
            return value
        pairs = self._lane.with_secrets(value, required=False).split(";")
        return ";".join(pair for pair in pairs if not PLACEHOLDER.search(pair)).strip()

    @property
    def complete(self) -> bool:
        """Whether the program has all the bytes that were promised, and so may never ask for the end."""
        return self._left == 0 and not self.effect.ended

    @property
    def is_model_call(self) -> bool:
        return self._dialect is not None

    def message(self, data: bytes) -> Any:
        return self._canonical.message(data)

    # What a seam's fetch returns

    def opened(self, head: Head) -> Answer:
        headers = FrozenList(FrozenList((name, self._canonical.header(name, value))) for name, value in head.headers)
        payload = {"status": head.status, "reason": printable(head.reason), "version": head.version, "headers": headers}
        return Answer("open", payload | ({"encoding": head.encoding} if head.encoding else {}), value=head)

    def chunk(self, data: bytes | None) -> Answer:
        return Answer(END) if data is None else Answer("chunk", {}, data, None, len(data) == self._left)

    # What the program gets

    def head(self, answer: Answer) -> Head:
        head: Head | None = answer.value
        recorded = self.effect.recorded
        if head is None:
            fields = answer.payload
            headers = [(name, value) for name, value in fields["headers"]]
            head = Head(fields["status"], fields["reason"], fields["version"], headers, fields.get("encoding", ""))
        empty = is_empty(self._request.method, head.status)
        promised = header(head.headers, "content-length")
        if answer.value is None and recorded is not None and promised.isdigit() and not empty:
            body = _recorded_body(self.effect)
            if recorded.rewritten or names_in(as_text(body)):
                # A placeholder or a folder has changed its length. A body not read to its end stays unfinished.
                length = str(len(body) + (effects.step_of(recorded.events[-1]) != self.effect.family.end))
                others = (pair for pair in head.headers if not pair[0].lower().startswith(_CHECKSUMS))
                head = head._replace(headers=[(k, length if k.lower() == "content-length" else v) for k, v in others])
        length = header(head.headers, "content-length")
        self._left = 0 if empty else int(length) if length.isdigit() else None
        if self._mcp is not None and header(head.headers, "content-type").startswith("text/event-stream"):
            self._events = sse.Parser()
        return head

    def data(self, answer: Answer) -> bytes | None:
        if answer.step == END:
            if self._mcp and self._body:
                self._mcp.received([decode(b"".join(self._body))])
            self._body = []
            return None
        data = answer.data or b""
        if self._left is not None:
            self._left -= len(data)
        if self._events is not None and self._mcp is not None:
            self._mcp.received(decode(event.data) for event in self._events.feed(data) if self._mcp)
        elif self._dialect is not None or self._mcp:
            self._body.append(data)
        return data

    # For a client that reads the body as a socket would give it

    def encoded(self, head: Head) -> Head:
        """The head with its body's encoding put back. From now on `framed` compresses the body."""
        recorded, headers = self.effect.recorded, [*head.headers, ("Content-Encoding", head.encoding)]
        if not head.encoding or self.complete or (encoder := encodings.encoder(head.encoding)) is None:
            return head
        # An imported body is one chunk, so its length is known, and boto3 needs that.
        if recorded is not None and self._lane.manifest.capture.by_content and len(recorded.events) == 3:
            body, start = _recorded_body(self.effect), recorded.events[0].payload.get("gzip_header", "")
            whole = encodings.encoded(body, head.encoding, start) or b""
            encoder, self._left = encodings.Encoder(lambda _: whole, bytes), len(body)
            headers = [pair for pair in headers if not pair[0].lower().startswith((*_CHECKSUMS, "transfer-encoding"))]
            headers.append(("Content-Length", str(len(whole))))
        self._encoder = encoder
        return head._replace(headers=headers)

    def framed(self, data: bytes | None, *, chunked: bool) -> bytes:
        """What `data` or `read` gave, as it goes on the wire."""
        part = data or b""
        if self._encoder is not None and data != b"":
            part = self._encoder.end() if data is None else self._encoder.part(data)
        if not chunked:
            return part
        return (b"%x\r\n%b\r\n" % (len(part), part) if part else b"") + (b"0\r\n\r\n" if data is None else b"")

    # Waiting for the response

    def open(self, fetch: Callable[[], Head]) -> Head:
        return self.head(self.effect.receive(lambda: self.opened(fetch())))

    def read(self, fetch: Callable[[], bytes | None]) -> bytes | None:
        return None if self.effect.ended else self.data(self._chunks.receive(lambda: self.chunk(fetch())))

    async def aopen(self, fetch: Callable[[], Awaitable[Head]]) -> Head:
        return self.head(await self.effect.areceive(_then(fetch, self.opened)))

    async def aread(self, fetch: Callable[[], Awaitable[bytes | None]], *, buffered: bool = False) -> bytes | None:
        """`buffered` promises that `fetch` will not wait."""
        if self.effect.ended:
            return None
        answer = self.effect.receive_at_once((lambda: self.chunk(_without_waiting(fetch()))) if buffered else None)
        return self.data(answer or await self.effect.areceive(_then(fetch, self.chunk)))

    def pull_head(self, fetch: Callable[[], Awaitable[Head]]) -> "PendingAnswer":
        return self.effect.pull(_then(fetch, self.opened))

    def pull_data(self, fetch: Callable[[], Awaitable[bytes | None]]) -> "PendingAnswer":
        return self.effect.pull(_then(fetch, self.chunk))

    def close(self) -> None:
        self._chunks.close()

    def _summary(self) -> Payload:
        assert self._dialect is not None
        return reply_summary(self._dialect, b"".join(self._body), self._model)


def _with_imported_form(lane: Port, payload: Payload) -> Payload:
    """vcrpy keeps the fields that aiohttp was given, so a cassette has a number where the form has its digits."""

    def as_sent(value: Any) -> Any:
        return [str(item) for item in value] if isinstance(value, list) else str(value)

    for event in lane.recorded_calls():
        fields: Any = event.payload.get("body")
        is_alike = isinstance(fields, dict) and event.payload.get("url") == payload.get("url")
        if is_alike and {name: as_sent(value) for name, value in fields.items()} == payload.get("body"):
            return {**payload, "body": fields}
    return payload


def _with_changes(lane: Port, dialect: dialects.Dialect, request: Request) -> Request:
    """The request as `fork --set` would have it. If that alters nothing, it is the same object."""
    url, given = request.url, decode(inflated(request.body, header(request.headers, "content-encoding")))
    if not isinstance(body := given, dict):
        return request
    for change in lane.changes:
        new_url, new_body = changes.apply(change, dialect, url, body)
        if new_url != url or new_body is not body:
            lane.altered(change)
        url, body = new_url, new_body
    if url == request.url and body is given:
        return request
    headers = [pair for pair in request.headers if pair[0].lower() != "content-encoding"]
    return Request(request.method, url, headers, encode(body))


def is_empty(method: str, status: int) -> bool:
    """Whether a response has no body, whatever its headers say."""
    return method.upper() == "HEAD" or status in (101, 204, 304)


def _recorded_body(effect: Effect) -> bytes:
    recorded = effect.recorded
    assert recorded is not None
    return b"".join(recorded.data(event) for event in recorded.events if effects.step_of(event) == "chunk")


def _is_whole(effect: Effect, method: str) -> bool:
    """Whether the session has all of a response that the program closed before it was told of the end."""
    head = effect.recorded.events[0].payload if effect.recorded and effect.recorded.events else {}
    if "status" not in head:
        return False
    body, length = _recorded_body(effect), header(head["headers"], "content-length")
    return is_empty(method, head["status"]) or length == str(len(body)) or sse.is_ended(body)


def _without_waiting(work: Any) -> Any:
    try:
        work.send(None)
    except StopIteration as done:
        return done.value
    work.close()
    raise ConnectionError("the response's chunks are malformed")


def _then(fetch: Callable[[], Awaitable[Any]], wrap: Callable[[Any], Answer]) -> Callable[[], Awaitable[Answer]]:
    async def fetched() -> Answer:
        return wrap(await fetch())

    return fetched
