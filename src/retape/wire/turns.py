"""The main conversation of any session, cut into user turns, with each tool call beside its result."""

from collections import defaultdict, deque
from collections.abc import Iterable

import msgspec

from retape.model import conversation, effects
from retape.model.conversation import Message, ToolCall, ToolResult, Usage
from retape.model.event import MAIN_LANE, Event
from retape.wire.dialects.loose import as_text, mapping
from retape.wire.transcript import Entry, entries


class ToolUse(msgspec.Struct):
    """`seq` is the event that holds the call. `result` is None for a call that was never answered."""

    seq: int
    call: ToolCall
    result: ToolResult | None = None


class Turn(msgspec.Struct):
    """A prompt and all that followed it. `usage` includes that of the subagents that ran meanwhile."""

    seq: int
    prompt: Message
    replies: list[Message] = []
    tools: list[ToolUse] = []
    usage: Usage = Usage()
    errors: list[str] = []
    interrupted: bool = False

    @property
    def final_text(self) -> str:
        return next((reply.text for reply in reversed(self.replies) if reply.text.strip()), "")


def turns(events: Iterable[Event]) -> list[Turn]:
    """What comes before the first prompt belongs to no turn. Concurrent lanes each add to their own latest turn."""
    found: list[Turn] = []
    latest: dict[str, Turn] = {}
    waiting: dict[tuple[bool, str], deque[ToolUse]] = defaultdict(deque)
    for entry in entries(events):
        event = entry.event
        early = []
        for result in _results(entry):
            if queue := waiting.get((entry.aside, result.call_id)):
                _answer(queue, result)
            elif entry.relayed:
                # Its call may have come in the same chunk.
                early.append(result)
        lane = (entry.start or event).lane
        for prompt in entry.turns:
            found.append(Turn(event.seq, prompt))
            latest[lane] = found[-1]
        if not found:
            continue
        turn = latest.get(lane, found[-1])
        turn.usage += entry.usage
        for call in entry.calls:
            turn.tools.append(ToolUse(event.seq, call))
            waiting[entry.aside, call.id].append(turn.tools[-1])
        for result in early:
            if queue := waiting.get((entry.aside, result.call_id)):
                _answer(queue, result)
        if (entry.reply is not None or entry.relayed) and not entry.aside:
            turn.replies += (message for message in entry.messages if message.role == "assistant")
        if entry.reply is not None and not entry.aside:
            turn.errors += filter(None, [entry.reply.error])
        turn.interrupted |= event.type == conversation.INTERRUPTION and lane == MAIN_LANE
    return found


def _results(entry: Entry) -> list[ToolResult]:
    event, step = entry.event, effects.step_of(entry.event)
    if entry.start is not None and entry.start.category == "tool" and step in ("result", "error"):
        content = mapping(event.payload.get("error")).get("message") if step == "error" else event.payload.get("value")
        name = entry.start.payload.get("name", "")
        return [ToolResult(event.correlation_id or "", name, as_text(content), step == "error")]
    return [result for message in entry.messages for result in message.tool_results]


def _answer(queue: deque[ToolUse], result: ToolResult) -> None:
    """Calls can share an id, or have none. Then a result is for the first with its name in the latest reply."""
    while queue[0].seq != queue[-1].seq:
        queue.popleft()
    use = next((use for use in queue if result.name in ("", use.call.name)), queue[0])
    use.result = result
    queue.remove(use)
