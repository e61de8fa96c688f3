"""Redacts text, bytes, data, headers and command lines, and remembers the secrets that it has met.

A secret is known by its shape, by the name beside it, or by where it came from or was sent. Once known, it is also
removed wherever else it turns up, unless it is so like a plain word that ordinary data would go with it.
"""

import re
from base64 import b64decode
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, Self

import msgspec

from retape.model import store_passwords
from retape.model.errors import InvalidInput
from retape.model.frozen import NUMBERS, FrozenDict, FrozenList, encode, from_bytes, printable
from retape.model.manifest import Redaction
from retape.model.patterns import deferred
from retape.model.redaction import binary, carriers, compressed, judging, managers, shapes
from retape.model.redaction.judging import Place, Takes
from retape.model.redaction.placeholders import PLACEHOLDER, Secrets, placeholder
from retape.model.redaction.shapes import Found
from retape.model.redaction.spans import Span, cut_like, in_bytes, marked, replaced

_SCHEME = deferred(rf"{judging.SCHEME_WORDS} (?=\S+$)")
# The fields in which `model.values` keeps the content of bytes, a string's subclass or a wrapper like `SecretStr`.
_CONTENT = ("text", "value", "items", "state")
_LONGEST_REMEMBERED, _MOST_REMEMBERED = 4096, 512
_UNCHANGED = frozenset({int, float, bool, type(None), FrozenDict, FrozenList})


