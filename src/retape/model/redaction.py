"""Finds secrets and puts placeholders in their place.

A placeholder names its secret, is safe in a URL, a header or JSON, and survives a second redaction.
Signatures and encrypted reasoning are left as they are, since a provider rejects them once altered.
"""

import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from retape.model import screening, shapes, store_passwords
from retape.model.errors import InvalidInput
from retape.model.frozen import FrozenDict, FrozenList, encode, from_bytes, printable, to_bytes
from retape.model.manifest import Redaction

PLACEHOLDER = re.compile(r"__redacted_([A-Za-z0-9]+(?:_[A-Za-z0-9]+)*)__")

# Every text is searched for each value that is known, so only the newest of those met in passing are kept.
_MOST_PASSING = 256


class Span(NamedTuple):
    start: int
    end: int
    name: str


def placeholder(name: str) -> str:
    return f"__redacted_{'_'.join(re.findall('[A-Za-z0-9]+', name)) or 'secret'}__"


def _words(name: str) -> str:
    """`X-Api-Key` and `xApiKey` are both `x_api_key`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()


def _looks_random(value: str) -> bool:
    mixed = len(value) >= 16 and any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return mixed and " " not in value and not PLACEHOLDER.search(value)


def _is_opaque(value: str) -> bool:
    """Whether it has a long unbroken part that looks random, as a credential has and a file's key has not."""
    return not PLACEHOLDER.search(value) and any(map(_looks_random, re.findall("[A-Za-z0-9]{16,}", value)))


def _forms(value: str) -> list[str]:
    """The ways in which a secret is spelled in URLs and in JSON, and the lines of a long one."""
    if value.isascii() and value.replace("-", "").replace("_", "").isalnum():
        return [value]
    import json
    from urllib.parse import quote, quote_plus

    forms = [value, quote(value, safe=""), quote_plus(value), encode(value).decode()[1:-1], json.dumps(value)[1:-1]]
    return [*forms, value.replace("/", "\\/"), *(line for line in value.splitlines()[:100] if len(line) >= 32)]


