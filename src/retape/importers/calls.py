"""Makes one conversation of a log of calls, in which each model call repeats the messages before it.

A tool call can appear three times: in the reply that asks for it, as a run of its own, and in later requests. It
becomes one call and one result.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from itertools import islice

import msgspec

from retape.importers import limits
from retape.importers.builder import Builder, Draft
from retape.importers.source import Source
from retape.model import conversation
from retape.model.conversation import Message, Part, ToolCall, ToolResult, Usage
from retape.model.event import MAIN_LANE
from retape.model.frozen import encode
from retape.wire.dialects.messages import tool_result

_MOST_CANDIDATES = 100


class _Call(msgspec.Struct, kw_only=True, eq=False):
    identity: tuple[object, ...]
    start: float
    end: float
    lane: str = MAIN_LANE
    # Whether its tool calls count, if it is not in the main lane.
    counted: bool = True


class ModelCall(_Call, kw_only=True, eq=False):
    inputs: tuple[Message, ...] = ()
    # None where there is only input, and no model was called.
    output: list[Part] | None = None
    model: str = ""
    usage: Usage | None = None
    stop_reason: str = ""
    error: str = ""
    # The request that the program was serving, such as a trace. The same last prompt in another one is a new turn.
    request: str = ""
    # If the log says so: all of the inputs are new, and those at these places are turns.
    turns: frozenset[int] | None = None


class ToolRun(_Call, kw_only=True, eq=False):
    call: ToolCall
    # None where the log does not hold it.
    result: list[Part] | None = None
    failed: bool = False


class _Asked(msgspec.Struct, eq=False):
    call: ToolCall
    by: ModelCall
    is_taken: bool = False


def add_calls(out: Builder, source: Source, models: list[ModelCall], runs: list[ToolRun]) -> None:
    models = sorted(models, key=lambda call: call.start)
    _recover_outputs(models)
    asked = _pair(sorted([*models, *runs], key=lambda call: call.start))
    writer = _Writer(out, source, models, runs, asked.values())
    steps: list[tuple[float, int, ModelCall | ToolRun]] = [(call.start, 0, call) for call in models]
    steps += ((run.start, 1, run) for run in runs if run not in asked)
    steps += ((max(run.start, run.end), 2, run) for run in runs)
    # A result comes before a request that begins at the same instant, unless its own call does too.
    steps.sort(key=lambda step: (step[0], -1 if step[2].start < step[0] else step[1]))
    for _, kind, call in steps:
        if isinstance(call, ModelCall):
            writer.model_call(call)
        elif kind == 1:
            writer.unasked_call(call)
        else:
            writer.result(call, asked.get(call))


def _recover_outputs(models: list[ModelCall]) -> None:
    """A reply that was not logged is in the next request of its conversation."""
    latest: dict[tuple[str, str], ModelCall] = {}
    for call in models:
        before = latest.get((call.lane, call.request))
        if before is not None and before.inputs and before.output == [] and not before.error and call.turns is None:
            size = len(before.inputs)
            if (
                len(call.inputs) > size
                and call.inputs[size].role == "assistant"
                and call.inputs[:size] == before.inputs
            ):
                before.output = [*call.inputs[size].parts]
        latest[call.lane, call.request] = call


def _pair(calls: list[ModelCall | ToolRun]) -> dict[ToolRun, _Asked]:
    """The call that each run answers: by id, or else by name, and among the latest replies first."""
    found: dict[ToolRun, _Asked] = {}
    run_names = {each.call.name for each in calls if isinstance(each, ToolRun)}
    waiting: dict[tuple[str, str], deque[_Asked]] = defaultdict(deque)
    for each in calls:
        if isinstance(each, ModelCall):
            for call in reversed(each.output or ()):
                if isinstance(call, ToolCall):
                    asked = _Asked(call, each)
                    # A run may go by another name than its call, as a handoff does.
                    named = ("name", call.name) if call.name in run_names else ("lane", each.lane)
                    for key in (("id", call.id), named):
                        waiting[key].appendleft(asked)
            continue
        id, name, arguments = each.call.id, each.call.name, each.call.arguments
        named_alike = _open(waiting["name", name])
        candidates = [
            *(_open(waiting["id", id]) if id else ()),
            *(asked for asked in named_alike if asked.call.arguments == arguments),
            *(asked for asked in named_alike if not (id and asked.call.id)),
            *(() if id else _open(waiting["lane", each.lane])),
        ]
        if candidates:
            found[each] = candidates[0]
            candidates[0].is_taken = True
    return found


def _open(waiting: deque[_Asked]) -> list[_Asked]:
    while waiting and waiting[0].is_taken:
        waiting.popleft()
    return [asked for asked in islice(waiting, _MOST_CANDIDATES) if not asked.is_taken]


class _Writer:
    def __init__(
        self, out: Builder, source: Source, models: list[ModelCall], runs: list[ToolRun], asked: Iterable[_Asked]
    ) -> None:
        self._out = out
        self._source = source
        self._run = {id(each.call) for each in asked}
        self._run_ids = {run.call.id for run in runs if run.call.id}
        self._sent_back = {
            result.call_id: result.content for call in models for each in call.inputs for result in each.tool_results
        }
        # By lane: the calls whose result only a later request can hold, and the request in which each message was seen.
        self._awaited: dict[str, Counter[str]] = defaultdict(Counter)
        self._seen: dict[str, dict[tuple[Message, int], str]] = {}
        self._bytes = 0

    def _begin(self, call: _Call, time: float) -> None:
        self._out.lane = call.lane
        self._out.at(time)
        self._out.identify(*call.identity)

    def _spend(self, parts: Iterable[Part]) -> list[Part]:
        """A log may name one long text any number of times."""
        parts, most = list(parts), limits.inflated(self._source.size)
        self._bytes += len(encode(parts))
        if self._bytes > most:
            raise limits.past(self._source.path, "the size of its messages", most)
        return parts

    def model_call(self, call: ModelCall) -> None:
        out = self._out
        self._begin(call, call.start)
        for place, message in self._new_inputs(call):
            parts = self._spend(message.parts)
            if message.role == "assistant":
                out.add(conversation.EARLIER_REPLY, parts, {})
            elif message.role == "system":
                out.system(parts)
            elif message.role == "tool":
                out.results(parts)
            elif call.turns is None or place in call.turns:
                out.prompt(parts)
            else:
                out.context(parts)
        if call.output is None:
            return
        out.at(call.end)
        fields = {"model": call.model, "stop_reason": call.stop_reason, "provider_error": call.error}
        reply = out.reply(self._spend(call.output), call.usage, "", **fields)
        reply.duration = call.end - call.start if call.end > call.start else None
        _mark_counted(reply, call)
        for part in call.output:
            if isinstance(part, ToolCall) and id(part) not in self._run:
                self._awaited[call.lane][part.id or part.name] += 1

    def _new_inputs(self, call: ModelCall) -> Iterable[tuple[int, Message]]:
        """Frameworks reshape a reply when they send it back, so only the other messages are compared."""
        if call.turns is not None:
            # A result that a run has given is not given again.
            return (
                (place, message)
                for place, message in enumerate(call.inputs)
                if not any(result.call_id in self._run_ids for result in message.tool_results)
            )
        is_first, new, counts = not self._seen.get(call.lane), [], Counter[Message]()
        seen, awaited = self._seen.setdefault(call.lane, {}), self._awaited[call.lane]
        last_reply = max((place for place, each in enumerate(call.inputs) if each.role == "assistant"), default=-1)
        for place, message in enumerate(call.inputs):
            is_new = is_first
            if message.role == "tool" and place > last_reply and isinstance(result := message.parts[0], ToolResult):
                if key := next((key for key in (result.call_id, result.name) if awaited[key]), ""):
                    awaited[key] -= 1
                    is_new = True
            elif message.role in ("user", "system"):
                said = Message(message.role, tuple(part for part in message.parts if not isinstance(part, ToolCall)))
                counts[said] += 1
                request = seen.get((said, counts[said]))
                is_new = request is None or (request != call.request and place == len(call.inputs) - 1)
                seen[said, counts[said]] = call.request
            new += [(place, message)] * is_new
        return new

    def unasked_call(self, run: ToolRun) -> None:
        self._begin(run, run.start)
        self._spend([run.call])
        _mark_counted(self._out.call(run.call), run)

    def result(self, run: ToolRun, asked: _Asked | None) -> None:
        call = asked.call if asked else run.call
        self._begin(asked.by if asked else run, max(run.start, run.end))
        content = run.result
        if content is None:
            content = [conversation.Text(self._sent_back.get(call.id, "") if call.id else "")]
        parts = self._spend(tool_result(call.id, content, name=call.name, is_error=run.failed))
        self._out.add(conversation.RESULT, parts, {}).duration = run.end - run.start if run.end > run.start else None


def _mark_counted(draft: Draft, call: _Call) -> None:
    if call.counted and call.lane != MAIN_LANE:
        draft.fields["counted"] = True
