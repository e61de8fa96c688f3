"""Codex rollouts, from the first ones, which are bare response items, to the current ones.

Nearly everything is written twice: as an item that the model saw, and as an event that the user saw. Items give the
conversation. Events say which of the user-role items a person wrote, and give usage, errors and interruptions.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from retape.importers.base import Format
from retape.importers.branches import warn_of_rewind
from retape.importers.builder import ABANDONED_LANE, UNIQUE_ID_LENGTH, UNKNOWN, Builder, Draft, one_session, said
from retape.importers.content import number_of, parts_of, text_of, usage_of
from retape.importers.source import Source, parse
from retape.model import conversation
from retape.model.conversation import Image, Part, Reasoning, ToolCall, Usage, beyond
from retape.model.event import MAIN_LANE
from retape.wire.dialects.loose import Object, as_text, mapping, objects, string
from retape.wire.dialects.messages import image_at, tool_call, tool_result

_WRAPPERS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted", "token_usage_record")
_STATE = ("world_state", "inter_agent_communication_metadata", "dynamic_tools_updated", "security_risk_score")
_INJECTED = (
    *("<environment_context>", "<user_instructions>", "# AGENTS.md instructions", "<subagent_notification>"),
    *("<turn_aborted>", "<user_shell_command>", "<skill>", "<user_action>"),
)
_IDE_REQUEST = "## My request for Codex:"
_SERVER_ITEMS = ("web_search_call", "tool_search_call", "tool_search_output", "image_generation_call")
_REPEATED = ("agent_message", "agent_reasoning", "item_", "context_compacted", "view_image_", "dynamic_tool_call_")
_BOOKKEEPING = ("task_", "turn_started", "turn_complete", "thread_", "sub_agent_", "entered_", "exited_", "undo_")
_EXIT_CODE = re.compile(r"^(?:Exit code: |Process exited with code )(-?\d{1,9})$", re.MULTILINE)
_JSON_EXIT_CODE = re.compile(r'"metadata": ?\{"exit_code": ?(-?\d{1,9})')
_SECONDS = re.compile(r"^Wall time:? (\d{1,9}(?:\.\d+)?) seconds$", re.MULTILINE)
_JSON_SECONDS = re.compile(r'"metadata": ?\{[^{}]*"duration_seconds": ?(\d{1,9}(?:\.\d+)?)')
# How Codex itself begins the output of a call that it could not run, or not to its end. These have no envelope.
_NOT_RUN = re.compile(
    r"failed in sandbox|execution error: |retry failed: |command timed out|(?:exec command|patch) rejected"
    r"|apply_patch verification failed|failed to parse function arguments|unsupported (?:custom tool )?call: "
    r"|(?:exec_command|write_stdin|unified exec) failed|aborted by user|aborted$|Script failed$",
    re.MULTILINE,
)


def _prompt_in(event: Object) -> list[Part] | None:
    """What a person said, if this event marks a user turn."""
    if event.get("type") == "user_message":
        images = event.get("images")
        return [*said(string(event.get("message"))), *map(image_at, images if isinstance(images, list) else [])]
    item = mapping(event.get("item"))
    marks = event.get("type") == "item_completed" and item.get("type") == "UserMessage"
    # A skill or a file that the prompt mentions is listed beside its text.
    own = [block for block in objects(item.get("content")) if block.get("type") not in ("skill", "mention")]
    return parts_of(own) if marks else None


def _survey(source: Source) -> dict[int, str]:
    """The lane of each line that marks a user turn. A turn that is marked in both ways counts once."""
    lanes: dict[int, str] = {}
    live: list[int] = []
    last: tuple[object, str] = (None, "")
    for number, line in source.texts():
        if b'"event_msg"' not in line or not re.search(rb'"(?:user_message|UserMessage|thread_rolled_back)"', line):
            continue
        event: Object = {}
        with suppress(ValueError, RecursionError):
            event = mapping(mapping(parse(line)).get("payload"))
        if (prompt := _prompt_in(event)) is not None:
            kind, text = event["type"], text_of(prompt)
            twin = last[0] not in (None, kind) and last[1] == text
            last = (None, "") if twin else (kind, text)
            if not twin:
                lanes[number] = MAIN_LANE
                live.append(number)
        elif (
            event.get("type") == "thread_rolled_back"
            and live
            and (count := int(number_of(event.get("num_turns")) or 0))
        ):
            count = min(count, len(live))
            warn_of_rewind(source, live[-count])
            lanes.update(dict.fromkeys(live[-count:], ABANDONED_LANE))
            del live[-count:]
    return lanes


class _Reader:
    def __init__(self, source: Source, out: Builder) -> None:
        self._source = source
        self._out = out
        self._marks = _survey(source)
        self._model = self._instructions = ""
        self._reply: Draft | None = None
        self._replying = False
        # Since the model last spoke: the user-role items that no event has claimed, and a turn that has no item yet.
        self._unclaimed: list[Draft] = []
        self._itemless: Draft | None = None
        self._total = Usage()
        # A count that came before its reply, and what identifies it.
        self._unplaced: tuple[Usage, object] | None = None
        # The thread that this one is forked from, or else itself, and what identifies the current turn.
        self._thread = ""
        self._turn: tuple[str, ...] = ()
        # Whether the file carries on another's totals without repeating its history.
        self._inherits = False
        # Whether this turn has a record for each response, which its counts then only repeat.
        self._has_records = False
        self._responses: set[str] = set()

    def records(self) -> Iterator[Object]:
        yield from self._source.records()
        self._flush_count()

    def read(self, record: Object) -> str | None:
        kind, payload = record.get("type"), mapping(record.get("payload"))
        self._out.at(record.get("timestamp"))
        if kind == "turn_context" or payload.get("type") in ("task_started", "turn_started"):
            self._begin_turn(string(payload.get("turn_id")))
        if kind == "token_usage_record":
            return self._usage_record(payload)
        if kind == "response_item":
            return self._item(payload)
        if kind == "event_msg":
            return self._event(payload)
        if kind == "turn_context":
            self._model = string(payload.get("model")) or self._model
        elif kind == "session_meta" or _is_old_header(record):
            self._header(payload or record)
        elif kind == "compacted":
            self._replying = False
            self._out.note(conversation.COMPACTION, string(payload.get("message")))
        elif kind == "inter_agent_communication":
            self._out.context(parts_of(payload.get("content")))
        elif kind in _STATE or "record_type" in record:
            return "bookkeeping"
        else:
            return UNKNOWN if "payload" in record else self._item(record)
        return None

    def _begin_turn(self, id: str) -> None:
        """A fork gives its copies new times, but they keep the id of their turn."""
        turn = (id,) if len(id) >= UNIQUE_ID_LENGTH else (self._thread, id)
        if turn != self._turn:
            self._flush_count()
            self._turn, self._has_records = turn, False
            self._out.identify(*turn)

    def _header(self, meta: Object) -> None:
        self._thread = string(meta.get("forked_from_id") or meta.get("id")) or self._source.real_path
        self._begin_turn("")
        if base := string(mapping(meta.get("history_base")).get("thread_id")):
            self._inherits = True
            self._out.facts["notes"] = f"It carries on from the Codex thread {base}, whose rollout has its history."
        instructions = string(mapping(meta.get("base_instructions")).get("text") or meta.get("instructions"))
        if instructions != self._instructions:
            self._instructions = instructions
            self._out.system(said(instructions))
        spawn = mapping(mapping(mapping(meta.get("source")).get("subagent")).get("thread_spawn"))
        if parent := string(spawn.get("parent_thread_id")):
            self._out.facts["notes"] = f"A subagent of the Codex thread {parent}."

    def _item(self, item: Object) -> str | None:
        kind, out = string(item.get("type")), self._out
        if kind == "message":
            return self._message(item.get("role"), parts_of(item.get("content")))
        if kind == "reasoning":
            thought = text_of(parts_of(item.get("summary")) + parts_of(item.get("content")))
            self._say([Reasoning(thought)] if thought else [])
        elif kind == "function_call":
            self._say([tool_call(item.get("call_id"), item.get("name"), item.get("arguments"))])
        elif kind == "custom_tool_call":
            self._say([ToolCall(string(item.get("call_id")), string(item.get("name")), string(item.get("input")))])
        elif kind == "local_shell_call":
            self._say([tool_call(item.get("call_id") or item.get("id"), "local_shell", item.get("action"))])
        elif kind.endswith("_call_output"):
            self._replying = False
            out.results(*_result(item))
        elif kind == "image_generation_call" and string(item.get("result")):
            self._say([Image("image/png", item["result"])])
        elif kind in _SERVER_ITEMS:
            out.note(conversation.NOTE, f"{kind} {as_text(item.get('action') or item.get('arguments'))}".strip())
        elif kind == "agent_message":
            out.context(parts_of(item.get("content")))
        else:
            return "bookkeeping" if kind in ("ghost_snapshot", "compaction") else UNKNOWN
        return None

    def _message(self, role: object, parts: list[Part]) -> str | None:
        out, text = self._out, text_of(parts)
        if not parts:
            return "empty"
        if role == "assistant":
            self._say(parts)
            return None
        self._replying = False
        injected = text.lstrip().startswith(_INJECTED)
        if role != "user":
            out.system(parts)
        elif injected and self._marks:
            out.context(parts)
        elif not self._marks:
            draft = out.context(parts)
            if not injected:
                self._claim(draft, parts)
        elif self._itemless is not None and _carries(parts, text_of(self._itemless.parts)):
            self._itemless.parts = _pictures(parts) + said(text_of(self._itemless.parts))
            self._itemless = None
            return "repeated"
        else:
            self._unclaimed = [*self._unclaimed[-8:], out.context(parts)]
        return None

    def _claim(self, draft: Draft, prompt: list[Part]) -> None:
        """Make a turn of a message. The editor's extension puts its context before the person's words."""
        text = text_of(prompt)
        context, found, words = text.partition(_IDE_REQUEST)
        draft.lane, parts = self._out.lane, _pictures(draft.parts) or _pictures(prompt)
        if found and context.lstrip().startswith("#"):
            draft.parts = said(context)
            self._out.prompt(parts + said(words.strip()))
        elif parts or text.strip():
            draft.parts, draft.fields = parts + said(text), {"turn": True}

    def _say(self, parts: list[Part]) -> None:
        self._unclaimed, self._itemless = [], None
        if self._replying and self._reply is not None and not self._reply.done:
            self._reply.parts += parts
        else:
            self._reply, self._replying = self._out.reply(parts, model=self._model), True
            if self._unplaced is not None:
                (self._reply.usage, self._reply.alias), self._unplaced = self._unplaced, None

    def _event(self, event: Object) -> str | None:
        kind, out = string(event.get("type")), self._out
        if kind == "token_count":
            return self._tokens(mapping(event.get("info")) or event)
        if (prompt := _prompt_in(event)) is not None:
            return self._mark(prompt)
        if kind == "turn_aborted":
            self._replying = False
            out.note(conversation.INTERRUPTION, string(event.get("reason")))
        elif kind in ("error", "stream_error"):
            out.note(conversation.ERROR, string(event.get("message")))
        elif kind == "thread_rolled_back":
            out.lane = MAIN_LANE
        elif kind == "thread_name_updated":
            out.facts["notes"] = string(event.get("thread_name"))
        elif kind.startswith(_REPEATED) or kind.endswith(("_begin", "_end", "_delta")):
            return "repeated"
        else:
            return "bookkeeping" if kind.startswith(_BOOKKEEPING) else UNKNOWN
        return None

    def _mark(self, prompt: list[Part]) -> str | None:
        if self._source.number not in self._marks:
            return "repeated"
        self._out.lane, self._replying, text = self._marks[self._source.number], False, text_of(prompt)
        unclaimed, self._unclaimed = [draft for draft in self._unclaimed if not draft.done], []
        draft = next((draft for draft in reversed(unclaimed) if _carries(draft.parts, text)), None)
        if draft is None:
            if not text.strip() and not _pictures(prompt):
                return "empty"
            draft = self._itemless = self._out.context([])
        self._claim(draft, prompt)
        return None

    def _tokens(self, info: Object) -> str | None:
        """A count comes before its reply in some versions and after it in others, and is often said again."""
        total = usage_of(info.get("total_token_usage"))
        if total is None:
            usage = usage_of(info) if "input_tokens" in info else None
        elif total == self._total:
            return "repeated"
        else:
            usage, self._total = usage_of(info.get("last_token_usage")) or beyond(total, self._total), total
        if self._has_records or (self._inherits and self._reply is None):
            return "repeated"
        if usage is None or not usage.total_tokens:
            return "empty"
        alias = total and (self._turn, total.total_tokens)
        if (reply := self._uncounted_reply()) is not None:
            reply.usage, reply.alias = usage, alias
        else:
            self._flush_count()
            self._unplaced = usage, alias
        return None

    def _usage_record(self, record: Object) -> str | None:
        """Each response has one, straight after its items. A compaction's has no items, and may be in no count."""
        usage, response = usage_of(record.get("usage")), string(record.get("response_id"))
        if usage is None or response in self._responses:
            return "repeated" if usage else "empty"
        is_first, self._has_records = not self._has_records, True
        self._responses |= {response} - {""}
        if is_first and self._replying and self._reply is not None and self._reply.usage == usage:
            return "repeated"
        reply = self._uncounted_reply() or self._out.reply([], model=self._model)
        if model := string(record.get("model")):
            reply.fields["model"] = model
        reply.usage, reply.alias = usage, (self._turn, response) if response else None
        self._replying = False
        return None

    def _uncounted_reply(self) -> Draft | None:
        reply = self._reply
        return reply if reply is not None and reply.usage is None and not reply.done else None

    def _flush_count(self) -> None:
        if self._unplaced is not None:
            usage, alias = self._unplaced
            self._out.reply([], usage, model=self._model).alias, self._unplaced = alias, None


