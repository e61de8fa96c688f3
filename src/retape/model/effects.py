"""How effects are written as events.

An effect's events share a correlation id, and all but the start are `caused_by` the start. A type is
`family:step`. The family says what was called, and the step what happened:

    start (request, call, spawn, ...)    the program asked; compared on replay
    send, cancel                         the program wrote, or gave up waiting; compared on replay
    open, chunk                          part of the answer
    end (response, result, exit, ...)    the rest of the answer
    error, cancelled                     the program was given an exception
    closed                               the program dropped the effect before its end
"""

from typing import Any, NamedTuple

from retape.model.event import Category, Event
from retape.model.frozen import Payload


class Family(NamedTuple):
    name: str
    category: Category
    start: str
    end: str


LLM = Family("llm", "llm", "request", "response")
HTTP = Family("http", "system", "request", "response")
WEBSOCKET = Family("websocket", "system", "connect", "end")
TOOL = Family("tool", "tool", "call", "result")
PROCESS = Family("process", "system", "spawn", "exit")
SIGNAL = Family("signal", "system", "call", "result")
FILE = Family("file", "file", "call", "result")
INPUT = Family("user", "user", "read", "line")

# The names of the families in which the program asks, and gets one answer.
CALLS = (LLM.name, HTTP.name, TOOL.name, PROCESS.name)

PREFIX = "effect-"
# In the names of the lanes of threads that were running before a block began.
OLDER_THREAD = "older thread"
OUTGOING = ("send", "cancel")
PARTIAL = ("open", "chunk")

# What the engine keeps so that a run can be repeated. None of it is the program's behaviour.
READINGS = "system:readings"
ENVIRONMENT = "system:environment"
OUTPUT = "system:output"
FILE_HASH = "system:file"
HELD = "system:held"
LEFT = "system:left"
ENDINGS = "system:endings"
TAKEN = "system:taken"
TURN = "system:turn"
ENTRY = "system:entry"
BOOKKEEPING = frozenset({READINGS, ENVIRONMENT, OUTPUT, FILE_HASH, HELD, LEFT, ENDINGS, TAKEN, TURN, ENTRY})

# Fields that describe a call for its reader. Two calls that differ only in these are the same call.
NOT_COMPARED = frozenset({"headers", "location", "model", "dialect", "background", "more"})


def is_effect(event: Event) -> bool:
    return event.correlation_id is not None and event.correlation_id.startswith(PREFIX)


def is_start(event: Event) -> bool:
    return event.caused_by is None and is_effect(event)


def family_of(event: Event) -> str:
    return event.type.partition(":")[0]


def step_of(event: Event) -> str:
    return event.type.partition(":")[2]


def compared(payload: Payload) -> Payload:
    return {key: value for key, value in payload.items() if key not in NOT_COMPARED}


def title(payload: Payload) -> str:
    """A few words that tell a call from its neighbours."""
    if "url" in payload:
        return f"{payload.get('method', '')} {payload['url']}"
    command: Any = payload.get("command")
    if command is not None:
        return command if isinstance(command, str) else " ".join(map(str, command))
    return " ".join(str(payload[key]) for key in ("name", "path") if key in payload)
