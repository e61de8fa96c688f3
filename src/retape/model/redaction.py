"""Finds secrets and puts placeholders in their place.

A placeholder names its secret, is safe in a URL, a header or JSON, and survives a second redaction.
Signatures and encrypted reasoning are left as they are, since a provider rejects them once altered.
"""

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from retape.model.errors import InvalidInput
from retape.model.frozen import FrozenDict, FrozenList, encode, from_bytes, printable, to_bytes
from retape.model.manifest import Redaction

PLACEHOLDER = re.compile(r"__redacted_([A-Za-z0-9]+(?:_[A-Za-z0-9]+)*)__")

# Each shape begins with a literal, which is looked for first: most text holds none of them.
_SHAPES = {
    "api_key": (("sk-",), r"sk-(?=[\w-]{0,200}?[0-9A-Z])[\w-]{16,}|sk-(?:ant|proj|or|test|live|fake)-[\w-]{8,}"),
    "google_key": (("AIza", "ya29."), r"AIza[\w-]{30,}|ya29\.[\w-]{20,}"),
    "aws_key": (("AKIA", "ASIA"), r"A[KS]IA[A-Z0-9]{16}\b"),
    "github_token": (("ghp_", "gho_", "ghs_", "ghu_", "github_pat_"), r"gh[posu]_\w{20,}|github_pat_\w{20,}"),
    "slack_token": (("xox",), r"xox[abeprs]-[\w-]{10,}"),
    "service_key": (
        ("hf_", "gsk_", "xai-", "glpat-", "k_live_", "k_test_", "lsv2_", "pplx-"),
        r"(?:hf_|gsk_|xai-|pplx-|[sr]k_live_|[sr]k_test_)[A-Za-z0-9]{20,}|(?:glpat-|lsv2_)[\w-]{20,}",
    ),
    "jwt": (("eyJ",), r"eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]+"),
    "private_key": (("PRIVATE KEY",), r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]{20,}+-----END [A-Z ]{0,32}-----"),
    "bearer": (("Bearer ",), r"Bearer (?P<secret>(?=[\w.~+/-]{0,200}?\d)[\w.~+/-]{12,}=*)"),
}
_URL_PASSWORD = (("@",), r"://[^\s:/@\"]{0,100}:(?P<secret>[^\s/@\"]{1,200})@")
_PERSONAL = {
    "email": (("@",), r"(?:(?<![\w.+\\-])|(?<=\\[nrt]))[\w.+-]{1,64}@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*\.[A-Za-z]{2,}"),
    "phone": (("+", "-", "("), r"(?<![\w.+-])(?:\+\d[\d ()-]{7,16}\d|(?:\(\d{3}\) ?|\d{3}-)\d{3}-\d{4})(?![\w-])"),
    "ssn": (("-",), r"(?<![\w-])\d{3}-\d{2}-\d{4}(?![\w-])"),
    "card": ((" ", "-"), r"(?<![\w-])[3-6]\d{3}(?:[ -]\d{4}){3}(?![\w-])"),
    "ip_address": ((".",), r"(?<![\w.])(?!127\.|0\.0\.0\.0)(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)\.){3}\d{1,3}(?!\w|\.\d)"),
}

_SECRET_FIELD = re.compile(
    r"(?:^|_)(?:api_?key|api_?secret|secret_key|access_key|private_key|subscription_key|client_secret|password|passwd"
    r"|passphrase|authorization|cookie|(?:access|refresh|id|auth|api|bearer|session|security|private|bot)_?token)$"
)
# These name a credential in one API and plain data in another, so their value decides.
_DOUBTFUL_FIELD = re.compile(r"(?:^|_)(?:secret|credentials?)$|^(?:token|key)$")
_SECRET_PARAMETER = re.compile(r"^(?:key|token|secret|auth|sig|signature|x_(?:amz|goog)_(?:signature|credential))$")
_SECRET_HEADER = re.compile(r"(?:^|_)(?:auth|key|token|secret|session|organization|project|organization_id)$")
_SECRET_VARIABLE = re.compile(r"(?:^|_)(?:(?:api)?key|token|secret|password|passwd|pass|pat|credentials?|dsn)(?:_|$)")
_NOT_SECRET_VARIABLE = re.compile(r"_(?:file|path|dir|url|name|limit|count|max|budget|size|type|ttl)$|(?:^|_)max_")

