"""Claude Code's session files.

Records are read in file order, since parallel results fork the parent chain without any rewind: only a fork between
prompts is one. Subagents get lanes, whether they are inline, inside progress records, or in the session's folder.
"""

import os
import re
from collections.abc import Iterator
from glob import escape, glob
from typing import Any

import msgspec

from retape.importers.base import Format
from retape.importers.branches import Branches
from retape.importers.builder import ABANDONED_LANE, UNIQUE_ID_LENGTH, UNKNOWN, Builder, Draft, one_session, said
from retape.importers.content import parts_of, text_of, usage_of
from retape.importers.source import Source
from retape.model import conversation
from retape.model.conversation import Part, Text
from retape.model.event import MAIN_LANE
from retape.wire.dialects.loose import Object, as_text, mapping, string

_TITLES = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}
_BOOKKEEPING = {
    *("agent-color", "agent-name", "agent-setting", "bridge-session", "file-history-snapshot", "frame-link"),
    *("last-prompt", "mode", "permission-mode", "pr-link", "queue-operation", "relocated", "tag", "worktree-state"),
    *("api-request", "api-request-blob", "api-request-route", "api-request-shape", "atis-latch", "tools-used"),
    *("attribution-snapshot", "content-replacement", "cost-state", "file-history-delta", "task-summary"),
    *("credential_org", "history-suppression", "session-owner"),
}
_COMMAND_OUTPUT = ("<local-command-stdout", "<local-command-stderr")
_INJECTED = re.compile(r"\s*<(system-reminder|ide_\w+)>(?:(?!</\1>).)*+</\1>\s*", re.DOTALL)


class _Link(msgspec.Struct, rename="camel", gc=False):
    type: Any = None
    uuid: Any = None
    parent_uuid: Any = None
    logical_parent_uuid: Any = None
    is_sidechain: Any = None
    is_meta: Any = None
    agent_id: Any = None
    message: msgspec.Raw = msgspec.Raw()


class _Survey:
    """A quick first pass, for what a line cannot know when it is read. Lines go by their numbers."""

    def __init__(self, source: Source) -> None:
        self.repeats: set[int] = set()
        # The agent id or first record of each sidechain record's subagent.
        self.sidechains: dict[int, str] = {}
        branches, has_main = Branches(source), False
        seen: set[int] = set()
        agents: dict[str, str] = {}
        for number, link in source.skim(_Link):
            uuid, parent = string(link.uuid), string(link.parent_uuid or link.logical_parent_uuid)
            speaks, message = link.type in ("user", "assistant"), bytes(link.message)
            if speaks and uuid:
                # A resumed session can write its earlier records again.
                mark = hash((uuid, len(message), message[-200:]))
                if mark in seen:
                    self.repeats.add(number)
                    continue
                seen.add(mark)
            if link.is_sidechain is True:
                agent = string(link.agent_id) or agents.get(parent) or uuid
                agents[uuid] = self.sidechains[number] = agent
                branches.know(uuid)
            elif uuid:
                has_main |= speaks
                opens = link.type == "user" and not link.is_meta and b'"tool_use_id"' not in message
                branches.add(number, uuid, parent, opens=opens, speaks=speaks)
        self.abandoned = branches.abandoned()
        if not has_main:
            self.sidechains = {}


def _companions(path: str, pattern: str = "*.json*") -> list[str]:
    """What a session keeps of its subagents. A workflow's lie in folders below, beside its journal."""
    folder = escape(os.path.join(os.path.splitext(re.sub(r"\.(gz|zst)$", "", path))[0], "subagents"))
    return sorted(glob(os.path.join(folder, "**", pattern), recursive=True))


def _subagent_files(path: str) -> dict[str, str]:
    """By agent id, or by path if the id is taken."""
    files: dict[str, str] = {}
    for file in _companions(path, "agent-*.jsonl*"):
        agent = os.path.basename(file).removeprefix("agent-").rpartition(".jsonl")[0]
        files[file if agent in files else agent] = file
    return files


