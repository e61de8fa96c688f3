"""Where two payloads differ, leaving out what does not count.

These never count: the order of keys, `1` against `1.0` in a request's body, what `masks` hides, and the value of a
redacted secret. Users name further paths.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from retape.model.errors import InvalidInput
from retape.model.frozen import FrozenDict, digest, step
from retape.model.masks import Masks
from retape.model.redaction import PLACEHOLDER
from retape.model.redaction.comparing import SecretComparer


class _Absent:
    def __repr__(self) -> str:
        return "(absent)"


ABSENT = _Absent()


class Difference(NamedTuple):
    path: str
    expected: Any
    observed: Any


class AnySecret:
    """A placeholder stands for any one word, or for none. A replay that knows more uses a `SecretComparer`."""

    def same(self, expected: str, observed: str) -> bool:
        return _fills(expected, observed) or _fills(observed, expected)

    def may_be_left_out(self, name: str) -> bool:
        return True


class Comparer:
    """`paths` maps roles to folders, once for each run. In `ignore`, `*` is any key or index and `**` any depth."""

    def __init__(
        self,
        paths: Iterable[Mapping[str, str]] = (),
        ignore: Iterable[str] = (),
        is_temporary: Callable[[str], bool] | None = None,
    ) -> None:
        self._masks = Masks(paths, is_temporary)
        self.neutral = self._masks.neutral
        # Is given each difference in a port or a temporary name that a person chose, and says whether it counts.
        self.counts: Callable[[Difference], bool] = lambda difference: False
        patterns = "|".join(map(_pattern, ignore))
        self._ignored = re.compile(patterns) if patterns else None
        self.secrets: AnySecret | SecretComparer = AnySecret()
        self._alike: set[tuple[str, bytes, bytes]] = set()

    def same(self, expected: Any, observed: Any) -> bool:
        return next(self.differences(expected, observed), None) is None

    def ignores(self, path: str) -> bool:
        return bool(self._ignored and self._ignored.fullmatch(path))

    def differences(self, expected: Any, observed: Any, path: str = "") -> Iterator[Difference]:
        if expected is observed or self.ignores(path):
            return
        if isinstance(expected, dict) and isinstance(observed, dict):
            yield from self._in_dicts(expected, observed, path)
        elif isinstance(expected, list) and isinstance(observed, list):
            if digest(expected) != digest(observed):
                for index in range(max(len(expected), len(observed))):
                    old = expected[index] if index < len(expected) else ABSENT
                    new = observed[index] if index < len(observed) else ABSENT
                    yield from self.differences(old, new, step(path, index))
        elif not self._same_leaf(expected, observed, path) and not self._holds_nothing(expected, observed, path):
            yield Difference(path, expected, observed)

    def _holds_nothing(self, expected: Any, observed: Any, path: str) -> bool:
        """Whether one side is absent and the other has only fields that do not count, as a query with just a key."""
        return any(
            one is ABSENT and isinstance(other, dict) and other and not any(self.differences(other, {}, path))
            for one, other in ((expected, observed), (observed, expected))
        )

    def _in_dicts(self, expected: dict[str, Any], observed: dict[str, Any], path: str) -> Iterator[Difference]:
        # A conversation's messages come back in every request, and are worth comparing only once.
        pair = None
        if path.endswith("]") and type(expected) is type(observed) is FrozenDict:
            pair = (path, digest(expected), digest(observed))
            if pair[1] == pair[2] or pair in self._alike:
                return
        if path.startswith("bound") and expected.keys() != observed.keys():
            observed = self._renamed(expected, observed)
        for key in {**expected, **observed}:
            for found in self.differences(expected.get(key, ABSENT), observed.get(key, ABSENT), step(path, key)):
                pair = None
                yield found
        if pair:
            self._alike.add(pair)

    def _renamed(self, expected: dict[str, Any], observed: dict[str, Any]) -> dict[str, Any]:
        """A variable or attribute that a tool is bound to may be renamed, so each new name gets the old one back."""
        gone, result = [key for key in expected if key not in observed], {}
        for key, value in observed.items():
            old = key if key in expected else next((old for old in gone if self.same(expected[old], value)), key)
            gone = [other for other in gone if other != old]
            result[old] = value
        return result

    def _same_leaf(self, expected: Any, observed: Any, path: str) -> bool:
        if isinstance(expected, str) and isinstance(observed, str):
            return expected == observed or self._same_text(expected, observed, path)
        if type(expected) is type(observed):
            return bool(expected == observed)
        if {type(expected), type(observed)} == {int, float}:
            return path.startswith("body") and bool(expected == observed)
        # A run with no key leaves the field out.
        return any(
            self.secrets.may_be_left_out(found[1])
            for one, other in ((expected, observed), (observed, expected))
            if isinstance(one, str) and other in (ABSENT, None) and (found := PLACEHOLDER.fullmatch(one))
        )

    def _same_text(self, expected: str, observed: str, path: str) -> bool:
        old, new = self._masks.pair(expected, observed)
        if not (old == new or self.secrets.same(old, new)):
            return False
        chosen = self._masks.chosen(expected, observed, is_address=path == "url")
        return not (chosen and self.counts(Difference(path, expected, observed)))


def _fills(template: str, text: str) -> bool:
    """Whether text is the template with one word, or none, in place of each placeholder."""
    first, *rest = PLACEHOLDER.split(template)[::2]
    if not rest or not text.startswith(first):
        return False
    at = len(first)
    for number, literal in enumerate(rest, 1):
        found = len(text) - len(literal) if number == len(rest) else text.find(literal, at)
        if found < at or not text.startswith(literal, found) or len(text[at:found].split(None, 1)) > 1:
            return False
        at = found + len(literal)
    return True


def check_path(path: str) -> str:
    """A path to ignore. One that could match nothing is a slip, and would leave its field compared."""
    if "" in path.split(".") or path.count("[") != path.count("]"):
        raise InvalidInput(f"a path to ignore reads like body.user or body.messages[*].id, not {path!r}")
    return path


def _pattern(path: str) -> str:
    escaped = re.escape(check_path(path).removeprefix("$."))
    return escaped.replace(r"\*\*", ".*").replace(r"\*", r"[^.\[\]]*")
