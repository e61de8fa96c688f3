"""Changes to model requests, as `fork --set PATH=VALUE` gives them.

A change is made as the request leaves the program, so a session holds what was really sent. Its manifest holds the
changes, and its replay makes them again. A request that lacks the path is left alone.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from retape.model.compare import ABSENT
from retape.model.errors import InvalidInput
from retape.model.excerpt import one_line
from retape.model.frozen import Payload, freeze, printable
from retape.wire.dialects import Dialect
from retape.wire.dialects.loose import mapping

MODEL = "body.model"

_KEY = r"[^\s.\[\]*=]+"
_PATH = re.compile(rf"body\.{_KEY}(?:\.{_KEY}|\[(?:-?\d{{1,9}}|\*)\]){{0,50}}")
_STEP = re.compile(rf"\.({_KEY})|\[(.+?)\]")
_ALL = slice(None)
# Many servers ignore a field that they do not know, so a slip would be paid for. Only these are added without a `+`.
_OPTIONAL = frozenset(
    """cache_control frequency_penalty generationConfig inferenceConfig instructions logit_bias max_completion_tokens
    max_output_tokens max_tokens metadata n options output_config parallel_tool_calls presence_penalty prompt_cache_key
    reasoning reasoning_effort response_format seed service_tier stop stop_sequences store stream_options system
    systemInstruction temperature text thinking tool_choice top_k top_p truncation user verbosity""".split()  # noqa: SIM905
)


class Change(NamedTuple):
    path: str
    # Its keys and indexes, after `body`.
    steps: tuple[str | int | slice, ...]
    # What was typed, and that as JSON if it is JSON.
    text: str
    value: Any
    # Whether it adds the keys that a request lacks.
    adds: bool

    def in_place_of(self, old: Any) -> Any:
        """A text stays a text, even if the new one looks like a number."""
        return self.text if isinstance(old, str) and isinstance(self.value, int | float) else self.value


def parse(given: str) -> Change:
    typed, equals, text = given.partition("=")
    path = typed.strip().removeprefix("+")
    path = MODEL if path == "model" else path
    if not equals or not _PATH.fullmatch(path) or printable(given) != given:
        example = "body.model=small or 'body.messages[0].content=Be brief.'"
        raise InvalidInput(f"--set takes PATH=VALUE in a model request's body, such as {example}, not {given[:200]!r}")
    steps = [key or (_ALL if index == "*" else int(index)) for key, index in _STEP.findall(path.removeprefix("body"))]
    value: Any = text
    with suppress(msgspec.DecodeError, RecursionError):
        value = freeze(msgspec.json.decode(text), "the value of --set")
    change = Change(path, tuple(steps), text, value, typed.strip().startswith("+") or steps[0] in _OPTIONAL)
    if path == MODEL and not (isinstance(name := change.in_place_of(""), str) and name.strip()):
        raise InvalidInput(f"--set {MODEL} takes the name of a model, not {text!r}")
    return change


def _changed(old: Any, steps: Sequence[str | int | slice], change: Change, met: list[Any]) -> Any:
    """A changed copy, or the same object. `met` gets each value that the path leads to."""
    if not steps:
        met.append(old)
        new = change.in_place_of(old)
        return old if new == old and isinstance(new, bool) == isinstance(old, bool) else new
    key, rest = steps[0], steps[1:]
    if isinstance(key, str):
        fields = {} if change.adds and old in (ABSENT, None) else old
        if not isinstance(fields, dict) or not (change.adds or key in fields):
            return old
        new = _changed(was := fields.get(key, ABSENT), rest, change, met)
        return old if new is was else {**fields, key: new}
    if not isinstance(old, list):
        return old
    places = range(len(old))
    chosen = places if isinstance(key, slice) else [places[key]] if -len(old) <= key < len(old) else []
    items = [_changed(item, rest, change, met) if at in chosen else item for at, item in enumerate(old)]
    return old if all(a is b for a, b in zip(old, items, strict=True)) else items


def is_changeable(dialect_name: object) -> bool:
    """Another model's embeddings would fit nothing that the program has stored."""
    return dialect_name not in (None, "embeddings")


def with_model(url: str, old: str, new: str) -> str:
    """Gemini, Vertex, Bedrock and Azure name the model in the path."""
    spellings = "|".join(re.escape(quote(old, safe=safe)) for safe in ("", ":@/"))
    named = rf"(/(?:models?|deployments)/)(?:{spellings})(?=[/:])"
    return re.sub(named, lambda found: found[1] + quote(new, safe="@"), url, count=1)


def apply(change: Change, dialect: Dialect, url: str, body: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The URL and the parsed body to send. A body that is not altered is the same object."""
    if change.path == MODEL and (old := dialect.model(url, {})):
        url = with_model(url, old, change.in_place_of(old))
    return url, _changed(body, change.steps, change, [])


def check(changes: Iterable[Change], requests: Iterable[Payload]) -> None:
    """Raise InvalidInput unless each change fits one of these recorded calls."""
    left, fields = list(changes), set[str]()
    for request in requests if left else ():
        if not is_changeable(request.get("dialect")) or not (body := mapping(request.get("body"))):
            continue
        if "x-amz-date" in mapping(request.get("headers")) and not fields:
            raise InvalidInput("--set cannot change a request that AWS keys have signed. Edit the code and fork that.")
        fields.update(body)
        left = [change for change in left if not _fits(change, body)]
        if not left:
            return
    for change in left:
        if not fields:
            raise InvalidInput("--set changes requests to a model, and none is recorded")
        close = get_close_matches(str(change.steps[0]), sorted({*fields, *_OPTIONAL}), 1)
        hint = f"Did you mean body.{close[0]}?" if close and close[0] != change.steps[0] else ""
        hint = hint or f"They have: {', '.join(sorted(fields))}."
        add = f" To add a field, write --set +{change.path}=…" * (not change.adds)
        raise InvalidInput(one_line(f"no recorded model request has {change.path}. {hint}{add}", 1000))


def _fits(change: Change, body: dict[str, Any]) -> bool:
    met: list[Any] = []
    _changed(body, change.steps, change, met)
    if change.value is change.text:
        is_broken = change.text.lstrip().startswith(("{", "["))
        for old in met:
            if isinstance(old, int | float) or (is_broken and not isinstance(old, str)):
                raise InvalidInput(f"{change.path} takes JSON, which {change.text[:200]!r} is not")
    return bool(met) or change.path == MODEL
