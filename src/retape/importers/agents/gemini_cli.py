"""Gemini CLI's chats: one JSON document, or a header line followed by messages and changes to them.

A line with a known id replaces that message, so all are read before any becomes an event. A reply holds its calls
and their results, and newer versions repeat the results in a user message.
"""

from collections.abc import Iterator

from retape.importers.base import Format, Found
from retape.importers.branches import warn_of_rewind
from retape.importers.builder import ABANDONED_LANE, Builder, said
from retape.importers.content import call_of, parts_of, results_apart, text_of, usage_by_total
from retape.importers.source import Source
from retape.model import conversation
from retape.model.conversation import Part, Reasoning, ToolCall, ToolResult
from retape.model.event import MAIN_LANE
from retape.model.redaction import Redactor
from retape.wire.dialects.loose import Object, as_text, mapping, objects, string
from retape.wire.dialects.messages import tool_result

_NOTES = {"info": conversation.NOTE, "warning": conversation.NOTE, "error": conversation.ERROR}
_INJECTED = ("<session_context>", "<hook_context>", "<state_snapshot>", "This is the Gemini CLI. We are setting up")


class _History:
    def __init__(self, source: Source, out: Builder) -> None:
        self._source = source
        self._out = out
        self._session: object = None
        self._messages: dict[str, Object] = {}
        self._live: list[str] = []
        # What the program wrote in place of the history, as when it compressed it. Nobody said these at the time.
        self._rewritten: set[str] = set()
        self._answered: set[str] = set()

    def gather(self) -> None:
        source = self._source
        for record in source.records():
            fields = mapping(record.get("$set")) or record
            self._session = fields.get("sessionId", self._session)
            if summary := string(fields.get("summary")):
                self._out.facts["notes"] = summary
            if "messages" in record and source.syntax != "lines":
                for message in source.items(record["messages"], "message"):
                    self._keep(message)
            elif "messages" in fields:
                self._replace_all(objects(fields["messages"]))
            elif "$rewindTo" in record:
                self._rewind(record["$rewindTo"])
            elif "$set" in record or "sessionId" in record:
                source.count("bookkeeping")
            else:
                self._keep(record)

    def _key(self, message: Object) -> str:
        return as_text(message.get("id")) or f"number {len(self._messages)}"

    def _keep(self, message: Object) -> None:
        if string(message.get("type")) not in ("user", "gemini", *_NOTES):
            self._out.unknown(message)
            return
        key = self._key(message)
        self._source.count("repeated" if key in self._messages else None)
        self._live += [key] * (key not in self._messages)
        self._messages[key] = {"tokens": self._messages.get(key, {}).get("tokens"), **message}

    def _replace_all(self, messages: list[Object]) -> None:
        """What is left out has still been said and paid for, so it stays."""
        is_rewrite = bool(self._messages)
        for message in messages:
            key = self._key(message)
            if key not in self._messages:
                self._live.append(key)
                if is_rewrite and not message.get("tokens"):
                    self._rewritten.add(key)
            self._messages[key] = message | self._messages.get(key, {})
        self._source.count(None)

    def _rewind(self, id: object) -> None:
        self._source.count(None)
        warn_of_rewind(self._source, self._source.number)
        while self._live and self._live.pop() != as_text(id):
            pass

    def say(self) -> None:
        out, live = self._out, set(self._live)
        for key, message in self._messages.items():
            out.lane = MAIN_LANE if key in live else ABANDONED_LANE
            out.at(message.get("timestamp"))
            out.identify(key, message.get("timestamp") or self._session)
            kind, parts = string(message.get("type")), parts_of(message.get("content"))
            if key in self._rewritten:
                if text := text_of(parts):
                    out.context(said(text), "summary")
            elif kind == "gemini":
                self._reply(message, parts)
            elif kind == "user":
                self._user(parts)
            else:
                out.note(_NOTES.get(kind, conversation.NOTE), text_of(parts))

    def _user(self, parts: list[Part]) -> None:
        out, (results, rest) = self._out, results_apart(parts)
        for result in results:
            if isinstance(result[0], ToolResult) and result[0].call_id not in self._answered:
                out.results(result)
        text = text_of(rest).lstrip()
        if rest and (results or text.startswith(_INJECTED)):
            out.context(rest)
        elif text.startswith(("/", "?")) and "/" not in text.split()[0][1:]:
            out.context(rest, "command")
        else:
            out.prompt(rest)

    def _reply(self, message: Object, parts: list[Part]) -> None:
        out, calls, get = self._out, objects(message.get("toolCalls")), mapping(message.get("tokens")).get
        thoughts: list[Part] = [
            Reasoning("\n".join(filter(None, map(string, (each.get("subject"), each.get("description"))))))
            for each in objects(message.get("thoughts"))
        ]
        if calls:
            parts = [*(part for part in parts if not isinstance(part, ToolCall)), *map(call_of, calls)]
        usage = usage_by_total(get("input"), get("output"), get("cached"), get("thoughts"), 0, reasoning_apart=True)
        usage += usage_by_total(get("tool"), 0, 0, 0, 0)
        out.reply(thoughts + parts, usage, model=message.get("model"))
        self._answered = {string(call.get("id")) for call in calls if call.get("result") is not None}
        for call in calls:
            if call.get("result") is not None:
                out.at(call.get("timestamp"))
                failed = call.get("status") in ("error", "cancelled")
                out.results(
                    tool_result(call.get("id"), _output(call["result"]), name=call.get("name"), is_error=failed)
                )


def _output(result: object) -> list[Part]:
    """What a tool returned, out of the envelope in which it went to the model."""
    parts: list[Part] = []
    for part in result if isinstance(result, list) else [result]:
        response = mapping(mapping(part).get("functionResponse")).get("response")
        inner = mapping(response).get("output", mapping(response).get("error", response))
        parts += parts_of([part], nested=True) if response is None else said(as_text(inner))
    return parts


def _read(source: Source, redactor: Redactor) -> Iterator[Found]:
    out = Builder(source, redactor)
    out.facts["agent"] = "gemini-cli"
    history = _History(source, out)
    history.gather()
    history.say()
    yield Found(out.remaining(), out.facts)


FORMAT = Format("Gemini CLI", lambda record: "sessionId" in record and "projectHash" in record, _read)
