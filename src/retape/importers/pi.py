"""The session files of Pi and OpenClaw: a list in version 1, and a tree from version 2."""

from collections.abc import Iterator
from typing import Any

import msgspec

from retape.importers.base import Format
from retape.importers.branches import Branches
from retape.importers.builder import ABANDONED_LANE, UNKNOWN, Builder, one_session, said
from retape.importers.chat import read_message
from retape.importers.content import parts_of, text_of
from retape.importers.source import Source
from retape.model import conversation
from retape.model.event import MAIN_LANE
from retape.wire.dialects.loose import Object, mapping, string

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

    def records(self) -> Iterator[Object]:
        abandoned = _abandoned(self._source)
        for record in self._source.records():
            self._out.lane = ABANDONED_LANE if self._source.number in abandoned else MAIN_LANE
            yield record

    def read(self, record: Object) -> str | None:
        kind, out = record.get("type"), self._out
        # A header can be dated later than the first entry.
        if kind in _BOOKKEEPING:
            return "bookkeeping"
        message = mapping(record.get("message"))
        out.at(record.get("timestamp") or message.get("timestamp"))
        if kind == "message":
            return self._message(message)
        if kind == "compaction":
            out.note(conversation.COMPACTION, string(record.get("summary")))
        elif kind == "branch_summary":
            out.context(said(string(record.get("summary"))), "summary")
        elif kind == "custom_message":
            out.context(parts_of(record.get("content")))
        elif kind == "session_info":
            out.facts["notes"] = string(record.get("name"))
        else:
            return UNKNOWN
        return None

    def _message(self, message: Object) -> str | None:
        role, out = message.get("role"), self._out
        if role == "bashExecution":
            out.context(said(f"$ {string(message.get('command'))}\n{string(message.get('output'))}"), "command")
        elif role == "system" and any(sections := [*map(string, mapping(message.get("sections")).values())]):
            out.system(said("\n\n".join(filter(None, [text_of(parts_of(message.get("content"))), *sections]))))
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


def _recognises(record: Object) -> bool:
    if record.get("type") == "message":
        return "role" in mapping(record.get("message"))
    return record.get("type") == "session" and "id" in record and "data" not in record


FORMAT = Format("Pi and OpenClaw", _recognises, one_session("pi", _Reader))
