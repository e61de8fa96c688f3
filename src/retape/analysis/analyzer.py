"""The analyzer: one pass over the events of some sessions, keeping counts and never the events."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import msgspec

from retape.analysis import report, tables
from retape.analysis.failures import Failures
from retape.analysis.repeats import Loops, Sequences
from retape.analysis.report import Failure, Findings, Loop, Operation, Tokens
from retape.analysis.timing import FirstToken, Latencies, ReplyTimes
from retape.model import effects
from retape.model.conversation import Usage
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.excerpt import one_line
from retape.store import queries
from retape.store.queries import Sessions, Time
from retape.store.store import Store
from retape.wire import prices
from retape.wire.counting import Counted
from retape.wire.transcript import Entry, Reader

_MOST_ERRORS = 1000
_UNKNOWN = "unknown"


class Analysis(Findings, frozen=True, kw_only=True):
    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self), indent=2).decode()

    def to_markdown(self) -> str:
        return tables.as_markdown(self)

    def to_text(self) -> str:
        return tables.as_text(self)


def analyze(
    store: Store,
    sessions: Sessions = None,
    *,
    slow: float = 1.0,
    top: int = 10,
    since: Time = None,
    until: Time = None,
) -> Analysis:
    """Analyze the named sessions, or all of them. `slow` is in seconds, and `top` is the length of the rankings."""
    analyzer = Analyzer(slow=slow, top=top)
    for session, found in groupby(queries.query(store, sessions, since=since, until=until), lambda each: each.session):
        analyzer.add(session, (each.event for each in found))
    return analyzer.result()


class Analyzer:
    def __init__(self, *, slow: float = 1.0, top: int = 10) -> None:
        if not 0 <= slow < float("inf"):
            raise InvalidInput(f"the threshold for a slow operation must be zero or more seconds, not {slow!r}")
        if top < 1:
            raise InvalidInput(f"top must be 1 or more, not {top!r}")
        self._slow = slow
        self._top = top
        self._sessions: Counter[str] = Counter()
        self._types: Counter[str] = Counter()
        self._first, self._last = float("inf"), float("-inf")
        self._sequences = Sequences()
        self._counted = Counted()
        self._loops: list[Loop] = []
        self._slowest: list[tuple[float, int, Operation]] = []
        self._errors: list[Failure] = []
        self._counts: Counter[str] = Counter()
        self._tools: Counter[str] = Counter()
        self._usage: defaultdict[str, Usage] = defaultdict(Usage)
        self._prices = prices.Prices()
        self._costs: dict[str, float | None] = {}
        self._model_latency, self._tool_latency, self._first_tokens = Latencies(), Latencies(), Latencies()

    def add(self, session: str, events: Iterable[Event]) -> None:
        """One session's events, in order."""
        reader, failures, replies = Reader(), Failures(), ReplyTimes()
        before: dict[str, tuple[str, ...]] = {}
        streams: dict[int | None, FirstToken] = {}
        loops: defaultdict[str, Loops] = defaultdict(lambda: Loops(session))
        for event in events:
            self._sessions[session] += 1
            self._types[event.type] += 1
            self._first, self._last = min(self._first, event.timestamp), max(self._last, event.timestamp)
            if event.type in effects.BOOKKEEPING:
                continue
            entry, estimate = reader.feed(event), replies.estimate(event)
            errors = [] if entry is None else failures.of(entry)
            if effects.is_effect(event):
                self._add_effect(event, entry, streams)
                # How an answer arrived says nothing of what the program did.
                if effects.step_of(event) in effects.PARTIAL:
                    if entry is not None:
                        self._add_entry(entry, loops)
                        self._add_errors(session, event, errors)
                    continue
            before[event.lane] = self._sequences.add(before.get(event.lane, ()), event.type)
            if entry is not None:
                if (entry := self._counted.new(entry)) is None:
                    continue
                self._add_entry(entry, loops)
            if event.duration is not None:
                self._add_duration(session, event, entry, event.duration)
            elif estimate and entry is not None and entry.model_calls:
                self._counts["estimated"] += 1
                self._model_latency.add(_model_of(event, entry), estimate)
            self._add_errors(session, event, errors)
        for entry in reader.unfinished():
            self._add_entry(entry, loops)
        self._loops += (loop for lane in loops.values() for loop in lane.finish())

    def _add_effect(self, event: Event, entry: Entry | None, streams: dict[int | None, FirstToken]) -> None:
        if event.caused_by is None:
            self._counts["http"] += event.type in ("llm:request", "http:request")
            if event.type == "llm:request":
                streams[event.seq] = FirstToken(event)
        elif event.caused_by in streams:
            if event.type == "llm:chunk":
                streams[event.caused_by].add(event)
            elif entry is not None and effects.step_of(event) not in effects.OUTGOING:
                seconds = streams.pop(event.caused_by).seconds(event)
                if seconds is not None:
                    self._first_tokens.add(_model_of(event, entry), seconds)

    def _add_entry(self, entry: Entry, loops: defaultdict[str, Loops]) -> None:
        self._counts["turns"] += len(entry.turns)
        self._counts["model"] += entry.model_calls
        for call in entry.calls:
            self._tools[call.name or _UNKNOWN] += 1
            if call.name:
                self._loops += loops[entry.event.lane].add(entry.event.seq, call)
        if entry.usage.total_tokens:
            self._usage[_model_of(entry.event, entry)] += entry.usage
        self._add_cost(entry)

    def _add_cost(self, entry: Entry) -> None:
        request = entry.start.payload if entry.start else {}
        model, usage = _model_of(entry.event, entry), entry.usage if entry.usage.total_tokens else None
        if usage or (entry.reply and entry.reply.stop_reason and request.get("method") == "POST"):
            asked, url = (_first_text(request.get(key)) for key in ("model", "url"))
            cost = self._prices.of(prices.Charge(usage, model, asked, url, entry.event.timestamp))
            self._costs[model] = prices.total([self._costs.get(model, 0.0), cost])
        self._counts["imported replies"] += entry.reply is not None and entry.start is None

    def _add_duration(self, session: str, event: Event, entry: Entry | None, duration: float) -> None:
        if event.category == "llm":
            self._model_latency.add(name := _model_of(event, entry), duration)
        else:
            name = _name_of(event, entry)
            if event.category == "tool":
                self._tool_latency.add(name or event.type, duration)
        if duration > self._slow:
            self._counts["slow"] += 1
            found = Operation(**_place(session, event), name=name, duration=duration)
            keep = heapq.heappush if len(self._slowest) < self._top else heapq.heappushpop
            keep(self._slowest, (duration, -self._counts["slow"], found))

    def _add_errors(self, session: str, event: Event, errors: list[str]) -> None:
        for error in errors:
            self._counts["errors"] += 1
            self._errors.append(Failure(**_place(session, event), error=error[:500]))
        if len(self._errors) > 2 * _MOST_ERRORS:
            self._errors = self._earliest_errors()

    def _earliest_errors(self) -> list[Failure]:
        # A transcript may hold one subagent's events after another's, although they ran together.
        return sorted(self._errors, key=lambda each: each.timestamp)[:_MOST_ERRORS]

    def result(self) -> Analysis:
        total = self._types.total()
        span = round(self._last - self._first, 6) if total else 0.0
        summary = report.Summary(
            total_events=total,
            time_span=span,
            first_event=self._first if total else None,
            last_event=self._last if total else None,
            event_types=dict(self._types.most_common()),
            sessions_involved=list(self._sessions),
        )
        patterns = report.Patterns(
            most_active_session=self._sessions.most_common(1)[0][0] if total else None,
            average_event_rate=total / span if span else 0.0,
            common_event_sequences=self._sequences.most_common(self._top),
            loops=sorted(self._loops, key=lambda loop: -loop.count),
        )
        performance = report.Performance(
            slow_threshold=self._slow,
            slow_count=self._counts["slow"],
            slowest_operations=[found for *_, found in sorted(self._slowest, reverse=True)],
            error_count=self._counts["errors"],
            error_events=self._earliest_errors(),
            model_latency=self._model_latency.percentiles(),
            tool_latency=self._tool_latency.percentiles(),
            time_to_first_token=self._first_tokens.percentiles(),
            estimated_latencies=self._counts["estimated"],
        )
        said = report.Conversation(
            user_turns=self._counts["turns"],
            model_calls=self._counts["model"],
            tool_calls=self._tools.total(),
            http_calls=self._counts["http"],
            tool_names=dict(self._tools.most_common()),
            token_usage=_tokens(sum(self._usage.values(), Usage())),
            tokens_by_model={model: _tokens(usage) for model, usage in sorted(self._usage.items())},
            cost_usd=prices.total(self._costs.values())
            if self._costs or not self._counts["imported replies"]
            else None,
            cost_by_model=dict(sorted(self._costs.items())),
        )
        return Analysis(summary=summary, patterns=patterns, performance=performance, conversation=said)


def _place(session: str, event: Event) -> dict[str, Any]:
    return {"session": session, "seq": event.seq, "timestamp": event.timestamp, "type": event.type}


def _tokens(usage: Usage) -> Tokens:
    return Tokens(**{name: getattr(usage, name) for name in Tokens.__struct_fields__})


def _first_text(*candidates: object) -> str:
    return next((each for each in candidates if isinstance(each, str) and each), "")


def _model_of(event: Event, entry: Entry | None) -> str:
    replied = entry.reply.model if entry and entry.reply else None
    asked = entry.start.payload.get("model") if entry and entry.start else None
    return _first_text(replied, event.payload.get("model"), asked, _UNKNOWN)


def _name_of(event: Event, entry: Entry | None) -> str:
    if entry is not None and entry.start is not None:
        return one_line(effects.title(entry.start.payload), 200)
    return _first_text(*map(event.payload.get, ("name", "tool", "toolName", "tool_name")))
