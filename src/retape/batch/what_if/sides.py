"""A session and its forks in figures, and the first thing that a fork does differently."""

from collections import Counter
from typing import Literal, NamedTuple

import msgspec

from retape.model import effects
from retape.model.compare import Comparer
from retape.model.conversation import ToolCall
from retape.model.excerpt import excerpts, one_line, spell
from retape.model.frozen import sorted_json
from retape.model.manifest import Session
from retape.wire.prices import Prices
from retape.wire.transcript import Reader

Status = Literal["finished", "failed", "stopped", "timeout", "error", "skipped", "unfinished"]

# Only such a fork's figures can stand beside those of its session.
RAN_TO_END: tuple[Status, ...] = ("finished", "failed")


class Side(msgspec.Struct, kw_only=True):
    """The fields from `same_tools` on are those of a fork."""

    id: str | None = None
    status: Status = "finished"
    reason: str | None = None
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    model_seconds: float = 0.0
    same_tools: bool | None = None
    # The cause, in words that are the same for every session that has it, and then this session's particulars.
    difference: str | None = None
    detail: str | None = None
    judge: bool | float | None = None
    judge_error: str | None = None
    # How many calls that the session does not hold were made live, or given the nearest answer.
    missed: int = 0
    # How many of its model calls were not answered from the session.
    live_calls: int = 0
    # It was made by an earlier run of the command.
    reused: bool = False
    spent_usd: float | None = 0.0


class Sides(msgspec.Struct):
    before: Side
    after: Side
    control: Side | None = None
    # The control did not send the recorded request, so it does not show the model's noise alone.
    code_changed: bool = False


class Reading(NamedTuple):
    session: Session
    calls: list[ToolCall]
    texts: list[str]
    model_calls: int
    model_seconds: float


def read(session: Session) -> Reading:
    reader = Reader(requests=False)
    entries = [*filter(None, map(reader.feed, session.events)), *reader.unfinished()]
    return Reading(
        session,
        [call for entry in entries for call in entry.calls],
        [entry.reply.message.text for entry in entries if entry.reply and entry.reply.message.text],
        sum(entry.model_calls for entry in entries),
        round(sum(entry.event.duration or 0 for entry in entries if entry.event.category == "llm"), 6),
    )


def measure(side: Side, reading: Reading, prices: Prices) -> Side:
    manifest, events = reading.session
    side.id, side.cost_usd = manifest.id, prices.of_session(events)
    side.input_tokens, side.output_tokens = manifest.input_tokens, manifest.output_tokens
    side.model_calls, side.model_seconds = reading.model_calls, reading.model_seconds
    return side


def compare(side: Side, before: Reading, after: Reading) -> None:
    """Fill in how a fork differs. Calls are the same if their names and arguments are, in any order."""
    comparer = Comparer(reading.session.manifest.environment.paths for reading in (before, after))
    keys = [[comparer.neutral(_spelled(call)) for call in reading.calls] for reading in (before, after)]
    lost, gained = _first_without(before.calls, *keys), _first_without(after.calls, *keys[::-1])
    side.same_tools = side.status != "stopped" and not (lost or gained)
    found: tuple[str, str | None] | None = None
    if gained:
        found = _other_call(lost, gained, before.calls, comparer)
    elif side.status != "finished":
        ending = (side.reason or "").partition(":")[0]
        found = ("it makes a call that the session lacks" if side.status == "stopped" else ending), side.reason
    elif lost:
        less = any(call.name == lost.name for call in after.calls)
        found = f"it calls {lost.name} less often" if less else f"it does not call {lost.name}", _spelled(lost)
    elif keys[0] != keys[1] and not any(event.type == effects.TURN for event in before.session.events):
        found = "it calls the same tools in another order", None
    elif before.session.manifest.failed and not after.session.manifest.failed:
        found = "the program no longer fails", before.session.manifest.error
    elif sorted(before.texts) != sorted(after.texts):
        found = "it answers in other words", " → ".join(excerpts("\n".join(before.texts), "\n".join(after.texts)))
    if found is not None:
        side.difference, side.detail = one_line(found[0], 200), found[1] and one_line(found[1], 400)


def _spelled(call: ToolCall) -> str:
    return f"{call.name}({sorted_json(call.arguments).decode()})"


def _first_without(calls: list[ToolCall], keys: list[str], others: list[str]) -> ToolCall | None:
    """The first of the calls that the other run has no partner for."""
    left = Counter(others)
    for call, key in zip(calls, keys, strict=True):
        if not left[key]:
            return call
        left[key] -= 1
    return None


def _other_call(lost: ToolCall | None, new: ToolCall, old: list[ToolCall], comparer: Comparer) -> tuple[str, str]:
    if lost is None:
        more = any(call.name == new.name for call in old)
        return f"it calls {new.name} more often" if more else f"it also calls {new.name}", _spelled(new)
    if lost.name != new.name:
        return f"it calls {new.name} in place of {lost.name}", f"{_spelled(lost)} → {_spelled(new)}"
    changed = next(comparer.differences(lost.arguments, new.arguments), None)
    argument = changed.path.partition(".")[0].partition("[")[0] if changed else ""
    sides = f"{spell(lost.arguments)} → {spell(new.arguments)}"
    return f"it calls {new.name} with {f'another {argument}' if argument else 'other arguments'}", sides