class Redactor:
    """Redacts by a session's rules, and by the secrets that it has been shown since it was made."""

    def __init__(self, rules: Redaction) -> None:
        self.enabled = rules.profile != "none"
        self._fields = {_words(name) for name in rules.fields}
        self._endings = (*shapes.FIELD_ENDINGS, *sorted(name.rpartition("_")[2] for name in self._fields))
        # Each form of each secret, and its name. These are replaced, not updated: another thread may be reading them.
        self._known: dict[str, str] = {}
        self._passing: dict[str, str] = {}
        # Rises with each secret that it learns. What was redacted before then may still hold that secret.
        self.learned = 0
        self._field_kinds: dict[str, int] = {}
        # Compiled on first use: a short run would spend longer compiling than matching.
        self._rules: list[tuple[str, tuple[str, ...], str]] = [
            (name, starts, rf"(?:(?<![A-Za-z0-9_])|{shapes.AFTER_ESCAPE})(?:{shape})")
            for name, (starts, shape) in shapes.SHAPES.items()
        ]
        self._rules.append(("password", *shapes.URL_PASSWORD))
        self._screened = len(self._rules)
        if rules.profile == "strict":
            self._rules += [(name, starts, shape) for name, (starts, shape) in shapes.PERSONAL.items()]
        for pattern in rules.patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise InvalidInput(f"the redaction pattern {pattern!r} is not a regular expression: {error}") from None
            self._rules.append(("pattern", ("",), pattern))

    @property
    def is_active(self) -> bool:
        """Whether it has anything to look for. A store's password is redacted even if it is not `enabled`."""
        return self.enabled or bool(store_passwords.known)

    def learn(self, name: str, value: str) -> None:
        """From now on, redact this value wherever it appears, unless it is so short that plain words would go too."""
        value = printable(value).strip()
        if not self.enabled or value in self._known or PLACEHOLDER.search(value):
            return
        if len(value) >= 8 or (len(value) >= 6 and not value.isalpha() and not value.isdigit()):
            self._known = dict.fromkeys(_forms(value), self._name(value, name)) | self._known
            self.learned += 1

    def _name(self, value: str, default: str) -> str:
        return self._known.get(value) or self._passing.get(value, default)

    def is_secret_variable(self, name: str, value: str) -> bool:
        if name == "PGPASSWORD" and value and store_passwords.known:
            return True
        words = name.lower()
        named = shapes.SECRET_VARIABLE.search(words) and not shapes.NOT_SECRET_VARIABLE.search(words)
        plain = value.lower() in ("", "true", "false") or (value.isdigit() and len(value) < 8)
        return self.enabled and (words in self._fields or bool(named and not plain))

    def learn_environment(self, variables: Mapping[str, str]) -> None:
        if "://" in variables.get("RETAPE_STORE", ""):
            store_passwords.remember(variables["RETAPE_STORE"])
        for name, value in variables.items():
            if self.is_secret_variable(name, value):
                self.learn(name, value)

    def _is_secret_field(self, name: str, value: str) -> bool:
        if not self.enabled:
            return False
        kind = self._field_kinds.get(name)
        if kind is None:
            words = _words(name)
            kind = (
                2
                if words in self._fields or shapes.SECRET_FIELD.search(words)
                else bool(shapes.DOUBTFUL_FIELD.search(words))
            )
            if len(self._field_kinds) < 10_000:
                self._field_kinds[name] = kind
        if kind == 1:
            return _is_opaque(value) if name.lower() == "key" else _looks_random(value)
        return kind == 2 and not shapes.TEMPLATE.fullmatch(value)

    def _is_secret_parameter(self, name: str, value: str) -> bool:
        return self._is_secret_field(name, value) or bool(value and shapes.SECRET_PARAMETER.match(_words(name)))

    def _hide(self, name: str, value: str) -> str:
        if PLACEHOLDER.fullmatch(value):
            return value
        if _looks_random(value) and value not in self._known and value not in self._passing:
            older = islice(self._passing.items(), _MOST_PASSING)
            self._passing = dict.fromkeys(_forms(printable(value)), name) | dict(older)
            self.learned += 1
        return placeholder(self._name(value, name))

    def parameter(self, name: str, value: str) -> str:
        """The value of a query or form parameter."""
        return self._hide(name, value) if self.enabled and self._is_secret_parameter(name, value) else self.text(value)

    def header(self, name: str, value: str) -> str:
        words = _words(name)
        if not self.enabled or not value:
            return self.text(value)
        if words == "set_cookie":
            cookie, _, rest = value.partition("=")
            content, semicolon, attributes = rest.partition(";")
            return f"{cookie}={self._hide(cookie, content) if content else ''}{semicolon}{attributes}"
        if words == "cookie":
            for cookie, _, content in (pair.strip().partition("=") for pair in value.split(";")):
                self._hide(cookie, content)
            return placeholder(name)
        if words.endswith("authorization"):
            scheme, _, credential = value.rpartition(" ")
            if PLACEHOLDER.fullmatch(credential):
                return credential
            self.learn(words, credential)
            if scheme == "Basic" and re.fullmatch(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2,3}=+)?", credential):
                self.learn("password", b64decode(credential + "==").decode(errors="replace").partition(":")[2])
            return placeholder(self._name(credential, words))
        if self._is_secret_field(name, value):
            self.learn(words, value)
            return self._hide(words, value)
        if shapes.SECRET_HEADER.search(words) and "idempotency" not in words:
            return self._hide(words, value)
        return self.text(value)

    def command(self, arguments: Sequence[str]) -> list[str]:
        """A command line, where a secret can be the argument after its flag."""
        flags = ["", *arguments]
        for flag, value in zip(flags, arguments, strict=False):
            if flag in ("-u", "--user"):
                self.learn("password", value.partition(":")[2].strip("'\""))
        return [
            self.parameter(flag.lstrip("-"), printable(value))
            if flag.startswith("--") and "=" not in flag and not value.startswith("-")
            else self.text(printable(value))
            for flag, value in zip(flags, arguments, strict=False)
        ]

    def spans(self, text: str) -> list[Span]:
        """Where the secrets are, in order and without overlap."""
        if len(text) < 5 or not (self.enabled or store_passwords.known):
            return []
        # Fields first, since their values may also be elsewhere in the text.
        signs = screening.signs_in(text, self._endings) if self.enabled else []
        fields = [*self._field_spans(text, signs)] if signs else []
        known = [*self._known_spans(text)] if self._known or self._passing or store_passwords.known else []
        first = 0 if signs and any(text[at] not in ":=" for at in signs) else self._screened
        shaped = [*self._shape_spans(text, first)] if first < len(self._rules) and self.enabled else []
        if not (fields or known or shaped):
            return []
        placed, sealed = _marked(PLACEHOLDER, text), _marked(shapes.SEALED_TEXT, text)
        # A placeholder is made of word characters, and must not complete a shape that was too short without it.
        found = [span for span in known if not placed[span.start]]
        found += [span for span in shaped if placed.find(1, span.start, span.end) < 0 and not sealed[span.start]]
        found += [span for span in fields if not placed[span.start] and not sealed[span.start]]
        spans: list[Span] = []
        for span in sorted(found, key=lambda span: (span.start, -span.end)):
            if spans and span.start < spans[-1].end:
                spans[-1] = spans[-1]._replace(end=max(span.end, spans[-1].end))
            else:
                spans.append(span)
        return spans

    def _known_spans(self, text: str) -> Iterator[Span]:
        for value, name in chain(self._known.items(), self._passing.items()):
            at = text.find(value)
            while at >= 0:
                yield Span(at, at + len(value), name)
                at = text.find(value, at + len(value))
        if store_passwords.known:
            yield from (Span(start, end, "password") for start, end in store_passwords.find(text))

    def _shape_spans(self, text: str, first_rule: int) -> Iterator[Span]:
        for name, starts, shape in self._rules[first_rule:]:
            for start in starts:
                if start in text:
                    for match in re.finditer(shape, text):
                        begin, end = match.span("secret" if "secret" in match.re.groupindex else 0)
                        if begin < end:
                            yield Span(begin, end, name)
                    break

    def _field_spans(self, text: str, signs: list[int]) -> Iterator[Span]:
        """Key-like fields in JSON, in a dict's repr, in a query, in a command line and in YAML."""
        named = screening.after_names(text, signs, self._endings)
        for match in screening.around(shapes.QUOTED, text, named, ":"):
            name, start = match[1], match.end()
            if self._is_secret_field(name, "a0" * 8):
                end = _closing(text, start, match[2])
                if self._is_secret_field(name, text[start:end]):
                    self._hide(name, text[start:end])
                    yield Span(start, end, self._name(text[start:end], name))
        yield from self._bare_spans(
            text, screening.around(shapes.ASSIGNED, text, named, "="), self._is_secret_parameter
        )
        yield from self._bare_spans(text, screening.around(shapes.LABELLED, text, named, ":"), self._is_secret_field)

    def _bare_spans(
        self, text: str, matches: Iterator[re.Match[str]], is_secret: Callable[[str, str], bool]
    ) -> Iterator[Span]:
        end = 0
        for match in matches:
            name, start = match[2], match.end()
            if start > end and is_secret(name, "a0" * 8):
                end = shapes.VALUE.match(text, start).end()  # type: ignore[union-attr]
                value = text[start:end]
                in_query = match[1] or text[match.start() - 1 : match.start()] in ("?", "&")
                # Outside a query this may be source code, as in `api_key=settings.key`.
                wanted = not shapes.TEMPLATE.fullmatch(value) if in_query else _is_literal(value)
                if wanted and is_secret(name, value):
                    yield Span(start, end, self._name(value, name))

    def text(self, text: str) -> str:
        spans = self.spans(text)
        if not spans:
            return text
        starts = [0, *(span.end for span in spans)]
        parts = (text[at : span.start] + placeholder(span.name) for at, span in zip(starts, spans, strict=False))
        return "".join(parts) + text[starts[-1] :]

    def chunks(self, chunks: Sequence[bytes]) -> list[bytes]:
        """Redact across borders. A placeholder goes in the chunk where its secret began; no other border moves."""
        whole = b"".join(chunks)
        text = whole.decode(errors="surrogateescape")
        spans = list(_in_bytes(text, self.spans(text)))[::-1]
        if not spans:
            return list(chunks)
        redacted, at, border = [], 0, 0
        for chunk in chunks:
            border += len(chunk)
            parts = []
            while spans and spans[-1].start < border:
                span = spans.pop()
                parts += [whole[at : span.start], placeholder(span.name).encode()]
                at = span.end
            redacted.append(b"".join(parts) + whole[at:border])
            at = max(at, border)
        return redacted

    def data(self, value: Any, name: str = "") -> Any:
        """JSON data, redacted. What is frozen has been through here already."""
        if not self.is_active:
            return value
        learned = self.learned
        value = self._data(value, name)
        # A field can give away a secret that an earlier text holds too.
        return value if learned == self.learned else self._data(value, name)

    def _data(self, value: Any, name: str = "") -> Any:
        kind = type(value)
        if kind is FrozenDict or kind is FrozenList:
            return value
        if kind is str:
            if name in shapes.SEALED:
                return self.text(value) if any(self._known_spans(value)) else value
            return self._hide(name, value) if name and self._is_secret_field(name, value) else self.text(value)
        if isinstance(value, dict):
            if value.get("type") == "redacted_thinking":
                return value
            if type(value.get("base64")) is str:
                return self._binary(value)
            return {self._key(key): self._data(item, key) for key, item in value.items()}
        return [self._data(item, name) for item in value] if isinstance(value, list | tuple) else value

    def _key(self, key: str) -> str:
        # Most keys are short words, which are not worth a search.
        return key if len(key) < 16 and key.isidentifier() and key not in self._known else self.text(key)

    def _binary(self, value: dict[str, Any]) -> dict[str, Any]:
        rest = self._data({key: item for key, item in value.items() if key != "base64"})
        try:
            data = to_bytes({"base64": value["base64"]})
        except ValueError:
            return {**rest, "base64": self.text(value["base64"])}
        [redacted] = self.chunks([data])
        return {**rest, **({"base64": value["base64"]} if redacted == data else from_bytes(redacted))}


