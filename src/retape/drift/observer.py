"""Builds a side's cells from the requests that its provider saw and the replies that it gave.

A request repeats the conversation so far, so only calls and results that are new in it count. Requests are not kept.
"""

import re
import threading
import time
from collections import Counter
from typing import TypeVar

from retape.drift import tools
from retape.drift.cells import Call, Cell, Played, Said
from retape.drift.envelopes import unwrap
from retape.model.conversation import Message, ModelReply, ModelRequest, Text, ToolCall, ToolResult
from retape.wire.turns import ToolUse

_Part = TypeVar("_Part", ToolCall, ToolResult)
# What agents add in the user's role to describe their surroundings.
_CONTEXT = re.compile(
    r"<(?:environment_context|user_instructions|skill|system-reminder|turn_aborted)>|# AGENTS\.md instructions"
)


def calls_of(use: ToolUse, meant: list[ToolCall]) -> list[Call]:
    """One native call as the neutral calls that it stands for, which share its result."""
    call, result = use.call, use.result
    return [
        Call(each.name, each.arguments, call.name, call.arguments, unwrap(each.name, result), result.content)
        if result
        else Call(each.name, each.arguments, call.name, call.arguments)
        for each in meant
    ]


class Observer:
    """The provider's thread reports to it, and the thread that drives the runtime begins and ends its turns."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._lock = threading.Lock()
        self._prompts: list[str] = []
        # How often each id has been seen as a call and as a result. Some providers use an id again.
        self._calls_seen: Counter[str] = Counter()
        self._results_seen: Counter[str] = Counter()
        self.begin(0, "")

    def begin(self, turn: int, prompt: str) -> None:
        with self._lock:
            self._played = Played(Cell(turn, prompt), time.time(), [])
            self._uses: list[ToolUse] = []
            self._asked: dict[str, ToolCall] = {}
            self._meant: dict[str, tuple[ToolCall, list[ToolCall]]] = {}
            self._in_request: Counter[str] = Counter()
            self._last_reply: Said | None = None
            self._provider_error: str | None = None

    def restarted(self) -> None:
        """A new process has forgotten nothing: it was never told."""
        self._prompts.clear()

    def means(self, call: ToolCall, meant: list[ToolCall]) -> None:
        """Note what a translated call stands for. That holds only if the runtime sends it back unchanged."""
        self._meant[call.id] = call, meant

    def request(self, request: ModelRequest) -> None:
        with self._lock:
            cell, messages = self._played.cell, request.messages
            if not cell.structure:
                said = {text.strip() for text in _user_texts(messages)}
                joined = "\n".join(said)
                cell.forgotten_turns = sum(each not in said and each not in joined for each in self._prompts)
            self._in_request, calls = _new([call for each in messages for call in each.tool_calls], self._calls_seen)
            _, results = _new([result for each in messages for result in each.tool_results], self._results_seen)
            # A client that leaves its history with the provider sends results without their calls.
            answered = {result.call_id for result in results} - {call.id for call in calls}
            calls += [call for call in self._asked.values() if call.id in answered]
            self._asked.clear()
            self._settle(calls, results)
            self._note_tail(messages)

    def _settle(self, calls: list[ToolCall], results: list[ToolResult]) -> None:
        reply = self._last_reply or Said(time.time(), Message("assistant"))
        if calls or self._last_reply:
            reply.message = Message("assistant", (*[Text(reply.message.text)] * bool(reply.message.text), *calls))
            self._played.said.append(reply)
        self._last_reply = None
        self._uses += [ToolUse(0, call) for call in calls]
        for result in results:
            if use := next((use for use in self._uses if use.result is None and use.call.id == result.call_id), None):
                use.result = ToolResult(use.call.id, use.call.name, result.content, result.is_error)
                self._played.said.append(Said(time.time(), Message("tool", (use.result,))))

    def _note_tail(self, messages: tuple[Message, ...]) -> None:
        """Note what follows the model's last reply. However many results there are, they count as one message."""
        start = max((index + 1 for index, each in enumerate(messages) if each.role == "assistant"), default=0)
        tail, cell = messages[start:], self._played.cell
        texts = [text.strip() for text in _user_texts(tail) if text.strip() and not _CONTEXT.match(text.lstrip())]
        texts = [text for text in texts if text not in self._prompts]
        if not cell.structure:
            cell.structure.append("user")
            # One of them is the prompt, though perhaps reworded.
            if texts:
                texts.remove(next((text for text in texts if cell.prompt.strip() in text), texts[-1]))
        elif any(each.tool_results for each in tail):
            cell.structure.append("tool")
        added = [each for each in tail if each.role == "system" and start]
        for message in (*added, *(Message("user", (Text(text),)) for text in texts)):
            cell.structure.append(message.role)
            self._played.said.append(Said(time.time(), message))

    def reply(self, reply: ModelReply) -> None:
        with self._lock:
            cell = self._played.cell
            cell.usage += reply.usage
            self._provider_error = reply.error
            if reply.error:
                return
            cell.structure.append("assistant")
            self._last_reply = Said(time.time(), reply.message, reply.model, reply.usage)
            for call in reply.message.tool_calls:
                self._asked[call.id] = call
                self._calls_seen[call.id] = self._results_seen[call.id] = self._in_request[call.id]

    def end(self, final_text: str, errors: list[str]) -> Played:
        with self._lock:
            played, cell = self._played, self._played.cell
            # These were never answered. If a later turn makes up for that, they are still not its calls.
            self._calls_seen.update(self._asked.keys())
            self._settle(list(self._asked.values()), [])
            for use in self._uses:
                sent, meant = self._meant.get(use.call.id, (None, []))
                cell.tool_calls += calls_of(
                    use, meant if sent == use.call else tools.neutral(use.call, self._workspace)
                )
            if self._provider_error and not errors:
                errors = [f"the provider answered with an error: {self._provider_error}"]
            cell.final_text, cell.errors, cell.seconds = final_text, errors, round(time.time() - played.started, 3)
            if cell.structure:
                self._prompts.append(cell.prompt.strip())
            else:
                cell.structure = ["user", "assistant"]
        self.begin(0, "")
        return played


def _user_texts(messages: tuple[Message, ...]) -> list[str]:
    return [part.text for each in messages if each.role == "user" for part in each.parts if isinstance(part, Text)]


def _new(parts: list[_Part], seen: Counter[str]) -> tuple[Counter[str], list[_Part]]:
    counts: Counter[str] = Counter()
    new = []
    for part in parts:
        key = part.id if isinstance(part, ToolCall) else part.call_id
        counts[key] += 1
        if counts[key] > seen[key]:
            seen[key] += 1
            new.append(part)
    return counts, new