class Redactor:
    """Redacts by a session's rules, and by the secrets that it has been shown since it was made."""

    # Format 1 kept only the last value of a repeated header, and the whole of every upload.
    joins_headers = digests_uploads = True

    def __init__(self, rules: Redaction) -> None:
        self.enabled = rules.profile != "none"
        self.secrets = Secrets()
        self._fields = {judging.words(name) for name in rules.fields}
        self._stems = (*judging.STEMS, *{name.rpartition("_")[2] for name in self._fields} - {""})
        signs = dict.fromkeys((*self._stems, *shapes.SIGNS, *managers.SIGNS))
        self._signs = [(sign, sign.encode("ascii", "replace").decode()) for sign in signs]
        # The values of secret variables, which may be too plain to search for.
        self._variables: set[str] = set()
        # Recent texts with no sign of a secret. Copies share it, since a server's calls repeat most of their texts.
        self._signless: set[str] = set()
        self._patterns = list(shapes.PERSONAL if rules.profile == "strict" else ())
        for pattern in rules.patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise InvalidInput(f"the redaction pattern {pattern!r} is not a regular expression: {error}") from None
            self._patterns.append(("", "pattern", pattern))

    def copy(self) -> Self:
        """One that knows what this knows now, and then learns by itself."""
        made = object.__new__(type(self))
        vars(made).update(vars(self), secrets=self.secrets.copy(), _variables=set(self._variables))
        return made

    @property
    def is_active(self) -> bool:
        """Whether it has anything to look for. A store's password is redacted even if it is not `enabled`."""
        return self.enabled or bool(store_passwords.known)

    @property
    def learned(self) -> int:
        """Rises with each secret that it learns. What was redacted before then may still hold that secret."""
        return self.secrets.learned

    # Where a value came from

    def learn(self, name: str, value: str) -> None:
        """From now on, redact this value wherever it appears, unless plain words would go with it."""
        value = printable(value).strip()
        if self.enabled and judging.is_distinctive(value) and "__redacted_" not in value:
            self.secrets.seek(value, name)
            # It is a credential after all, so another may take its place.
            self.secrets.checks.pop(self.secrets.name(value, name), None)

    def hide(self, name: str, value: str) -> str:
        """The placeholder for a value that the caller knows to be a secret."""
        return value if PLACEHOLDER.fullmatch(value) else placeholder(self.secrets.name(printable(value).strip(), name))

    def is_secret_variable(self, name: str, value: str) -> bool:
        if name == "PGPASSWORD" and value and store_passwords.known:
            return True
        level = self._takes(name, "variable")
        if not level or not value or (value.isdigit() and len(value) < 8 and "PASS" not in name.upper()):
            return False
        if PLACEHOLDER.fullmatch(value) or judging.words(name) in self._fields:
            return True
        if level is Takes.ANYTHING:
            return value.lower() not in ("true", "false") and not judging.is_path(value)
        # A webhook's or a DSN's URL is a secret as a whole, and so is a key file's content.
        return judging.says_secret(value) or (
            len(value) >= 6 and not (judging.is_plain(value) or judging.is_path(value))
        )

    def variable(self, name: str, value: str) -> str:
        """A variable's value, as a session may hold it."""
        return self.hide(name, value) if self.is_secret_variable(name, value) else self.text(value)

    def learn_environment(self, variables: Mapping[str, str]) -> None:
        if "://" in variables.get("RETAPE_STORE", ""):
            store_passwords.remember(variables["RETAPE_STORE"])
        self._learn_variables(variables)

    def _learn_variables(self, variables: Mapping[str, str]) -> None:
        real = ((name, value) for name, value in variables.items() if "__redacted_" not in value)
        secret = {name: value for name, value in real if self.is_secret_variable(name, value)}
        # A password that is also the user's or the database's name will turn up as that.
        shared = {value for name, value in variables.items() if name.endswith(("USER", "USERNAME", "DB", "DATABASE"))}
        for name, value in secret.items():
            value = printable(value).strip()
            self.secrets.name(value, name, is_variable=True)
            self._variables.add(value)
            if value not in shared:
                self.learn(name, value)
        for name, value in variables.items():
            if name.endswith("_HEADERS") and self.enabled:
                for header, content in re.findall(r"([\w-]+)\s*[=:]\s*([^,\n]+)", printable(value)):
                    self.header(header, shapes.unescaped(content, in_url=True).strip())

    # Values with a name

    def _takes(self, name: str, place: Place) -> Takes:
        if not self.enabled:
            return Takes.NOTHING
        return Takes.ANYTHING if self._fields and judging.words(name) in self._fields else judging.takes(name, place)

    def _is_known(self, value: str) -> bool:
        return value in self._variables

    def _name(self, value: str, label: str) -> str:
        if value in self.secrets or not judging.is_ambiguous(label):
            return self.secrets.name(value, label)
        is_a_key = any(shapes.keys_in(value, value.encode("ascii", "replace").lower()))
        return self.secrets.name(value, label, checked=not is_a_key and judging.words(label) not in self._fields)

    def _hide(self, name: str, value: str, *, is_new: bool = False) -> str:
        if PLACEHOLDER.fullmatch(value):
            return value
        value = printable(value)
        self._note(name, value, is_new=is_new)
        return placeholder(self._name(value, name))

    def _note(self, name: str, value: str, *, is_new: bool = False) -> None:
        """A value met in passing may be an example or a word, so it takes more to be searched for than a variable's."""
        if len(value) < 8 or " " in value or "__redacted_" in value:
            return
        if judging.is_plain(value) and not (len(value) >= 16 and judging.says_secret(value)):
            return
        if self._name(value, name) not in self.secrets.checks or not judging.may_be_an_id(value):
            self.secrets.seek(value, name, passing=True, is_new=is_new)

    def _named(self, name: str, value: str, place: Place, *, answer: bool = False) -> str:
        level = self._takes(name, place)
        if not level:
            return self.text(value)
        scheme = found[0] if (found := _SCHEME.match(value)) else ""
        rest = value[len(scheme) :]
        secret = self._is_known(rest) or judging.is_secret(max(level, Takes.UNUSUAL) if scheme else level, rest)
        if not secret and place in ("parameter", "header") and not judging.is_template(rest):
            # What is sent is hidden more readily than what is received, since the program never sees the difference.
            unusual = len(rest) >= 8 and judging.words(name) != "code" and judging.is_secret(Takes.UNUSUAL, rest)
            secret = not answer and (judging.says_secret(rest) or (unusual and judging.is_ambiguous(name)))
        if secret and not (answer and judging.is_label(value) and judging.words(name) not in self._fields):
            return scheme + self._hide(name, rest)
        return self.text(value)

    def parameter(self, name: str, value: str) -> str:
        """The value of a query or form parameter."""
        return self._named(name, value, "parameter")

    def header(self, name: str, value: str) -> str:
        lower = name.lower()
        if not self.enabled or not value:
            return self.text(value)
        if lower == "set-cookie":
            cookie, semicolon, attributes = value.partition(";")
            return self._cookie(cookie, is_new=True) + semicolon + attributes
        if lower == "cookie":
            return ";".join(map(self._cookie, value.split(";")))
        level, label = self._takes(name, "header"), judging.words(name)
        if level < Takes.ANYTHING:
            return self._named(label, value, "header")
        scheme, _, credential = value.rpartition(" ")
        if PLACEHOLDER.fullmatch(credential):
            return credential
        # A signature is new with each request, and an account's name is hidden only here.
        if " " not in scheme and not label.startswith("openai_"):
            self.learn(label, credential)
        if scheme == "Basic":
            with suppress(ValueError):
                user, _, password = b64decode(credential).decode().partition(":")
                self.learn("password", password if password or not judging.is_random(user) else user)
        return placeholder(self.secrets.name(printable(credential), label))

    def _cookie(self, pair: str, *, is_new: bool = False) -> str:
        name, equals, value = pair.partition("=")
        if not equals:
            return self._hide("cookie", pair) if judging.is_random(pair.strip()) else pair
        secret = judging.is_secret_cookie(name, value) and value.strip('"')
        return f"{name}={self._hide(name, value, is_new=is_new)}" if secret else pair

    def command(self, arguments: Sequence[str]) -> list[str]:
        """A command line, where a secret can be the argument after its flag."""
        words = [*map(printable, arguments)]
        # Read as one line first, since some secrets are known by the words around them.
        line = " ".join(words)
        spans, redacted, at = self.spans(line), [], 0
        for flag, word in zip(["", *words], words, strict=False):
            end = at + len(word)
            if flag.startswith("--") and "=" not in flag and self._takes(flag, "parameter") and word[:1] != "-":
                is_token = judging.words(flag).endswith("token")
                if is_token and not (judging.is_template(word) or judging.is_path(word)):
                    self.learn(flag, word)
                redacted.append(self.parameter(flag, word))
            else:
                own = [span for span in spans if span.start < end and span.end > at]
                moved = [span._replace(start=max(span.start - at, 0), end=span.end - at) for span in own]
                redacted.append(self.text(replaced(word, moved)))
            at = end + 1
        return redacted

    # Text

    def spans(self, text: str) -> list[Span]:
        """Where the secrets are, in order and without overlap."""
        if len(text) < 5:
            return []
        # These first, since their values may also be elsewhere in the text.
        found = self._recognised(text) if self.enabled and text not in self._signless else []
        found += self.known_in(text)
        if not found:
            return []
        spans: list[Span] = []
        for one in sorted(found, key=lambda one: (one.start, -one.end)):
            if spans and one.start < spans[-1].end:
                spans[-1] = spans[-1]._replace(end=max(one.end, spans[-1].end))
            else:
                spans.append(Span(one.start, one.end, self._name(one.value, one.label), one.in_base64))
        return spans

    def known_in(self, text: str) -> list[Found]:
        """Where the values are that it has learned to search for."""
        known = [Found(start, end, "", value) for start, end, value in self.secrets.find(text)]
        if store_passwords.known:
            known += [Found(start, end, "password", text[start:end]) for start, end in store_passwords.find(text)]
        placed = marked(PLACEHOLDER, text) if known else b""
        return [one for one in known if not placed[one.start]]

    def _candidates(self, text: str) -> Iterator[Found]:
        # A stream says the same things over and over. No sign or key holds a comma, so each part is looked at once.
        brief = ",".join(set(text.split(","))) if text.count("\ndata: ", 0, 4096) > 3 else text
        lower = brief.encode("ascii", "replace").lower()
        searched = lower.decode()
        has_keys = brief is text or any(shapes.keys_in(brief, lower))
        if brief is not text:
            lower = text.encode("ascii", "replace").lower()
        if signs := [sign for sign, sought in self._signs if sought in searched]:
            if any(sign in managers.SIGNS for sign in signs):
                yield from managers.found_in(text)
            stems = [sign for sign in signs if sign in self._stems]
            yield from carriers.named_values(text, lower, stems, self._takes, self._is_known)
            if "cookie" in signs:
                yield from carriers.cookies_in(text)
            yield from shapes.in_context(text, signs)
        keys = list(shapes.keys_in(text, lower)) if len(text) >= 16 and has_keys else []
        yield from keys
        if not (signs or keys or self._patterns) and len(text) <= _LONGEST_REMEMBERED:
            if len(self._signless) >= _MOST_REMEMBERED:
                self._signless.clear()
            self._signless.add(text)

    def _recognised(self, text: str) -> list[Found]:
        found = [*self._candidates(text)] if len(text) >= 16 or not text.isidentifier() else []
        if self._patterns:
            found += self._matching(text)
        found = self._outside_placeholders(text, found)
        for one in sorted(found):
            if one.sought:
                self._note(one.label, printable(one.value))
        return found

    def _matching(self, text: str) -> list[Found]:
        rules = (rule for sign, *rule in self._patterns if sign in text)
        return [one for label, pattern in rules for one in shapes.matching(text, label, pattern)]

    def _outside_placeholders(self, text: str, found: list[Found]) -> list[Found]:
        if not found:
            return found
        # A placeholder is made of word characters, and must not complete a shape that was too short without it.
        placed, sealed = marked(PLACEHOLDER, text), marked(shapes.SEALED_TEXT, text)
        return [one for one in found if placed.find(1, one.start, one.end) < 0 and not sealed[one.start]]

    def text(self, text: str) -> str:
        spans = self.spans(text)
        return replaced(text, spans) if spans else text

    def chunks(self, chunks: Sequence[bytes]) -> list[bytes]:
        """Redact across borders. A placeholder goes in the chunk where its secret began; no other border moves."""
        whole = b"".join(chunks)
        if self.is_active and (inside := compressed.opened(whole)):
            [content] = self._plain_chunks([inside.content])
            return list(chunks) if content == inside.content else cut_like(inside.compress(content), chunks)
        return self._plain_chunks(chunks)

    def _spans_in_bytes(self, data: bytes) -> Iterator[Span]:
        if self._patterns or not (self.secrets.are_ascii and binary.is_binary(data)):
            text = data.decode(errors="surrogateescape")
            yield from in_bytes(text, self.spans(text))
            return
        parts = list(binary.readable_parts(data))
        # One search of them all, since a search has a fixed cost. Each part is followed by a line's end.
        starts = [0, *accumulate(end - start + 1 for start, end in parts)]
        text = b"\n".join(data[start:end] for start, end in parts).decode(errors="surrogateescape")
        for span in in_bytes(text, self.spans(text)):
            start, end = parts[number := bisect(starts, span.start) - 1]
            shift = start - starts[number]
            yield span._replace(start=span.start + shift, end=min(span.end + shift, end))

    def _plain_chunks(self, chunks: Sequence[bytes]) -> list[bytes]:
        whole = b"".join(chunks)
        spans = list(self._spans_in_bytes(whole))[::-1]
        if not spans:
            return list(chunks)
        redacted, at, border = [], 0, 0
        for chunk in chunks:
            border += len(chunk)
            parts = []
            while spans and spans[-1].start < border:
                span = spans.pop()
                parts += [whole[at : span.start], span.replacement.encode()]
                at = span.end
            redacted.append(b"".join(parts) + whole[at:border])
            at = max(at, border)
        return redacted

    # Data

    def data(self, value: Any, name: str = "", *, answer: bool = False) -> Any:
        """JSON data, redacted. What is frozen has been through here already.

        In an `answer`, which the program will act on, a label such as `"password": "Password"` stays.
        """
        if not self.is_active:
            return value
        learned = self.learned
        value = self._data(value, name, answer)
        # A field can give away a secret that an earlier text holds too.
        return value if learned == self.learned else self._data(value, name, answer)

    def _data(self, value: Any, name: str, answer: bool) -> Any:
        kind = type(value)
        if kind is str:
            if name in shapes.SEALED:
                return self.text(value) if any(self.secrets.find(value)) else value
            place: Place = "variable" if name.isupper() else "header" if "-" in name else "field"
            return self._named(name, value, place, answer=answer) if name else self.text(value)
        if kind is FrozenDict or kind is FrozenList:
            return value
        if isinstance(value, dict):
            return self._object(value, name, answer)
        if not isinstance(value, list | tuple):
            return value
        items = [item if type(item) in NUMBERS else self._data(item, name, answer) for item in value]
        if len(value) == 2 and (first := _text_of(value[0])) and self._is_pair(first, _text_of(value[1])):
            items[1] = self._data(value[1], first, answer)
        return items

    def _is_pair(self, name: str, value: str) -> bool:
        """Whether two texts are a header and its secret value. `["password", "email"]` is only a list."""
        level = self._takes(name, "header")
        return bool(level) and judging.is_secret(min(level, Takes.UNUSUAL), value.rpartition(" ")[2])

    def _object(self, fields: dict[str, Any], name: str, answer: bool) -> dict[str, Any]:
        if fields.get("type") == "redacted_thinking":
            return fields
        if type(fields.get("base64")) is str:
            return self._binary(fields, name)
        if self.enabled and not managers.FIELDS.isdisjoint(fields) and any(managers.secrets_of(fields)):
            with suppress(TypeError, UnicodeError, msgspec.MsgspecError):
                fields = msgspec.json.decode(self.text(encode(fields).decode()))
        # The name that applies to a field, where that is not its own.
        names = dict.fromkeys(_CONTENT, name) if "$" in fields else {}
        if not names and ("value" in fields or "Value" in fields):
            given = fields.get("name") or fields.get("Name") or fields.get("key") or fields.get("Key")
            names = dict.fromkeys(("value", "Value"), given) if type(given) is str else {}
        return {
            self._key(key): item if type(item) in _UNCHANGED else self._data(item, names.get(key, key), answer)
            for key, item in fields.items()
        }

    def _key(self, key: str) -> str:
        # Most keys are short words, which are not worth a search.
        return key if len(key) < 16 and key.isidentifier() and key not in self.secrets else self.text(key)

    def _binary(self, fields: dict[str, Any], name: str) -> dict[str, Any]:
        rest = self._data({key: item for key, item in fields.items() if key != "base64"}, "", False)
        try:
            data = b64decode(fields["base64"])
        except ValueError:
            return {**rest, "base64": self.text(fields["base64"])}
        if "$" in fields and self._takes(name, "field") is Takes.ANYTHING:
            return {**rest, "text": self._hide(name, fields["base64"])}
        [redacted] = self.chunks([data])
        return {**rest, **({"base64": fields["base64"]} if redacted == data else from_bytes(redacted))}


def _text_of(value: Any) -> str:
    """Text, or bytes as `model.values` keeps them."""
    text = value.get("text") if isinstance(value, dict) and "$" in value else value
    return text if type(text) is str else ""
