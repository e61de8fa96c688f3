"""Builds the answer that a fork gives in place of a recorded one, from the JSON that the user supplied."""

import builtins
from typing import Any

import msgspec

from retape.engine.core.session_index import RecordedEffect, channel_of
from retape.model import effects, values
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.frozen import Payload, encode, from_bytes

Steps = list[tuple[str, Payload]]


_WORDS = {"$raise": ("message",), "$status": ("body",), "$value": ()}


def replaced(recorded: RecordedEffect, result: Any, at: int | None = None) -> RecordedEffect:
    """`at` is the event that the user named. If that is a chunk, an exception comes after the chunks before it."""
    family = recorded.start.type.partition(":")[0]
    word = _word_in(result, family)
    if word == "$value":
        result = result[word]
    if word == "$raise":
        steps = _raising(recorded, _error(result), at)
    elif family in ("llm", "http"):
        steps = response(result.get("body", {}), result[word]) if word == "$status" else response(result, 200)
    elif family == "process":
        steps = _process(recorded, result)
    else:
        end = "line" if family == "user" else "result"
        streamed = isinstance(result, list) and any(effects.step_of(event) == "chunk" for event in recorded.events)
        steps = [("chunk", {"value": values.dump(item)[0]}) for item in result] if streamed else []
        steps.append((end, {"value": None if streamed else values.dump(result)[0]}))
    return answered(recorded, steps)


def answered(recorded: RecordedEffect, steps: Steps) -> RecordedEffect:
    """The same call, with these steps for its answer."""
    new, family = RecordedEffect(recorded.start), effects.family_of(recorded.start)
    for seq, (step, payload) in enumerate(steps, recorded.start.seq + 1):
        changes = {"seq": seq, "type": f"{family}:{step}", "caused_by": recorded.start.seq, "payload": payload}
        new.add(msgspec.structs.replace(recorded.start, **changes))
    return new


def _word_in(result: Any, family: str) -> str | None:
    word = next((key for key in result if str(key).startswith("$")), None) if isinstance(result, dict) else None
    if word is None:
        return None
    if word not in _WORDS:
        remedy = 'To give it as data, write {"$value": …}.'
        raise InvalidInput(f"a result knows $raise, $status and $value, and not {word[:80]!r}. {remedy}")
    if word == "$status" and family not in ("llm", "http"):
        raise InvalidInput(f"$status is for an HTTP call, and this is a {family} call")
    if others := [key for key in result if key not in (word, *_WORDS[word])]:
        raise InvalidInput(f"{word} goes with {''.join(_WORDS[word]) or 'nothing'}, and not with {others[0]!r}")
    return str(word)


def _raising(recorded: RecordedEffect, error: Any, at: int | None) -> Steps:
    chunk = next((event for event in recorded.events if event.seq == at and effects.step_of(event) == "chunk"), None)
    if chunk is None:
        return [("error", {"error": error})]
    steps = [_step(recorded, event) for event in recorded.events if event.seq < chunk.seq]
    if not (channel := channel_of(chunk)):
        return [*steps, ("error", {"error": error})]
    # A process goes on after one of its pipes has failed.
    rest = [_step(recorded, event) for event in recorded.events if event.seq >= chunk.seq]
    return [*steps, ("error", {"error": error, "channel": channel}), *rest]


def _step(recorded: RecordedEffect, event: Event) -> tuple[str, Payload]:
    step = effects.step_of(event)
    if step in effects.OUTGOING or not event.payload.keys() & {"text", "base64"}:
        return step, event.payload
    return step, recorded.payload(event) | (from_bytes(recorded.data(event)) if step == "chunk" else {})


def _error(result: dict[str, Any]) -> Any:
    name, message = str(result["$raise"]), str(result.get("message", ""))
    if ":" in name:
        return {"$": "error", "class": name, "bases": [], "args": [message], "message": message}
    cls = getattr(builtins, name, None)
    if not (isinstance(cls, type) and issubclass(cls, BaseException)):
        raise InvalidInput(f"$raise takes a built-in exception, such as TimeoutError, or MODULE:CLASS, not {name!r}")
    return {"$": "error", "class": f"builtins:{name}", "bases": [], "args": [message], "message": message}


def response(result: Any, status: Any) -> Steps:
    if type(status) is not int or not 100 <= status <= 599:
        raise InvalidInput(f"$status takes a number from 100 to 599, not {status!r}")
    text = result if isinstance(result, str) else encode(result).decode()
    kind = "application/json"
    if isinstance(result, str):
        kind = "text/event-stream" if text.startswith(("data:", "event:")) else "text/plain; charset=utf-8"
    head = {"status": status, "reason": "", "version": "HTTP/1.1", "headers": [["content-type", kind]]}
    return [("open", head), ("chunk", {"text": text}), ("response", {})]


def _process(recorded: RecordedEffect, result: Any) -> Steps:
    fields = {"stdout": str, "stderr": str, "returncode": int}
    if not isinstance(result, dict) or any(type(value) is not fields.get(key) for key, value in result.items()):
        raise InvalidInput('the result of a process is like {"stdout": "…", "stderr": "…", "returncode": 1}')
    code = result.get("returncode", 0)
    steps = [
        (step, e.payload)
        for e in recorded.events
        if (step := effects.step_of(e)) in ("open", "send") or channel_of(e) == "stdin"
    ]
    for channel in ("stdout", "stderr"):
        if result.get(channel):
            steps.append(("chunk", {"channel": channel, "text": result[channel]}))
        steps.append(("chunk", {"channel": channel, "text": ""}))
    return [*steps, ("exit", {"channel": "exit", "returncode": code})]
