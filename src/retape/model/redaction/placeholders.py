"""Placeholders, and the table of which secret each one stands for.

A placeholder holds the name that its secret was met under, and a number from the second value of that name on. Nothing
in it comes from the value. It is safe in a URL, a header or JSON, and survives a second redaction.

Threads share a table without a lock: what they iterate over is replaced and never updated.
"""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from functools import lru_cache
from hashlib import sha256
from itertools import chain, count, islice

from retape.model.frozen import encode
from retape.model.manifest import Hidden, Late

PLACEHOLDER = re.compile(r"__redacted_([A-Za-z0-9]+(?:_[A-Za-z0-9]+)*)__")

# Every text is searched for each spelling that is sought, so only the newest are kept.
_MOST_LEARNED, _MOST_PASSING = 1024, 256


@lru_cache(1024)
def _label(name: str) -> str:
    return "_".join(re.findall("[A-Za-z0-9]+", name)) or "secret"


def placeholder(name: str) -> str:
    return f"__redacted_{_label(name)}__"


def spellings(value: str) -> list[str]:
    """The ways in which a secret is written in URLs and in JSON, and the lines of a long one."""
    if value.isascii() and value.replace("-", "").replace("_", "").isalnum():
        return [value]
    import json
    from urllib.parse import quote, quote_plus

    forms = [value, quote(value, safe=""), quote_plus(value), encode(value).decode()[1:-1], json.dumps(value)[1:-1]]
    return [*forms, value.replace("/", "\\/"), *(line for line in value.splitlines()[:100] if len(line) >= 32)]


class Secrets:
    def __init__(self) -> None:
        # Rises with each value that is sought. What was redacted before then may still hold that value.
        self.learned = 0
        # Whether every value that is sought is ASCII.
        self.are_ascii = True
        # Gives the names that a replayed session has for values that this process has not seen.
        self.reserved: Callable[[], Container[str]] = tuple
        # See `Hidden`.
        self.salt = ""
        self.checks: dict[str, str] = {}
        # The value of each name, and of each secret variable.
        self.values: dict[str, str] = {}
        self.variables: dict[str, str] = {}
        # Each spelling that is searched for, and its value.
        self._learned: dict[str, str] = {}
        self._passing: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._numbers: dict[str, Iterator[int]] = {}
        self._by_check: dict[str, list[str]] = {}

    def __contains__(self, value: str) -> bool:
        return value in self._names

    def copy(self) -> "Secrets":
        made = Secrets()
        vars(made).update({name: dict(part) if type(part) is dict else part for name, part in vars(self).items()})
        made._numbers, made._by_check = {}, {}
        return made

    def carry_on(self, salt: str, hidden: Hidden) -> None:
        """Give a value that the session has a check for the name that it has there."""
        self.salt, self.checks = hidden.salt or salt, dict(hidden.checks)
        for name, check in hidden.checks.items():
            self._by_check.setdefault(check, []).append(name)

    def hidden(self, late: Iterable[Late]) -> Hidden:
        return Hidden(salt=self.salt if self.checks else "", checks=dict(self.checks), late=tuple(late))

    def check(self, value: str) -> str:
        return sha256(f"{self.salt} {value}".encode(errors="replace")).hexdigest()[:4]

    def name(self, value: str, label: str, *, is_variable: bool = False, checked: bool = False) -> str:
        """The name in a value's placeholder. A variable keeps its own, since a fork looks its secret up by that."""
        value, label = self._learned.get(value) or self._passing.get(value, value), _label(label)
        if is_variable:
            self.variables[label] = value
        if value in self._names:
            return self._names[value]
        known = [name for name in self._by_check.get(self.check(value), ()) if name not in self.values] * checked
        name = min(known, key=self.reserved().__contains__) if known else label
        taken = not (known or is_variable)
        while (taken and self._is_taken(name)) or self.values.setdefault(name, value) != value:
            name, taken = f"{label}_{next(self._numbers.setdefault(label, count(2)))}", True
        if checked:
            self.checks[name] = self.check(value)
        return self._names.setdefault(value, name)

    def _is_taken(self, name: str) -> bool:
        return name in self.checks or name in self.variables or name in self.reserved()

    def call(self, value: str, name: str) -> None:
        """Give a value the name that it has elsewhere in a session."""
        self._names[value] = name
        self.values.setdefault(name, value)

    def seek(self, value: str, label: str, *, passing: bool = False, is_new: bool = False) -> None:
        """Search for a value from now on. `passing` ones are forgotten first, and nothing earlier holds a new one."""
        if value in self._learned or (passing and value in self._passing):
            return
        self.name(value, label)
        self.learned += not is_new and value not in self._passing
        self.are_ascii &= value.isascii()
        forms = dict.fromkeys(spellings(value), value)
        if passing:
            self._passing = forms | dict(islice(self._passing.items(), _MOST_PASSING))
        else:
            self._learned = forms | dict(islice(self._learned.items(), _MOST_LEARNED))

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The start, end and value of each secret that is sought."""
        for spelling, value in chain(self._learned.items(), self._passing.items()):
            at = text.find(spelling)
            while at >= 0:
                yield at, at + len(spelling), value
                at = text.find(spelling, at + len(spelling))
