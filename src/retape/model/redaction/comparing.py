"""Whether a replay sends the same as the recording did, where redaction has hidden a value on one side or both.

A credential may be replaced by another, or by none. Nothing else may: not by plain data, not by another of the secrets
that the program was given, and not if the value may be data itself, as under the name `key`.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from retape.model import effects
from retape.model.event import Event
from retape.model.patterns import deferred
from retape.model.redaction import judging, shapes
from retape.model.redaction.placeholders import PLACEHOLDER, Secrets, spellings
from retape.model.redaction.texts import names_in, texts

_FOLLOWING = deferred(r"\S{0,12}\s?")
_NOT_CREDENTIALS = {"pattern", *(label for _, label, _ in shapes.PERSONAL)}


def _unnumbered(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


class SecretComparer:
    """`events` are the replayed session's. If its calls come `in_order`, so do the numbers in placeholders."""

    def __init__(
        self, secrets: Secrets, events: Sequence[Event], environ: Mapping[str, str], *, in_order: bool
    ) -> None:
        self._secrets = secrets
        self._events = events
        self._environ = environ
        self._in_order = in_order
        self._checks = dict(secrets.checks)
        secrets.reserved = lambda: self._given

    @cached_property
    def _found(self) -> list[tuple[str, str]]:
        """Each name that is used outside a request, with the type of its event."""
        others = (one for one in self._events if not effects.is_start(one) and effects.step_of(one) != "send")
        return [(event.type, name) for event, text in texts(others) for name in names_in(text)]

    @cached_property
    def _given(self) -> set[str]:
        """The names in the placeholders that the program gets, in answers and in variables."""
        return {name for type, name in self._found if type not in (effects.OUTPUT, effects.LEFT)}

    @cached_property
    def _renumbered(self) -> set[str]:
        """A replay meets only the values in requests, so it may count those of these names differently."""
        return {_unnumbered(name) for _, name in self._found}

    @cached_property
    def _variables(self) -> dict[str, str]:
        """Each secret variable that the recording read, and the name in its placeholder."""
        read = (event.payload for event in self._events if event.type == effects.ENVIRONMENT)
        return {one["name"]: found[1] for one in read if (found := PLACEHOLDER.fullmatch(one["value"]))}

    def _is_from_an_answer(self, name: str) -> bool:
        return name in self._given and name not in self._variables.values()

    def may_be_left_out(self, name: str) -> bool:
        """A run with no key leaves its field out."""
        return not (name in self._checks or self._is_from_an_answer(name) or _unnumbered(name) in _NOT_CREDENTIALS)

    def same(self, expected: str, observed: str) -> bool:
        at = now = 0
        old, new = PLACEHOLDER.search(expected), PLACEHOLDER.search(observed)
        while old or new:
            length = min(found.start() - start for found, start in ((old, at), (new, now)) if found)
            if expected[at : at + length] != observed[now : now + length]:
                return False
            at, now = at + length, now + length
            if old and old.start() == at:
                word = old[0] if observed.startswith(old[0], now) else _word_at(observed, now, old)
                if word is None or not self._may_replace(old[1], word):
                    return False
                at, now = old.end(), now + len(word)
            elif new:
                own = spellings(self._secrets.values[new[1]]) if new[1] in self._secrets.values else []
                word = next((form for form in own if expected.startswith(form, at)), None)
                if word is None and not self._may_have_been(new[1], word := _word_at(expected, at, new)):
                    return False
                at, now = at + len(word or ""), new.end()
            old = PLACEHOLDER.search(expected, at) if old and old.start() < at else old
            new = PLACEHOLDER.search(observed, now) if new and new.start() < now else new
        return expected[at:] == observed[now:]

    def _may_replace(self, name: str, word: str) -> bool:
        """Whether this word may stand where the recording has a placeholder."""
        if found := PLACEHOLDER.fullmatch(word):
            return found[1] == name or self._is_same_secret(name, found[1])
        if inside := PLACEHOLDER.findall(word):
            # A streamed answer has cut the secret, and only its first part was recognised there.
            return name not in inside and all(map(self._is_from_an_answer, inside))
        if word in self._secrets.variables.values() or word == self._environ.get(name):
            return not self._is_from_an_answer(name) or judging.is_distinctive(word)
        if name in self._checks:
            return self._secrets.check(word) == self._checks[name]
        if judging.is_stand_in(word) and self.may_be_left_out(name):
            return True
        # The recording knew this value from somewhere that a replay does not see.
        return judging.is_distinctive(word) and not judging.is_path(word) and _unnumbered(name) not in _NOT_CREDENTIALS

    def _is_same_secret(self, old: str, new: str) -> bool:
        value, variables = self._secrets.values.get(new), self._secrets.variables
        holders = [name for name in variables if variables[name] == value]
        if any(self._variables.get(name, name) == old for name in holders):
            return True
        if old in self._given and new in self._given:
            return False
        if old in self._checks or new in self._checks:
            return bool(holders) or (old not in self._checks and (old in self._given or new not in self._given))
        label = _unnumbered(old)
        return not self._in_order or label != _unnumbered(new) or label in self._renumbered

    def _may_have_been(self, name: str, word: str | None) -> bool:
        """Whether the recording may have had this word, in clear, for what is a placeholder now."""
        if word is None or PLACEHOLDER.search(word) or self._is_from_an_answer(name):
            return False
        was_plain = name in self._variables.values() and not judging.is_distinctive(word)
        return was_plain or judging.is_stand_in(word)


def _word_at(text: str, at: int, other: re.Match[str]) -> str | None:
    """The word that stands here, going by what follows the placeholder in the other text."""
    own = PLACEHOLDER.match(text, at)
    start = own.end() if own else at
    following = other.string[other.end() : shapes.end_of(_FOLLOWING, other.string, other.end())]
    end = len(text) if other.end() == len(other.string) else text.find(following.partition("__red")[0], start)
    word = text[at:end]
    return word if end >= 0 and not re.search(r"\s", word) else None
