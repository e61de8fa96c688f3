"""The run behind `--retape=migrate`: a recording whose HTTP calls are answered from vcrpy's cassettes.

So the bundle is a whole session, with its lanes, readings and tools. The run is offline as a replay is. A call gets the
answer to an identical request if there is one, and otherwise to the nearest, which makes the cassette stale.
"""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any
from urllib.parse import urlencode, urlsplit

from msgspec.structs import replace

from retape.base import machine
from retape.base.addresses import Address
from retape.base.settings import Settings
from retape.engine.core.matching import Call, Matcher
from retape.engine.core.session_index import RecordedEffect, SessionIndex
from retape.engine.replay.replayer import named, where
from retape.engine.run import Recording, Warn
from retape.engine.runtime import lanes
from retape.engine.runtime.answers import END, Answer, Receipt, Source
from retape.engine.runtime.lanes import Lane, Unrecorded, Unwind
from retape.engine.runtime.outcome import Code, Divergence, Outcome, divergence
from retape.importers.recordings import vcr
from retape.model import effects
from retape.model.compare import Comparer
from retape.model.errors import RetapeError
from retape.model.event import Event
from retape.model.frozen import Payload, encode, freeze
from retape.model.manifest import Capture, Manifest
from retape.store.writer import Writer
from retape.wire.request import Canonicaliser

_BY_CONTENT = Manifest(id="", capture=Capture(by_content=True))
# Suites filter a cassette's headers as they like.
_COMPARED = ("method", "url", "query", "body")


class _FromCassette(Source):
    live = False

    def __init__(self, recorded: RecordedEffect) -> None:
        super().__init__()
        self.recorded = recorded
        head, *chunks, _ = recorded.events
        self._answers = deque([Answer("open", head.payload), *(Answer("chunk", {}, recorded.data(e)) for e in chunks)])

    def begin(self, receipt: Receipt) -> None:
        receipt.turn.ready = True

    def granted(self, receipt: Receipt) -> None:
        receipt.answer = self._answers.popleft() if self._answers else Answer(END)


class _Cassette:
    def __init__(self, cassette: Any, run: "Migration") -> None:
        self._cassette = cassette
        self._canonical = Canonicaliser(run.redactor)
        interactions = [{"request": request._to_dict(), "response": response} for request, response in cassette.data]
        events = vcr.events_of(str(cassette._path), interactions, run.redactor)
        index = SessionIndex([_compared_only(event) for event in events])
        self.effects = [*index.by_start.values()]
        self.matcher = Matcher(index, Comparer([machine.paths()], run.settings.ignore), _BY_CONTENT)

    def filtered(self, request: Payload) -> tuple[Any, Payload] | None:
        """The request as vcrpy would have stored it, in its form and in ours. None if the suite has it ignored."""
        headers, body = dict(request["headers"]), request.get("body", "")
        query = "?" + urlencode(request["query"], doseq=True) if "query" in request else ""
        is_form = isinstance(body, dict) and "urlencoded" in headers.get("content-type", "")
        sent = body.encode() if isinstance(body, str) else urlencode(body, True).encode() if is_form else encode(body)
        own = import_module("vcr.request").Request(request["method"], request["url"] + query, sent or None, headers)
        kept = {key: request[key] for key in _COMPARED if key in request}
        # The suite's own filters may not expect a body that has been redacted.
        with suppress(Exception):
            if (own := self._cassette.filter_request(own)) is None:
                return None
            now = own.body.encode() if isinstance(own.body, str) else own.body or b""
            again = self._canonical.request(own.method, own.uri, [*own.headers.items()], now)
            kept = {key: again[key] for key in _COMPARED if key in again} | (
                {"body": body} if sent and now == sent else {}
            )
        return own, kept

    def find(self, own: Any, call: Call) -> RecordedEffect | None:
        matching = []
        with suppress(Exception):
            responses = set(map(id, self._cassette.responses_of(own)))
            pairs = zip(self.effects, self._cassette.responses, strict=True)
            matching = [recorded for recorded, response in pairs if id(response) in responses]
        unused = [recorded for recorded in matching if recorded.taken_by is None]
        again = (self.matcher.identical(call) or matching) if self._cassette.allow_playback_repeats else []
        return (
            self.matcher.find(call, None)
            or self.matcher.closest(call, unused)
            or next(iter(unused or again), None)
            or self.matcher.closest(call, self.matcher.unused(call.lane))
        )