def _is_literal(value: str) -> bool:
    return len(value) >= 6 and any(map(str.isdigit, value)) and not re.search(r"[(\[{$]|[,)]$|__redacted_", value)


def _marked(pattern: re.Pattern[str], text: str) -> bytearray:
    marks = bytearray(len(text))
    for match in pattern.finditer(text):
        marks[match.start() : match.end()] = b"\1" * len(match[0])
    return marks


def _closing(text: str, start: int, quote_mark: str) -> int:
    """Where the string that opened with this quote mark ends, or else the line or the JSON string that holds it."""
    if len(quote_mark) == 2:
        body = r"""(?:[^\\\n"]|\\\\\\.|\\[^"'\n])*+"""
    else:
        body = r'(?:[^\\\n"]|\\.)*+' if quote_mark == '"' else r"""(?:[^\\\n'"]|"(?![,}\]])|\\.)*+"""
    found = re.compile(body).match(text, start)
    return found.end() if found else start


def _in_bytes(text: str, spans: Iterable[Span]) -> Iterator[Span]:
    at = offset = 0
    for span in spans:
        start = offset + len(text[at : span.start].encode(errors="surrogateescape"))
        offset = start + len(text[span.start : span.end].encode(errors="surrogateescape"))
        at = span.end
        yield Span(start, offset, span.name)
