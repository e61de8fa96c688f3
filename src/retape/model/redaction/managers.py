"""The answers of secret managers, where a value is a secret whatever it is called and however it looks.

A secret that is itself JSON keeps its structure, and one in base64 stays base64, so the program can still decode it.
"""

import json
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from retape.model.patterns import deferred
from retape.model.redaction import judging
from retape.model.redaction.shapes import Found, unescaped

# In lower case. An answer holds one of these.
SIGNS = (
    *("secretstring", "secretbinary", "securestring", '"plaintext"'),
    *("/secrets/", "lease_duration", '"secret"', "kind: secret"),
)
# Settings that are stored beside a password, and that a program needs as they are.
_NOT_SECRET = frozenset({"username", "user", "host", "port", "engine", "dbname", "database", "region"})
_PAIR = deferred(r'"([^"\\]{1,100}+)\\?"\s?:\s?(?:"((?:[^"\\]|\\.)*+)|\\"((?:[^"\\]|\\\\\\?.|\\[^"])*+))')
_OPENING = deferred(r'\{\s*"')
_MOST_DOCUMENTS = 20
_YAML_DATA = deferred(r"(?:\n|\\n)(data|stringData):((?:(?:\r?\n|\\n) ++[\w.-]++: [^\s\\]++)++)")
_YAML_PAIR = deferred(r"""([\w.-]++): ["']?([^\s\\"']++)""")

# A field's name and value, and whether that is in base64.
Fetched = dict[tuple[str, str], bool]


def found_in(text: str) -> Iterator[Found]:
    fetched: Fetched = {}
    _gather_from_text(text, fetched)
    if fetched:
        yield from _located(text, 0, len(text), fetched)
    if "kind: Secret" in text:
        yield from _in_kubernetes_yaml(text)


def _in_kubernetes_yaml(text: str) -> Iterator[Found]:
    start = 0
    for document in text.split("---"):
        blocks = _YAML_DATA.finditer(text, start, start + len(document)) if "kind: Secret" in document else ()
        for block in blocks:
            for pair in _YAML_PAIR.finditer(text, *block.span(2)):
                in_base64 = block[1] == "data"
                plain = _decoded(pair[2]) if in_base64 else pair[2]
                if pair[1].lower() not in _NOT_SECRET and len(plain) > 2 and not judging.is_template(plain):
                    yield Found(*pair.span(2), pair[1], plain, sought=True, in_base64=in_base64)
        start += len(document) + 3


def _gather_from_text(text: str, fetched: Fetched) -> None:
    at = 0
    for _ in range(_MOST_DOCUMENTS):
        if not (opening := _OPENING.search(text, at)):
            break
        try:
            document, at = json.JSONDecoder().raw_decode(text, opening.start())
            _gather(document, fetched)
        except (ValueError, RecursionError):
            at = opening.end()


def _located(text: str, start: int, end: int, fetched: Fetched) -> Iterator[Found]:
    for pair in _PAIR.finditer(text, start, end):
        group = 2 if pair[2] is not None else 3
        name, value = pair[1], unescaped(pair[group], times=group - 1)
        if (name, value) in fetched and not judging.is_template(value):
            plain = _decoded(value) if fetched[name, value] else value
            if "__redacted_" not in plain:
                yield Found(*pair.span(group), name, plain, sought=True, in_base64=fetched[name, value])
        elif group == 2 and "{" in value:
            yield from _located(text, *pair.span(2), fetched)


def _decoded(value: str) -> str:
    try:
        return b64decode(value).decode().strip() or value
    except ValueError:
        return value


def _gather(value: Any, fetched: Fetched) -> None:
    if isinstance(value, str):
        # A command's output, inside a message.
        _gather_from_text(value, fetched)
    elif isinstance(value, dict):
        for name, secret, in_base64 in secrets_of(value):
            fetched.update(dict.fromkeys(_leaves(name, secret), in_base64))
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _gather(item, fetched)


# An object that `secrets_of` finds anything in has one of these fields.
FIELDS = frozenset({"SecretString", "SecretBinary", "Plaintext", "Type", "id", "payload", "lease_duration", "kind"})


def secrets_of(fields: dict[str, Any]) -> Iterator[tuple[str, Any, bool]]:
    """The fields of one object that hold secrets, each with its value and whether that is in base64."""
    get = fields.get
    # AWS: Secrets Manager, KMS and Parameter Store.
    if "SecretString" in fields:
        yield "SecretString", get("SecretString"), False
    if "SecretBinary" in fields:
        yield "SecretBinary", get("SecretBinary"), True
    if "Plaintext" in fields and "KeyId" in fields:
        yield "Plaintext", get("Plaintext"), True
    if get("Type") == "SecureString":
        yield "Value", get("Value"), False
    # Azure Key Vault, Google Secret Manager, HashiCorp Vault and Kubernetes.
    if "value" in fields and "/secrets/" in str(get("id")):
        yield "value", get("value"), False
    if "payload" in fields and "/secrets/" in str(get("name")):
        yield "payload", {"data": get("payload", {}).get("data")} if isinstance(get("payload"), dict) else None, True
    if "lease_duration" in fields and isinstance(data := get("data"), dict):
        yield "data", data.get("data", data), False
    if get("kind") == "Secret":
        yield "data", get("data"), True
        yield "stringData", get("stringData"), False


def _leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and value.startswith("{"):
        try:
            value = json.loads(value)
        except ValueError:
            yield name, value
            return
    if isinstance(value, dict):
        for key, item in value.items():
            if key.lower() not in _NOT_SECRET:
                yield from _leaves(key, item)
    elif isinstance(value, str):
        yield name, value