def _compared_only(event: Event) -> Event:
    if not effects.is_start(event):
        return event
    payload = {key: event.payload[key] for key in _COMPARED if key in event.payload}
    return replace(event, type="http:request", payload=freeze(payload))


class Migration(Recording):
    def __init__(self, manifest: Manifest, settings: Settings, warn: Warn, writer: Writer) -> None:
        super().__init__(manifest, settings, warn, writer)
        # Where requests differed from the cassette's.
        self.stale: dict[str, None] = {}
        self._cassettes: list[_Cassette] = []
        self._divergences: list[Divergence] = []
        # The servers on this machine that the suite keeps out of its cassettes. vcrpy called those too.
        self._local_ports: set[int] = set()
        _guard_effects()

    @property
    def offline(self) -> bool:
        return True

    def use(self, cassette: Any) -> None:
        with lanes.unrecorded():
            self._cassettes.insert(0, _Cassette(cassette, self))

    def recorded_calls(self) -> Sequence[Event]:
        return [recorded.start for cassette in self._cassettes for recorded in cassette.effects]

    def source_for(self, lane: Lane, family: effects.Family, request: Payload, blank: Sequence[Answer]) -> Source:
        if "url" not in request:
            return Source()
        with lanes.unrecorded():
            source = next(self._sources(lane, request), None)
        if source is None and request.get("background"):
            raise ConnectionRefusedError("retape: a migration is offline")
        if source is None:
            why = "the cassette has no answer for" if self._cassettes else "vcrpy opened no cassette to answer"
            self.refuse(lane, "event_unexpected", f"{why} {named(f'{family.name}:{family.start}', request)}")
        return source or Source()

    def _sources(self, lane: Lane, request: Payload) -> Iterator[Source]:
        for cassette in self._cassettes:
            if (filtered := cassette.filtered(request)) is None:
                parts = urlsplit(request["url"])
                if Address(parts.hostname or "").is_loopback:
                    self._local_ports.add(parts.port or (443 if parts.scheme == "https" else 80))
                    yield Source()
            elif recorded := cassette.find(
                filtered[0], call := Call(lane.name, "http:request", filtered[1], _BY_CONTENT)
            ):
                recorded.taken_by = lane.name
                for found in cassette.matcher.differences(recorded, call):
                    # vcrpy keeps the number that aiohttp was given for a form.
                    if not (type(found.expected) in (int, float) and str(found.expected) == found.observed):
                        self.stale[found.path] = None
                yield _FromCassette(recorded)

    def refuse(self, lane: Lane, code: Code, detail: str) -> None:
        if code != "nondeterministic_underflow":
            with self.gate.lock:
                if not self.stopped:
                    self._divergences.append(divergence(code, where(lane), lane=lane.name, detail=detail))
                    self.stop()

    def check_reach(self, lane: Lane, host: str, number: object) -> None:
        if not (number in self._local_ports and Address(host).is_loopback):
            self.refuse(lane, "event_unexpected", f"a tool tried to reach {host}, and no cassette can answer in a tool")
            raise Unwind

    def _judge(self, ending: str | None, *, compare_ending: bool) -> Outcome:
        return Outcome(divergences=self._divergences)


@cache
def _guard_effects() -> None:
    """No seam sees what a tool's body does, so its connections are refused here."""

    def audit(event: str, arguments: Any) -> None:
        if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
            address = arguments[:2] if event == "socket.getaddrinfo" else arguments[1]
            lane = inside.lane if isinstance(inside := lanes.place(), Unrecorded) else None
            if lane and isinstance(run := lane.status, Migration) and isinstance(address, tuple) and address[0]:
                if run.closed:
                    raise RetapeError("a tool made a call after its test's migration had ended")
                host = address[0].decode() if isinstance(address[0], bytes) else str(address[0])
                run.check_reach(lane, host, address[1])

    sys.addaudithook(audit)