def _carries(parts: list[Part], prompt: str) -> bool:
    """Whether an item is this prompt, perhaps with a wrapper or with tags round its pictures."""
    prompt = prompt.strip()
    return text_of(parts).rstrip().endswith(prompt) or any(text_of([part]).strip() == prompt for part in parts)


def _pictures(parts: list[Part]) -> list[Part]:
    return [part for part in parts if isinstance(part, Image)]


def _result(item: Object) -> tuple[list[Part], float | None]:
    """The output's envelope says how long the call took, and its exit code stands for a failure, which has no flag."""
    output = item.get("output")
    fields = mapping(output)
    parts = parts_of(fields.get("content", output))
    text = text_of(parts[:1])
    head, tail = text[:300].partition("Output:")[0], text[-200:]
    code = _EXIT_CODE.search(head) or _JSON_EXIT_CODE.search(tail)
    seconds = _SECONDS.search(head) or _JSON_SECONDS.search(tail)
    failed = fields.get("success") is False or bool(int(code[1]) if code else _NOT_RUN.match(text))
    return tool_result(item.get("call_id"), parts, is_error=failed), float(seconds[1]) if seconds else None


def _is_old_header(record: Object) -> bool:
    return "type" not in record and {"id", "timestamp", "instructions"} <= record.keys()


def _recognises(record: Object) -> bool:
    wrapped = record.get("type") in _WRAPPERS and isinstance(record.get("payload"), dict)
    return wrapped or _is_old_header(record) or record.get("record_type") == "state"


FORMAT = Format("Codex", _recognises, one_session("codex", _Reader))
