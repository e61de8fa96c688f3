"""Compares the calls of a program behind the proxy, whose clock and random numbers no session holds.

An id or a time in what the model reads still counts, since it may be the user's data. Left out are only the random ids
that label a model call, and the few lines, listed here, in which coding agents write down their own run.
The replay names each path at which it left out a difference.
"""

from collections.abc import Iterator
from typing import Any

from retape.model.compare import Comparer, Difference
from retape.model.patterns import deferred
from retape.wire import dialects

_RANDOM_ID = deferred(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{64}\b")
# Fields of a model call that the model never reads.
_LABELS = ("metadata", "prompt_cache_key", "safety_identifier", "user")
_INDEX = deferred(r"\[\d+\]")
_ITEM_ID = deferred(r"body\.input\[\d+\]\.id")
# Codex's notes on a turn. They hold times, and facts that it adds only if it has found them out in time.
_NOTES = deferred(
    r"headers\W+x-codex-turn-metadata\W*|body\.(?:client_metadata|input\[\d+\]\.internal_chat_message_metadata\w*)"
)
# In each, the words that stay are followed by what changes.
_OWN_LINES = deferred(
    r"(<current_date>|Today's date is |Current date: )\d{4}-\d\d-\d\d"
    r"|(Chunk ID: )[0-9a-f]{6}\b|(Wall time:? )[\d.]+(?= seconds)"
    r'|("chunk_id":")[0-9a-f]{6}\b|("wall_time_seconds":)[\d.e-]+'
    r"|(- OS Version: ).*|(/\.claude/projects/)[\w-]+"
)


class ProxiedComparer(Comparer):
    def differences(self, expected: Any, observed: Any, path: str = "") -> Iterator[Difference]:
        if not path:
            expected, observed = _without_labels(expected), _without_labels(observed)
        elif _NOTES.fullmatch(path):
            return iter(())
        elif isinstance(expected, str) and isinstance(observed, str) and expected != observed:
            change = _without_ids if _ITEM_ID.fullmatch(path) else _without_own_lines
            expected, observed = change(expected), change(observed)
        return super().differences(expected, observed, path)


def left_out(strict: Comparer, expected: Any, observed: Any) -> Iterator[str]:
    """The paths, as `--ignore` takes them, at which two calls differ although a `ProxiedComparer` matched them."""
    for found in strict.differences(expected, observed):
        yield _INDEX.sub("[*]", found.path)


def _without_labels(request: Any) -> Any:
    body = request.get("body") if isinstance(request, dict) else None
    if not isinstance(body, dict) or not dialects.recognise(str(request.get("method")), str(request.get("url")), body):
        return request
    return {**request, "body": {**body, **{name: _without_ids(body[name]) for name in _LABELS if name in body}}}


def _without_ids(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_ids(item) for key, item in value.items()}
    return _RANDOM_ID.sub("<id>", value) if isinstance(value, str) else value


def _without_own_lines(text: str) -> str:
    return _OWN_LINES.sub(lambda found: f"{found[found.lastindex or 0]}*", text)
