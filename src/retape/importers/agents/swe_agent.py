"""SWE-agent's trajectories. `history` holds the messages, and `trajectory` the same steps again.

An action that is only text is a tool call all the same, and the user message after it is its result. The file has
tokens only for the whole run, so they go with its last model call.
"""

from collections.abc import Iterator

from retape.importers.base import Format, Found
from retape.importers.builder import UNKNOWN, Builder, Draft
from retape.importers.content import call_of, number_of, parts_of, text_of, usage_by_total
from retape.importers.source import Source
from retape.model import conversation
from retape.model.conversation import Part, ToolCall
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object, decode, mapping, objects, string
from retape.wire.dialects.messages import tool_result

_MOST_UNSEEN_CALLS = 10_000


class _Reader:
    def __init__(self, source: Source, out: Builder, run: Object) -> None:
        self._source = source
        self._out = out
        self._run = run
        config = run.get("replay_config")
        agent = mapping(mapping(decode(config) if isinstance(config, str) else config).get("agent"))
        self._model = mapping(agent.get("model")).get("name")
        self._replies: list[Draft] = []
        self._has_task = self._awaits_result = False

    def read_all(self) -> None:
        out, history = self._out, self._run.get("history") or _as_history(objects(self._run.get("trajectory")))
        for message in self._source.items(history, "message"):
            if (rule := self._message(message)) == UNKNOWN:
                out.unknown(message)
            else:
                self._source.count(rule)
        # Older versions leave the last observation out of the history.
        last = objects(self._run.get("trajectory"))[-1:]
        if self._awaits_result and last and last[0].get("observation"):
            out.results(tool_result("", parts_of(last[0]["observation"])))
        stats = mapping(mapping(self._run.get("info")).get("model_stats"))
        self._replies += add_unseen_calls(out, stats, len(self._replies), self._model)
        usage = usage_by_total(stats.get("tokens_sent"), stats.get("tokens_received"), 0, 0, 0)
        if self._replies:
            self._replies[-1].usage = usage
        else:
            out.spent(usage, self._model)

    def _message(self, message: Object) -> str | None:
        out, role, parts = self._out, message.get("role"), parts_of(message.get("content"))
        if message.get("is_demo"):
            return "demonstration"
        if role == "system":
            out.system(parts)
        elif role == "assistant":
            self._reply(message, parts)
        elif role not in ("user", "tool"):
            return UNKNOWN
        elif role == "tool" or self._awaits_result:
            ids = message.get("tool_call_ids")
            out.results(tool_result(ids[0] if isinstance(ids, list) and ids else message.get("tool_call_id"), parts))
            self._awaits_result = False
        elif self._has_task:
            out.context(parts)
        else:
            self._has_task = bool(out.prompt(parts))
        return None

    def _reply(self, message: Object, parts: list[Part]) -> None:
        calls = [*map(call_of, objects(message.get("tool_calls")))]
        if not calls and text_of(parts).startswith("Exit due to"):
            # The program wrote this in the model's place.
            self._out.note(conversation.ERROR, text_of(parts))
            return
        if not calls and (action := string(message.get("action")).strip()):
            calls = [ToolCall("", action.split()[0], {"command": action})]
        self._awaits_result = bool(calls)
        self._replies.append(self._out.reply([*parts, *calls], model=self._model))


def add_unseen_calls(out: Builder, stats: Object, seen: int, model: object) -> list[Draft]:
    """The run's own count includes the calls whose replies it threw away, as it does a malformed one."""
    unseen = int(number_of(stats.get("api_calls")) or 0) - seen
    if unseen > 0:
        out.source.warn(f"{unseen:,} of the run's model calls left no reply in the file")
    return [out.reply([], model=model) for _ in range(min(unseen, _MOST_UNSEEN_CALLS))]


def _as_history(steps: list[Object]) -> list[Object]:
    history: list[Object] = []
    for step in steps:
        history.append({"role": "assistant", "content": step.get("response"), "action": step.get("action")})
        history.append({"role": "user", "content": step.get("observation")})
    return history


def _recognises(record: Object) -> bool:
    steps = record.get("trajectory")
    return isinstance(steps, list) and (
        any("role" in each for each in objects(record.get("history")))
        or any({"action", "observation", "response"} <= step.keys() for step in objects(steps))
    )


def _read(source: Source, redactor: Redactor) -> Iterator[Found]:
    # A run that retries keeps each attempt whole, and repeats the best one at the top.
    runs = (run for record in source.records() for run in objects(record.get("attempts")) or [record])
    for number, run in enumerate(runs, 1):
        out = Builder(source, redactor)
        out.facts.update(agent="swe-agent", notes=string(mapping(run.get("info")).get("exit_status")))
        out.identify(source.real_path, number, by_content=True)
        _Reader(source, out, run).read_all()
        yield Found(out.remaining(), out.facts, str(number) * (number > 1))


FORMAT = Format("SWE-agent", lambda record: any(map(_recognises, [record, *objects(record.get("attempts"))])), _read)
