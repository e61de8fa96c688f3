"""The session files of Pi and OpenClaw: a list in version 1, and a tree from version 2."""

from collections.abc import Iterator
from typing import Any

import msgspec

from retape.importers.base import Format
from retape.importers.branches import Branches
from retape.importers.builder import ABANDONED_LANE, UNKNOWN, Builder, one_session, said
from retape.importers.chat import read_message
from retape.importers.content import parts_of, text_of, usage_of
from retape.importers.source import Source
from retape.model import conversation
from retape.model.conversation import Part
from retape.model.event import MAIN_LANE
from retape.wire.dialects.loose import Object, as_text, mapping, objects, string

_BOOKKEEPING = ("session", "model_change", "thinking_level_change", "custom", "label")
_SPOKEN = ("message", "branch_summary", "compaction", "custom_message")


class _Link(msgspec.Struct, rename="camel", gc=False):
    type: Any = None
    id: Any = None
    parent_id: Any = None


def _abandoned(source: Source) -> set[int]:
    branches = Branches(source)
    for number, link in source.skim(_Link):
        if link.type != "session":
            id, speaks = string(link.id), link.type in _SPOKEN
            branches.add(number, id, string(link.parent_id), opens=speaks and bool(id), speaks=speaks)
    return branches.abandoned()


class _Reader:
    def __init__(self, source: Source, out: Builder) -> None:
        self._source = source
        self._out = out
        self._model: object = None
        self._session: object = None

    def records(self) -> Iterator[Object]:
        abandoned = _abandoned(self._source)
        for record in self._source.records():
            self._out.lane = ABANDONED_LANE if self._source.number in abandoned else MAIN_LANE
            yield record

    def read(self, record: Object) -> str | None:
        kind, out = record.get("type"), self._out
        message = mapping(record.get("message"))
        self._model = record.get("modelId") or message.get("model") or self._model
        if kind == "session":
            self._session = record.get("id")
        # A header can be dated later than the first entry.
        if kind in _BOOKKEEPING:
            return "bookkeeping"
        out.at(time := record.get("timestamp") or message.get("timestamp"))
        # A fork keeps its entries' ids and times. The ids alone are too short to be unique.
        out.identify(record.get("id"), time or self._session, message.get("responseId"))
        rule = self._entry(kind, record, message)
        if rule != UNKNOWN and message.get("role") != "assistant":
            # Summaries, warming a cache and a tool's own model calls.
            out.spent(usage_of(record.get("usage") or message.get("usage")), record.get("model") or self._model)
        return rule

    def _entry(self, kind: object, record: Object, message: Object) -> str | None:
        out = self._out
        if kind == "message":
            return self._message(message)
        if kind == "compaction":
            out.note(conversation.COMPACTION, string(record.get("summary")))
        elif kind == "context_edit":
            replacement = record.get("replacement")
            new = text_of(parts_of(mapping(replacement).get("content", replacement)))
            change = "left out of the context." if replacement is None else f"replaced in the context by: {new}"
            out.note(conversation.NOTE, f"An earlier message was {change}")
        elif kind == "branch_summary":
            out.context(said(string(record.get("summary"))), "summary")
        elif kind == "custom_message":
            out.context(parts_of(record.get("content")))
        elif kind == "session_info":
            out.facts["notes"] = string(record.get("name"))
        elif kind != "usage":
            return UNKNOWN
        return None

    def _message(self, message: Object) -> str | None:
        role, out = message.get("role"), self._out
        if role == "bashExecution":
            out.context(said(f"$ {string(message.get('command'))}\n{string(message.get('output'))}"), "command")
        elif role == "system":
            parts = _system_prompt(message)
            out.system(parts)
            return None if parts else "empty"
        elif role in ("custom", "hookMessage"):
            out.context(parts_of(message.get("content")))
        elif message.get("model") == "delivery-mirror":
            out.note(conversation.NOTE, text_of(parts_of(message.get("content"))))
        else:
            rule = read_message(out, message)
            if message.get("stopReason") == "aborted":
                out.note(conversation.INTERRUPTION, string(message.get("errorMessage")))
            return rule
        return None


def _system_prompt(message: Object) -> list[Part]:
    """The first message has every section and tool, and a later one has those that changed."""
    texts = [text_of(parts_of(message.get("content")))]
    for name, text in mapping(message.get("sections")).items():
        texts.append(f"Section removed: {name}" if text is None else as_text(text))
    for key, label in (("toolsAdded", "Tools added"), ("toolsRemoved", "Tools removed")):
        if tools := objects(message.get(key)):
            texts.append(f"{label}: {', '.join(string(tool.get('name')) for tool in tools)}")
    return said("\n\n".join(filter(None, texts)))


def _recognises(record: Object) -> bool:
    if record.get("type") == "message":
        message = mapping(record.get("message"))
        return "role" in message and ("parentId" in record or "stopReason" in message or "toolCallId" in message)
    return record.get("type") == "session" and "id" in record and "data" not in record


FORMAT = Format("Pi and OpenClaw", _recognises, one_session("pi", _Reader))
