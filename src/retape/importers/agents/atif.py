"""ATIF, the Agent Trajectory Interchange Format. An embedded subagent's steps come before the result that names it."""

from collections.abc import Iterator

from retape.importers.base import Format, Found
from retape.importers.builder import UNKNOWN, Builder
from retape.importers.content import parts_of, result_of, usage_of
from retape.importers.source import Source
from retape.model.conversation import Part, Reasoning
from retape.model.event import MAIN_LANE
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object, mapping, objects, string
from retape.wire.dialects.messages import tool_call


class _Reader:
    def __init__(self, source: Source, out: Builder, number: int) -> None:
        self._number = number
        self._source = source
        self._out = out
        self._model: object = None
        self._trajectory: tuple[object, ...] = ()

    def steps(self, trajectory: Object, lane: str = MAIN_LANE) -> Iterator[Object]:
        """Sets the lane of each step before giving it, and adds its results once it has been read."""
        out, embedded = self._out, objects(trajectory.get("subagent_trajectories"))
        waiting = {_identity(each) or str(number): each for number, each in enumerate(embedded)}
        # Ids are sometimes the same in unrelated trajectories.
        if len(waiting) < len(embedded):
            waiting = {str(number): each for number, each in enumerate(embedded)}
        for step in self._source.items(trajectory.get("steps"), "step"):
            out.lane, self._model = lane, mapping(trajectory.get("agent")).get("model_name")
            self._trajectory = self._source.real_path, self._number, _identity(trajectory), lane
            yield step
            for result in objects(mapping(step.get("observation")).get("results")):
                for reference in objects(result.get("subagent_trajectory_ref")):
                    if (subagent := waiting.pop(_identity(reference), None)) is not None:
                        yield from self.steps(subagent, out.agent_lane(object()))
                out.lane = lane
                out.results(result_of(result.get("source_call_id"), result, None))
        for subagent in waiting.values():
            yield from self.steps(subagent, out.agent_lane(object()))

    def read(self, step: Object) -> str | None:
        out, source, parts = self._out, step.get("source"), parts_of(step.get("message"))
        out.at(step.get("timestamp"))
        out.identify(*self._trajectory, by_content=True)
        if source == "user":
            return None if out.prompt(parts) or step.get("observation") else "empty"
        if source == "system":
            out.system(parts)
            return None if parts or step.get("observation") else "empty"
        if source != "agent":
            return UNKNOWN
        thought = string(step.get("reasoning_content"))
        calls: list[Part] = [
            tool_call(call.get("tool_call_id"), call.get("function_name"), call.get("arguments"))
            for call in objects(step.get("tool_calls"))
        ]
        # A copied step's tokens were spent in the trajectory that it was copied from.
        usage = None if step.get("is_copied_context") else usage_of(step.get("metrics"))
        model = step.get("model_name") or self._model
        out.reply([*[Reasoning(thought)] * bool(thought), *parts, *calls], usage, model=model)
        return None


def _identity(trajectory: Object) -> str:
    return string(trajectory.get("trajectory_id") or trajectory.get("session_id"))


def _recognises(record: Object) -> bool:
    return string(record.get("schema_version")).startswith("ATIF-") and "steps" in record


def _read(source: Source, redactor: Redactor) -> Iterator[Found]:
    for number, trajectory in enumerate(source.records(), 1):
        if not _recognises(trajectory):
            source.broken("it is not an ATIF trajectory")
            continue
        out = Builder(source, redactor)
        out.facts.update(
            agent=string(mapping(trajectory.get("agent")).get("name")), notes=string(trajectory.get("notes"))
        )
        reader = _Reader(source, out, number)
        yield Found(out.events(reader.steps(trajectory), reader.read), out.facts, str(number) * (number > 1))


FORMAT = Format("ATIF", _recognises, _read)