class _Reader:
    def __init__(self, source: Source, out: Builder) -> None:
        self._source = source
        self._out = out
        self._files = _subagent_files(source.path)
        # The slash command that each lane's last user record was.
        self._commands: dict[str, Draft] = {}
        self._nested: set[str] = set()
        self._has_compacted = False
        self._system_prompts: dict[str, object] = {}

    def records(self) -> Iterator[Object]:
        """Sets the lane of each record before giving it."""
        source, out, survey, waiting = self._source, self._out, _Survey(self._source), dict(self._files)
        for record in source.records():
            number = source.number
            if number in survey.repeats:
                source.count("repeated")
                continue
            if waiting and (agent := string(mapping(record.get("toolUseResult")).get("agentId"))) in waiting:
                yield from self._subagent(agent, waiting.pop(agent))
            if number in survey.sidechains:
                out.lane = out.agent_lane(survey.sidechains[number])
            else:
                out.lane = ABANDONED_LANE if number in survey.abandoned else MAIN_LANE
            yield record
        for agent, path in waiting.items():
            yield from self._subagent(agent, path)

    def _subagent(self, agent: str, path: str) -> Iterator[Object]:
        for record in Source(path, strict=self._source.strict, tally=self._source.tally).records():
            self._out.lane = self._out.agent_lane(agent)
            yield record

    def read(self, record: Object) -> str | None:
        kind, out = string(record.get("type")), self._out
        if kind == "progress":
            return self._progress(record)
        if kind == "cost-state" and self._has_compacted:
            out.source.warn_once(kind, "its compactions' tokens are only in this running total, and were not counted")
        if kind in _BOOKKEEPING:
            return "bookkeeping"
        out.at(record.get("timestamp"))
        message = record.get("message")
        out.identify(_first_uuid(record) or (record.get("sessionId"), record.get("timestamp")))
        if kind == "assistant" and isinstance(message, dict):
            return self._assistant(record, message)
        if kind == "user" and isinstance(message, dict):
            return self._user(record, parts_of(message.get("content")))
        if kind == "system":
            return self._system(record)
        if kind == "attachment":
            return self._attachment(mapping(record.get("attachment")))
        if kind not in _TITLES:
            return UNKNOWN
        out.facts["notes"] = string(record.get(_TITLES[kind]))
        return None

    def _attachment(self, attachment: Object) -> str | None:
        out, kind, prompt = self._out, attachment.get("type"), attachment.get("systemPrompt")
        if kind == "queued_command":
            out.context(parts_of(attachment.get("prompt")), "queued")
        elif kind == "prompt_snapshot" and prompt != self._system_prompts.get(out.lane):
            self._system_prompts[out.lane] = prompt
            out.system(said(text_of(parts_of(prompt))))
        else:
            return "attachment"
        return None

    def _progress(self, record: Object) -> str | None:
        data = mapping(record.get("data"))
        inner, agent = mapping(data.get("message")), string(data.get("agentId") or record.get("parentToolUseID"))
        if inner.get("type") not in ("user", "assistant"):
            return "progress"
        uuid = string(inner.get("uuid"))
        if agent in self._files or (uuid and uuid in self._nested):
            return "repeated"
        self._nested.add(uuid)
        self._out.lane = self._out.agent_lane(agent)
        self._out.at(record.get("timestamp"))
        return self.read(inner)

    def _assistant(self, record: Object, message: Object) -> str | None:
        out, parts, model = self._out, parts_of(message.get("content")), message.get("model")
        self._commands.pop(out.lane, None)
        if model == "<synthetic>" and all(isinstance(part, Text) for part in parts):
            out.note(conversation.ERROR if record.get("isApiErrorMessage") else conversation.NOTE, text_of(parts))
        else:
            key = string(message.get("id"))
            usage = usage_of(message.get("usage"))
            # A subagent's copy of its parent's reply keeps the message's id and nothing else.
            if len(key) >= UNIQUE_ID_LENGTH:
                out.identify(key)
            elif key and record.get("requestId"):
                out.identify(key, record["requestId"])
            out.reply(parts, usage, key and out.lane + key, model=model, stop_reason=message.get("stop_reason"))
        return None

    def _user(self, record: Object, parts: list[Part]) -> str | None:
        out, command = self._out, self._commands.pop(self._out.lane, None)
        rest = out.results(parts)
        if not rest:
            return None if parts else "empty"
        text = text_of(rest).lstrip()
        if record.get("isCompactSummary"):
            out.context(rest, "summary")
        elif text.startswith("[Request interrupted"):
            out.note(conversation.INTERRUPTION, text)
        elif text.startswith(_COMMAND_OUTPUT):
            _make_local(command)
            out.context(rest, "command")
        elif (
            record.get("isMeta")
            or len(rest) < len(parts)
            or text.startswith(("<local-command-", "<task-notification>"))
        ):
            out.context(rest)
        elif text.startswith("<bash-"):
            out.context(rest, "command")
        elif text.startswith("<command-"):
            pictures = [part for part in rest if not isinstance(part, Text)]
            if draft := out.prompt(said(_as_typed(text)) + pictures):
                self._commands[out.lane] = draft
        else:
            return self._prompt(rest)
        return None

    def _prompt(self, parts: list[Part]) -> str | None:
        injected: list[Part] = []
        own: list[Part] = []
        for part in parts:
            start = 0
            while isinstance(part, Text) and (found := _INJECTED.match(part.text, start)):
                injected.append(Text(found[0]))
                start = found.end()
            own += said(part.text[start:]) if isinstance(part, Text) else [part]
        if injected:
            self._out.context(injected)
        return None if self._out.prompt(own) or injected else "empty"

    def _system(self, record: Object) -> str | None:
        out, kind, text = self._out, record.get("subtype"), string(record.get("content"))
        if kind == "compact_boundary":
            self._has_compacted = True
            out.note(conversation.COMPACTION, text)
        elif kind == "local_command":
            command = self._commands.pop(out.lane, None)
            if text.startswith(_COMMAND_OUTPUT):
                _make_local(command)
            out.context(said(_as_typed(text)), "command")
        elif error := record.get("error"):
            out.note(conversation.ERROR, string(mapping(error).get("message")) or as_text(error))
        elif text:
            out.note(conversation.NOTE, text)
        else:
            return "bookkeeping"
        return None


def _first_uuid(record: Object) -> str:
    """A fork may give its copies new ids, and then names the old ones."""
    return string(mapping(record.get("forkedFrom")).get("messageUuid") or record.get("uuid"))


def _make_local(command: Draft | None) -> None:
    if command is not None:
        command.fields = {"kind": "command"}


def _as_typed(text: str) -> str:
    """A slash command without its tags, whose order varies."""
    name, arguments = (
        text.partition(f"<command-{tag}>")[2].rpartition(f"</command-{tag}>")[0] for tag in ("name", "args")
    )
    return f"/{name.strip().removeprefix('/')} {arguments}".strip() if name else text


def _recognises(record: Object) -> bool:
    if "uuid" in record:
        # Other agents have copied the outer fields, but not the message inside.
        is_own = "content" in mapping(record["message"]) if "message" in record else "isSidechain" in record
        return is_own and ("parentUuid" in record or "sessionId" in record)
    kind = record.get("type")
    return (kind == "summary" and "leafUuid" in record) or kind in ("file-history-snapshot", "queue-operation")


FORMAT = Format(
    "Claude Code",
    _recognises,
    one_session("claude-code", _Reader),
    companions=lambda path: list(_subagent_files(path).values()),
    side_files=_companions,
)