_FIELD_WORDS = ("key", "token", "secret", "passw", "passphrase", "authorization", "cookie", "credential", "sig", "auth")
_QUOTED = re.compile(r"""\\?["']([\w-]{3,40})\\?["']\s?:\s?(\\?["'])""")
_ASSIGNED = re.compile(r"(?<![\w-])(?:(?<=[?&])|(--)|(?=[\w-]{5}))([A-Za-z][\w-]{1,40})=([^\s&\"'\\<>]+)")
_SEALED = ("signature", "thoughtSignature", "thought_signature", "encrypted_content")
_SEALED_TEXT = re.compile(rf'"(?:{"|".join(_SEALED)}|redacted_thinking",\s?"data)":\s?"[^"]*')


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
    return len(value) >= 16 and " " not in value and any(map(str.isdigit, value))


class Redactor:
    """Redacts by a session's rules, and by the secrets that it has been shown since it was made."""

    def __init__(self, rules: Redaction) -> None:
        self.enabled = rules.profile != "none"
        self._fields = {_words(name) for name in rules.fields}
        self._field_words = (*_FIELD_WORDS, *(name.lower() for name in rules.fields))
        self._known: dict[str, str] = {}
        self._field_kinds: dict[str, int] = {}
        # Compiled on first use: a short run would spend longer compiling than matching.
        self._rules: list[tuple[str, tuple[str, ...], str]] = [
            (name, starts, rf"(?:(?<![A-Za-z0-9_])|(?<=\\[nrt]))(?:{shape})")
            for name, (starts, shape) in _SHAPES.items()
        ]
        self._rules.append(("password", *_URL_PASSWORD))
        if rules.profile == "strict":
            self._rules += [(name, starts, shape) for name, (starts, shape) in _PERSONAL.items()]
        for pattern in rules.patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise InvalidInput(f"the redaction pattern {pattern!r} is not a regular expression: {error}") from None
            self._rules.append(("pattern", ("",), pattern))

    def learn(self, name: str, value: str) -> None:
        """From now on, redact this value wherever it appears, unless it is so short that plain words would go too."""
        value = printable(value).strip()
        if not self.enabled or value in self._known or PLACEHOLDER.search(value):
            return
        if len(value) >= 8 or (len(value) >= 6 and not value.isalpha() and not value.isdigit()):
            forms = [value, quote(value, safe=""), quote_plus(value), encode(value).decode()[1:-1]]
            forms += [value.replace("/", "\\/"), *(line for line in value.splitlines() if len(line) >= 32)]
            # Replaced, not updated: another thread may be going through it.
            self._known = dict.fromkeys(forms, name) | self._known

    def is_secret_variable(self, name: str, value: str) -> bool:
        words = name.lower()
        named = _SECRET_VARIABLE.search(words) and not _NOT_SECRET_VARIABLE.search(words)
        plain = value.lower() in ("", "true", "false") or (value.isdigit() and len(value) < 8)
        return self.enabled and (words in self._fields or bool(named and not plain))

    def learn_environment(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if self.is_secret_variable(name, value):
                self.learn(name, value)

    def _is_secret_field(self, name: str, value: str) -> bool:
        kind = self._field_kinds.get(name)
        if kind is None:
            words = _words(name)
            kind = 2 if words in self._fields or _SECRET_FIELD.search(words) else bool(_DOUBTFUL_FIELD.search(words))
            if len(self._field_kinds) < 10_000:
                self._field_kinds[name] = kind
        return bool(value) and (kind == 2 or (kind == 1 and _looks_random(value)))

    def _is_secret_parameter(self, name: str, value: str) -> bool:
        return self._is_secret_field(name, value) or bool(value and _SECRET_PARAMETER.match(_words(name)))

    def _hide(self, name: str, value: str) -> str:
        if PLACEHOLDER.fullmatch(value):
            return value
        if _looks_random(value):
            self.learn(name, value)
        return placeholder(self._known.get(value, name))

    def parameter(self, name: str, value: str) -> str:
        """The value of a query or form parameter."""
        return self._hide(name, value) if self.enabled and self._is_secret_parameter(name, value) else self.text(value)

    def header(self, name: str, value: str) -> str:
        words = _words(name)
        if not self.enabled or not value:
            return value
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
            self.learn(words, credential)
            if scheme == "Basic" and re.fullmatch(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2,3}=+)?", credential):
                self.learn("password", b64decode(credential + "==").decode(errors="replace").partition(":")[2])
            return placeholder(self._known.get(credential, words))
        if self._is_secret_field(name, value):
            self.learn(words, value)
            return self._hide(words, value)
        if _SECRET_HEADER.search(words) and "idempotency" not in words:
            return self._hide(words, value)
        return self.text(value)

    def command(self, arguments: Sequence[str]) -> list[str]:
        """A command line, where a secret can be the argument after its flag."""
        flags = ["", *arguments]
        return [
            self.parameter(flag.lstrip("-"), printable(value))
            if flag.startswith("--") and "=" not in flag and not value.startswith("-")
            else self.text(printable(value))
            for flag, value in zip(flags, arguments, strict=False)
        ]

    def spans(self, text: str) -> list[Span]:
        """Where the secrets are, in order and without overlap."""
        if not self.enabled or len(text) < 5:
            return []
        found = [*self._known_spans(text), *self._shape_spans(text), *self._field_spans(text)]
        if not found:
            return found
        kept = bytearray(len(text))
        for pattern in (PLACEHOLDER, _SEALED_TEXT):
            for match in pattern.finditer(text):
                kept[match.start() : match.end()] = b"\1" * len(match[0])
        spans: list[Span] = []
        for span in sorted(found, key=lambda span: (span.start, -span.end)):
            if span.start == span.end or kept[span.start]:
                continue
            if spans and span.start < spans[-1].end:
                spans[-1] = spans[-1]._replace(end=max(span.end, spans[-1].end))
            else:
                spans.append(span)
        return spans

    def _known_spans(self, text: str) -> Iterator[Span]:
        for value, name in self._known.items():
            at = text.find(value)
            while at >= 0:
                yield Span(at, at + len(value), name)
                at = text.find(value, at + len(value))

    def _shape_spans(self, text: str) -> Iterator[Span]:
        for name, starts, shape in self._rules:
            for start in starts:
                if start in text:
                    for match in re.finditer(shape, text):
                        yield Span(*match.span("secret" if "secret" in match.re.groupindex else 0), name)
                    break

    def _field_spans(self, text: str) -> Iterator[Span]:
        """Key-like fields in JSON, in a dict's repr, in a query and in a command line."""
        lower = text.lower()
        if not any(word in lower for word in self._field_words):
            return
        for match in _QUOTED.finditer(text):
            name, start = match[1], match.end()
            if self._is_secret_field(name, "0" * 16):
                end = _closing(text, start, match[2])
                if self._is_secret_field(name, text[start:end]):
                    self._hide(name, text[start:end])
                    yield Span(start, end, self._known.get(text[start:end], name))
        if "=" in text:
            for match in _ASSIGNED.finditer(text):
                name, value = match[2], match[3]
                in_query = match[1] or text[match.start() - 1 : match.start()] in ("?", "&")
                # Outside a query this may be source code, as in `api_key=settings.key`.
                if self._is_secret_parameter(name, value) and (in_query or _is_literal(value)):
                    yield Span(*match.span(3), self._known.get(value, name))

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
        kind = type(value)
        if not self.enabled or kind is FrozenDict or kind is FrozenList:
            return value
        if kind is str:
            if name in _SEALED:
                return value
            return self._hide(name, value) if name and self._is_secret_field(name, value) else self.text(value)
        if kind is dict:
            if value.get("type") == "redacted_thinking":
                return value
            if type(value.get("base64")) is str:
                return self._binary(value)
            return {self.text(key) if len(key) > 15 else key: self.data(item, key) for key, item in value.items()}
        return [self.data(item, name) for item in value] if kind is list else value

    def _binary(self, value: dict[str, Any]) -> dict[str, Any]:
        rest = self.data({key: item for key, item in value.items() if key != "base64"})
        try:
            data = to_bytes({"base64": value["base64"]})
        except ValueError:
            return {**rest, "base64": self.text(value["base64"])}
        [redacted] = self.chunks([data])
        return {**rest, **({"base64": value["base64"]} if redacted == data else from_bytes(redacted))}


def _is_literal(value: str) -> bool:
    return len(value) >= 6 and any(map(str.isdigit, value)) and not re.search(r"[(\[{$]", value)


def _closing(text: str, start: int, quote_mark: str) -> int:
    """Where the string that opened with this quote mark ends, or else where the line does."""
    body = r"(?:[^\\\n]|\\\\\\.|\\[^\"'\n])*+" if len(quote_mark) == 2 else rf"(?:[^\\\n{quote_mark}]|\\.)*+"
    found = re.compile(body).match(text, start, start + 8192)
    return found.end() if found else start


def _in_bytes(text: str, spans: Iterable[Span]) -> Iterator[Span]:
    at = offset = 0
    for span in spans:
        start = offset + len(text[at : span.start].encode(errors="surrogateescape"))
        offset = start + len(text[span.start : span.end].encode(errors="surrogateescape"))
        at = span.end
        yield Span(start, offset, span.name)
