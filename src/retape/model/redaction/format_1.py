"""Finds secrets as format 1 did, for replays and forks of its sessions. None of these rules may change."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from retape.model import store_passwords
from retape.model.frozen import FrozenDict, FrozenList, printable
from retape.model.manifest import Redaction
from retape.model.redaction import shapes
from retape.model.redaction.placeholders import PLACEHOLDER, Secrets, placeholder
from retape.model.redaction.redactor import Redactor
from retape.model.redaction.shapes import Found
from retape.model.redaction.spans import marked

# Each has texts that are looked for first.
_KEYS = (
    ("sk-", "api_key", r"sk-(?=[\w-]{0,200}?[0-9A-Z])[\w-]{16,}|sk-(?:ant|proj|or|test|live|fake)-[\w-]{8,}"),
    ("AIza ya29.", "google_key", r"AIza[\w-]{30,}|ya29\.[\w-]{20,}"),
    ("AKIA ASIA", "aws_key", r"A[KS]IA[A-Z0-9]{16}\b"),
    ("ghp_ gho_ ghs_ ghu_ github_pat_", "github_token", r"gh[posu]_\w{20,}|github_pat_\w{20,}"),
    ("xox", "slack_token", r"xox[abeprs]-[\w-]{10,}"),
    (
        "hf_ gsk_ xai- glpat- k_live_ k_test_ lsv2_ pplx-",
        "service_key",
        r"(?:hf_|gsk_|xai-|pplx-|[sr]k_live_|[sr]k_test_)[A-Za-z0-9]{20,}|(?:glpat-|lsv2_)[\w-]{20,}",
    ),
    ("eyJ", "jwt", r"(?<!-)eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]+"),
    ("PRIVATE", "private_key", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]{20,}+-----END [A-Z ]{0,32}-----"),
    ("Bearer", "bearer", r"Bearer (?P<secret>(?=[\w.~+/-]{0,200}?\d)[\w.~+/-]{12,}=*)"),
)
_SHAPES = [
    *(
        (sign, label, rf"(?:(?<![A-Za-z0-9_])|{shapes.AFTER_ESCAPE})(?:{shape})")
        for signs, label, shape in _KEYS
        for sign in signs.split()
    ),
    ("@", "password", r"://[^\s:/@\"]{0,100}:(?P<secret>[^\s/@\"]{1,200})@"),
]
_FIELD = re.compile(
    r"(?:^|_)(?:api_?key|api_?secret|secret_key|access_key|private_key|subscription_key|client_secret|secret_value|password"
    r"|passwd|passphrase|authorization|cookie|(?:access|refresh|id|auth|api|bearer|session|security|private|bot)_?token)$"
)
_DOUBTFUL_FIELD = re.compile(r"(?:^|_)(?:secret|credentials?)$|^(?:token|key)$")
_PARAMETER = re.compile(r"^(?:key|appid|token|secret|auth|sig|signature|x_(?:amz|goog)_(?:signature|credential))$")
_HEADER = re.compile(r"(?:^|_)(?:auth|key|token|secret|session|organization|project|organization_id)$")
_VARIABLE = re.compile(
    r"(?:(?:^|_)(?:key|pass|pat|credentials?|dsn)|apikey|token|secret|password|passwd|passphrase|_pwd|webhook)(?:_|$)"
)
_NOT_VARIABLE = re.compile(r"(?<!webhook)_(?:file|path|dir|url|name|limit|count|max|budget|size|type|ttl)$|(?:^|_)max_")
_ENDINGS = (
    "key token secret password passwd passphrase authorization cookie credential credentials sig signature auth appid"
)
# Each only looks ahead, since one may begin inside another.
_QUOTED = re.compile(r"""(?=(\\?["']([\w-]{3,40})\\?["']\s?:\s?(\\?["'])))""")
_ASSIGNED = re.compile(r"(?<![\w-])(?=((?:(?<=[?&])|(--)|(?=[\w-]{5}))([A-Za-z][\w-]{1,40})=(?:\\?[\"'])?))")
_LABELLED = re.compile(r"(?:(?<![\w\\-])|(?<=\\n))(?=(()([A-Za-z][\w-]{2,40}): (?:\\?[\"'])?))")
_VALUE = re.compile(r"[^\s&\"'\\<>]*")
_TEMPLATE = re.compile(r"(?:(?:Bearer|Basic|Token) )?(?:\$?\{+ ?[\w.]*+ ?\}+|\$[A-Z_]+|<[\w -]+>|%s|)")
# What is inside a string, by the mark that opened it.
_STRINGS = {'"': r'(?:[^\\\n"]|\\.)*+', "'": r"""(?:[^\\\n'"]|"(?![,}\]])|\\.)*+"""}
_ESCAPED_STRING = r"""(?:[^\\\n"]|\\\\\\.|\\[^"'\n])*+"""


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()


def _looks_random(value: str) -> bool:
    mixed = len(value) >= 16 and any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return mixed and " " not in value and not PLACEHOLDER.search(value)


def _is_literal(value: str) -> bool:
    return len(value) >= 6 and any(map(str.isdigit, value)) and not re.search(r"[(\[{$]|[,)]$|__redacted_", value)


class _Unnumbered(Secrets):
    """All values of one name get one placeholder, and only those that are searched for keep their name."""

    def name(self, value: str, label: str, *, is_variable: bool = False, checked: bool = False) -> str:
        return self._names.get(self._learned.get(value) or self._passing.get(value, ""), label)

    def seek(self, value: str, label: str, *, passing: bool = False, is_new: bool = False) -> None:
        self._names[value] = self.name(value, label)
        super().seek(value, label, passing=passing)


class Format1Redactor(Redactor):
    joins_headers = digests_uploads = False

    def __init__(self, rules: Redaction) -> None:
        super().__init__(rules)
        self.secrets = _Unnumbered()
        self._fields = {_words(name) for name in rules.fields}
        self._endings = [*_ENDINGS.split(), *(name.rpartition("_")[2] for name in self._fields)]
        self._patterns = [*_SHAPES, *self._patterns]

    def learn(self, name: str, value: str) -> None:
        value = printable(value).strip()
        long = len(value) >= 8 or (len(value) >= 6 and not value.isalpha() and not value.isdigit())
        if self.enabled and long and not PLACEHOLDER.search(value):
            self.secrets.seek(value, name)

    def is_secret_variable(self, name: str, value: str) -> bool:
        words = name.lower()
        plain = value.lower() in ("", "true", "false") or (value.isdigit() and len(value) < 8)
        named = words in self._fields or (_VARIABLE.search(words) and not _NOT_VARIABLE.search(words) and not plain)
        return bool((self.enabled and named) or (name == "PGPASSWORD" and value and store_passwords.known))

    def _learn_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if self.is_secret_variable(name, value):
                self.learn(name, value)

    def hide(self, name: str, value: str) -> str:
        return placeholder(name)

    def _note(self, name: str, value: str, *, is_new: bool = False) -> None:
        if _looks_random(value):
            self.secrets.seek(value, name, passing=True)

    def _is_secret_field(self, name: str, value: str) -> bool:
        words = _words(name)
        if words in self._fields or _FIELD.search(words):
            return self.enabled and not _TEMPLATE.fullmatch(value)
        if not self.enabled or not _DOUBTFUL_FIELD.search(words) or PLACEHOLDER.search(value):
            return False
        return any(map(_looks_random, re.findall("[A-Za-z0-9]{16,}", value) if name.lower() == "key" else [value]))

    def _is_secret_parameter(self, name: str, value: str) -> bool:
        return self._is_secret_field(name, value) or bool(self.enabled and value and _PARAMETER.match(_words(name)))

    def parameter(self, name: str, value: str) -> str:
        return self._hide(name, value) if self._is_secret_parameter(name, value) else self.text(value)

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
            self.learn(words, credential)
            if scheme == "Basic" and re.fullmatch(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2,3}=+)?", credential):
                self.learn("password", b64decode(credential + "==").decode(errors="replace").partition(":")[2])
            return self._hide(words, credential)
        if is_field := self._is_secret_field(name, value):
            self.learn(words, value)
        hidden = is_field or (_HEADER.search(words) and "idempotency" not in words)
        return self._hide(words, value) if hidden else self.text(value)

    def command(self, arguments: Sequence[str]) -> list[str]:
        pairs = list(zip(["", *arguments], map(printable, arguments), strict=False))
        for flag, value in pairs:
            if flag in ("-u", "--user"):
                self.learn("password", value.partition(":")[2].strip("'\""))
        return [
            self.parameter(flag.lstrip("-"), value)
            if flag.startswith("--") and "=" not in flag and not value.startswith("-")
            else self.text(value)
            for flag, value in pairs
        ]

    def _recognised(self, text: str) -> list[Found]:
        if fields := [*self._in_fields(text)]:
            placed, sealed = marked(PLACEHOLDER, text), marked(shapes.SEALED_TEXT, text)
            fields = [one for one in fields if not (placed[one.start] or sealed[one.start])]
        return self._outside_placeholders(text, self._matching(text)) + fields

    def _in_fields(self, text: str) -> Iterator[Found]:
        lower = text.lower()
        if not any(ending in lower for ending in self._endings):
            return
        for match in _QUOTED.finditer(text):
            name, start = match[2], match.end(1)
            if name.lower().endswith(tuple(self._endings)) and self._is_secret_field(name, "a0" * 8):
                end = shapes.end_of(re.compile(_STRINGS.get(match[3], _ESCAPED_STRING)), text, start)
                if self._is_secret_field(name, text[start:end]):
                    self._note(name, printable(text[start:end]))
                    yield Found(start, end, name, text[start:end])
        yield from self._bare(text, _ASSIGNED, self._is_secret_parameter)
        yield from self._bare(text, _LABELLED, self._is_secret_field)

    def _bare(self, text: str, pattern: re.Pattern[str], is_secret: Callable[[str, str], bool]) -> Iterator[Found]:
        end = 0
        for match in pattern.finditer(text):
            name, start = match[3], match.end(1)
            if start > end and name.lower().endswith(tuple(self._endings)) and is_secret(name, "a0" * 8):
                end = shapes.end_of(_VALUE, text, start)
                value = text[start:end]
                in_query = match[2] or text[match.start() - 1 : match.start()] in ("?", "&")
                if (not _TEMPLATE.fullmatch(value) if in_query else _is_literal(value)) and is_secret(name, value):
                    yield Found(start, end, name, value)

    def chunks(self, chunks: Sequence[bytes]) -> list[bytes]:
        return self._plain_chunks(chunks)

    def _data(self, value: Any, name: str, answer: bool) -> Any:
        if type(value) is str and name not in shapes.SEALED:
            return self._hide(name, value) if name and self._is_secret_field(name, value) else self.text(value)
        if isinstance(value, list | tuple) and type(value) is not FrozenList:
            return [self._data(item, name, answer) for item in value]
        if not isinstance(value, dict) or type(value) is FrozenDict or value.get("type") == "redacted_thinking":
            return super()._data(value, name, answer)
        if type(value.get("base64")) is str:
            return self._binary(value, "")
        return {self._key(key): self._data(item, key, answer) for key, item in value.items()}
