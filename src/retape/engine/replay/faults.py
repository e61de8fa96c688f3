"""The faults that a recorded call could have met, each as the answer that the program gets in its place."""

from collections.abc import Iterator

from retape.engine.core.session_index import RecordedEffect, SessionIndex
from retape.engine.replay.replacing import Steps, answered, response
from retape.engine.runtime.answers import BROKEN
from retape.model import effects, values
from retape.model.errors import InvalidInput
from retape.model.frozen import Payload, from_bytes
from retape.model.hashes import payload_digest
from retape.model.trials import FAULTS

_STREAMS = ("event-stream", "eventstream", "ndjson", "jsonl")
_MESSAGES = {429: "Rate limit reached. Please try again in 1s.", 500: "The server had an error. Please try again."}
_REASONS = {429: "Too Many Requests", 500: "Internal Server Error"}


def _went_wrong(recorded: RecordedEffect) -> bool:
    if not recorded.events or any(effects.step_of(event) in ("error", "cancel") for event in recorded.events):
        return True
    status = recorded.events[0].payload.get("status", 200)
    return bool(status in (408, 429) or status >= 500)


def kinds_for(recorded: RecordedEffect) -> tuple[str, ...]:
    family = effects.family_of(recorded.start)
    if recorded.background or family not in effects.CALLS:
        return ()
    if family in (effects.TOOL.name, effects.PROCESS.name):
        return ("raise",)
    is_stream = any(kind in recorded.content_type for kind in _STREAMS)
    return ("429", "500", "timeout", "drop", *["cut"] * (is_stream and bool(_body(recorded))))


def places(index: SessionIndex) -> Iterator[tuple[str, RecordedEffect]]:
    """Each fault that is worth trying, with its call.

    A call that failed when it was recorded gets none, and nor does its retry. One more failure there could use up the
    attempts of any program.
    """
    failed: set[bytes] = set()
    for recorded in index.by_start.values():
        request = payload_digest(effects.compared(recorded.start.payload))
        if _went_wrong(recorded):
            failed.add(request)
        elif request in failed:
            failed.remove(request)
        else:
            yield from ((kind, recorded) for kind in kinds_for(recorded))


def target(index: SessionIndex, kind: str, seq: int) -> RecordedEffect:
    """The call that event `seq` belongs to. Raises InvalidInput if it cannot meet this fault."""
    recorded = index.effect_of(index.events[seq]) if 0 <= seq < len(index.events) else None
    if recorded is not None and kind in kinds_for(recorded):
        return recorded
    what = (
        f"event {seq} ({index.events[seq].type})" if 0 <= seq < len(index.events) else f"there is no event {seq}, so it"
    )
    fitting = [str(start) for start, one in index.by_start.items() if kind in kinds_for(one)]
    listed = ", ".join(fitting[:12]) + ", …" * (len(fitting) > 12)
    choices = f"The calls that can start at {listed}" if fitting else "No call of this session can"
    raise InvalidInput(f"{what} cannot meet {FAULTS[kind]} ({kind}). {choices}.")


def faulted(recorded: RecordedEffect, kind: str) -> RecordedEffect:
    if kind == "raise":
        return answered(recorded, _failure(recorded))
    if kind.isdigit():
        return answered(recorded, _refusal(str(recorded.start.payload.get("dialect")), int(kind)))
    given: Steps = [("open", recorded.payload(recorded.events[0])), ("chunk", _half(recorded))] if kind == "cut" else []
    return answered(recorded, [*given, (BROKEN, {"how": kind})])


def _body(recorded: RecordedEffect) -> bytes:
    return b"".join(recorded.data(event) for event in recorded.events if effects.step_of(event) == "chunk")


def _half(recorded: RecordedEffect) -> Payload:
    body = _body(recorded)
    return from_bytes(body[: max(len(body) // 2, 1)])


def _failure(recorded: RecordedEffect) -> Steps:
    if effects.family_of(recorded.start) == effects.TOOL.name:
        # A policy that retries only some errors, as LangGraph's does, takes this one to be passing.
        error = ConnectionError(f"{recorded.start.payload.get('name')} failed (a fault injected by retape)")
        # What a decorator returns in place of a coroutine fails only when it is awaited.
        opening = [("open", event.payload) for event in recorded.events[:1] if effects.step_of(event) == "open"]
        return [*opening, ("error", {"error": values.dump(error, deep_errors=False)[0]})]
    return [
        ("open", {"pid": recorded.events[0].payload.get("pid", 2**22 + 1) if recorded.events else 2**22 + 1}),
        ("chunk", {"channel": "stdout", "text": "", "eof": True}),
        ("chunk", {"channel": "stderr", "text": "failed (a fault injected by retape)\n", "eof": True}),
        ("exit", {"channel": "exit", "returncode": 1}),
    ]


def _refusal(dialect: str, status: int) -> Steps:
    """An error as the call's provider words it."""
    limited, message = status == 429, _MESSAGES[status]
    headers = {"retry-after": "1"} if limited else {}
    body: Payload
    if dialect.startswith("anthropic"):
        body = {"type": "error", "error": {"type": "rate_limit_error" if limited else "api_error", "message": message}}
    elif dialect.startswith("gemini"):
        body = {
            "error": {"code": status, "message": message, "status": "RESOURCE_EXHAUSTED" if limited else "INTERNAL"}
        }
    elif dialect.startswith("bedrock"):
        body = {"message": message}
        headers = {"x-amzn-errortype": "ThrottlingException" if limited else "InternalServerException"}
    elif dialect.startswith(("openai", "embeddings")):
        kind, code = ("requests", "rate_limit_exceeded") if limited else ("server_error", None)
        body = {"error": {"message": message, "type": kind, "param": None, "code": code}}
    else:
        body = {"error": message}
    (_, head), *rest = response(body, status)
    return [
        ("open", head | {"reason": _REASONS[status], "headers": [*head["headers"], *map(list, headers.items())]}),
        *rest,
    ]
